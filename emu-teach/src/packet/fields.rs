//! A packet's headers, field by field.

use emu_core::wire::{Header, Headers, Syndrome, credit_count, rnr_wait};

use super::{Carrier, Hidden, Icrc, Seen};
use crate::units::span;

/// A header's name, and the name and value of each of its fields.
pub(crate) type Section = (&'static str, Vec<(&'static str, String)>);

fn hex(number: impl Into<u64>) -> String {
    format!("{:#x}", number.into())
}

fn bit(set: bool) -> String {
    u8::from(set).to_string()
}

fn syndrome(syndrome: Syndrome) -> String {
    let meaning = match syndrome {
        Syndrome::Ack { credit } => match credit_count(credit) {
            Some(count) => format!("ACK, with credit for {count} receives"),
            None => "ACK, with no credit count".into(),
        },
        Syndrome::Rnr { timer } => format!("RNR NAK, wait {}", span(rnr_wait(timer))),
        Syndrome::Nak(nak) => format!("NAK, code {}", nak as u8),
    };
    format!("{:#04x} ({meaning})", syndrome.byte())
}

fn extended(header: &Header) -> [(Headers, Section); 9] {
    let Header { deth, reth, atomic, aeth, feth, .. } = *header;
    let place = |address, rkey| [("Address", hex(address)), ("R_Key", format!("{rkey}"))];
    let operands = [("Swap or add", atomic.swap_or_add), ("Compare", atomic.compare)];
    let operands = operands.map(|(name, value)| (name, value.to_string()));
    let length = [("Length", reth.length.to_string())];
    let flush = [("Selectivity", hex(feth.selectivity)), ("Placement", hex(feth.placement))];
    let datagram = [("Q_Key", hex(deth.qkey.0)), ("Source QP", deth.source_qp.to_string())];
    let answer = [("Syndrome", syndrome(aeth.syndrome)), ("MSN", aeth.msn.get().to_string())];
    [
        (Headers::XRCETH, ("XRCETH", vec![("SRQ", hex(header.srq))])),
        (Headers::FETH, ("FETH", flush.into())),
        (Headers::DETH, ("DETH", datagram.into())),
        (Headers::RETH, ("RETH", [&place(reth.address, reth.rkey)[..], &length].concat())),
        (Headers::ATOMIC, ("AtomicETH", [place(atomic.address, atomic.rkey), operands].concat())),
        (Headers::AETH, ("AETH", answer.into())),
        (Headers::ORIGINAL, ("AtomicAckETH", vec![("Original", header.original.to_string())])),
        (Headers::IMMEDIATE, ("ImmDt", vec![("Immediate", hex(header.immediate))])),
        (Headers::IETH, ("IETH", vec![("Invalidate", hex(header.invalidate.0))])),
    ]
}

impl Seen {
    fn outer(&self) -> Section {
        let ecn = ["not capable", "capable", "capable", "congestion"];
        let [from, to] = self.ends().map(|end| end.to_string());
        let (name, mut fields) = match self.carrier {
            Carrier::RoceV2 => (
                "IP and UDP",
                vec![
                    ("From", self.source.to_string()),
                    ("To", to),
                    ("DSCP", (self.traffic_class >> 2).to_string()),
                    ("ECN", ecn[usize::from(self.traffic_class & 3)].into()),
                ],
            ),
            Carrier::RoceV1 => (
                "GRH",
                vec![("From", from), ("To", to), ("Traffic class", self.traffic_class.to_string())],
            ),
            Carrier::InfiniBand { lane, level, .. } => {
                let mut fields =
                    vec![("From", from), ("To", to), ("SL, VL", format!("{level}, {lane}"))];
                if !self.destination.is_unspecified() {
                    fields.push(("From GID", self.source.ip().to_string()));
                    fields.push(("To GID", self.destination.to_string()));
                }
                ("LRH and GRH", fields)
            }
        };
        fields.extend(self.vlan.map(|vlan| ("VLAN", vlan.to_string())));
        fields.extend(self.tunnel.map(|tunnel| ("Inside", tunnel.name().into())));
        (name, fields)
    }

    fn base(&self, header: &Header) -> Section {
        let (bth, service) = (header.bth, header.bth.opcode.service.to_string());
        let fields = [
            ("Opcode", format!("{:#04x} ({service})", bth.opcode.byte())),
            ("Destination QP", bth.dest_qp.to_string()),
            ("PSN", format!("{} ({})", bth.psn.get(), bth.psn)),
            ("AckReq", bit(bth.ack_request)),
            ("Solicited", bit(bth.solicited)),
            ("MigReq", bit(bth.migrated)),
            ("P_Key", bth.pkey.to_string()),
            ("FECN, BECN", format!("{}, {}", bit(bth.fecn), bit(bth.becn))),
        ];
        ("BTH", fields.into())
    }

    fn connection(&self) -> Option<Section> {
        let cm = self.cm.as_ref()?;
        let fields = [
            ("Message", Some(cm.name.into())),
            ("Sender's ID", Some(hex(cm.local))),
            ("Receiver's ID", cm.remote.map(hex)),
            ("Port", cm.port.map(|port| port.to_string())),
            ("QP", cm.qpn.map(|qpn| qpn.to_string())),
            ("Starting PSN", cm.psn.map(|psn| psn.get().to_string())),
            ("Path MTU", cm.mtu.map(|mtu| mtu.bytes().to_string())),
            ("Reason", cm.refusal.map(|code| code.to_string())),
        ];
        Some(("CM", fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()))
    }

    fn rest(&self) -> Section {
        let icrc = match self.icrc {
            Icrc::Right(found) => format!("{found:#010x}, right"),
            Icrc::Wrong { found, right } => format!("{found:#010x}, should be {right:#010x}"),
            Icrc::Excused { found, right } => {
                format!("{found:#010x}, not {right:#010x}; the whole flow's are wrong")
            }
            Icrc::Unchecked => "not captured".into(),
        };
        let size = match &self.header {
            Ok(_) if self.hidden == Hidden::Packets => ("Payload", "beyond the cut".into()),
            Ok(_) => ("Payload", format!("{} B", self.payload)),
            Err(why) => ("Unreadable", why.to_string()),
        };
        let mut fields = vec![size, ("ICRC", icrc)];
        fields.extend((self.frame > 0).then(|| ("Frame", self.frame.to_string())));
        fields.extend((!self.comment.is_empty()).then(|| ("Comment", self.comment.to_string())));
        ("Packet", fields)
    }

    /// All that is known of it, from the outside in.
    pub fn sections(&self) -> Vec<Section> {
        let mut sections = vec![self.outer()];
        if let Ok(header) = &self.header {
            sections.push(self.base(header));
            let known = |which| self.hidden != Hidden::Headers || which == Headers::AETH;
            let present = extended(header)
                .into_iter()
                .filter(|(which, _)| header.has(*which) && known(*which));
            sections.extend(present.map(|(_, section)| section));
        }
        sections.extend(self.connection());
        sections.push(self.rest());
        sections
    }
}
