//! Gathering the records of all a host's processes.
//!
//! Each record is one message on a shared socket, sent before its packet is. So it arrives whole
//! or not at all, whenever its process dies. The host keeps them in a temporary file, and puts
//! them in order when it ends.

use std::fs::File;
use std::io::{self, BufWriter, IoSlice, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::JoinHandle;
use std::time::{Duration, SystemTime};

use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType};

use super::{Record, Recorder, write_pcapng};

/// A record starts with its time, and the length of its comment.
const HEAD: usize = 12;
const MAX_RECORD: usize = 1 << 17;

pub(crate) struct SpoolWriter(pub crate::shield::Shielded);

impl Recorder for SpoolWriter {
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
            rustix::net::sendmsg(&self.0, &parts, &mut Default::default(), SendFlags::NOSIGNAL)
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
        let out = File::create(path)?;
        let beside = path
            .parent()
            .filter(|_| out.metadata().is_ok_and(|file| file.is_file()))
            .map(|parent| Path::new(".").join(parent));
        let store = beside
            .and_then(|directory| tempfile::tempfile_in(directory).ok())
            .map_or_else(tempfile::tempfile, Ok)?;
        let (inlet, outlet) = rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        let epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let thread = crate::thread::spawn("rdma-emu-pcap", move || {
            let mut index = Vec::new();
            let gathered = gather(&outlet, &store, &mut index);
            let _ = rustix::net::shutdown(&outlet, Shutdown::Both);
            index.sort_unstable();
            let records = index.into_iter().map(|(_, offset, length)| {
                let mut message = vec![0; length];
                store.read_exact_at(&mut message, offset)?;
                decode(&message).ok_or(io::ErrorKind::InvalidData.into())
            });
            gathered.and(write_pcapng(out, epoch, records))
        })?;
        Ok(Self { inlet, thread })
    }

    /// Writes the file, with all that has been recorded so far.
    pub fn finish(self) -> io::Result<()> {
        rustix::net::shutdown(&self.inlet, Shutdown::Write)?;
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    }
}

/// Stores messages until the socket is shut, and lists each one's time, offset and length.
fn gather(outlet: impl AsFd, store: &File, index: &mut Vec<(u64, u64, usize)>) -> io::Result<()> {
    let (mut store, mut message, mut offset) =
        (BufWriter::with_capacity(MAX_RECORD, store), vec![0; MAX_RECORD], 0);
    loop {
        let (length, _) =
            retry_on_intr(|| rustix::net::recv(&outlet, &mut message[..], RecvFlags::empty()))?;
        let Some(time) = message[..length].first_chunk().filter(|_| length >= HEAD) else {
            return store.flush();
        };
        store.write_all(&message[..length])?;
        index.push((u64::from_le_bytes(*time), offset, length));
        offset += length as u64;
    }
}
