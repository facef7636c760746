//! Event channels, and waiting on them.

use std::fmt;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use emu_core::cm::{Event, Id};
use emu_transport::device::cm_channel::ChannelHandle;
use emu_transport::device::runtime::Runtime;
use event_listener::EventListener;
use rustix::event::{PollFd, PollFlags, poll};

use super::{CmEvent, CmId};
use crate::wait::Source;
use crate::{Host, Result, ucma};

/// Names a [`CmId`] in the events of a [`CmChannel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CmKey(pub(super) Id);

/// Carries the events of any number of identifiers, so that one thread can serve them all.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{CmEvent, CmParams, QpInit, Service, Simulation};
///
/// let host = Simulation::new(0).add_host()?;
/// let context = host.open(0)?;
/// let qp = context.alloc_pd()?.create_qp(&QpInit::new(Service::Rc, &context.create_cq(16)?))?;
/// let (mut listener, mut active) = (host.cm_id(Service::Rc)?, host.cm_id(Service::Rc)?);
/// listener.bind("0.0.0.0:7471".parse()?)?;
/// listener.listen(8)?;
/// active.resolve((host.address(), 7471).into())?;
///
/// let channel = host.cm_channel()?;
/// listener.migrate(&channel)?;
/// active.migrate(&channel)?;
/// active.connect(&qp, &CmParams::default())?;
/// let (_, CmEvent::Request(passive, _)) = channel.wait(Duration::MAX)? else { panic!() };
/// passive.reject(b"no")?;
/// let (key, event) = channel.wait(Duration::MAX)?;
/// assert!(key == active.key() && matches!(event, CmEvent::Rejected { .. }));
/// assert!(active.poll().is_err(), "its events go to the channel");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct CmChannel(pub(super) Arc<ChannelInner>);

pub(super) struct ChannelInner {
    pub host: Host,
    handle: ChannelHandle<OwnedFd>,
    /// It is a [`CmChannel`], and not one identifier's own.
    pub is_shared: bool,
}

impl Host {
    /// Makes a channel for identifiers to [share](CmId::migrate).
    pub fn cm_channel(&self) -> Result<CmChannel> {
        ChannelInner::open(self, true).map(CmChannel)
    }
}

impl CmChannel {
    /// Takes the oldest event, without waiting, and names its identifier. That of a request is the new
    /// one, which shares this channel.
    pub fn poll(&self) -> Result<Option<(CmKey, CmEvent)>> {
        Events(&self.0).poll()
    }

    /// The same, but sleeps for up to `timeout` if there is none.
    pub fn wait(&self, timeout: Duration) -> Result<(CmKey, CmEvent)> {
        Events(&self.0).wait(timeout)
    }

    /// Awaits the oldest event, as [`CmId::next`] does.
    pub async fn next(&self) -> Result<(CmKey, CmEvent)> {
        Events(&self.0).next().await
    }

    /// A descriptor that is readable while events wait. There is none in a simulation.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.0.fd()
    }

    /// The same channel, to be given commands directly.
    pub fn ucma(&self) -> ucma::Channel<'_> {
        self.0.ucma()
    }
}

impl fmt::Debug for CmChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CmChannel({})", self.0.handle.id.0)
    }
}

impl ChannelInner {
    pub fn open(host: &Host, is_shared: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { host: host.clone(), handle: ucma::open_handle(host)?, is_shared }))
    }

    pub fn ucma(&self) -> ucma::Channel<'_> {
        ucma::Channel { host: &self.host, handle: self.handle.borrow() }
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.handle.borrow().fd
    }

    /// Wraps the identifier that a request has made. Unless this channel is shared, it gets one of its own.
    fn new_id(self: &Arc<Self>, id: Id) -> Result<CmId> {
        // If this fails, dropping the identifier refuses the request.
        let mut new = CmId { channel: self.clone(), id };
        if !self.is_shared {
            new.move_to(Self::open(&self.host, false)?)?;
        }
        Ok(new)
    }
}

impl Drop for ChannelInner {
    fn drop(&mut self) {
        self.host.0.host_client.close_channel(self.handle.id);
    }
}

/// Every event of the connection manager's, as it raised them.
impl Source for ChannelInner {
    type Item = Event;

    fn runtime(&self) -> &dyn Runtime {
        &**self.host.0.host_client.runtime()
    }

    fn take(&self) -> Result<Option<Event>> {
        self.ucma().take_event()
    }

    /// With no descriptor, or no thread to be had, it wakes at once, and the wait becomes a busy one.
    fn listen(&self) -> (EventListener, impl Send) {
        let waker_guard = WakeOnDrop(event_listener::Event::new());
        (waker_guard.0.listen(), self.fd().map(|fd| watch(fd, waker_guard)))
    }
}

/// The events that a program sees.
pub(super) struct Events<'a>(pub &'a Arc<ChannelInner>);

impl Source for Events<'_> {
    type Item = (CmKey, CmEvent);

    fn runtime(&self) -> &dyn Runtime {
        self.0.runtime()
    }

    fn take(&self) -> Result<Option<Self::Item>> {
        while let Some(event) = self.0.take()? {
            let id = event.id;
            if let Some(event) = CmEvent::new(event, || self.0.new_id(id))? {
                return Ok(Some((CmKey(id), event)));
            }
        }
        Ok(None)
    }

    fn listen(&self) -> (EventListener, impl Send) {
        self.0.listen()
    }
}

/// Has a thread drop `waker_guard` once `fd` is readable. Dropping the result ends that thread.
fn watch(fd: BorrowedFd<'_>, waker_guard: WakeOnDrop) -> io::Result<UnixStream> {
    let (fd, (guard, cancelled)) = (fd.try_clone_to_owned()?, UnixStream::pair()?);
    emu_transport::os::thread::spawn("rdma-emu-cm", move || {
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
