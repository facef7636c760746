//! The connection manager's messages. The places are those of Linux's `ibta_vol1_c12.h`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{CmError, PortSpace};
use crate::mad::{MAD_LEN, Mad, MadHeader, class, layout, method};
use crate::types::Gid;

const CLASS_VERSION: u8 = 2;
const BODY_START: usize = 24;

layout! {
    /// REQ. The alternate path is neither sent nor read.
    pub struct Request[232] {
        [0, 0, 32] local: u32,
        [8, 0, 64] service: u64,
        [16, 0, 64] guid: u64,
        [32, 0, 24] qpn: u32,
        [35, 0, 8] responder_resources: u8,
        [39, 0, 8] initiator_depth: u8,
        [43, 0, 5] remote_response_timeout: u8,
        [43, 5, 2] transport: u8,
        [43, 7, 1] flow_control: bool,
        [44, 0, 24] psn: u32,
        [47, 0, 5] local_response_timeout: u8,
        [47, 5, 3] retry_count: u8,
        [48, 0, 16] pkey: u16,
        [50, 0, 4] mtu: u32,
        [50, 5, 3] rnr_retry_count: u8,
        [51, 0, 4] max_retries: u8,
        [51, 4, 1] srq: bool,
        [52, 0, 16] local_lid: u16,
        [54, 0, 16] remote_lid: u16,
        [56, 0, 128] local_gid: Gid,
        [72, 0, 128] remote_gid: Gid,
        [88, 0, 20] flow_label: u32,
        [92, 0, 8] traffic_class: u8,
        [93, 0, 8] hop_limit: u8,
        [95, 0, 5] ack_timeout: u8,
        [140, 0, 288] addresses: [u8; 36],
        [176, 0, 448] private_data: [u8; 56],
    }
}

layout! {
    /// MRA: the message came, and its answer will take longer.
    pub struct Mra[232] {
        [0, 0, 32] local: u32,
        [4, 0, 32] remote: u32,
        [8, 0, 2] subject: u8,
        [9, 0, 5] timeout: u8,
    }
}

layout! {
    /// REJ.
    pub struct Reject[232] {
        [0, 0, 32] local: u32,
        [4, 0, 32] remote: u32,
        [8, 0, 2] subject: u8,
        [9, 0, 7] info_length: u8,
        [10, 0, 16] reason: u16,
        [12, 0, 64] info: u64,
        [84, 0, 1184] private_data: [u8; 148],
    }
}

layout! {
    /// REP.
    pub struct Reply[232] {
        [0, 0, 32] local: u32,
        [4, 0, 32] remote: u32,
        [12, 0, 24] qpn: u32,
        [20, 0, 24] psn: u32,
        [24, 0, 8] responder_resources: u8,
        [25, 0, 8] initiator_depth: u8,
        [26, 0, 5] ack_delay: u8,
        [26, 7, 1] flow_control: bool,
        [27, 0, 3] rnr_retry_count: u8,
        [27, 3, 1] srq: bool,
        [28, 0, 64] guid: u64,
        [36, 0, 1568] private_data: [u8; ACCEPT_DATA],
    }
}

layout! {
    /// RTU, DREQ and DREP. Only DREQ has the QP number, which is its receiver's.
    pub struct CommIds[232] {
        [0, 0, 32] local: u32,
        [4, 0, 32] remote: u32,
        [8, 0, 24] qpn: u32,
    }
}

layout! {
    /// SIDR_REQ: which UD QP offers a service?
    pub struct SidrReq[232] {
        [0, 0, 32] request: u32,
        [4, 0, 16] pkey: u16,
        [8, 0, 64] service: u64,
        [16, 0, 288] addresses: [u8; 36],
        [52, 0, 1440] private_data: [u8; 180],
    }
}

layout! {
    /// SIDR_REP.
    pub struct SidrRep[232] {
        [0, 0, 32] request: u32,
        [4, 0, 8] status: u8,
        [8, 0, 24] qpn: u32,
        [12, 0, 64] service: u64,
        [20, 0, 32] qkey: u32,
        [96, 0, 1088] private_data: [u8; 136],
    }
}

layout! {
    /// What IP addressing puts before a program's private data.
    struct Addresses[36] {
        [0, 0, 8] version: u8,
        [1, 0, 4] ip_version: u8,
        [2, 0, 16] source_port: u16,
        [4, 0, 128] source: [u8; 16],
        [20, 0, 128] destination: [u8; 16],
    }
}

/// The most private data in an acceptance of an RC request.
pub const ACCEPT_DATA: usize = 196;

/// The message that an MRA or REJ is about.
pub mod subject {
    pub const REQUEST: u8 = 0;
    pub const REPLY: u8 = 1;
    pub const OTHER: u8 = 2;
}

/// The statuses of SIDR_REP.
pub mod sidr_status {
    pub const FOUND: u8 = 0;
    pub const UNSUPPORTED: u8 = 1;
    pub const REJECTED: u8 = 2;
}

macro_rules! messages {
    ($($attribute:literal $name:ident($body:ident),)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Message { $($name($body),)* }

        impl Message {
            /// A message and its transaction, if the MAD is one.
            pub fn parse(mad: &Mad) -> Option<(Self, u64)> {
                let (header, body) = (MadHeader::from_bytes(mad.first_chunk()?), mad.last_chunk()?);
                let kind = (header.base_version, header.class, header.class_version, header.method);
                match header.attribute {
                    _ if kind != (1, class::CONNECTION, CLASS_VERSION, method::SEND) => None,
                    $($attribute => Some((Self::$name($body::from_bytes(body)), header.transaction)),)*
                    _ => None,
                }
            }

            fn parts(self) -> (u16, [u8; MAD_LEN - BODY_START]) {
                match self { $(Self::$name(body) => ($attribute, body.to_bytes()),)* }
            }
        }
    };
}

messages! {
    0x10 Request(Request),
    0x11 Mra(Mra),
    0x12 Reject(Reject),
    0x13 Reply(Reply),
    0x14 Rtu(CommIds),
    0x15 Dreq(CommIds),
    0x16 Drep(CommIds),
    0x17 SidrReq(SidrReq),
    0x18 SidrRep(SidrRep),
}

impl Message {
    pub fn to_mad(self, transaction: u64) -> Mad {
        let ((attribute, body), mut mad) = (self.parts(), [0; MAD_LEN]);
        let header = MadHeader {
            base_version: 1,
            class: class::CONNECTION,
            class_version: CLASS_VERSION,
            method: method::SEND,
            transaction,
            attribute,
            ..MadHeader::default()
        };
        mad[..BODY_START].copy_from_slice(&header.to_bytes());
        mad[BODY_START..].copy_from_slice(&body);
        mad
    }
}

/// Private data, with zeros to fill its field.
pub fn padded<const N: usize>(data: &[u8]) -> Result<[u8; N], CmError> {
    let mut field = [0; N];
    field.get_mut(..data.len()).ok_or(CmError::PrivateData(N))?.copy_from_slice(data);
    Ok(field)
}

pub fn service_id(space: PortSpace, port: u16) -> u64 {
    (space as u64) << 16 | u64::from(port)
}

pub fn write_addresses(source: SocketAddr, destination: IpAddr) -> [u8; 36] {
    let bytes = |ip| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_compatible().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (ip_version, source_port) = (if destination.is_ipv4() { 4 } else { 6 }, source.port());
    Addresses {
        version: 0,
        ip_version,
        source_port,
        source: bytes(source.ip()),
        destination: bytes(destination),
    }
    .to_bytes()
}

/// The port space, source and destination of a request.
pub fn read_addresses(
    service: u64,
    bytes: &[u8; 36],
) -> Option<(PortSpace, SocketAddr, SocketAddr)> {
    let Addresses {
        version: 0,
        ip_version: ip_version @ (4 | 6),
        source_port,
        source,
        destination,
    } = Addresses::from_bytes(bytes)
    else {
        return None;
    };
    let ip = |bytes: [u8; 16]| match ip_version {
        4 => IpAddr::from(Ipv4Addr::from_bits(u128::from_be_bytes(bytes) as u32)),
        _ => Ipv6Addr::from(bytes).into(),
    };
    let space = PortSpace::from_code((service >> 16).try_into().ok()?)?;
    Some((
        space,
        SocketAddr::new(ip(source), source_port),
        SocketAddr::new(ip(destination), service as u16),
    ))
}
