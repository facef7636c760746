//! The events of a connection manager's identifier, and waiting for them.

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use emu_core::cm::{Action, Command, Event, EventKind, Offer, Outcome, rejection};
use emu_transport::fork::Generation;
use emu_transport::sim::Network;
use event_listener::EventListener;
use rustix::event::{PollFd, PollFlags, poll};

use super::CmId;
use crate::wait::Source;
use crate::{AddressVector, CmParams, QKey, Qpn, Result};

/// Where to send datagrams.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DatagramPeer {
    /// For an address handle.
    pub path: AddressVector,
    /// The QP to send to.
    pub qpn: Qpn,
    /// Its Q_Key.
    pub qkey: QKey,
    /// What the peer gave when it accepted.
    pub private_data: Vec<u8>,
}

impl DatagramPeer {
    pub(super) fn new(path: AddressVector, offer: Offer) -> Self {
        Self { path, qpn: offer.qpn, qkey: offer.qkey, private_data: offer.params.private_data }
    }
}

/// The reason of a rejection, as InfiniBand numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// Nothing listens on the port.
    pub const NO_LISTENER: Self = Self(rejection::NO_LISTENER);
    /// The QP is still in another connection.
    pub const STALE_CONNECTION: Self = Self(rejection::STALE_CONNECTION);
    /// The path MTU is too large for the peer. Neither Linux nor rdma-emu gives this reason.
    pub const MTU: Self = Self(rejection::MTU);
    /// The program refused.
    pub const PROGRAM: Self = Self(rejection::PROGRAM);
}

/// Something that has happened to a [`CmId`].
#[derive(Debug)]
#[non_exhaustive]
pub enum CmEvent {
    /// A peer asks a listener for a connection. Accept or reject it through the new identifier.
    Request(CmId, CmParams),
    /// The peer has accepted an RC request. Call [`CmId::establish`].
    Accepted(CmParams),
    /// The peer has accepted a UD request.
    Found(DatagramPeer),
    /// The peer has confirmed our acceptance.
    Established,
    /// The peer, or its host, has refused.
    #[non_exhaustive]
    Rejected {
        /// Why.
        reason: RejectReason,
        /// What the program gave.
        private_data: Vec<u8>,
    },
    /// The peer's host never answered.
    Unreachable,
    /// The connection has ended. If the peer ended it, answer with [`CmId::disconnect`].
    #[non_exhaustive]
    Disconnected {
        /// Whether the peer knows. If not, it never answered our ending it.
        answered: bool,
    },
    /// No packet of the connection can still be on its way, so its QP may be used again.
    TimewaitExit,
}

impl CmId {
    /// Takes the oldest event, without waiting.
    pub fn poll(&self) -> Result<Option<CmEvent>> {
        Source::poll(self)
    }

    /// Takes the oldest event, and sleeps for up to `timeout` if there is none.
    pub fn wait(&self, timeout: Duration) -> Result<CmEvent> {
        Source::wait(self, timeout)
    }

    /// Awaits the oldest event, on any runtime. Cancelling loses none. A wait that has to sleep
    /// takes a thread meanwhile.
    pub async fn next(&self) -> Result<CmEvent> {
        Source::next(self).await
    }

    pub(super) fn take_event(&self) -> Result<Option<Event>> {
        Ok(match self.command(Command::Take)? {
            Outcome::Event(event) => event.map(|event| *event),
            _ => None,
        })
    }

    pub(super) fn await_event(&self) -> Result<Event> {
        Untranslated(self).wait(Duration::MAX)
    }

    fn translate(&self, event: Event) -> Result<Option<CmEvent>> {
        let offer = event.offer.unwrap_or_default();
        let rejected = |reason| CmEvent::Rejected {
            reason: RejectReason(reason),
            private_data: offer.params.private_data.clone(),
        };
        Ok(Some(match event.kind {
            EventKind::Request => {
                // A request that cannot be handed over is refused, and not left waiting.
                let refuse =
                    |_: &io::Error| drop(self.command(Command::On(event.id, Action::Destroy)));
                let (host, channel) = (
                    self.host.clone(),
                    self.host.host_client().open_channel().inspect_err(refuse)?,
                );
                host.host_client().manage(
                    &[channel.borrow(), self.channel.borrow()],
                    Command::Adopt(event.id),
                )??;
                CmEvent::Request(
                    CmId { host, channel, id: event.id, generation: Generation::current() },
                    offer.params,
                )
            }
            EventKind::Response => CmEvent::Accepted(offer.params),
            EventKind::Found(path) => CmEvent::Found(DatagramPeer::new(path, offer)),
            EventKind::Established => CmEvent::Established,
            EventKind::Rejected(reason) => rejected(reason),
            kind @ EventKind::NotFound(_) if kind.lacks_listener() => {
                rejected(rejection::NO_LISTENER)
            }
            EventKind::NotFound(_) => rejected(rejection::PROGRAM),
            EventKind::Unreachable => CmEvent::Unreachable,
            EventKind::Disconnected(answered) => CmEvent::Disconnected { answered },
            EventKind::TimewaitExit => CmEvent::TimewaitExit,
            EventKind::AddressResolved
            | EventKind::AddressError(_)
            | EventKind::RouteResolved
            | EventKind::User(_)
            | EventKind::Joined(_) => return Ok(None),
        }))
    }
}

/// Has a thread drop `waker_guard` once `fd` is readable. Dropping the result ends that thread.
fn watch(fd: BorrowedFd<'_>, waker_guard: WakeOnDrop) -> io::Result<UnixStream> {
    let (fd, (guard, cancelled)) = (fd.try_clone_to_owned()?, UnixStream::pair()?);
    emu_transport::thread::spawn("rdma-emu-cm", move || {
        let _ = poll(
            &mut [PollFd::new(&fd, PollFlags::IN), PollFd::new(&cancelled, PollFlags::IN)],
            None,
        );
        drop(waker_guard);
    })?;
    Ok(guard)
}

/// Wakes its listener when dropped.
struct WakeOnDrop(event_listener::Event);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.notify(1);
    }
}

/// An identifier's events, with those that only its own methods see.
struct Untranslated<'a>(&'a CmId);

impl Source for Untranslated<'_> {
    type Item = Event;

    fn network(&self) -> Option<&Network> {
        self.0.network()
    }

    fn take(&self) -> Result<Option<Event>> {
        self.0.take_event()
    }

    fn listen(&self) -> (EventListener, impl Send) {
        Source::listen(self.0)
    }
}

impl Source for CmId {
    type Item = CmEvent;

    fn network(&self) -> Option<&Network> {
        self.host.host_client().network()
    }

    fn take(&self) -> Result<Option<CmEvent>> {
        while let Some(event) = self.take_event()? {
            if let Some(event) = self.translate(event)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    /// If no thread can be had, the wait becomes a busy one.
    fn listen(&self) -> (EventListener, impl Send) {
        let waker_guard = WakeOnDrop(event_listener::Event::new());
        (waker_guard.0.listen(), self.fd().map(|fd| watch(fd, waker_guard)))
    }
}
