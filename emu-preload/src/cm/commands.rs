//! Reading a command, and writing its response.

use std::ffi::{c_int, c_void};
use std::net::SocketAddr;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::time::Duration;

use emu_core::cm::{
    Action, AddressQuery, CmOption, Command, Id, Outcome as Answer, PortSpace, UserEvent, rejection,
};
use emu_verbs::{Error, QpState, ucma};

use super::convert::{address_from_c, change_to_c, offer_from_c, route_to_c};
use super::unacked::Waiter;
use super::{File, host, terms};
use crate::abi::*;
use crate::boundary::*;

const NO_FAMILY: Errno = Errno::bare(libc::EAFNOSUPPORT);
/// The other reason that a program may give.
const VENDOR_OPTION: u16 = 35;

/// The command of `rdma_write_cm_event`, which is newer than the headers that `abi` is checked against.
const WRITE_CM_EVENT: u32 = 24;
/// `RDMA_CM_EVENT_USER`, and `RDMA_CM_EVENT_INTERNAL` for `rdma_resolve_addrinfo`.
const WRITABLE_EVENTS: [u32; 2] = [18, 19];

/// The start of `struct rdma_ucm_write_cm_event`.
#[derive(Default)]
#[repr(C)]
struct WriteCmEvent {
    id: u32,
    _reserved: u32,
    event: u32,
    status: i32,
    argument: u64,
}

/// A command in the program's memory.
#[derive(Clone, Copy)]
pub(super) struct Written {
    pub header: rdma_ucm_cmd_hdr,
    body: *const u8,
}

impl Written {
    /// A command has a header and a short body. The 8 bytes that are written to an eventfd are too few.
    pub const SIZES: std::ops::Range<usize> = size_of::<rdma_ucm_cmd_hdr>() + 1..520;

    /// There is a result if the bytes have a command's shape.
    ///
    /// # Safety
    /// `buffer` must be null or valid for `size` bytes, as must the result for as long as it is used.
    pub unsafe fn recognise(buffer: *const c_void, size: usize) -> Option<Self> {
        let length =
            size.checked_sub(size_of::<rdma_ucm_cmd_hdr>()).filter(|_| !buffer.is_null())?;
        // SAFETY: the buffer has `size` bytes, which is enough for the header.
        let (header, body) = unsafe {
            (
                buffer.cast::<rdma_ucm_cmd_hdr>().read_unaligned(),
                buffer.byte_add(size - length).cast(),
            )
        };
        (header.cmd < 64 && usize::from(header.r#in) == length).then_some(Self { header, body })
    }

    /// The call of librdmacm's that sends it.
    pub fn name(self) -> &'static str {
        match self.header.cmd {
            RDMA_USER_CM_CMD_CREATE_ID => "rdma_create_id",
            RDMA_USER_CM_CMD_BIND_IP => "rdma_bind_addr",
            RDMA_USER_CM_CMD_RESOLVE_IP => "rdma_resolve_addr",
            RDMA_USER_CM_CMD_RESOLVE_ROUTE => "rdma_resolve_route",
            RDMA_USER_CM_CMD_LISTEN => "rdma_listen",
            RDMA_USER_CM_CMD_CONNECT => "rdma_connect",
            RDMA_USER_CM_CMD_ACCEPT if self.body::<rdma_ucm_accept>().conn_param.valid == 0 => {
                "rdma_establish"
            }
            RDMA_USER_CM_CMD_ACCEPT => "rdma_accept",
            RDMA_USER_CM_CMD_REJECT => "rdma_reject",
            RDMA_USER_CM_CMD_SET_OPTION => "rdma_set_option",
            RDMA_USER_CM_CMD_JOIN_IP_MCAST => "rdma_join_multicast",
            RDMA_USER_CM_CMD_LEAVE_MCAST => "rdma_leave_multicast",
            RDMA_USER_CM_CMD_DISCONNECT => "rdma_disconnect",
            RDMA_USER_CM_CMD_NOTIFY => "rdma_notify",
            RDMA_USER_CM_CMD_DESTROY_ID => "rdma_destroy_id",
            RDMA_USER_CM_CMD_MIGRATE_ID => "rdma_migrate_id",
            RDMA_USER_CM_CMD_GET_EVENT => "rdma_get_cm_event",
            RDMA_USER_CM_CMD_INIT_QP_ATTR => "rdma_create_qp, rdma_accept or rdma_init_qp_attr",
            WRITE_CM_EVENT => "rdma_write_cm_event",
            _ => "an rdma_cm call",
        }
    }

    /// The body, with zeros for the fields that an older librdmacm lacks. `T` is plain integers.
    pub fn body<T: Default>(self) -> T {
        let mut body = T::default();
        // SAFETY: the copy stays within both, and any bytes are valid for the ABI's types.
        unsafe {
            self.body.copy_to_nonoverlapping(
                (&raw mut body).cast(),
                size_of::<T>().min(self.header.r#in.into()),
            )
        };
        body
    }

    /// # Safety
    /// `address` must be null, or have the room that the header says.
    pub unsafe fn respond<T>(self, address: u64, response: T) -> Outcome {
        // SAFETY: the address is null or has the room that the header gives.
        unsafe {
            answer_sized(
                with_exposed_provenance_mut(address as usize),
                self.header.out.into(),
                response,
            )
        }
    }

    /// # Safety
    /// The addresses in the command must be what the kernel would ask for.
    pub unsafe fn carry_out(self, file: File) -> Outcome {
        let host = host()?;
        let channel = file.on(&host);
        let (response, answer) = match self.header.cmd {
            RDMA_USER_CM_CMD_CREATE_ID => {
                let rdma_ucm_create_id { uid, response, ps, qp_type, .. } = self.body();
                let space = PortSpace::from_code(ps).ok_or(invalid("the port space is unknown"))?;
                let datagram = match (space, u32::from(qp_type)) {
                    (PortSpace::Tcp, _) | (PortSpace::Ib, IBV_QPT_RC) => false,
                    (PortSpace::Udp | PortSpace::Ipoib, _) | (PortSpace::Ib, IBV_QPT_UD) => true,
                    _ => return Err(unsupported("the port space does not take this type of QP")),
                };
                (response, channel.command(Command::Create { space, datagram, tag: uid })?)
            }
            RDMA_USER_CM_CMD_DESTROY_ID | RDMA_USER_CM_CMD_LEAVE_MCAST => {
                let rdma_ucm_destroy_id { response, id, .. } = self.body();
                let answer = channel.destroy(Id(id))?;
                let is_id = self.header.cmd == RDMA_USER_CM_CMD_DESTROY_ID;
                if let Answer::Reported(reported) = answer {
                    if is_id { Waiter::Destroy } else { Waiter::Leave }.explain(id, reported)?;
                }
                (response, answer)
            }
            RDMA_USER_CM_CMD_JOIN_IP_MCAST => {
                let rdma_ucm_join_ip_mcast { response, uid, addr, id } = self.body();
                (
                    response,
                    channel.act(
                        Id(id),
                        Action::Join(address_from_c(&addr).ok_or(NO_FAMILY)?.ip(), uid),
                    )?,
                )
            }
            RDMA_USER_CM_CMD_MIGRATE_ID => {
                let rdma_ucm_migrate_id { response, id, fd } = self.body();
                let old = File::find(fd as c_int)
                    .ok_or(invalid("the channel is not an rdma_cm channel"))?;
                let answer = channel.adopt(Id(id), old.on(&host))?;
                if let Answer::Reported(reported) = answer {
                    Waiter::Migrate.explain(id, reported)?;
                }
                (response, answer)
            }
            RDMA_USER_CM_CMD_QUERY_ROUTE => {
                let rdma_ucm_destroy_id { response, id, .. } = self.body();
                // SAFETY: the command gives room for its response.
                return unsafe {
                    self.respond(response, route_to_c(&host, &channel.describe(Id(id))?)?)
                };
            }
            RDMA_USER_CM_CMD_INIT_QP_ATTR => {
                let rdma_ucm_init_qp_attr { response, id, qp_state } = self.body();
                let state = *QpState::ALL
                    .get(qp_state as usize)
                    .ok_or(invalid("the QP state is unknown"))?;
                let change = channel.describe(Id(id))?.change(state).map_err(Error::from)?;
                terms::remember(&change);
                // SAFETY: the command gives room for its response.
                return unsafe { self.respond(response, change_to_c(&change)) };
            }
            _ => {
                // SAFETY: any address in the command is valid to read.
                let (id, action) =
                    unsafe { self.action(|address| ucma::is_privileged_for(&host, address)) }?;
                return match channel.act(Id(id), action).map_err(Errno::from) {
                    // The manual of `rdma_notify` says to ignore this one.
                    Err(error) if error.code == libc::EISCONN => Err(Errno::bare(error.code)),
                    outcome => outcome.map(drop),
                };
            }
        };
        let number = match answer {
            Answer::Created(Id(number)) => number,
            Answer::Reported(reported) => reported.count,
            _ => return Err(Errno::bare(libc::EINVAL)),
        };
        // SAFETY: the command gives room for its response.
        unsafe { self.respond(response, number) }
    }

    /// The commands that have no response.
    ///
    /// # Safety
    /// As for [`Written::carry_out`].
    unsafe fn action(
        self,
        is_privileged_for: impl Fn(SocketAddr) -> bool,
    ) -> Outcome<(u32, Action)> {
        Ok(match self.header.cmd {
            RDMA_USER_CM_CMD_BIND_IP => {
                let rdma_ucm_bind_ip { addr, id, .. } = self.body();
                let address = address_from_c(&addr).ok_or(NO_FAMILY)?;
                (id, Action::Bind { address, privileged: is_privileged_for(address) })
            }
            RDMA_USER_CM_CMD_RESOLVE_IP => {
                let rdma_ucm_resolve_ip { src_addr, dst_addr, id, timeout_ms } = self.body();
                let source = address_from_c(&src_addr);
                let query = AddressQuery {
                    source,
                    destination: address_from_c(&dst_addr).ok_or(NO_FAMILY)?,
                    timeout: Duration::from_millis(timeout_ms.into()),
                    privileged: source.is_some_and(is_privileged_for),
                };
                (id, Action::ResolveAddress(query))
            }
            RDMA_USER_CM_CMD_RESOLVE_ROUTE => {
                let rdma_ucm_resolve_route { id, timeout_ms } = self.body();
                (id, Action::ResolveRoute(Duration::from_millis(timeout_ms.into())))
            }
            RDMA_USER_CM_CMD_DISCONNECT => (self.body(), Action::Disconnect),
            RDMA_USER_CM_CMD_LISTEN => {
                let rdma_ucm_listen { id, backlog } = self.body();
                (id, Action::Listen(backlog))
            }
            RDMA_USER_CM_CMD_CONNECT => {
                let rdma_ucm_connect { conn_param, id, .. } = self.body();
                (
                    id,
                    Action::Connect(
                        offer_from_c(&conn_param)
                            .ok_or(invalid("the connection has no parameters"))?,
                    ),
                )
            }
            RDMA_USER_CM_CMD_ACCEPT => {
                let rdma_ucm_accept { uid, conn_param, id, .. } = self.body();
                (
                    id,
                    offer_from_c(&conn_param)
                        .map_or(Action::Establish, |offer| Action::Accept(uid, offer)),
                )
            }
            RDMA_USER_CM_CMD_REJECT => {
                let rdma_ucm_reject { id, private_data_len, reason, private_data, .. } =
                    self.body();
                let reason = if reason == 0 { rejection::PROGRAM } else { reason.into() };
                ensure(
                    matches!(reason, rejection::PROGRAM | VENDOR_OPTION),
                    invalid("the reason is not one that a program may give"),
                )?;
                (id, Action::Reject(reason, private_data[..private_data_len.into()].into()))
            }
            RDMA_USER_CM_CMD_NOTIFY => {
                let rdma_ucm_notify { id, event } = self.body();
                ensure(
                    event == IBV_EVENT_COMM_EST,
                    invalid("the only event to notify of is IBV_EVENT_COMM_EST"),
                )
                .map(|()| (id, Action::Notify))?
            }
            RDMA_USER_CM_CMD_SET_OPTION => {
                let rdma_ucm_set_option { optval, id, level, optname, optlen } = self.body();
                // SAFETY: the command gives `optlen` bytes at `optval`.
                let value =
                    unsafe { list(with_exposed_provenance::<u8>(optval as usize), optlen) }?;
                ensure(level == RDMA_OPTION_ID, Errno::bare(libc::ENOSYS))?;
                (id, Action::Set(option(optname, value)?))
            }
            WRITE_CM_EVENT => {
                let WriteCmEvent { id, event: number, status, argument, .. } = self.body();
                ensure(
                    WRITABLE_EVENTS.contains(&number),
                    invalid("the only event to write is RDMA_CM_EVENT_USER"),
                )?;
                (id, Action::Write(UserEvent { number, status, argument }))
            }
            RDMA_USER_CM_CMD_BIND => return Err(NO_FAMILY),
            _ => return Err(Errno::bare(libc::ENOSYS)),
        })
    }
}

fn option(name: u32, value: &[u8]) -> Outcome<CmOption> {
    match (name, value) {
        (RDMA_OPTION_ID_TOS, &[class]) => Ok(CmOption::TypeOfService(class)),
        (RDMA_OPTION_ID_ACK_TIMEOUT, &[timeout]) => Ok(CmOption::AckTimeout(timeout)),
        (RDMA_OPTION_ID_REUSEADDR, [_, _, _, _]) => Ok(CmOption::ReuseAddress(value != [0; 4])),
        (RDMA_OPTION_ID_AFONLY, [_, _, _, _]) => Ok(CmOption::FamilyOnly(value != [0; 4])),
        (0..=RDMA_OPTION_ID_ACK_TIMEOUT, _) => {
            Err(invalid("the value has the wrong size for the option"))
        }
        _ => Err(Errno::bare(libc::ENOSYS)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What a command means, if it is one of those that need no host to be read.
    fn read(cmd: u32, body: &[u8], beyond: u8) -> Result<String, c_int> {
        let header = [&cmd.to_ne_bytes()[..], &(body.len() as u16).to_ne_bytes(), &[0; 2]].concat();
        let bytes = [&header, body, &[beyond; 512]].concat();
        // SAFETY: the bytes outlive the command, and its only address is of enough bytes or is null.
        let action = unsafe {
            Written::recognise(bytes.as_ptr().cast(), header.len() + body.len())
                .unwrap()
                .action(|_| false)
        };
        action.map(|action| format!("{action:?}")).map_err(|error| error.code)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(4791), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_command_is_read_from_its_own_bytes_alone(
            cmd in 0..26u32,
            mut body in prop::collection::vec(prop_oneof![4 => Just(0), 1 => 0..11u8, 1 => any::<u8>()], 0..320),
        ) {
            let value = [1u8; 255];
            if cmd == RDMA_USER_CM_CMD_SET_OPTION {
                body.resize(body.len().max(24), 0);
                let (address, length) = (value.as_ptr().expose_provenance() as u64, u32::from(body[20]));
                body[..8].copy_from_slice(&address.to_ne_bytes());
                body[20..24].copy_from_slice(&length.to_ne_bytes());
            }
            prop_assert_eq!(read(cmd, &body, 0), read(cmd, &body, 0xff));
        }
    }
}
