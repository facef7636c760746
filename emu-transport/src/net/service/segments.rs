//! Freeing the packet memory of senders that have gone.
//!
//! Their frames may still be queued, so a segment is freed only once its receiver has consumed those.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Pid;
use tokio::sync::Notify;

use crate::net::shm::PacketFile;
use crate::os::futex::Bell;
use crate::os::scheduling::procfs::has_ended;
use crate::ring::frame_queue::unconsumed;
use crate::shared::SocketId;
use crate::shared::ranges::RANGES;
use crate::shared::segments::Owner;
use crate::shared::view::HostView;

/// The wait before the first look. It doubles for as long as something is left to free.
const FIRST_WAIT: Duration = Duration::from_millis(10);

/// A segment of a sender that has gone.
struct Orphan {
    segment: u32,
    receiver: SocketId,
    /// No frame in it has a later ticket.
    ticket: u32,
}

pub(super) struct SegmentReaper {
    view: Arc<HostView>,
    file: Arc<PacketFile>,
    last_owner: Cell<u32>,
    /// The leases that have ended, with their processes. One whose connection a raw system call has closed
    /// may still be writing, so its segments stay its own until it gives them up or dies.
    ended: RefCell<Vec<(Owner, Option<Pid>)>>,
    news: Notify,
}

impl SegmentReaper {
    pub fn new(view: Arc<HostView>, file: Arc<PacketFile>) -> Self {
        let last_owner = Cell::new(Owner::HOST.0);
        Self { view, file, last_owner, ended: RefCell::default(), news: Notify::new() }
    }

    pub fn new_owner(&self) -> Owner {
        self.last_owner.set(self.last_owner.get().checked_add(1).unwrap_or(Owner::HOST.0 + 1));
        Owner(self.last_owner.get())
    }

    pub fn lease_ended(&self, owner: Owner, process: Option<Pid>) {
        self.ended.borrow_mut().push((owner, process));
        self.news.notify_one();
    }

    pub async fn run(&self) {
        let (mut orphans, mut wait) = (Vec::new(), Duration::MAX);
        loop {
            if tokio::time::timeout(wait, self.news.notified()).await.is_ok() {
                tokio::time::sleep(FIRST_WAIT).await;
                wait = FIRST_WAIT;
            }
            self.adopt(&mut orphans);
            orphans.retain(|orphan| !self.try_to_free(orphan));
            let is_done = orphans.is_empty() && self.ended.borrow().is_empty();
            wait = if is_done { Duration::MAX } else { wait.saturating_mul(2) };
        }
    }

    /// Takes over the segments that have been given up, or whose process has ended.
    fn adopt(&self, orphans: &mut Vec<Orphan>) {
        let (shared_memory, mut ended) = (&self.view.shared_memory, self.ended.borrow_mut());
        let dead = ended.extract_if(.., |(_, process)| process.is_none_or(has_ended));
        let dead: Vec<_> = dead.map(|(owner, _)| owner).chain([Owner::GONE]).collect();
        let mut still_owning = Vec::new();
        for (segment, owner, receiver) in shared_memory.host_state().segments.taken() {
            if dead.contains(&owner) {
                shared_memory.host_state().segments.set(segment, Owner::HOST, receiver);
                let ticket = shared_memory.get(receiver).map_or(0, |it| it.frames.head().ticket());
                orphans.push(Orphan { segment, receiver, ticket });
            } else {
                still_owning.extend(ended.extract_if(.., |(other, _)| *other == owner));
            }
        }
        *ended = still_owning;
    }

    fn try_to_free(&self, &Orphan { segment, receiver, ticket }: &Orphan) -> bool {
        let shared_memory = &self.view.shared_memory;
        if let Some(socket_state) = shared_memory.get(receiver)
            && socket_state.is_leased()
            && unconsumed(ticket, socket_state.frames.consumed()) > 0
        {
            // The sender may have died between queueing a frame and ringing.
            let bell = match receiver == shared_memory.capture_socket() {
                true => receiver,
                false => {
                    let (device, _) = self.view.locate((receiver.0 / RANGES) as usize);
                    SocketId::new(self.view.info.devices[device].first_port, receiver.0 % RANGES)
                }
            };
            shared_memory[bell].bell.ring();
            return false;
        }
        self.file.discard(segment);
        shared_memory.host_state().segments.free(segment);
        true
    }
}
