//! An open device, and the count of what has been made on it.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use emu_core::fault::Verb;
use emu_core::profile::Traits;
use emu_transport::device::context::DeviceContext;
use emu_transport::device::inventory::{Listed, Listing};
use emu_transport::device::runtime::Runtime;
use emu_transport::os::fork::Lock;
use event_listener::EventListener;

use crate::error::require;
use crate::leaks::LeakRecord;
use crate::wait::Source;
use crate::{AsyncEvent, Device, Error, Features, Host, Limits, Result};

/// One of a context's limits, with its name.
macro_rules! limit {
    ($context:expr, $name:ident) => {
        (stringify!($name), $context.limits().$name)
    };
}

pub(crate) use limit;

/// The objects whose number the device limits.
#[derive(Clone, Copy)]
pub(crate) enum Object {
    Pd,
    Mr,
    Cq,
    Qp,
    Srq,
    Ah,
    Mw,
    DeviceByte,
    ParentDomain,
    /// What the device makes for itself.
    Internal,
}

impl Object {
    /// What the `leaks` check calls one that the program has made.
    fn noun(self) -> Option<&'static str> {
        Some(match self {
            Self::Pd | Self::ParentDomain => "protection domain",
            Self::Mr => "memory region",
            Self::Cq => "CQ",
            Self::Qp => "QP",
            Self::Srq => "SRQ",
            Self::Ah => "address handle",
            Self::Mw => "memory window",
            Self::DeviceByte => "device memory buffer",
            Self::Internal => return None,
        })
    }
}

pub(crate) struct ContextInner {
    pub transport: DeviceContext,
    /// It is dropped after `transport`, which needs the host.
    device: Device,
    counts: [AtomicU32; Object::Internal as usize + 1],
    /// It ends when the context is closed.
    leak: Lock<LeakRecord>,
    pub xrc_files: Lock<crate::xrc::Files>,
}

impl ContextInner {
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn traits(&self) -> &Traits {
        &self.device.info().traits
    }

    pub fn limits(&self) -> &Limits {
        &self.traits().limits
    }

    /// Checks an argument against the limit that has this name and value.
    pub fn within(
        &self,
        name: &'static str,
        value: u32,
        (limit, max): (&'static str, u32),
    ) -> Result<()> {
        let profile = self.device.profile();
        if value <= max { Ok(()) } else { Err(Error::Limit { name, value, limit, max, profile }) }
    }

    /// How many entries a queue gets when it asks for `wanted`.
    pub fn depth(&self, wanted: u32) -> u32 {
        if self.traits().quirks.rounds_sizes_up {
            (wanted + 1).next_power_of_two() - 1
        } else {
            wanted
        }
    }

    /// Checks that the device's profile has a feature.
    pub fn offers(&self, has: fn(&Features) -> bool, name: &'static str) -> Result<()> {
        if has(&self.traits().features) { Ok(()) } else { Err(Error::Unsupported(name)) }
    }

    /// Counts one more object, if the limit allows.
    pub fn admit(self: &Arc<Self>, object: Object) -> Result<Ticket> {
        self.admit_many(object, 1)
    }

    pub fn admit_many(self: &Arc<Self>, object: Object, amount: u32) -> Result<Ticket> {
        let (objects, (limit, max)) = match object {
            Object::Pd => ("protection domains", limit!(self, max_pd)),
            Object::Mr => ("memory regions", limit!(self, max_mr)),
            Object::Cq => ("completion queues", limit!(self, max_cq)),
            Object::Qp => ("queue pairs", limit!(self, max_qp)),
            Object::Srq => ("shared receive queues", limit!(self, max_srq)),
            Object::Mw => ("memory windows", limit!(self, max_mw)),
            Object::DeviceByte => ("bytes of device memory", limit!(self, max_dm_size)),
            Object::ParentDomain | Object::Internal => ("domains", ("count", u32::MAX)),
            Object::Ah => ("address handles", limit!(self, max_ah)),
        };
        let counted = self.counts[object as usize].fetch_update(Relaxed, Relaxed, |count| {
            count.checked_add(amount).filter(|&count| count <= max)
        });
        counted.map_err(|_| Error::TooMany { objects, limit, max })?;
        let leak = object.noun().map(|noun| self.leak_record(noun)).unwrap_or_default();
        Ok(Ticket { context: self.clone(), object, amount, leak, listing: None })
    }

    /// Lists a new object for the `leaks` check.
    pub fn leak_record(&self, noun: &'static str) -> LeakRecord {
        LeakRecord::new(self.transport.view(), noun)
    }

    pub fn check_same(self: &Arc<Self>, other: &Arc<Self>) -> Result<()> {
        require(Arc::ptr_eq(self, other), "the objects belong to different contexts")
    }
}

/// An object's place in its context.
pub(crate) struct Ticket {
    pub context: Arc<ContextInner>,
    object: Object,
    amount: u32,
    pub leak: LeakRecord,
    listing: Option<Listing>,
}

impl Ticket {
    /// Has surveys show the object like this, unless the device made it for itself.
    pub fn list(&mut self, object: Listed) {
        match &self.listing {
            _ if matches!(self.object, Object::Internal) => {}
            Some(listing) => listing.replace(object),
            None => self.listing = Some(self.context.transport.inventory().add(object)),
        }
    }

    /// The object's number in surveys.
    pub fn number(&self) -> Option<u32> {
        self.listing.as_ref().map(Listing::number)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.context.counts[self.object as usize].fetch_sub(self.amount, Relaxed);
    }
}

/// An open device.
///
/// Its descriptor is readable while asynchronous events wait.
///
/// ```
/// use emu_verbs::{Context, PortState};
///
/// let context = Context::open_default()?;
/// assert_eq!(context.query_port(1)?.port_state, PortState::Active);
/// assert!(context.create_cq(context.limits().max_cqe + 1).is_err());
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct Context(pub(crate) Arc<ContextInner>);

impl Context {
    pub(crate) fn open(device: &Device) -> Result<Self> {
        device.host.inject_fault(Verb::OpenDevice, (Some(device.index), None))?;
        if !device.is_present() {
            return Err(Error::Unplugged);
        }
        let transport = DeviceContext::open(device.host.host_client.clone(), device.index)?;
        Ok(Self(Arc::new(ContextInner {
            leak: Lock::new(LeakRecord::new(transport.view(), "context")),
            transport,
            device: device.clone(),
            counts: Default::default(),
            xrc_files: Lock::default(),
        })))
    }

    /// Opens `emu0` of the surrounding `rdma-emu run`, or else of a new host.
    pub fn open_default() -> Result<Self> {
        Host::from_env()?.map_or_else(Host::start, Ok)?.open(0)
    }

    /// Closes the device although objects made on it still exist. Their QPs fail, and no peer can
    /// reach their memory any more. Dropping the context would leave them working.
    pub fn close(&self) {
        self.0.transport.close();
        *self.0.leak.lock() = LeakRecord::default();
    }

    /// The device that is open.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The most that the device allows of each thing.
    pub fn limits(&self) -> Limits {
        *self.0.limits()
    }

    /// The time on the clock that stamps its completions: the machine's monotonic one, or a simulation's.
    pub fn clock(&self) -> Duration {
        self.0.transport.runtime().now() - emu_core::types::Time(0)
    }

    /// Takes the oldest asynchronous event, without waiting.
    pub fn poll_event(&self) -> Option<AsyncEvent> {
        self.0.poll().unwrap_or(None)
    }

    /// Takes the oldest asynchronous event, and sleeps for up to `timeout` if there is none.
    ///
    /// ```
    /// use std::time::Duration;
    /// use emu_verbs::{AsyncEvent, Counter, PortEvent};
    ///
    /// let context = emu_verbs::Host::start()?.open(0)?;
    /// context.device().port(1)?.disable()?;
    /// let event = context.wait_event(Duration::from_secs(60))?;
    /// assert_eq!(event, AsyncEvent::Port(1, PortEvent::Error));
    /// assert_eq!(context.device().counters()[Counter::LinkDowned], 1);
    /// # Ok::<(), emu_verbs::Error>(())
    /// ```
    pub fn wait_event(&self, timeout: Duration) -> Result<AsyncEvent> {
        self.0.wait(timeout)
    }

    /// Awaits the oldest asynchronous event, on any runtime. Cancelling loses none.
    pub async fn next_event(&self) -> Result<AsyncEvent> {
        self.0.next().await
    }
}

impl Source for ContextInner {
    type Item = AsyncEvent;

    fn runtime(&self) -> &dyn Runtime {
        self.transport.runtime()
    }

    fn take(&self) -> Result<Option<AsyncEvent>> {
        Ok(self.transport.events().next())
    }

    fn listen(&self) -> (EventListener, impl Send) {
        (self.transport.events().listen(), ())
    }
}

impl AsFd for Context {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.transport.events().as_fd()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({})", self.device().name())
    }
}
