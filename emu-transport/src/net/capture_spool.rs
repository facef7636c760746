//! Gathering the records of all a host's processes.
//!
//! Each record is one message on a shared socket, sent before its packet is. So it arrives whole
//! or not at all, whenever its process dies. The host holds records briefly, to put them in order,
//! and adds them to the file as it goes: a job that hangs is ended by SIGKILL.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use emu_core::types::Gid;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

use crate::device::pcap::{Encoder, Record, Recorder};
use crate::os::fd_guard::LocalFd;
use crate::shared::view::HostView;

/// A record is written at the end of the round after its own. A round lasts this long, or until it
/// has this many bytes.
const ROUND: (Duration, usize) = (Duration::from_millis(200), 32 << 20);
const MAX_RECORD: usize = 1 << 17;

struct SpoolWriter {
    socket: LocalFd,
    /// Of all the host's ports.
    own_gids: Vec<Gid>,
}

/// The recorder that writes to a host's spool through this socket.
pub(super) fn recorder(view: &HostView, socket: OwnedFd) -> Arc<dyn Recorder> {
    Arc::new(SpoolWriter { socket: LocalFd::shared(socket), own_gids: view.addresses() })
}

impl Recorder for SpoolWriter {
    fn covers_sender(&self, source: Gid) -> bool {
        self.own_gids.contains(&source)
    }

    /// Waits if the host is behind, so that no packet is missed.
    fn record(&self, record: Record) {
        let (time, comment) = (
            (record.time.as_nanos() as u64).to_le_bytes(),
            (record.comment.len() as u32).to_le_bytes(),
        );
        let parts =
            [&time[..], &comment, record.comment.as_bytes(), &record.frame].map(IoSlice::new);
        // This fails once the host has ended, or cannot store more, which it reports itself.
        let _ = retry_on_intr(|| {
            rustix::net::sendmsg(&self.socket, &parts, &mut Default::default(), SendFlags::NOSIGNAL)
        });
    }
}

fn decode(message: &[u8]) -> Option<Record> {
    let (time, rest) = message.split_first_chunk()?;
    let (comment, rest) = rest.split_first_chunk()?;
    let (comment, frame) = rest.split_at_checked(u32::from_le_bytes(*comment) as usize)?;
    Some(Record {
        time: Duration::from_nanos(u64::from_le_bytes(*time)),
        comment: String::from_utf8_lossy(comment).into(),
        frame: frame.to_vec(),
    })
}

pub(crate) struct Spool {
    /// What processes write to.
    pub inlet: OwnedFd,
    thread: JoinHandle<io::Result<()>>,
}

impl Spool {
    /// Creates the capture file at once, so that a bad path is found before anything runs.
    pub fn create(path: &Path) -> io::Result<Self> {
        let (file, epoch) =
            (File::create(path)?, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let mut output = Output { file, length: 0, encoder: Encoder::new(epoch)? };
        let begun = output.append(Vec::new());
        let (inlet, outlet) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        set_socket_timeout(&outlet, Timeout::Recv, Some(ROUND.0 / 4))?;
        let thread = crate::os::thread::spawn("rdma-emu-pcap", move || {
            let gathered = begun.and_then(|()| gather(&outlet, &mut output));
            let _ = rustix::net::shutdown(&outlet, Shutdown::Both);
            gathered
        })?;
        Ok(Self { inlet, thread })
    }

    /// Returns once the file has all that has been recorded so far.
    pub fn finish(self) -> io::Result<()> {
        rustix::net::shutdown(&self.inlet, Shutdown::Write)?;
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    }
}

struct Output {
    file: File,
    length: u64,
    encoder: Encoder,
}

impl Output {
    /// If the disk fills up, the file ends with the last block that fitted.
    fn append(&mut self, records: impl IntoIterator<Item = Record>) -> io::Result<()> {
        let mut ends = vec![self.length, self.length + self.encoder.bytes().len() as u64];
        for record in records {
            self.encoder.add(record)?;
            ends.push(self.length + self.encoder.bytes().len() as u64);
        }
        let written = self.file.write_all(self.encoder.bytes());
        if written.is_err()
            && let Ok(file) = self.file.metadata()
        {
            let whole = ends.iter().rfind(|&&end| end <= file.len());
            let _ = whole.map(|&end| self.file.set_len(end));
        }
        self.length += self.encoder.bytes().len() as u64;
        self.encoder.bytes().clear();
        written
    }
}

/// Writes the records that come, until the socket is shut.
fn gather(outlet: impl AsFd, output: &mut Output) -> io::Result<()> {
    let (mut message, mut held) = (vec![0; MAX_RECORD], Vec::<Record>::new());
    // The time of the latest record when the round began.
    let mut latest = Duration::ZERO;
    loop {
        let (began, mut bytes, mut is_shut) = (Instant::now(), 0, false);
        while !is_shut && began.elapsed() < ROUND.0 && bytes < ROUND.1 {
            match rustix::net::recv(&outlet, &mut message[..], RecvFlags::empty()) {
                Ok((length, _)) => {
                    held.extend(decode(&message[..length]));
                    (bytes, is_shut) = (bytes + length, length == 0);
                }
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
        held.sort_by_key(|record| record.time);
        if is_shut {
            return output.append(held);
        }
        let ripe = held.partition_point(|record| record.time <= latest);
        latest = held.last().map_or(latest, |record| record.time);
        output.append(held.drain(..ripe))?;
    }
}
