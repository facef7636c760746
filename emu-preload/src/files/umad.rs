//! `/dev/infiniband/umadN`, as `<rdma/ib_user_mad.h>` defines it.
//!
//! The program's descriptor is one of a pair of sockets, so `read`, `write` and `poll` need no
//! help. A thread serves the other until the program closes its own.

use std::ffi::{c_int, c_ulong, c_void};
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use emu_core::mad::MAD_LEN;
use emu_transport::fork::{self, Generation, Lock};
use emu_transport::local_fd::LocalFd;
use emu_verbs::Port;
use rustix::io::Errno as SystemErrno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, socketpair};

use crate::boundary::*;
use crate::message::explain;
use crate::next::next;
use crate::verbs::host;

const REGISTER_AGENT: u32 = 0xc01c_1b01;
const UNREGISTER_AGENT: u32 = 0x4004_1b02;
const ENABLE_PKEY: u32 = 0x0000_1b03;
const REGISTER_AGENT2: u32 = 0xc028_1b04;

/// The places of the header's fields. The header is shorter until P_Keys are enabled.
const STATUS: usize = 4;
const TIMEOUT: usize = 8;
const RETRIES: usize = 12;
const LENGTH: usize = 16;
const LID: usize = 28;
const HEADER: [usize; 2] = [56, 64];
/// A request that times out comes back with this much of its MAD.
const MAD_HEADER: usize = 24;
/// How long a program that is leaving waits for its requests to be sent. The host may be stopped.
const MAX_SEND_WAIT: Duration = Duration::from_secs(2);
/// The least and the most that the server waits for a request. After the least it tries again to return
/// responses for which the program's socket had no room.
const WAITS: (Duration, Duration) = (Duration::from_millis(1), Duration::from_secs(3600));

struct File {
    /// Our end. A request stays in it until it has been sent.
    socket: LocalFd,
    /// A bit for each agent that is registered.
    registered: AtomicU32,
    long_header: AtomicBool,
    generation: Generation,
}

impl File {
    /// Gives the length of the next request, which is 0 once the program has closed its end.
    fn receive(&self, request: &mut [u8], flags: RecvFlags) -> rustix::io::Result<usize> {
        loop {
            match rustix::net::recv(&self.socket, &mut *request, flags | RecvFlags::TRUNC) {
                // It closed with a response unread. That is reported once, ahead of its requests.
                Err(SystemErrno::CONNRESET) => {}
                received => return received.map(|(_, length)| length),
            }
        }
    }

    /// Linux has sent a MAD when `write` returns, so a program need not wait before it leaves.
    fn wait_until_sent(&self, deadline: Instant) {
        // The parent's thread serves an inherited file, and the child may have reused the number.
        while !self.generation.is_inherited()
            && rustix::io::ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0)
            && Instant::now() < deadline
        {
            emu_transport::thread::sleep(Duration::from_micros(100));
        }
    }
}

/// The open files, by the inode of the program's socket.
static FILES: Lock<Vec<(u64, Arc<File>)>> = Lock::new(Vec::new());
/// Most processes of a run never open one, and need not wait for that lock as they leave.
static ANY_OPENED: AtomicBool = AtomicBool::new(false);

/// Returns once the MADs that have been written are sent. A signal handler may call this.
pub fn finish_sending() {
    let deadline = Instant::now() + MAX_SEND_WAIT;
    if ANY_OPENED.load(Relaxed)
        && !fork::is_vfork_child()
        && let Some(files) = FILES.lock_within(MAX_SEND_WAIT)
    {
        files.iter().for_each(|(_, file)| file.wait_until_sent(deadline));
    }
}

pub fn open(index: usize, flags: c_int) -> Outcome<c_int> {
    let devices = host().map_err(|_| Errno::bare(libc::ENOENT))?.devices();
    let port = devices
        .iter()
        .flat_map(|device| device.ports())
        .nth(index)
        .ok_or(Errno::bare(libc::ENOENT))?;
    let (theirs, ours) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    rustix::io::ioctl_fionbio(&theirs, flags & libc::O_NONBLOCK != 0)?;
    let inode = rustix::fs::fstat(&theirs)?.st_ino;
    ANY_OPENED.store(true, Relaxed);
    let file = Arc::new(File {
        socket: LocalFd::shared(ours),
        registered: 0.into(),
        long_header: false.into(),
        generation: Generation::current(),
    });
    FILES.lock().push((inode, file.clone()));
    let serve = move || {
        Server { file, port, unanswered: Vec::new() }.run();
        FILES.lock().retain(|file| file.0 != inode);
    };
    emu_transport::thread::spawn("rdma-emu-umad", serve)
        .map_err(|error| Errno::new(libc::ENOMEM, format!("cannot start a thread: {error}")))?;
    Ok(theirs.into_raw_fd())
}

struct Server {
    file: Arc<File>,
    port: Port,
    /// What to return for each request that has had no response, and when.
    unanswered: Vec<(Instant, Vec<u8>)>,
}

impl Server {
    fn run(mut self) {
        let file = self.file.clone();
        let mut request = [0; HEADER[1] + MAD_LEN];
        loop {
            let (now, mut has_room) = (Instant::now(), true);
            self.unanswered.retain(|(due, message)| {
                if has_room && *due <= now {
                    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
                    has_room =
                        rustix::net::send(&file.socket, message, flags) != Err(SystemErrno::AGAIN);
                }
                !has_room || *due > now
            });
            let wait =
                self.unanswered.iter().map(|(due, _)| due.saturating_duration_since(now)).min();
            // Unlike `poll`, a read with a timeout is safe from a change of the descriptor's number.
            let wait = wait.unwrap_or(WAITS.1).clamp(WAITS.0, WAITS.1);
            let _ = set_socket_timeout(&file.socket, Timeout::Recv, Some(wait));
            request.fill(0);
            match file.receive(&mut request, RecvFlags::PEEK) {
                Err(SystemErrno::AGAIN | SystemErrno::INTR) => {}
                Ok(0) | Err(_) => return,
                Ok(length) => {
                    self.send(&request, length);
                    let _ = file.receive(&mut request, RecvFlags::DONTWAIT);
                }
            }
        }
    }

    /// `written` is how long the request was, before it was cut or padded.
    fn send(&mut self, request: &[u8], written: usize) {
        let word = |at: usize| u32::from_ne_bytes(std::array::from_fn(|byte| request[at + byte]));
        let (header, mad) =
            request.split_at(HEADER[usize::from(self.file.long_header.load(Relaxed))]);
        let registered = self
            .file
            .registered
            .load(Relaxed)
            .checked_shr(word(0))
            .is_some_and(|bits| bits & 1 != 0);
        let Some(mad) = mad.first_chunk::<MAD_LEN>().filter(|_| registered) else { return };
        let message = |status: c_int, mad: &[u8]| {
            let mut message = [header, mad].concat();
            let length = message.len() as u32;
            message[STATUS..][..4].copy_from_slice(&status.to_ne_bytes());
            message[LENGTH..][..4].copy_from_slice(&length.to_ne_bytes());
            message
        };
        let length = written.saturating_sub(header.len());
        if length > MAD_LEN {
            // The program's `write` has succeeded already.
            explain(|| {
                format!(
                    "a MAD of {length} bytes was not sent\na MAD has at most {MAD_LEN} bytes: there is no RMPP"
                )
            });
            self.unanswered.push((Instant::now(), message(libc::EINVAL, &mad[..MAD_HEADER])));
            return;
        }
        let response =
            self.port.exchange_mad(u16::from_be_bytes([header[LID], header[LID + 1]]), mad);
        // As in Linux, only a request with a timeout waits for its response.
        if word(TIMEOUT) == 0 {
            return;
        }
        let patience =
            Duration::from_millis(word(TIMEOUT).into()) * word(RETRIES).saturating_add(1);
        self.unanswered.push(match response {
            Ok(Some(response)) => (Instant::now(), message(0, &response)),
            _ => (Instant::now() + patience, message(libc::ETIMEDOUT, &mad[..MAD_HEADER])),
        });
    }
}

/// There is no result if the descriptor is not ours.
///
/// # Safety
/// `argument` must be what the header asks for.
unsafe fn command(fd: c_int, request: u32, id: *mut u32) -> Option<Outcome> {
    // SAFETY: at worst the descriptor is not open, and the call fails.
    let inode = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(fd) }).ok()?.st_ino;
    let file = FILES.lock().iter().find(|file| file.0 == inode)?.1.clone();
    let change = |change: &dyn Fn(u32) -> Option<u32>| {
        file.registered.fetch_update(Relaxed, Relaxed, change)
    };
    // SAFETY: the caller vouches for it. Each argument starts with an agent's ID.
    Some(unsafe {
        match request {
            ENABLE_PKEY => ensure(file.registered.load(Relaxed) == 0, Errno::bare(libc::EINVAL))
                .map(|()| file.long_header.store(true, Relaxed)),
            UNREGISTER_AGENT => argument(id).and_then(|&id| {
                file.wait_until_sent(Instant::now() + MAX_SEND_WAIT);
                let bit = 1u32.checked_shl(id).unwrap_or(0);
                change(&|bits| (bits & bit != 0).then_some(bits & !bit))
                    .map(drop)
                    .map_err(|_| Errno::bare(libc::EINVAL))
            }),
            _ => {
                file.long_header.fetch_or(request == REGISTER_AGENT2, Relaxed);
                let before = change(&|bits| Some(bits | bits.checked_add(1)?));
                let full = || format!("an open umad file has at most {} agents", u32::BITS);
                before
                    .map_err(|_| Errno::new(libc::ENOMEM, full()))
                    .and_then(|bits| answer(id, bits.trailing_ones()))
            }
        }
    })
}

/// It is variadic, as `open` is.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the C library's function has this signature, and the caller obeys its manual.
    unsafe {
        if fd >= 0
            && let code @ (REGISTER_AGENT | UNREGISTER_AGENT | ENABLE_PKEY | REGISTER_AGENT2) =
                request as u32
            && let Some(outcome) = control("an ioctl of a umad file", || {
                command(fd, code, argument.cast()).transpose()
            })
            .transpose()
        {
            return minus_one(outcome);
        }
        next!(ioctl: unsafe extern "C-unwind" fn(c_int, c_ulong, *mut c_void) -> c_int, else -1)(
            fd, request, argument,
        )
    }
}
