//! The queues between a program and its pipelines: work goes in, completions and events come out.

mod channel;
mod completion;
mod events;
#[cfg(test)]
mod models;
mod receive;
mod tokens;
mod unannounced;
mod work;

pub use crate::ring::Full;
pub use channel::Channel;
pub use completion::{Arm, CompletionQueue, CqId};
pub use events::{AsyncEvent, AsyncEvents};
pub use work::{QpOrigin, SendBatch, SendQueue, WorkQueues};

pub(crate) use completion::{CheckState, Entry};
pub(crate) use receive::ReceiveSlot;
pub use receive::{ReceiveQueue, SrqId, XrcSrq};

pub use crate::ring::{QueueAllocator, QueueKind, Supplier};

/// Replaces a list. Most have no item or one, for which a general copy costs too much.
#[inline]
fn refill<A: smallvec::Array<Item: Copy>>(list: &mut smallvec::SmallVec<A>, items: &[A::Item]) {
    list.clear();
    match items {
        [] => {}
        [only] => list.push(*only),
        _ => list.extend_from_slice(items),
    }
}
