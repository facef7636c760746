//! A wrapper that turns a packet for a multicast group into a copy for each member.

use std::collections::VecDeque;
use std::sync::Arc;

use emu_core::multicast::Member;
use emu_core::qp::excuses::Fate;
use emu_core::reason::Note;
use emu_core::types::{Gid, Qpn, Time};
use emu_core::wire::Packet;

use super::{
    Arrival, Bottleneck, CreditMark, Fill, Hold, Link, Receive, Refused, Target, Transmit,
};
use crate::device::runtime::Peers;
use crate::shared::ranges::range_of;
use crate::shared::view::Snapshot;
use crate::shared::{SocketState, SocketStates};

struct MemberCopy {
    target: Target,
    bytes: Vec<u8>,
    damage: Option<u64>,
}

pub(crate) struct Multicast {
    pub inner: Box<dyn Link>,
    socket_states: SocketStates,
    members: Arc<[Member]>,
    peers: Arc<dyn Peers>,
    /// The packet that was started last, if it is for a group.
    started: Option<(Target, Vec<u8>)>,
    /// The copies that the link has had no room for.
    unsent: VecDeque<MemberCopy>,
}

impl Multicast {
    pub fn new(inner: Box<dyn Link>, socket_states: SocketStates, peers: Arc<dyn Peers>) -> Self {
        let (members, started, unsent) = Default::default();
        Self { inner, socket_states, members, peers, started, unsent }
    }

    #[cold]
    fn fan_out(&mut self, group: Target, bytes: &[u8], damage: Option<u64>) {
        let Ok(packet) = Packet::parse(bytes) else { return };
        if packet.header.bth.dest_qp != Qpn::MULTICAST {
            return;
        }
        let own = self.members.iter().filter(|member| member.group == group.gid).copied();
        for member in own.chain(self.peers.members_elsewhere(group.gid)) {
            let target = Target { gid: member.address, range: range_of(member.qpn), ..group };
            self.unsent.push_back(MemberCopy { target, bytes: member.copy(&packet), damage });
        }
    }

    /// Hands the link as many copies as it takes. Returns the last one's credit mark, or what is full.
    #[cold]
    fn send_copies(&mut self) -> Result<Option<CreditMark>, Bottleneck> {
        let mut credit_mark = None;
        while let Some(copy) = self.unsent.front() {
            match self.inner.start(&copy.target, copy.bytes.len(), false) {
                Err(Refused::Full(bottleneck)) => return Err(bottleneck),
                Err(Refused::Lost(reason)) => {
                    self.socket_states.note(copy.target.port, Note::Dropped(reason));
                }
                Ok(packet) => {
                    packet.copy_from_slice(&copy.bytes);
                    credit_mark = self.inner.commit(copy.damage);
                }
            }
            self.unsent.pop_front();
        }
        Ok(credit_mark)
    }
}

impl Transmit for Multicast {
    #[inline]
    fn start(
        &mut self,
        target: &Target,
        length: usize,
        urgent: bool,
    ) -> Result<&mut [u8], Refused> {
        self.started = None;
        if !self.unsent.is_empty() && !urgent {
            self.send_copies().map_err(Refused::Full)?;
        }
        match target.range == range_of(Qpn::MULTICAST) && target.gid.is_multicast() {
            true => Ok(&mut self.started.insert((*target, vec![0; length])).1),
            false => self.inner.start(target, length, urgent),
        }
    }

    fn started(&mut self) -> &mut [u8] {
        match &mut self.started {
            Some((_, bytes)) => bytes,
            None => self.inner.started(),
        }
    }

    #[inline]
    fn commit(&mut self, damage: Option<u64>) -> Option<CreditMark> {
        let Some((group, bytes)) = self.started.take() else { return self.inner.commit(damage) };
        self.fan_out(group, &bytes, damage);
        self.send_copies().unwrap_or(None)
    }

    #[inline]
    fn repeat(&mut self, most: u32, fill: Fill<'_>) -> Option<CreditMark> {
        self.inner.repeat(most, fill)
    }

    #[inline]
    fn flush(&mut self) -> bool {
        let copies_sent = self.unsent.is_empty() || self.send_copies().is_ok();
        self.inner.flush() && copies_sent
    }

    fn hold_ack(&mut self, why: Hold) -> bool {
        self.unsent.is_empty() && self.inner.hold_ack(why)
    }

    fn follow(&mut self, snapshot: &Snapshot) {
        self.members = snapshot.members.clone();
        self.inner.follow(snapshot);
    }

    forward!(deadline, port, peers, fate);
}

impl Receive for Multicast {
    forward!(fetch, peek, consume, credit, set_interrupts);
}
