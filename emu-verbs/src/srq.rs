//! Shared receive queues.

use std::fmt;
use std::sync::Arc;

use emu_transport::fork::Generation;
use emu_transport::queues::ReceiveQueue;

use crate::context::{Object, Ticket, limit};
use crate::error::{in_range, require};
use crate::{Error, ProtectionDomain, Result, Sge, pd};

pub(crate) struct Shared {
    pub queue: Arc<ReceiveQueue>,
    pub pd: Arc<pd::Shared>,
    pub ticket: Ticket,
    max_wr: u32,
    max_sge: u32,
    generation: Generation,
}

impl Shared {
    pub fn check_owner(&self) -> Result<()> {
        if self.generation.is_inherited() { Err(Error::Inherited) } else { Ok(()) }
    }
}

/// Receives that several QPs draw on. Their keys are checked against its own protection domain.
pub struct SharedReceiveQueue(pub(crate) Arc<Shared>);

impl ProtectionDomain {
    /// Makes a queue of `max_wr` receives, each of up to `max_sge` entries.
    pub fn create_srq(&self, max_wr: u32, max_sge: u32) -> Result<SharedReceiveQueue> {
        let context = self.context();
        if context.limits().max_srq == 0 {
            return Err(Error::Unsupported("shared receive queues"));
        }
        require(max_wr > 0, "an SRQ holds at least one receive")?;
        context.within("max_wr", max_wr, limit!(context, max_srq_wr))?;
        context.within("max_sge", max_sge, limit!(context, max_srq_sge))?;
        Ok(SharedReceiveQueue(Arc::new(Shared {
            ticket: self.context().admit(Object::Srq)?,
            queue: Arc::new(ReceiveQueue::new(max_wr)),
            pd: self.0.clone(),
            max_wr,
            max_sge: max_sge.max(1),
            generation: Generation::current(),
        })))
    }
}

impl SharedReceiveQueue {
    /// How many receives it holds.
    pub fn max_wr(&self) -> u32 {
        self.0.max_wr
    }

    /// How many entries each may have.
    pub fn max_sge(&self) -> u32 {
        self.0.max_sge
    }

    /// Whether a QP draws on it.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Posts a receive.
    pub fn post_receive(&self, wr_id: u64, sges: &[Sge]) -> Result<()> {
        self.0.check_owner()?;
        in_range("num_sge", sges.len(), 0, self.0.max_sge)?;
        self.0.queue.push(wr_id, sges).map_err(|_| Error::ReceiveQueueFull)
    }
}

impl fmt::Debug for SharedReceiveQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedReceiveQueue({} receives)", self.max_wr())
    }
}
