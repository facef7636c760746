//! A pipeline's congestion windows: one for each peer whose link does not pause its senders.

use std::collections::HashMap;

use emu_core::flow_control::{PeerWindow, Share};
use emu_core::types::{Gid, Time};

use super::qp_table::Slot;

/// A QP's part in one of the windows.
#[derive(Clone, Copy)]
pub(super) struct WindowShare {
    peer: Gid,
    index: usize,
    share: Share,
}

#[derive(Default)]
pub(super) struct PeerWindows {
    indexes: HashMap<Gid, usize>,
    windows: Vec<PeerWindow>,
}

impl PeerWindows {
    /// How many packets a QP may have in flight, to a peer with room for `capacity`. With none, it must wait.
    pub fn allowance(&mut self, slot: &mut Slot, capacity: u32, now: Time) -> Option<u32> {
        let peer = slot.qp.peer();
        if slot.window_share.is_none_or(|share| share.peer != peer) {
            self.leave(slot, now);
            let index = *self.indexes.entry(peer).or_insert_with(|| {
                self.windows.push(PeerWindow::new(capacity, now));
                self.windows.len() - 1
            });
            let share = self.windows[index].join(slot.qp.flight());
            slot.window_share = Some(WindowShare { peer, index, share });
            self.follow(slot, now);
        }
        let WindowShare { index, share, .. } = slot.window_share.as_ref()?;
        self.windows[*index].allowance(share, now)
    }

    /// Counts what a call into a QP has changed.
    #[inline]
    pub fn follow(&mut self, slot: &mut Slot, now: Time) {
        if let Some(WindowShare { index, share, .. }) = &mut slot.window_share
            && let flight = slot.qp.flight()
            && flight != share.flight()
        {
            let timeout = slot.qp.ack_timeout();
            self.windows[*index].update(share, flight, now, timeout);
        }
    }

    /// Gives back the room of a QP that is destroyed, or has another peer.
    pub fn leave(&mut self, slot: &mut Slot, now: Time) {
        if let Some(WindowShare { index, share, .. }) = slot.window_share.take() {
            self.windows[index].leave(share, now);
        }
    }
}
