//! A cause in words, and what to change.

use std::fmt;

use super::{Cause, Diagnosis, Extent};
use crate::memory::KeyError;
use crate::qp::QpState;
use crate::reason::{Dropped, Failure, Refusal, SendError};
use crate::window::WindowError;

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}+{}", self.start, self.length)
    }
}

fn bytes(count: u128) -> String {
    format!("{count} byte{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (the, qp) =
            if self.at_peer { ("the peer's ", "the peer's QP") } else { ("", "this QP") };
        match self.cause {
            Cause::Failed(failure) => failure.fmt(f),
            Cause::Refused(Refusal::Receive(failure)) => {
                write!(f, "{the}receive failed: {failure}")
            }
            Cause::Refused(refusal) if self.at_peer => write!(f, "at the peer, {refusal}"),
            Cause::Refused(refusal) => refusal.fmt(f),
            Cause::Dropped(Dropped::State(state)) => {
                write!(f, "{qp} was in {state}, where it takes no packets")
            }
            Cause::Dropped(Dropped::NoSuchQp(qpn)) if self.at_peer => {
                write!(f, "the peer's port has no QP {qpn}")
            }
            Cause::Dropped(dropped) if self.at_peer => write!(f, "the peer dropped it: {dropped}"),
            Cause::Dropped(dropped) => dropped.fmt(f),
            Cause::SwappedKey { used, right, remote, region } => {
                let (needed, given) = if remote { ("rkey", "lkey") } else { ("lkey", "rkey") };
                write!(
                    f,
                    "{needed} {used:#x} is the {given} of {the}region {region}; its {needed} is {right:#x}"
                )
            }
            Cause::Deregistered { key, region } => {
                write!(f, "key {key:#x} belonged to {the}region {region}, which was deregistered")
            }
            Cause::OutOfBounds { address, length, region } => {
                let end = |start: u64, length: u64| u128::from(start) + u128::from(length);
                let place = match region.start.checked_sub(address).filter(|&before| before > 0) {
                    Some(before) => format!("starts {} before", bytes(before.into())),
                    None => {
                        let past = end(address, length.into())
                            .saturating_sub(end(region.start, region.length));
                        format!("ends {} past the end of", bytes(past))
                    }
                };
                write!(f, "the access {address:#x}+{length} {place} {the}region {region}")
            }
            Cause::StaleMemory { region, .. } => write!(
                f,
                "stale registration: the memory of {the}region {region} was unmapped, moved or purged after it was registered"
            ),
            Cause::MtuMismatch { own, peer } => {
                write!(
                    f,
                    "the path MTUs differ: {} here, and {} at the peer",
                    own.bytes(),
                    peer.bytes()
                )
            }
            Cause::PsnMismatch { sent, expected } if self.at_peer => {
                write!(
                    f,
                    "the starting PSNs differ: sq_psn is {sent} here, and rq_psn is {expected} at the peer"
                )
            }
            Cause::PsnMismatch { sent, expected } => {
                write!(f, "its PSN is {sent}, but this QP's rq_psn is {expected} and has not come")
            }
            Cause::QKeyMismatch { sent, expected } => {
                write!(f, "the Q_Keys differ: {sent} was sent, and {qp} has {expected}")
            }
            Cause::PKeyMismatch { sent, expected } => {
                write!(f, "the P_Keys do not match: {sent} was sent, and {qp} has {expected}")
            }
            Cause::OtherQp(qpn) => write!(f, "{qp} is connected to QP {qpn}, and not to this one"),
            Cause::OtherAddress { source, expected } => {
                write!(f, "it came from {source}, but {qp} is connected to {expected}")
            }
            Cause::WrongGid { index, source, destination, works } => write!(
                f,
                "GID index {index}, {source}, cannot reach {destination}; GID index {works} is RoCE v2 on the port's IP address"
            ),
            Cause::WrongPeerGid { destination, works } => write!(
                f,
                "the peer's GID, {destination}, is link-local and out of reach; on this port GID index {works} holds the IP address"
            ),
            Cause::PeerRnrLimit(limit) => limit.fmt(f),
            Cause::FaultRules => {
                let whose = if self.at_peer { "the peer's" } else { "this host's" };
                write!(f, "no answer came, while {whose} fault rules were at work")
            }
            Cause::Partitioned { own, peer, healed: false } => {
                write!(f, "{peer} is partitioned from {own}")
            }
            Cause::Partitioned { own, peer, healed: true } => {
                write!(
                    f,
                    "{peer} was partitioned from {own}, and the partition was healed too late"
                )
            }
            Cause::NodeCrashed { node, restarted: false } => write!(f, "{node} has crashed"),
            Cause::NodeCrashed { node, restarted: true } => {
                write!(f, "{node} has crashed and started again, and has lost its QPs")
            }
            Cause::Unplugged { address } => write!(f, "the device at {address} has been unplugged"),
            Cause::PeerStopped => {
                f.write_str("the peer's process is stopped, and its device with it")
            }
            Cause::SocketOverflow { packets } => {
                let whose = if self.at_peer { "the peer's" } else { "this host's" };
                write!(
                    f,
                    "{whose} socket was full, and the kernel dropped packets: {packets} while this QP retried"
                )
            }
            Cause::PeerNotReading => {
                f.write_str("packets lie unread in the peer's socket on this machine")
            }
            Cause::HopLimitExceeded { address } => write!(
                f,
                "nothing ever came from {address}, and meanwhile some packets from this machine ran out of hops (ICMP time exceeded)"
            ),
            Cause::Unreachable { address } => write!(
                f,
                "nothing ever came from {address}, and meanwhile some packets from this machine were reported undelivered (ICMP unreachable)"
            ),
            Cause::Unanswered { address, qpn, answered_before: true, .. } => {
                write!(f, "no answer came from QP {qpn} at {address}, which was answering before")
            }
            Cause::Unanswered { address, qpn, on_host, .. } => {
                let place =
                    if on_host { "which reported no drop" } else { "which is not on this host" };
                write!(f, "no answer came from QP {qpn} at {address}, {place}")
            }
        }
    }
}

impl Diagnosis {
    /// What to change, or where to look next.
    pub fn advice(&self) -> Option<&'static str> {
        Some(match self.cause {
            Cause::Failed(failure) | Cause::Refused(Refusal::Receive(failure)) => {
                return on_failure(failure);
            }
            Cause::Refused(refusal) | Cause::Dropped(Dropped::Refused(refusal)) => {
                return on_refusal(refusal);
            }
            Cause::Dropped(dropped) => return on_drop(dropped),
            Cause::SwappedKey { .. } => return None,
            Cause::Deregistered { .. } => {
                "keep a region registered until all work on it has completed"
            }
            Cause::OutOfBounds { .. } => "check the address and the length, or register more",
            Cause::StaleMemory { .. } => {
                "deregister memory before it is unmapped or freed, and register new memory anew"
            }
            Cause::MtuMismatch { .. } => SAME_MTU,
            Cause::PsnMismatch { .. } => "set each end's rq_psn to the other's sq_psn",
            Cause::QKeyMismatch { .. } => {
                "set the request's remote_qkey to the receiving QP's qkey"
            }
            Cause::PKeyMismatch { .. } => {
                "pick pkey_index so that both are in one partition, and one is a full member"
            }
            Cause::OtherQp(_) => "check dest_qp_num at both ends",
            Cause::OtherAddress { .. } => {
                "set each end's dgid to the GID that the other sends from"
            }
            Cause::WrongGid { .. } | Cause::WrongPeerGid { .. } => {
                "use such an index at both ends, for sgid_index and for the GID that is exchanged"
            }
            Cause::PeerRnrLimit(limit) => limit.advice(),
            Cause::FaultRules => "raise retry_cnt or timeout, or soften the rules",
            Cause::Partitioned { healed: true, .. } => {
                "connect anew, or raise timeout and retry_cnt to outlast it"
            }
            Cause::Partitioned { .. } => {
                "connect anew after `rdma-emu heal`, or raise timeout and retry_cnt to outlast it"
            }
            Cause::NodeCrashed { .. } => {
                "a machine that loses power tells no one: connect anew once it has started"
            }
            Cause::Unplugged { .. } => "connect anew once a device is plugged in there",
            Cause::PeerStopped => {
                "a NIC would have answered, so no retry is spent: the request completes once the process is continued"
            }
            Cause::SocketOverflow { .. } => {
                "raise net.core.rmem_max and --socket-buffer, or put both ends under one run, where nothing is lost"
            }
            Cause::PeerNotReading => {
                "look for a long signal handler, a stall rule, or a starved or stopped run there, or raise timeout"
            }
            Cause::HopLimitExceeded { .. } => {
                "look for a routing loop, or a hop limit that is too low for the path; if those were other packets, see the peer's own messages"
            }
            Cause::Unreachable { .. } => {
                "check the routes and their MTU, that UDP port 4791 is let through, and that the peer is running; if those were other packets, see the peer's own messages"
            }
            Cause::Unanswered { answered_before: true, .. } => {
                "check that the peer has not exited or left RTS, its own messages, and that timeout and retry_cnt leave it time"
            }
            Cause::Unanswered { on_host: true, .. } => {
                "check the peer's dest_qp_num, and that timeout and retry_cnt leave it time"
            }
            Cause::Unanswered { .. } => {
                "check dgid and dest_qp_num, that the peer is in RTR, and its own messages"
            }
        })
    }
}

const SAME_MTU: &str = "give both QPs the same path_mtu";

fn on_key(error: KeyError) -> Option<&'static str> {
    match error {
        KeyError::Unknown(_) => {
            Some("take the key from the region, and check how it is passed and its byte order")
        }
        KeyError::Domain(_) => Some("make the QP and the region in one protection domain"),
        KeyError::Rights { .. } => Some("register the region with that right"),
        KeyError::Fault(_) => Some("keep on-demand memory mapped while work uses it"),
        _ => None,
    }
}

fn on_failure(failure: Failure) -> Option<&'static str> {
    match failure {
        Failure::TooLong { .. } | Failure::ReceiveOverflow(_) => Some(
            "a message must fit its receive; on UD it must also fit one MTU, and its receive needs 40 bytes more",
        ),
        Failure::LocalKey(error)
        | Failure::ReceiveKey(error)
        | Failure::FlushedFor(SendError::Key(error))
        | Failure::WriteKey(error)
        | Failure::WriteKeyAsRemote(error)
        | Failure::Window(WindowError::Key(error)) => on_key(error),
        Failure::BadResponse { .. } => Some(SAME_MTU),
        Failure::RemoteAccess => Some(
            "check the rkey, the address, the length and the region's rights, and the peer's own messages",
        ),
        Failure::RemoteInvalidRequest => Some(
            "check both path MTUs, the peer's qp_access_flags and the size of its receive, and its own messages",
        ),
        Failure::RemoteOperation => {
            Some("check the lkey of the peer's receive, and its own messages")
        }
        Failure::RnrRetryExceeded(_) => {
            Some("post the receive before the peer sends, or raise rnr_retry")
        }
        _ => None,
    }
}

fn on_refusal(refusal: Refusal) -> Option<&'static str> {
    match refusal {
        Refusal::PayloadLength { .. } => Some(SAME_MTU),
        Refusal::QpAccess(_) => Some("add that right to the responder's qp_access_flags"),
        Refusal::TooManyFetches(_) => {
            Some("the requester's max_rd_atomic must not exceed the responder's max_dest_rd_atomic")
        }
        Refusal::Key(error) => on_key(error),
        _ => None,
    }
}

fn on_drop(dropped: Dropped) -> Option<&'static str> {
    match dropped {
        Dropped::State(QpState::Error) => Some("look for what moved it there"),
        Dropped::State(_) => Some("move the receiving QP to RTR before its peer sends"),
        Dropped::NoSuchQp(_) => {
            Some("check the QP number, and that its owner has not destroyed it or exited")
        }
        Dropped::Service => Some("give both QPs the same qp_type"),
        Dropped::OtherPort => Some("send to the GID of the port that the QP is on"),
        Dropped::NoReceive => Some("post receives before the peer sends: UC and UD do not retry"),
        Dropped::OutOfSequence { .. } => Some("an earlier packet was lost, and UC does not resend"),
        Dropped::Unroutable(_) => Some(
            "both ends need one IP version, and a loopback address reaches only loopback: see --addr",
        ),
        Dropped::NoSuchLid(_) => Some("LIDs reach only the ports of one run: check dlid"),
        Dropped::AddressLost => Some("wait for IBV_EVENT_GID_CHANGE, and read the GID again"),
        Dropped::NotSending(_) | Dropped::NotReceiving(_) => Some("wait for IBV_EVENT_PORT_ACTIVE"),
        _ => None,
    }
}
