//! Finding the cause.

use super::{Card, Cause, Diagnosis, DropReason, Extent, PeerRnrLimit};
use crate::device::Device;
use crate::memory::{KeyError, Region, RegionTable};
use crate::port::GidKind;
use crate::qp::{AddressVector, QpState, QueuePair};
use crate::reason::{Dropped, Failure, Note, Refusal, SendError};
use crate::types::{Mtu, Psn};
use crate::wire::{Operation, Position};

/// What one end can see for itself.
pub struct Evidence<'a> {
    /// Its QP.
    pub qp: &'a QueuePair,
    /// Its device.
    pub device: &'a Device,
    /// Its regions.
    pub regions: &'a RegionTable,
}

/// What a requester has learnt from outside its QP, about its last transmissions.
#[derive(Default)]
pub struct Hearsay {
    /// Why they did not leave.
    pub unsent: Option<Dropped>,
    /// Why they cannot have arrived: a partition, or the state of the peer's node or device.
    pub obstacle: Option<Diagnosis>,
    /// The peer is on this host or in its cluster, so its drops would be known.
    pub hears_of_drops: bool,
    /// Why the peer refused a request.
    pub refusal: Option<DropReason>,
    /// Why it dropped the last request that it dropped.
    pub drop: Option<DropReason>,
    /// Fault rules harmed packets, or stalled the peer.
    pub harmed: bool,
    /// Packets have come from the peer on this connection.
    pub answered_before: bool,
    /// What the peer's node, or the kernel's counts, show of lost packets.
    pub loss: Option<Diagnosis>,
}

/// The sender's path MTU, if a packet shows it: all but a message's last are full.
fn mtu_of(operation: Operation, length: u32) -> Option<Mtu> {
    let full = matches!(operation.position(), Position::First | Position::Middle);
    Mtu::from_bytes(length).filter(|_| full)
}

impl Cause {
    /// The cause for a region whose pages are no longer where they were registered.
    pub fn stale_memory(region: &Region) -> Self {
        let extent = Extent { start: region.iova, length: region.length as u64 };
        Self::StaleMemory { lkey: region.keys.lkey().0, region: extent }
    }
}

impl Evidence<'_> {
    fn key(&self, error: KeyError) -> Option<Cause> {
        let (KeyError::Unknown(key)
        | KeyError::Swapped(key)
        | KeyError::Stale(key)
        | KeyError::Bounds { key, .. }) = error
        else {
            return None;
        };
        let (found, registered) = self.regions.recall(key)?;
        let region = Extent { start: found.iova, length: found.length as u64 };
        let (lkey, rkey) = (found.keys.lkey().0, found.keys.rkey().0);
        Some(match error {
            KeyError::Stale(_) => Cause::stale_memory(found),
            KeyError::Bounds { address, length, .. } => {
                Cause::OutOfBounds { address, length, region }
            }
            KeyError::Swapped(_) => Cause::SwappedKey {
                used: key,
                right: lkey ^ rkey ^ key,
                remote: key == lkey,
                region,
            },
            _ if registered => return None,
            _ => Cause::Deregistered { key, region },
        })
    }

    fn mtus(&self, operation: Operation, length: u32) -> Option<Cause> {
        let own = self.qp.attr().path_mtu;
        mtu_of(operation, length)
            .filter(|&peer| peer != own)
            .map(|peer| Cause::MtuMismatch { own, peer })
    }

    /// The cause of a refusal by this QP.
    pub fn refusal(&self, refusal: Refusal) -> Cause {
        match refusal {
            Refusal::Key(error) | Refusal::Receive(Failure::LocalKey(error)) => self.key(error),
            Refusal::PayloadLength { operation, length, .. } => self.mtus(operation, length),
            _ => None,
        }
        .unwrap_or(Cause::Refused(refusal))
    }

    /// Why this QP did not execute a request with the PSN `sent`, if a note says that it did not.
    pub fn incident(&self, note: Note, sent: Psn) -> Option<Cause> {
        let card = self.qp.card();
        let early = card.first_expected.filter(|_| self.qp.setup().service.is_reliable());
        Some(match (note, early) {
            (Note::Refused(refusal) | Note::Dropped(Dropped::Refused(refusal)), _) => {
                self.refusal(refusal)
            }
            (Note::Dropped(Dropped::QKey(sent)), _) => {
                Cause::QKeyMismatch { sent, expected: self.qp.attr().qkey }
            }
            (Note::Dropped(Dropped::PKey(sent)), _) => {
                Cause::PKeyMismatch { sent, expected: card.pkey }
            }
            (Note::Dropped(Dropped::Stranger(source)), _) => {
                Cause::OtherAddress { source, expected: card.peer }
            }
            (
                Note::Gap(_) | Note::Duplicate(_) | Note::Dropped(Dropped::OutOfSequence { .. }),
                Some(expected),
            ) => Cause::PsnMismatch { sent, expected },
            (Note::Gap(expected), None) => {
                Cause::Dropped(Dropped::OutOfSequence { psn: sent, expected })
            }
            (Note::Duplicate(psn), None) => Cause::Dropped(Dropped::Stale(psn)),
            (Note::Dropped(dropped), _) => Cause::Dropped(dropped),
            _ => return None,
        })
    }

    /// The cause of a failure that needs no word from the peer.
    pub fn local(&self, failure: Failure) -> Diagnosis {
        match failure {
            Failure::LocalKey(error)
            | Failure::ReceiveKey(error)
            | Failure::FlushedFor(SendError::Key(error))
            | Failure::WriteKey(error)
            | Failure::WriteKeyAsRemote(error) => self.key(error),
            Failure::RnrRetryExceeded(_) => PeerRnrLimit::of(self.qp).map(Cause::PeerRnrLimit),
            Failure::BadResponse { operation, length } => self.mtus(operation, length),
            _ => None,
        }
        .unwrap_or(Cause::Failed(failure))
        .into()
    }

    /// The cause of any failure.
    pub fn failure(&self, failure: Failure, hearsay: &Hearsay) -> Diagnosis {
        let own = self.qp.card();
        let refusal = hearsay.refusal.and_then(|drop_reason| refused(&own, &drop_reason));
        match failure {
            Failure::RemoteAccess | Failure::RemoteInvalidRequest | Failure::RemoteOperation => {
                refusal.unwrap_or(Cause::Failed(failure).into())
            }
            Failure::RetryExceeded(_) => self.silence(&own, refusal, hearsay),
            _ => self.local(failure),
        }
    }

    /// Why no answer came.
    fn silence(&self, own: &Card, refusal: Option<Diagnosis>, hearsay: &Hearsay) -> Diagnosis {
        let Hearsay { hears_of_drops: on_host, answered_before, .. } = *hearsay;
        let address = own.peer;
        let rest = match (hearsay.unsent, hearsay.harmed, hearsay.loss) {
            (Some(dropped), ..) => Cause::Dropped(dropped).into(),
            (_, true, _) => Cause::FaultRules.into(),
            (.., Some(loss)) => loss,
            _ => Cause::Unanswered { address, qpn: own.dest_qpn, on_host, answered_before }.into(),
        };
        let seen =
            hearsay.obstacle.or_else(|| self.device.obstacle(&self.qp.attr().path)).or(refusal);
        seen.or_else(|| dropped(own, &hearsay.drop?)).unwrap_or(rest)
    }
}

/// A peer's refusal, from the requester's side.
fn refused(own: &Card, drop_reason: &DropReason) -> Option<Diagnosis> {
    let peer =
        drop_reason.card.filter(|peer| (peer.dest_qpn, peer.peer) == (own.qpn, own.address))?;
    Some(Cause::at_peer(match drop_reason.cause {
        Cause::MtuMismatch { .. } | Cause::Refused(Refusal::PayloadLength { .. })
            if peer.mtu != own.mtu =>
        {
            Cause::MtuMismatch { own: own.mtu, peer: peer.mtu }
        }
        cause => cause,
    }))
}

/// A peer's drop, from the requester's side, unless it is only what any loss brings.
fn dropped(own: &Card, drop_reason: &DropReason) -> Option<Diagnosis> {
    let cause = match (drop_reason.cause, drop_reason.card) {
        _ if drop_reason.source != own.address => return None,
        (
            Cause::Dropped(Dropped::State(QpState::Reset | QpState::Init))
            | Cause::OtherAddress { .. },
            _,
        ) => drop_reason.cause,
        (_, Some(peer)) if peer.dest_qpn != own.qpn && peer.dest_qpn != Default::default() => {
            Cause::OtherQp(peer.dest_qpn)
        }
        (Cause::PsnMismatch { expected, .. }, _) if expected == own.first_sent => return None,
        (Cause::PsnMismatch { expected, .. }, _) => {
            Cause::PsnMismatch { sent: own.first_sent, expected }
        }
        (Cause::Dropped(Dropped::OutOfSequence { .. } | Dropped::Stale(_)), _) => return None,
        (cause, _) => cause,
    };
    Some(Cause::at_peer(cause))
}

impl Device {
    /// Why no packet can arrive by a path, if the host's ports show that.
    pub fn obstacle(&self, path: &AddressVector) -> Option<Diagnosis> {
        let port = self.port(path.port)?;
        let (kind, (works, _)) =
            (*port.gid_kinds().get(usize::from(path.sgid_index))?, port.best_gid());
        if kind == GidKind::Address
            && !port.address.is_link_local()
            && path.global
            && path.dgid.is_link_local()
            && self.next_hop(path).ok().is_none_or(|hop| hop.address.is_link_local())
        {
            return Some(Cause::WrongPeerGid { destination: path.dgid, works }.into());
        }
        let address = match self.next_hop(path) {
            Err(Dropped::Unroutable(destination))
                if port.gid_kinds()[usize::from(works)] == GidKind::Address =>
            {
                let (index, source) = (path.sgid_index, port.gid(kind));
                return Some(Cause::WrongGid { index, source, destination, works }.into());
            }
            Err(dropped) => return Some(Cause::Dropped(dropped).into()),
            Ok(hop) => hop.address,
        };
        let (own, far) = (port.address.ip(), address.ip());
        if !far.is_multicast()
            && (own.is_ipv4() != far.is_ipv4() || own.is_loopback() && !far.is_loopback())
        {
            return Some(Cause::Dropped(Dropped::Unroutable(address)).into());
        }
        let far = self.subnet.iter().find(|far| far.address == address && !far.receives())?;
        Some(Cause::at_peer(Cause::Dropped(Dropped::NotReceiving(far.state))))
    }
}
