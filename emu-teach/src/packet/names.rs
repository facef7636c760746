//! What packets are called, in diagrams and in a scenario's expectations.

use emu_core::cm::rejection;
use emu_core::wire::{Headers, Kind, Malformed, Nak, Opcode, Operation, Syndrome};

use super::{Hidden, Seen, Unreadable};

const NAKS: [(Nak, &str); 4] = [
    (Nak::Sequence, "NAK Sequence"),
    (Nak::InvalidRequest, "NAK Invalid Request"),
    (Nak::RemoteAccess, "NAK Remote Access"),
    (Nak::RemoteOperation, "NAK Remote Operation"),
];
const CM_MESSAGES: [&str; 9] =
    ["REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"];

/// Such as `SEND First` or `RNR NAK`.
pub fn packet_name(opcode: Opcode, syndrome: Syndrome) -> String {
    let (operation, headers) = (opcode.operation, opcode.headers());
    let message = match (operation.kind(), syndrome) {
        (Kind::Send, _) => "SEND",
        (Kind::Write, _) => "WRITE",
        (Kind::ReadResponse, _) => "READ Response",
        (Kind::Ack, Syndrome::Rnr { .. }) => return "RNR NAK".into(),
        (Kind::Ack, Syndrome::Nak(nak)) => return NAKS[nak as usize].1.into(),
        _ => {
            return match operation {
                Operation::ReadRequest => "READ Request",
                Operation::Ack => "ACK",
                Operation::AtomicAck => "Atomic ACK",
                Operation::CompareSwap => "Compare Swap",
                Operation::FetchAdd => "Fetch Add",
                Operation::Flush => "FLUSH",
                Operation::AtomicWrite => "Atomic WRITE",
                Operation::Cnp => "CNP",
                other => return format!("{other:?}"),
            }
            .into();
        }
    };
    let extra = [(Headers::IMMEDIATE, "+Imm"), (Headers::IETH, "+Inv")];
    let extra = extra.iter().find(|(header, _)| headers.contains(*header));
    format!("{message} {:?}{}", operation.position(), extra.map_or("", |(_, name)| name))
}

/// The name of every packet.
pub(crate) fn all_names() -> Vec<String> {
    let opcodes = (0..0x20).chain([Operation::Cnp as u8]).filter_map(Opcode::from_byte);
    let mut names: Vec<_> = opcodes.map(|opcode| packet_name(opcode, Syndrome::ACK)).collect();
    names.extend(NAKS.iter().map(|(_, name)| *name).chain(["RNR NAK"]).map(String::from));
    names.extend(CM_MESSAGES.map(|message| format!("CM {message}")));
    names
}

/// The reason of a REJ.
pub(crate) fn refusal_reason(code: u16) -> String {
    let meaning = match code {
        rejection::TIMEOUT => "the sender gave up waiting",
        rejection::UNKNOWN_CONNECTION => "no such connection is known",
        rejection::NO_LISTENER => "nothing listens on that port",
        rejection::TRANSPORT => "the transport service is not offered",
        rejection::STALE_CONNECTION => "the QP is still in another connection",
        rejection::MTU => "the path MTU is too large",
        rejection::PROGRAM => "the program refused",
        _ => return format!("reason {code}"),
    };
    format!("{meaning} (reason {code})")
}

impl Seen {
    /// The name of an opcode that some devices send, and whose headers we do not read.
    pub fn foreign_opcode(&self) -> Option<String> {
        let Err(Unreadable::Malformed(Malformed::Opcode(code))) = self.header else { return None };
        Some(match (code, Opcode::from_byte(code & 0x1f)) {
            // mlx5's dynamically connected transport has the numbers of RD.
            (0x40..=0x54, Some(opcode)) if opcode.operation == Operation::Ack => {
                "DC ACK or NAK".into()
            }
            (0x40..=0x54, Some(opcode)) => format!("DC {}", packet_name(opcode, Syndrome::ACK)),
            (0x55, _) => format!("DC opcode {code:#04x}"),
            (0x80, _) => "InfiniBand CNP".into(),
            (0xc0.., _) => format!("Vendor opcode {code:#04x}"),
            _ => return None,
        })
    }

    /// Such as `SEND First` or `CM REQ`.
    pub fn name(&self) -> String {
        match (&self.header, &self.cm) {
            (Err(_), _) => self.foreign_opcode().unwrap_or("Unreadable packet".into()),
            (_, Some(cm)) => format!("CM {}", cm.name),
            _ if self.is_management() => "Management datagram".into(),
            (Ok(header), _) => packet_name(header.bth.opcode, header.aeth.syndrome),
        }
    }

    /// What follows its name on an arrow, the most telling first.
    pub fn particulars(&self) -> Vec<String> {
        let mut words = Vec::new();
        if let Some(cm) = &self.cm {
            words.extend(cm.port.map(|port| format!("port {port}")));
            words.extend(cm.qpn.map(|qpn| format!("QP {qpn}")));
            words.extend(cm.psn.map(|psn| format!("expects PSN {}", psn.get())));
        }
        let foreign = self.psn.filter(|_| self.foreign_opcode().is_some());
        words.extend(foreign.map(|psn| format!("PSN {}", psn.get())));
        let Some(header) = self.sequenced() else { return words };
        words.push(format!("PSN {}", header.bth.psn.get()));
        words.extend(match header.operation() {
            _ if self.hidden == Hidden::Packets => Some("and more beyond the cut".into()),
            operation if operation.kind().carries_data() => Some(format!("{} B", self.payload)),
            _ if self.hidden == Hidden::Headers => None,
            Operation::ReadRequest => Some(format!("for {} B", header.reth.length)),
            Operation::FetchAdd => Some(format!("add {}", header.atomic.swap_or_add)),
            Operation::CompareSwap => {
                Some(format!("{} to {}", header.atomic.compare, header.atomic.swap_or_add))
            }
            Operation::AtomicAck => Some(format!("was {}", header.original)),
            _ => None,
        });
        words
    }
}
