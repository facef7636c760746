//! The list of a context's objects, which Linux calls resource tracking.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::checks::Sleepers;
use super::checks::wakeups::{channel_fd, is_stranded};
use super::queues::CompletionQueue;
use super::survey::{self, CqStatus, Item, ProcessStatus, Resource, ResourceKind};
use crate::os::fork::{Generation, Lock};
use crate::shared::view::HostView;

/// An object to list.
#[derive(Clone)]
pub enum Listed {
    /// One whose description does not change by itself.
    Plain(ResourceKind),
    /// A completion queue.
    Cq(Arc<CompletionQueue>),
}

/// The objects of one context, apart from its QPs.
pub struct Inventory {
    view: Arc<HostView>,
    device: usize,
    context: u32,
    objects: Lock<BTreeMap<u32, (Generation, Listed)>>,
}

/// Keeps an object on the list until it is dropped.
pub struct Listing {
    inventory: Arc<Inventory>,
    number: u32,
}

fn next_number(view: &HostView) -> u32 {
    view.shared_memory.host_state().last_resource.fetch_add(1, Relaxed).wrapping_add(1)
}

impl Inventory {
    pub(super) fn new(view: Arc<HostView>, device: usize) -> Self {
        Self { context: next_number(&view), view, device, objects: Lock::default() }
    }

    /// Lists an object, under a new number.
    pub fn add(self: &Arc<Self>, object: Listed) -> Listing {
        let listing = Listing { inventory: self.clone(), number: next_number(&self.view) };
        listing.replace(object);
        listing
    }

    /// Describes the context, its objects and its process.
    pub(super) fn describe(&self, sleepers: &Sleepers) -> Vec<Item> {
        let process = std::process::id();
        let status = ProcessStatus {
            process,
            awaits_cm_event: sleepers.awaits_cm_event(),
            unacknowledged: survey::unacknowledged(),
        };
        // The lock keeps each queue's owner from going first, so none is freed on this thread.
        let objects = self.objects.lock();
        let own = || objects.iter().filter(|(_, (generation, _))| !generation.is_inherited());
        let armed = own().find_map(|(_, (_, object))| match object {
            Listed::Cq(cq) if cq.arming().is_some() => Some(cq.clone()),
            _ => None,
        });
        let kind = |object: &Listed| match object {
            Listed::Plain(kind) => *kind,
            Listed::Cq(cq) => ResourceKind::Cq(CqStatus {
                capacity: cq.capacity(),
                completions: cq.len(),
                progress: cq.progress(),
                armed: cq.arming().is_some(),
                awaited: channel_fd(cq)
                    .is_some_and(|fd| sleepers.iter().any(|(_, wait)| wait.includes(fd))),
                stranded: is_stranded(cq, armed.as_slice()),
            }),
        };
        let kinds = own().map(|(&number, (_, object))| (number, kind(object)));
        let resource = |(number, kind)| {
            Item::Resource(Resource {
                process,
                device: self.device,
                context: self.context,
                number,
                kind,
            })
        };
        let resources =
            [(self.context, ResourceKind::Context)].into_iter().chain(kinds).map(resource);
        resources.chain([Item::Process(status)]).collect()
    }
}

impl Listing {
    /// The object's number on its host.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Changes the object's description.
    pub fn replace(&self, object: Listed) {
        self.inventory.objects.lock().insert(self.number, (Generation::current(), object));
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        // A queue's memory may go back to the program's allocator, which is not called under the lock.
        let object = self.inventory.objects.lock().remove(&self.number);
        drop(object);
    }
}
