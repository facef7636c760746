//! One listener and one connection of librdmacm.
//!
//! librdmacm opens the device again for itself, so the agent moves its own QP through the states.

use std::ffi::{c_int, c_void};
use std::io;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use emu_abi::*;
use emu_core::cm::PortSpace;
use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::SockAddr;

use super::attributes::Qp;
use super::device::Device;
use super::libraries::{Rdmacm, check, made, set_nonblocking};
use super::objects::no_such;
use crate::protocol::{CmEvent, CmEventKind};

const RESOLVE_MS: c_int = 2000;

pub struct Manager {
    device: &'static Device,
    library: &'static Rdmacm,
    channel: *mut rdma_event_channel,
    /// Every identifier, in the order that they were made.
    ids: Vec<*mut c_void>,
    /// The one that connects, or that the latest request made.
    current: Option<*mut c_void>,
    qp: Option<Qp>,
}

/// An event, copied so that it can be acknowledged at once.
struct Taken {
    id: *mut c_void,
    kind: u32,
    status: c_int,
    private_data: Vec<u8>,
}

impl Manager {
    pub fn open(device: &'static Device) -> Option<Self> {
        let library = Rdmacm::load().ok()?;
        // SAFETY: a channel that was made is live, and is never destroyed.
        let channel = unsafe {
            let channel = made((library.rdma_create_event_channel)()).ok()?;
            set_nonblocking((*channel).fd).ok()?;
            channel
        };
        Some(Self { device, library, channel, ids: Vec::new(), current: None, qp: None })
    }

    pub fn reset(&mut self) -> io::Result<()> {
        (self.current, self.qp) = (None, None);
        let destroy = self.library.rdma_destroy_id;
        // SAFETY: each is live, and has no event that is not acknowledged.
        self.ids.drain(..).rev().try_for_each(|id| check(unsafe { destroy(id) }))
    }

    fn create_id(&mut self) -> io::Result<*mut c_void> {
        let (mut id, create) = (null_mut(), self.library.rdma_create_id);
        // SAFETY: the channel is live.
        check(unsafe { create(self.channel, &mut id, null_mut(), PortSpace::Tcp as c_int) })?;
        self.ids.push(id);
        Ok(id)
    }

    fn current(&self) -> io::Result<*mut c_void> {
        self.current.ok_or_else(|| no_such("connection"))
    }

    fn own_address(&self) -> SockAddr {
        SocketAddr::new(self.device.gid.ip(), 0).into()
    }

    fn take_event(&mut self) -> Option<Taken> {
        let mut event = null_mut();
        // SAFETY: an event and its private data are valid until it is acknowledged.
        let taken = unsafe {
            check((self.library.rdma_get_cm_event)(self.channel, &mut event)).ok()?;
            let rdma_cm_event { id, event: kind, status, param, .. } = *event;
            let data = param.conn.private_data.cast::<u8>();
            let length = if data.is_null() { 0 } else { param.conn.private_data_len.into() };
            let private_data = (0..length).map(|index| *data.add(index)).collect();
            (self.library.rdma_ack_cm_event)(event);
            Taken { id, kind, status, private_data }
        };
        if taken.kind == RDMA_CM_EVENT_CONNECT_REQUEST {
            self.ids.push(taken.id);
            self.current = Some(taken.id);
        }
        Some(taken)
    }

    /// Waits for the end of a look-up, which always comes.
    fn await_resolution(&mut self, wanted: u32) -> io::Result<()> {
        // SAFETY: the channel is live.
        let fd = unsafe { BorrowedFd::borrow_raw((*self.channel).fd) };
        let limit = Timespec { tv_sec: 4, tv_nsec: 0 };
        rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&limit))?;
        let found = self.take_event().filter(|event| event.kind == wanted);
        found.map(drop).ok_or_else(|| io::Error::other("rdma_cm finds no route to the peer"))
    }

    /// Takes the QP to RTS, with the attributes that the handshake has settled.
    fn bring_up(&self) -> io::Result<()> {
        let (id, qp) = (self.current()?, self.qp.ok_or_else(|| no_such("QP"))?);
        for qp_state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let (mut attr, mut mask) = (ibv_qp_attr { qp_state, ..Default::default() }, 0);
            // SAFETY: the identifier is live.
            check(unsafe { (self.library.rdma_init_qp_attr)(id, &mut attr, &mut mask) })?;
            qp.apply(&mut attr, mask as u32)?;
        }
        Ok(())
    }

    fn offer(&self, qp: Qp, private_data: &[u8]) -> io::Result<rdma_conn_param> {
        let depth = self.device.max_rd_atomic().min(1);
        Ok(rdma_conn_param {
            private_data: private_data.as_ptr().cast(),
            private_data_len: private_data.len().try_into().map_err(io::Error::other)?,
            responder_resources: depth,
            initiator_depth: depth,
            retry_count: 7,
            rnr_retry_count: 7,
            qp_num: qp.number,
            ..Default::default()
        })
    }

    /// Listens on a free port, and returns it.
    pub fn listen(&mut self) -> io::Result<u16> {
        let id = self.create_id()?;
        // SAFETY: the identifier is live, and the address outlives the call.
        unsafe {
            check((self.library.rdma_bind_addr)(id, self.own_address().as_ptr().cast()))?;
            check((self.library.rdma_listen)(id, 4))?;
            Ok(u16::from_be((self.library.rdma_get_src_port)(id)))
        }
    }

    pub fn connect(&mut self, qp: Qp, peer: SocketAddr, private_data: &[u8]) -> io::Result<()> {
        let (id, library) = (self.create_id()?, self.library);
        (self.current, self.qp) = (Some(id), Some(qp));
        let (own, peer) = (self.own_address(), SockAddr::from(peer));
        // SAFETY: the identifier is live, and the addresses and the data outlive the calls.
        unsafe {
            check((library.rdma_resolve_addr)(
                id,
                own.as_ptr().cast(),
                peer.as_ptr().cast(),
                RESOLVE_MS,
            ))?;
            self.await_resolution(RDMA_CM_EVENT_ADDR_RESOLVED)?;
            check((library.rdma_resolve_route)(id, RESOLVE_MS))?;
            self.await_resolution(RDMA_CM_EVENT_ROUTE_RESOLVED)?;
            check((library.rdma_connect)(id, &mut self.offer(qp, private_data)?))
        }
    }

    pub fn accept(&mut self, qp: Qp, private_data: &[u8]) -> io::Result<()> {
        self.qp = Some(qp);
        self.bring_up()?;
        // SAFETY: the identifier is live, and the data outlives the call.
        check(unsafe {
            (self.library.rdma_accept)(self.current()?, &mut self.offer(qp, private_data)?)
        })
    }

    pub fn reject(&self, private_data: &[u8]) -> io::Result<()> {
        let length = private_data.len().try_into().map_err(io::Error::other)?;
        // SAFETY: the identifier is live, and the data outlives the call.
        check(unsafe {
            (self.library.rdma_reject)(self.current()?, private_data.as_ptr().cast(), length)
        })
    }

    pub fn disconnect(&self) -> io::Result<()> {
        let (id, qp) = (self.current()?, self.qp.ok_or_else(|| no_such("QP"))?);
        qp.apply(&mut ibv_qp_attr { qp_state: IBV_QPS_ERR, ..Default::default() }, IBV_QP_STATE)?;
        // SAFETY: the identifier is live.
        check(unsafe { (self.library.rdma_disconnect)(id) })
    }

    /// Takes the events that wait. A reply to the agent's request is confirmed at once.
    pub fn poll(&mut self) -> io::Result<Vec<CmEvent>> {
        let mut events = Vec::new();
        while let Some(Taken { id, mut kind, status, private_data }) = self.take_event() {
            if kind == RDMA_CM_EVENT_CONNECT_RESPONSE {
                self.bring_up()?;
                // SAFETY: the identifier is live.
                check(unsafe { (self.library.rdma_establish)(id) })?;
                kind = RDMA_CM_EVENT_ESTABLISHED;
            }
            let reason = (kind == RDMA_CM_EVENT_REJECTED).then_some(status as u16);
            events.extend(CmEventKind::from_code(kind).map(|event| CmEvent {
                event,
                private_data,
                reason,
            }));
        }
        Ok(events)
    }
}
