//! Finding the diagram of each packet of a run. A connected packet names only the QP that it goes to.

use std::time::Duration;

use emu_core::cm::{Digest, GSI_QPN};
use emu_core::wire::{Headers, Service};

use super::{Address, Chronicle, MOST_TIMELINES};
use crate::packet::{Datagram, Seen};
use crate::story::{Row, Side};

impl Chronicle {
    pub(super) fn take_frame(&mut self, time: Duration, comment: &str, frame: &[u8]) {
        self.totals.packets += 1;
        for seen in Datagram::of(frame).iter().flat_map(Datagram::packets) {
            self.take_packet(
                time,
                Seen { frame: self.totals.packets, comment: comment.into(), ..seen },
            );
        }
    }

    /// The QPs that a message of the connection manager is from and for.
    fn managed(&mut self, [from, to]: [Address; 2], cm: &Digest) -> [Option<usize>; 2] {
        let named = cm.qpn.and_then(|qpn| self.by_address.get(&(from.0, qpn)));
        if let Some(&index) = named.filter(|_| self.by_cm_id.len() < MOST_TIMELINES) {
            self.by_cm_id.insert((from.0, cm.local), index);
        }
        let find = |device, id: Option<u32>| self.by_cm_id.get(&(device, id?)).copied();
        [find(from.0, Some(cm.local)), find(to.0, cm.remote)]
    }

    /// The QPs of the run that a packet is from and for.
    fn parties(&mut self, ends @ [from, to]: [Address; 2], seen: &Seen) -> [Option<usize>; 2] {
        let receiver = self.by_address.get(&to).copied();
        match (&seen.cm, &seen.header) {
            (Some(cm), _) => self.managed(ends, cm),
            (_, Ok(header)) if header.bth.opcode.service == Service::Ud => {
                let sender = self.by_address.get(&from).copied();
                sender.into_iter().for_each(|sender| self.face(sender, to));
                receiver.into_iter().for_each(|receiver| self.face(receiver, from));
                [sender, receiver]
            }
            _ => [self.by_peer.get(&(from.0, to)).copied(), receiver],
        }
    }

    /// The diagram of the packets between two devices that belong to no QP of the run.
    fn strays(&mut self, [from, to]: [Address; 2]) -> Option<(usize, Side)> {
        let key = [from.0.min(to.0), from.0.max(to.0)].map(|device| (device, GSI_QPN));
        let index = match self.by_ends.get(&key) {
            Some(&index) => index,
            None => self.open("Other packets".into(), key.map(|end| self.name(end)), [None; 2])?,
        };
        self.by_ends.insert(key, index);
        Some((index, Side::BOTH[usize::from(from.0 > to.0)]))
    }

    fn take_packet(&mut self, time: Duration, seen: Seen) {
        let datagram = seen.header.ok().filter(|header| header.has(Headers::DETH));
        let ends = [
            self.address(
                seen.source.ip(),
                datagram.map_or(GSI_QPN, |header| header.deth.source_qp),
            ),
            self.address(seen.destination, seen.dest_qp.unwrap_or_default()),
        ];
        let [sender, receiver] = self.parties(ends, &seen);
        for index in [sender, receiver].into_iter().flatten() {
            self.qps[index].last_frame = Some(seen.frame);
        }
        let again = sender.is_some_and(|index| self.qps[index].sends_again(&seen));
        let place = match (sender, receiver.map(|index| self.qps[index].place)) {
            (Some(index), _) => Some(self.qps[index].place),
            (_, Some((timeline, side))) => Some((timeline, side.other())),
            // The packets of QPs that are not followed would be taken for strays.
            _ if self.unfollowed > 0 => None,
            _ => self.strays(ends),
        };
        let seen_by_cm = seen.cm.is_some() && sender.or(receiver).is_some();
        let row = Row::packet(time, place.map_or(Side::Requester, |(_, side)| side), seen, again);
        let name = sender.map_or_else(|| self.name(ends[0]), |index| self.qps[index].name.clone());
        self.totals.packet(&row, &name);
        // Until it connects, a QP knows the other end only by the connection manager's messages.
        let far_end = seen_by_cm.then(|| self.name(ends[usize::from(sender.is_some())]));
        if let Some(timeline) = place.and_then(|(index, _)| self.timelines[index].as_mut()) {
            if let Some(name) = far_end.filter(|_| timeline.addresses[1].is_none()) {
                timeline.ends[1] = name;
            }
            timeline.add(row);
        }
    }
}
