//! The checks for mistakes that hardware lets pass.

mod audit;
pub(crate) mod cq_usage;
mod sleepers;
pub(crate) mod wakeups;

pub use audit::{Auditor, Owner, Work};
pub(crate) use sleepers::Sleepers;
pub use sleepers::waits_in_vain;
