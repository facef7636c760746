//! Why a work request failed.
//!
//! A [`Failure`] is what its own QP saw. A [`Diagnosis`] adds what the host knows, such as the peer's
//! [`Refusal`] or why a packet was [`Dropped`], and names one [`Cause`].
//!
//! ```
//! use std::time::Duration;
//! use emu_verbs::diagnosis::Cause;
//! use emu_verbs::{Access, SendRequest, Status};
//!
//! # let context = emu_verbs::Host::start()?.open(0)?;
//! # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
//! # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
//! # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
//! # a.connect(&b.endpoint())?;
//! # b.connect(&a.endpoint())?;
//! let theirs = pd.register(4, Access::FULL)?;
//! a.post_send(&SendRequest::write(7, theirs.remote(0)).inline(b"too long"))?;
//!
//! let error = cq.wait(Duration::from_secs(60))?.check().unwrap_err();
//! assert_eq!((error.wr_id, error.failure.status()), (7, Status::RemoteAccess));
//! assert!(matches!(error.diagnosis.cause, Cause::OutOfBounds { length: 8, .. }));
//! # Ok::<(), emu_verbs::Error>(())
//! ```

pub use emu_core::diagnosis::{Cause, Diagnosis, Extent};
pub use emu_core::reason::{Dropped, Failure, Refusal, SendError};
pub use emu_core::wire::Malformed;
