//! The tester as the connection manager of the peer.

use std::time::Duration;

use emu_agent::protocol::{CmEvent, CmEventKind, Order};
use emu_core::cm::messages::{
    CommIds, Message, Reply, Request, padded, service_id, write_addresses,
};
use emu_core::cm::{GSI_QKEY, GSI_QPN, PortSpace};
use emu_core::mad::PERMISSIVE_LID;
use emu_core::types::Psn;
use emu_core::wire::{Operation, Service};
use emu_verbs::conformance::Packet;

use super::{Bench, Outcome, SQ_PSN, Stop, breach};

const GUID: u64 = 0x0200_0000_0000_0001;

/// What the two ends call one connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Handshake {
    pub tester: u32,
    pub device: u32,
    pub transaction: u64,
    /// The PSN that the device expects first.
    pub rq_psn: u32,
}

impl Handshake {
    /// For an RTU, a DREQ or a DREP of the tester's.
    pub fn ids(self, qpn: u32) -> CommIds {
        CommIds { local: self.tester, remote: self.device, qpn }
    }
}

/// The receiver's name for the connection.
fn addressee(message: &Message) -> Option<u32> {
    Some(match message {
        Message::Mra(mra) => mra.remote,
        Message::Reject(reject) => reject.remote,
        Message::Reply(reply) => reply.remote,
        Message::Rtu(ids) | Message::Dreq(ids) | Message::Drep(ids) => ids.remote,
        _ => return None,
    })
}

impl Bench<'_> {
    /// The tester's name for the connection of this case.
    pub fn comm_id(&self) -> u32 {
        self.peer_qpn().get()
    }

    /// The port at which the tester listens in this case.
    pub fn cm_port(&self) -> u16 {
        self.comm_id() as u16 | 0x8000
    }

    pub fn cm_send(&mut self, transaction: u64, message: Message) -> Outcome {
        let packet = Packet::new(Operation::SendOnly, 0).service(Service::Ud).dest_qp(GSI_QPN);
        self.inject(packet.deth((GSI_QKEY, GSI_QPN)).payload(&message.to_mad(transaction)))
    }

    /// Waits for the message that `pick` takes, and gives its transaction too. It passes over MRAs,
    /// resends, and what is left of earlier cases.
    pub fn cm_expect<T>(
        &mut self,
        name: &str,
        time: Duration,
        pick: impl Fn(Message) -> Option<T>,
    ) -> Outcome<(T, u64)> {
        let (began, own, mut astray) = (self.now(), self.comm_id(), None);
        let found = self.wait_for(self.deadline(time), |b| {
            while let Some((message, transaction)) = b.pending.cm_messages.pop_front() {
                match (addressee(&message).filter(|&id| id != own), pick(message), message) {
                    (None, Some(picked), _) => return Ok(Some((picked, transaction))),
                    (None, None, Message::Reject(reject)) => {
                        return breach(
                            format!("CM {name}"),
                            format!("CM REJ, with reason {}", reject.reason),
                        );
                    }
                    (Some(other), Some(_), _) => astray = Some(other),
                    _ => {}
                }
            }
            Ok(None)
        })?;
        self.has_evidence |= found.is_some();
        match (found, astray) {
            (Some(found), _) => Ok(found),
            (None, Some(other)) => breach(
                format!("CM {name} for connection {own:#x}"),
                format!("one for connection {other:#x}"),
            ),
            (None, None) => self.nothing_came(format!("CM {name}"), began),
        }
    }

    /// The next CM event must be this one, and start with this private data.
    pub fn cm_raises(&mut self, kind: CmEventKind, data: &[u8]) -> Outcome<CmEvent> {
        let (began, expected) = (self.now(), format!("CM event {kind}"));
        let take =
            |b: &mut Self| (!b.pending.cm_events.is_empty()).then(|| b.pending.cm_events.remove(0));
        match self.poll_for(self.deadline(Duration::ZERO), take)? {
            None => self.nothing_came(expected, began),
            Some(found) if found.event != kind => {
                breach(expected, format!("CM event {}", found.event))
            }
            Some(found) => Self::has_private_data(&found.private_data, data).map(|()| found),
        }
    }

    pub fn has_private_data(found: &[u8], expected: &[u8]) -> Outcome {
        let start = found.get(..expected.len()).unwrap_or(found);
        super::same(
            "private data",
            expected.escape_ascii().to_string(),
            start.escape_ascii().to_string(),
        )
    }

    pub fn no_cm_event(&mut self) -> Outcome {
        let found = self
            .poll_for(self.quiet_until(), |b| b.pending.cm_events.first().map(|each| each.event))?;
        found.map_or(Ok(()), |event| breach("no CM event", format!("CM event {event}")))
    }

    /// Starts a case in which the device listens, and returns a REQ for it.
    pub fn cm_listen(&mut self, data: &[u8]) -> Outcome<Request> {
        self.create(|_| {})?;
        let port = self.ask(Order::CmListen, "port", |reply| reply.port)?;
        let (tester, device) = (self.tester_address(), self.device_address());
        Ok(Request {
            local: self.comm_id(),
            service: service_id(PortSpace::Tcp, port),
            guid: GUID,
            qpn: self.peer_qpn().get(),
            responder_resources: 1,
            initiator_depth: 1,
            remote_response_timeout: self.pace().endless_timeout(),
            local_response_timeout: self.pace().endless_timeout(),
            psn: SQ_PSN,
            retry_count: 7,
            rnr_retry_count: 7,
            max_retries: 15,
            pkey: 0xffff,
            mtu: self.setup.mtu.code(),
            local_lid: PERMISSIVE_LID,
            remote_lid: PERMISSIVE_LID,
            local_gid: tester.into(),
            remote_gid: device.into(),
            hop_limit: 64,
            ack_timeout: self.pace().endless_timeout(),
            addresses: write_addresses((tester, self.cm_port()).into(), device),
            private_data: padded(data).expect("a rule's private data fits"),
            ..Request::default()
        })
    }

    pub fn cm_ask(&mut self, request: Request) -> Outcome {
        self.cm_send(request.local.into(), Message::Request(request))
    }

    pub fn cm_expect_reply(&mut self, time: Duration) -> Outcome<(Reply, u64)> {
        self.cm_expect("REP", time, |message| {
            if let Message::Reply(reply) = message { Some(reply) } else { None }
        })
    }

    /// Has the device accept the request that it has reported, and returns its REP.
    pub fn cm_accept(&mut self, data: &[u8]) -> Outcome<(Reply, Handshake)> {
        self.order(Order::CmAccept { qpn: self.qpn, private_data: data.into() })?;
        let (reply, transaction) = self.cm_expect_reply(Duration::ZERO)?;
        self.connection.executed = Psn::new(reply.psn).previous();
        Ok((
            reply,
            Handshake {
                tester: self.comm_id(),
                device: reply.local,
                transaction,
                rq_psn: reply.psn,
            },
        ))
    }

    /// Starts a case in which the device connects, and returns its REQ.
    pub fn cm_connect(&mut self, data: &[u8]) -> Outcome<(Request, Handshake)> {
        self.create(|_| {})?;
        let (qpn, peer, port) = (self.qpn, self.tester_address(), self.cm_port());
        match self.order(Order::CmConnect { qpn, peer, port, private_data: data.into() }) {
            // All that can fail before a REQ is sent is finding the way to the tester.
            Err(Stop::Breach { seen, .. }) => {
                return Err(Stop::Network(format!("cm_connect to {peer}: {seen}")));
            }
            outcome => outcome?,
        };
        let (request, transaction) =
            self.cm_expect(&format!("REQ for port {port}"), Duration::ZERO, |message| {
                let Message::Request(request) = message else { return None };
                (request.service as u16 == port).then_some(request)
            })?;
        self.connection.executed = Psn::new(request.psn).previous();
        let tester = self.comm_id();
        Ok((request, Handshake { tester, device: request.local, transaction, rq_psn: request.psn }))
    }

    /// Accepts the device's request.
    pub fn cm_reply(&mut self, handshake: Handshake, data: &[u8]) -> Outcome {
        let reply = Reply {
            local: handshake.tester,
            remote: handshake.device,
            qpn: self.peer_qpn().get(),
            psn: SQ_PSN,
            responder_resources: 1,
            initiator_depth: 1,
            // The device works its ACK timeout out from this.
            ack_delay: self.pace().endless_timeout(),
            rnr_retry_count: 7,
            guid: GUID,
            private_data: padded(data).expect("a rule's private data fits"),
            ..Reply::default()
        };
        self.cm_send(handshake.transaction, Message::Reply(reply))
    }
}
