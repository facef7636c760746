//! Protection domains.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use emu_core::memory::PdId;

use crate::context::{Object, Ticket};
use crate::{Context, Result};

pub(crate) struct Shared {
    pub id: PdId,
    pub ticket: Ticket,
}

/// A group of queues and memory regions. A queue can use only the keys of its own domain.
pub struct ProtectionDomain(pub(crate) Arc<Shared>);

impl Context {
    /// Makes a protection domain.
    pub fn alloc_pd(&self) -> Result<ProtectionDomain> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let ticket = self.0.admit(Object::Pd)?;
        Ok(ProtectionDomain(Arc::new(Shared { id: PdId(NEXT_ID.fetch_add(1, Relaxed)), ticket })))
    }
}

impl ProtectionDomain {
    pub(crate) fn context(&self) -> &Arc<crate::context::Shared> {
        &self.0.ticket.context
    }

    /// Whether anything that was made in it still exists.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl fmt::Debug for ProtectionDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ProtectionDomain({})", self.0.id.0)
    }
}
