//! The part of a scenario's program that uses the connection manager. It accepts every request,
//! and answers every event at once.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use emu_verbs::{CmEvent, CmId, CmOption, CmParams, Error, QpState, Result};

use super::player::{End, Player};
use crate::packet::refusal_reason;
use crate::scenario::Event;
use crate::story::Tone;

/// The identifiers of one QP.
#[derive(Default)]
pub(super) struct Caller {
    listener: Option<CmId>,
    connection: Option<CmId>,
}

fn params(End { attributes, .. }: &End) -> CmParams {
    let mut params = CmParams::default();
    (params.retry_count, params.rnr_retry_count) = (attributes.retry_cnt, attributes.rnr_retry);
    params.initiator_depth = attributes.max_rd_atomic;
    params.responder_resources = attributes.max_dest_rd_atomic;
    params
}

fn identifier(player: &Player, end: &End) -> Result<CmId> {
    if end.qp.service() != emu_verbs::Service::Rc {
        return Err(Error::Invalid("a scenario uses the connection manager for RC only"));
    }
    player.host.cm_id(end.qp.service())
}

/// What an event means. One that needs no words has none.
pub(super) fn explain(event: &CmEvent) -> Option<(Event, Tone, String)> {
    let (event, tone, text) = match event {
        CmEvent::Request(..) => {
            (Event::CmRequest, Tone::Plain, "a request has come, and the program accepts it")
        }
        CmEvent::Accepted(_) => {
            (Event::CmAccepted, Tone::Plain, "the peer has accepted, so the program confirms")
        }
        CmEvent::Established => (Event::CmEstablished, Tone::Good, "the connection is established"),
        CmEvent::Rejected { reason, .. } => {
            return Some((
                Event::CmRejected,
                Tone::Bad,
                format!("rejected: {}", refusal_reason(reason.0)),
            ));
        }
        CmEvent::Unreachable => (Event::CmUnreachable, Tone::Bad, "the peer never answered"),
        CmEvent::Disconnected { .. } => {
            (Event::CmDisconnected, Tone::Plain, "the connection has ended")
        }
        _ => return None,
    };
    Some((event, tone, text.into()))
}

impl Caller {
    pub fn listen(&mut self, player: &Player, end: &End, port: u16) -> Result<()> {
        let listener = identifier(player, end)?;
        listener.bind((Ipv4Addr::UNSPECIFIED, port).into())?;
        listener.listen(1)?;
        self.listener = Some(listener);
        Ok(())
    }

    pub fn connect(&mut self, player: &Player, end: &End, peer: SocketAddr) -> Result<()> {
        if !matches!(end.qp.state(), QpState::Reset | QpState::Init) {
            return Err(Error::Invalid("the QP is past INIT: give the scenario start = \"reset\""));
        }
        let connection = identifier(player, end)?;
        connection.set(CmOption::AckTimeout(end.attributes.timeout))?;
        connection.resolve(peer)?;
        connection.connect(&end.qp, &params(end))?;
        self.connection = Some(connection);
        Ok(())
    }

    fn connection(&self) -> Result<&CmId> {
        self.connection
            .as_ref()
            .ok_or(Error::Invalid("the connection manager has not connected this QP"))
    }

    pub fn disconnect(&self, end: &End) -> Result<()> {
        self.connection()?.disconnect(&end.qp)
    }

    /// Takes an event. No time passes.
    pub fn event(&self) -> Option<CmEvent> {
        self.listener.iter().chain(&self.connection).find_map(|id| id.wait(Duration::ZERO).ok())
    }

    pub fn answer(&mut self, end: &End, event: CmEvent) -> Result<()> {
        match event {
            CmEvent::Request(connection, _) => {
                connection.set(CmOption::AckTimeout(end.attributes.timeout))?;
                connection.accept(&end.qp, &params(end))?;
                self.connection = Some(connection);
                Ok(())
            }
            CmEvent::Accepted(_) => self.connection()?.establish(&end.qp),
            CmEvent::Disconnected { .. } => self.disconnect(end),
            _ => Ok(()),
        }
    }
}
