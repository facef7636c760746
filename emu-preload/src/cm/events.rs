//! Waiting for a channel's next event.

use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;

use emu_core::cm::{Event, EventKind};
use emu_verbs::{AddressVector, Error};

use super::commands::Written;
use super::convert::offer_to_c;
use super::{File, host};
use crate::abi::*;
use crate::boundary::{blocks, control, wait_in_vain};
use crate::errno;

unsafe extern "C-unwind" {
    fn recv(fd: c_int, buffer: *mut c_void, size: usize, flags: c_int) -> isize;
}

/// Responds with the next event, or returns false with `errno` set.
///
/// A plain `recv` gives the program what it would get from the kernel: `O_NONBLOCK`, `SA_RESTART`
/// and cancellation. Cancelling unwinds this frame, so it owns nothing.
///
/// # Safety
/// The command's response must have the room that it says.
pub unsafe fn next(file: File, command: Written) -> bool {
    let blocks = blocks(file.0);
    loop {
        let mut byte = 0u8;
        // SAFETY: the buffer is a local of the size given.
        if unsafe { recv(file.0.as_raw_fd(), (&raw mut byte).cast(), 1, libc::MSG_PEEK) } < 0 {
            if errno::get() != libc::EINTR && file.is_closed() {
                break;
            }
            return false;
        }
        let take = || {
            let host = host()?;
            match (!file.is_closed()).then(|| file.on(&host).take_event()) {
                Some(Ok(Some(event))) => {
                    // SAFETY: the command gives room for its response.
                    unsafe { command.respond(command.body(), event_to_c(&event)) }.map(|()| true)
                }
                Some(Err(error)) if !file.is_closed() => Err(error.into()),
                _ => Ok(false),
            }
        };
        match control("rdma_get_cm_event", take) {
            Ok(false) if file.is_closed() => break,
            Ok(false) => {}
            outcome => return outcome.is_ok(),
        }
    }
    wait_in_vain(blocks);
    false
}

fn event_to_c(event: &Event) -> rdma_ucm_event_resp {
    // The numbers are those of `enum rdma_cm_event_type`.
    let (number, status, path) = match event.kind {
        EventKind::AddressResolved => (0, 0, None),
        EventKind::AddressError(error) => (1, -Error::from(error).errno(), None),
        EventKind::RouteResolved => (2, 0, None),
        EventKind::Request => (4, 0, None),
        EventKind::Response => (5, 0, None),
        EventKind::Unreachable => (7, -libc::ETIMEDOUT, None),
        EventKind::SidrRefused(status) => (7, status.into(), None),
        EventKind::Rejected(reason) => (8, reason.into(), None),
        EventKind::Established => (9, 0, None),
        EventKind::SidrResolved(path) => (9, 0, Some(path)),
        EventKind::Disconnected(answered) => {
            (10, if answered { 0 } else { -libc::ETIMEDOUT }, None)
        }
        EventKind::DeviceRemoval => (11, 0, None),
        EventKind::Joined(path) => (12, 0, Some(path)),
        EventKind::TimewaitExit => (15, 0, None),
        EventKind::User(user) => (user.number, user.status, None),
    };
    let path = path.or(event.datagram.then(AddressVector::default));
    let mut param = event.offer.as_ref().map(|offer| offer_to_c(offer, path)).unwrap_or_default();
    if let EventKind::User(user) = event.kind {
        // The argument takes the place of the union's first two fields.
        let [first @ .., _, _, _, _] = user.argument.to_ne_bytes();
        let [_, _, _, _, second @ ..] = user.argument.to_ne_bytes();
        let [qp_num, qkey] = [first, second].map(u32::from_ne_bytes);
        param.conn = rdma_ucm_conn_param { qp_num, qkey, ..Default::default() };
    }
    rdma_ucm_event_resp {
        uid: event.tag,
        id: event.id.0,
        event: number,
        status,
        param,
        ..Default::default()
    }
}

/// What the program knows an event as. A QP's acceptance comes to it as ESTABLISHED.
pub fn name(kind: EventKind) -> &'static str {
    match kind {
        EventKind::AddressResolved => "RDMA_CM_EVENT_ADDR_RESOLVED",
        EventKind::AddressError(_) => "RDMA_CM_EVENT_ADDR_ERROR",
        EventKind::RouteResolved => "RDMA_CM_EVENT_ROUTE_RESOLVED",
        EventKind::Request => "RDMA_CM_EVENT_CONNECT_REQUEST",
        EventKind::Response => "RDMA_CM_EVENT_ESTABLISHED or CONNECT_RESPONSE",
        EventKind::Unreachable | EventKind::SidrRefused(_) => "RDMA_CM_EVENT_UNREACHABLE",
        EventKind::Rejected(_) => "RDMA_CM_EVENT_REJECTED",
        EventKind::Established | EventKind::SidrResolved(_) => "RDMA_CM_EVENT_ESTABLISHED",
        EventKind::Disconnected(_) => "RDMA_CM_EVENT_DISCONNECTED",
        EventKind::DeviceRemoval => "RDMA_CM_EVENT_DEVICE_REMOVAL",
        EventKind::Joined(_) => "RDMA_CM_EVENT_MULTICAST_JOIN",
        EventKind::TimewaitExit => "RDMA_CM_EVENT_TIMEWAIT_EXIT",
        EventKind::User(_) => "RDMA_CM_EVENT_USER or ADDRINFO_RESOLVED",
    }
}
