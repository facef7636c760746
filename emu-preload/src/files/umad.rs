//! `/dev/infiniband/umadN`, as `<rdma/ib_user_mad.h>` defines it.
//!
//! The program's descriptor is one of a pair of sockets, so `read`, `write` and `poll` need no
//! help. A thread serves the other until the program closes its own.

use std::collections::VecDeque;
use std::ffi::{c_int, c_ulong, c_void};
use std::mem::offset_of;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use emu_core::mad::MAD_LEN;
use emu_transport::os::fd_guard::LocalFd;
use emu_transport::os::fork::{self, Generation, Lock};
use emu_verbs::{Error, MadAgent};
use rustix::io::Errno as SystemErrno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, socketpair};
use zerocopy::{FromBytes, Immutable, IntoBytes, big_endian};

use crate::boundary::*;
use crate::message::explain;
use crate::next::next;
use crate::verbs::host;

const REGISTER_AGENT: u32 = 0xc01c_1b01;
const UNREGISTER_AGENT: u32 = 0x4004_1b02;
const ENABLE_PKEY: u32 = 0x0000_1b03;
const REGISTER_AGENT2: u32 = 0xc028_1b04;

/// `struct ib_user_mad_hdr`, which comes before each MAD.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    agent: u32,
    status: c_int,
    timeout_ms: u32,
    retries: u32,
    /// Of the header and the MAD together.
    length: u32,
    _qpn_and_qkey: [u32; 2],
    lid: big_endian::U16,
    _rest_of_address: [u8; 26],
    /// The header ends before this until P_Keys are enabled.
    pkey_index: [u8; 8],
}

const _: () = assert!(size_of::<Header>() == 64);

/// A request that times out comes back with this much of its MAD.
const MAD_HEADER: usize = 24;
/// How long a program that is leaving waits for its requests to be sent. The host may be stopped.
const MAX_SEND_WAIT: Duration = Duration::from_secs(2);
/// The least that the server waits for a request. It then tries again to return the responses for which the
/// program's socket had no room.
const MIN_WAIT: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_secs(3600);

struct File {
    /// Our end. A request stays in it until it has been sent.
    socket: LocalFd,
    /// A bit for each agent that is registered.
    registered: AtomicU32,
    /// How often each agent's ID has been unregistered. That cancels the agent's requests.
    epochs: [AtomicU32; u32::BITS as usize],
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
            emu_transport::os::thread::sleep(Duration::from_micros(100));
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
    let devices = host().map_err(|_| Errno::bare(libc::ENOENT))?.places();
    let mut ports = devices
        .iter()
        .flat_map(|device| device.ports().into_iter().map(move |port| (device, port)));
    let (_, port) = ports
        .nth(index)
        .filter(|(device, _)| device.is_present())
        .ok_or(Errno::bare(libc::ENOENT))?;
    let (theirs, ours) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    rustix::io::ioctl_fionbio(&theirs, flags & libc::O_NONBLOCK != 0)?;
    let inode = rustix::fs::fstat(&theirs)?.st_ino;
    ANY_OPENED.store(true, Relaxed);
    let file = Arc::new(File {
        socket: LocalFd::shared(ours),
        registered: 0.into(),
        epochs: Default::default(),
        long_header: false.into(),
        generation: Generation::current(),
    });
    FILES.lock().push((inode, file.clone()));
    let serve = move || {
        Server { file, agent: port.mad_agent(), answers: VecDeque::new() }.run();
        FILES.lock().retain(|file| file.0 != inode);
    };
    emu_transport::os::thread::spawn("rdma-emu-umad", serve)
        .map_err(|error| Errno::new(libc::ENOMEM, format!("cannot start a thread: {error}")))?;
    Ok(theirs.into_raw_fd())
}

/// What comes back to the program with a request's response.
struct Request {
    header: Header,
    header_length: usize,
    /// Its agent's epoch when it was sent.
    epoch: u32,
    mad_header: [u8; MAD_HEADER],
}

impl Request {
    /// What the program reads: the response, or else an error number and the start of its request.
    fn answer(mut self, response: Result<&[u8], c_int>) -> Vec<u8> {
        let mad = response.unwrap_or(&self.mad_header);
        self.header.status = response.err().unwrap_or(0);
        self.header.length = (self.header_length + mad.len()) as u32;
        [&self.header.as_bytes()[..self.header_length], mad].concat()
    }
}

struct Server {
    file: Arc<File>,
    agent: MadAgent<Request>,
    /// The answers for which the program's socket has had no room.
    answers: VecDeque<Vec<u8>>,
}

impl Server {
    fn run(mut self) {
        let file = self.file.clone();
        let mut request = [0; size_of::<Header>() + MAD_LEN];
        loop {
            self.return_answers();
            let wait =
                if self.answers.is_empty() { self.agent.time_to_next() } else { Some(MIN_WAIT) };
            // Unlike `poll`, a read with a timeout is safe from a change of the descriptor's number.
            let wait = wait.unwrap_or(MAX_WAIT).clamp(MIN_WAIT, MAX_WAIT);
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

    fn return_answers(&mut self) {
        while let Some((request, response)) = self.agent.poll() {
            if request.epoch != self.file.epochs[request.header.agent as usize].load(Relaxed) {
                continue;
            }
            let response = response.as_ref().map(|mad| &mad[..]).map_err(Error::errno);
            self.answers.push_back(request.answer(response));
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        while let Some(answer) = self.answers.front()
            && rustix::net::send(&self.file.socket, answer, flags) != Err(SystemErrno::AGAIN)
        {
            self.answers.pop_front();
        }
    }

    /// Returns `Some` if it was sent. `written` is how long the request was, before it was cut or padded.
    fn send(&mut self, bytes: &[u8], written: usize) -> Option<()> {
        let header_length = match self.file.long_header.load(Relaxed) {
            true => size_of::<Header>(),
            false => offset_of!(Header, pkey_index),
        };
        let (header, _) = Header::read_from_prefix(bytes).ok()?;
        self.file
            .registered
            .load(Relaxed)
            .checked_shr(header.agent)
            .filter(|bits| bits & 1 != 0)?;
        let mad = bytes[header_length..].first_chunk::<MAD_LEN>()?;
        let epoch = self.file.epochs[header.agent as usize].load(Relaxed);
        let request = Request { header, header_length, epoch, mad_header: *mad.first_chunk()? };
        let length = written.saturating_sub(header_length);
        if length <= MAD_LEN {
            let timeout = Duration::from_millis(header.timeout_ms.into());
            self.agent.send(request, header.lid.get(), mad, timeout, header.retries);
            return Some(());
        }
        // The program's `write` has succeeded already.
        explain(|| {
            format!(
                "a MAD of {length} bytes was not sent\na MAD has at most {MAD_LEN} bytes: there is no RMPP"
            )
        });
        self.answers.push_back(request.answer(Err(libc::EINVAL)));
        None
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
    // SAFETY: the argument is the struct that the request names, and each of those starts with an agent's ID.
    Some(unsafe {
        match request {
            ENABLE_PKEY => ensure(file.registered.load(Relaxed) == 0, Errno::bare(libc::EINVAL))
                .map(|()| file.long_header.store(true, Relaxed)),
            UNREGISTER_AGENT => argument(id).and_then(|&id| {
                file.wait_until_sent(Instant::now() + MAX_SEND_WAIT);
                let bit = 1u32.checked_shl(id).unwrap_or(0);
                change(&|bits| (bits & bit != 0).then_some(bits & !bit))
                    .map(|_| _ = file.epochs[id as usize].fetch_add(1, Relaxed))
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
