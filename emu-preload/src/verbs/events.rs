//! Reading and acknowledging events, of completion channels and of contexts.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::AsFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::Duration;

use emu_transport::os::fork::{Generation, Lock};
use emu_verbs::{AsyncEvent, CqId, PortEvent, QpEvent, Qpn, SrqId};

use super::context::{Context, surrounding};
use super::cq::{Channel, Cq};
use super::qp::Qp;
use super::srq::Srq;
use super::waiting::wait_for_event;
use crate::abi::*;
use crate::boundary::*;

/// How the Rust API names an object in its events.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Cq(CqId),
    Qp(Qpn),
    Srq(SrqId),
}

/// A context's objects that can have events: each one's address, and its unacknowledged events.
#[derive(Default)]
pub struct Targets(Lock<HashMap<Key, Vec<Listed>>>);

/// A QP that is opened again is listed again, and its newest opening gets its events.
type Listed = (usize, Arc<Unacknowledged>);

/// The events that have been returned for an object, and not yet acknowledged.
#[derive(Default)]
struct Unacknowledged {
    count: AtomicI64,
}

impl Unacknowledged {
    fn owed(&self) -> u32 {
        self.count.load(Acquire).clamp(0, u32::MAX.into()) as u32
    }
}

impl Targets {
    /// An empty list, whose unacknowledged events the host's surveys count.
    pub fn new() -> Arc<Self> {
        let targets = Arc::<Self>::default();
        let weak = Arc::downgrade(&targets);
        let count = move || {
            let owed = weak
                .upgrade()?
                .0
                .lock()
                .values()
                .flatten()
                .map(|(_, events)| u64::from(events.owed()))
                .sum();
            Some(emu_verbs::Unacknowledged::Events(owed))
        };
        if let Some(host) = super::joined() {
            host.report_unacknowledged(count);
        }
        targets
    }

    /// Finds an object for an event that is about to be returned. It then lives until the
    /// event is acknowledged.
    fn claim<T>(&self, key: Key) -> Option<*mut T> {
        let targets = self.0.lock();
        let (address, unacknowledged) = targets.get(&key)?.last()?;
        unacknowledged.count.fetch_add(1, AcqRel);
        Some(ptr::with_exposed_provenance_mut(*address))
    }
}

/// An object's entry among the [`Targets`]. Dropping it waits, as libibverbs does, until every
/// event that was returned for the object has been acknowledged.
pub struct Target {
    targets: Arc<Targets>,
    key: Key,
    unacknowledged: Arc<Unacknowledged>,
    generation: Generation,
}

impl Target {
    pub fn new(targets: &Arc<Targets>, key: Key) -> Self {
        Self {
            targets: targets.clone(),
            key,
            unacknowledged: Arc::default(),
            generation: Generation::current(),
        }
    }

    pub fn announce(&self, object: *mut c_void) {
        self.targets
            .0
            .lock()
            .entry(self.key)
            .or_default()
            .push((object.expose_provenance(), self.unacknowledged.clone()));
    }

    fn owed(&self) -> u32 {
        if self.generation.is_inherited() { 0 } else { self.unacknowledged.owed() }
    }

    /// Explains the events that a destroy would wait for. Under the check it fails, and does not hang,
    /// once no thread can be expected to acknowledge them.
    pub fn check_acknowledged(&self) -> Outcome {
        let Some(host) = super::joined() else { return Ok(()) };
        if self.owed() == 0 {
            return Ok(());
        }
        let (key, events) = (self.key, self.unacknowledged.clone());
        crate::acks::check(
            &host,
            "destroyed",
            move || events.owed(),
            move |owed| Self::blockage(key, owed),
        )
    }

    fn blockage(key: Key, owed: u32) -> String {
        let (call, mend) = match key {
            Key::Cq(_) => (
                "ibv_destroy_cq".into(),
                "ibv_ack_cq_events for each ibv_get_cq_event, and ibv_ack_async_event for each asynchronous event",
            ),
            Key::Qp(qpn) => (
                format!("QP {qpn}: ibv_destroy_qp"),
                "ibv_ack_async_event for each of the QP's events",
            ),
            Key::Srq(_) => {
                ("ibv_destroy_srq".into(), "ibv_ack_async_event for each of the SRQ's events")
            }
        };
        format!("{call} blocks on unacknowledged events, {owed} in all\nfirst call {mend}")
    }

    fn acknowledge(&self, count: c_uint) {
        // Once the count is down the object may be freed, and this with it.
        self.unacknowledged.clone().count.fetch_sub(count.into(), AcqRel);
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let mut targets = self.targets.0.lock();
        let listed = targets.entry(self.key).or_default();
        listed.retain(|(_, count)| !Arc::ptr_eq(count, &self.unacknowledged));
        if listed.is_empty() {
            targets.remove(&self.key);
        }
        drop(targets);
        while self.owed() > 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    cq_context: *mut *mut c_void,
) -> c_int {
    // SAFETY: libibverbs requires `channel` to be live, and both results to be writable. A CQ
    // lives until its event is acknowledged.
    unsafe {
        wait_for_event(
            "ibv_get_cq_event",
            || Channel::watch(channel),
            |watched| watched.channel.as_fd(),
            |watched| {
                ensure(!cq.is_null() && !cq_context.is_null(), NULL_ARGUMENT)?;
                if watched.channel.has_hung_up() {
                    return Err(emu_verbs::Error::Unplugged.into());
                }
                let mut events = std::iter::from_fn(|| watched.channel.poll_event());
                let found = events.find_map(|id| watched.targets.claim::<ibv_cq>(Key::Cq(id)));
                Ok(found.map(|found| (*cq, *cq_context) = (found, (*found).cq_context)).is_some())
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_cq_events(cq: *mut ibv_cq, count: c_uint) {
    // SAFETY: libibverbs requires `cq` to be live.
    if let Ok(cq) = unsafe { Cq::trusted(cq) } {
        cq.target.acknowledge(count);
    }
}

/// None if the object is being destroyed.
fn event_to_c(event: AsyncEvent, targets: &Targets) -> Option<ibv_async_event> {
    let (event_type, element) = match event {
        AsyncEvent::Qp(qpn, event) => {
            let event_type = match event {
                QpEvent::RequestError(_) => IBV_EVENT_QP_REQ_ERR,
                QpEvent::AccessError(_) => IBV_EVENT_QP_ACCESS_ERR,
                QpEvent::Established => IBV_EVENT_COMM_EST,
                QpEvent::Drained => IBV_EVENT_SQ_DRAINED,
                QpEvent::LastWqeReached => IBV_EVENT_QP_LAST_WQE_REACHED,
                QpEvent::PathMigrated => IBV_EVENT_PATH_MIG,
                QpEvent::PathMigrationFailed => IBV_EVENT_PATH_MIG_ERR,
                _ => IBV_EVENT_QP_FATAL,
            };
            (event_type, event_element { qp: targets.claim(Key::Qp(qpn))? })
        }
        AsyncEvent::SrqLimit(id) => {
            (IBV_EVENT_SRQ_LIMIT_REACHED, event_element { srq: targets.claim(Key::Srq(id))? })
        }
        AsyncEvent::CqOverrun(id) => {
            (IBV_EVENT_CQ_ERR, event_element { cq: targets.claim(Key::Cq(id))? })
        }
        AsyncEvent::Port(_, PortEvent::SpeedChange) => {
            (IBV_EVENT_DEVICE_SPEED_CHANGE, event_element::default())
        }
        AsyncEvent::Port(port, event) => {
            let event_type = match event {
                PortEvent::Active => IBV_EVENT_PORT_ACTIVE,
                PortEvent::LidChange => IBV_EVENT_LID_CHANGE,
                PortEvent::PKeyChange => IBV_EVENT_PKEY_CHANGE,
                PortEvent::SmChange => IBV_EVENT_SM_CHANGE,
                PortEvent::ClientReregister => IBV_EVENT_CLIENT_REREGISTER,
                PortEvent::GidChange => IBV_EVENT_GID_CHANGE,
                _ => IBV_EVENT_PORT_ERR,
            };
            (event_type, event_element { port_num: port.into() })
        }
        _ => (IBV_EVENT_DEVICE_FATAL, event_element::default()),
    };
    Some(ibv_async_event { element, event_type })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_async_event(
    context: *mut ibv_context,
    event: *mut ibv_async_event,
) -> c_int {
    // SAFETY: libibverbs requires `context` to be live, and `event` to be valid during the call.
    unsafe {
        wait_for_event(
            "ibv_get_async_event",
            || Context::watch(surrounding(context)?),
            |opened| opened.context.as_fd(),
            |opened| {
                ensure(!event.is_null(), NULL_ARGUMENT)?;
                let found = std::iter::from_fn(|| opened.context.poll_event())
                    .find_map(|event| event_to_c(event, &opened.targets));
                Ok(found.map(|found| event.write(found)).is_some())
            },
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_ack_async_event(event: *mut ibv_async_event) {
    // SAFETY: libibverbs requires `event` to be valid during the call. The event's type says which
    // member of its union is set.
    let _ = fast("ibv_ack_async_event", || unsafe {
        let ibv_async_event { element, event_type } = *argument(event)?;
        match event_type {
            IBV_EVENT_SRQ_LIMIT_REACHED => Srq::trusted(element.srq)?.target.acknowledge(1),
            IBV_EVENT_CQ_ERR => Cq::trusted(element.cq)?.target.acknowledge(1),
            IBV_EVENT_QP_FATAL..=IBV_EVENT_PATH_MIG_ERR | IBV_EVENT_QP_LAST_WQE_REACHED => {
                Qp::trusted(element.qp)?.target.acknowledge(1)
            }
            _ => {}
        }
        Ok(())
    });
}
