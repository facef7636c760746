//! A message of the connection manager, as an onlooker reads it.

use super::messages::Message;
use crate::mad::Mad;
use crate::types::{Mtu, Psn, Qpn};

/// What a message says. A field that its kind lacks is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Digest {
    /// The specification's name for it, such as `REQ`.
    pub name: &'static str,
    /// The sender's identifier for the connection, or that of a lookup.
    pub local: u32,
    /// The receiver's.
    pub remote: Option<u32>,
    /// The sender's QP.
    pub qpn: Option<Qpn>,
    /// The PSN that that QP expects of the first request to reach it.
    pub psn: Option<Psn>,
    /// The port number that is asked for.
    pub port: Option<u16>,
    /// The path MTU.
    pub mtu: Option<Mtu>,
    /// Why the sender refuses: a REJ's reason, or the status of a SIDR_REP that failed.
    pub refusal: Option<u16>,
}

impl Digest {
    /// Reads a MAD, if it is one of the connection manager's.
    pub fn of(mad: &Mad) -> Option<Self> {
        let plain = |name, local, remote| Self { name, local, remote, ..Self::default() };
        Some(match Message::parse(mad)?.0 {
            Message::Request(body) => Self {
                qpn: Some(Qpn::new(body.qpn)),
                psn: Some(Psn::new(body.psn)),
                port: Some(body.service as u16),
                mtu: Mtu::from_code(body.mtu),
                ..plain("REQ", body.local, None)
            },
            Message::Mra(body) => plain("MRA", body.local, Some(body.remote)),
            Message::Reject(body) => {
                Self { refusal: Some(body.reason), ..plain("REJ", body.local, Some(body.remote)) }
            }
            Message::Reply(body) => Self {
                qpn: Some(Qpn::new(body.qpn)),
                psn: Some(Psn::new(body.psn)),
                ..plain("REP", body.local, Some(body.remote))
            },
            Message::Rtu(body) => plain("RTU", body.local, Some(body.remote)),
            Message::Dreq(body) => plain("DREQ", body.local, Some(body.remote)),
            Message::Drep(body) => plain("DREP", body.local, Some(body.remote)),
            Message::SidrReq(body) => {
                Self { port: Some(body.service as u16), ..plain("SIDR_REQ", body.request, None) }
            }
            Message::SidrRep(body) => Self {
                qpn: (body.status == 0).then_some(Qpn::new(body.qpn)),
                refusal: (body.status != 0).then_some(body.status.into()),
                ..plain("SIDR_REP", body.request, Some(body.request))
            },
        })
    }
}
