//! Gathering the records of all a host's processes.
//!
//! Each record is one frame in shared memory, queued before its packet is sent. So it arrives whole or not
//! at all, whenever its process dies. The host holds records briefly, to put them in order, and adds them to
//! the file as it goes: a job that hangs is ended by SIGKILL.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use emu_core::types::Gid;
use parking_lot::Mutex;
use rustix::process::Pid;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::shm::{FrameReader, FrameWriter, MAX_FRAME, PacketFile};
use crate::device::link::Arrival;
use crate::device::pcap::{Encoder, Recorder, headers};
use crate::os::futex::Bell;
use crate::os::scheduling::procfs::has_ended;
use crate::os::thread;
use crate::ring::frame_queue::Sleeper;
use crate::shared::segments::Owner;
use crate::shared::view::HostView;
use crate::shared::{SharedMemory, SocketState};

/// A record is written at the end of the round after its own. A round lasts this long, or until it
/// has this many bytes.
const ROUND_TIME: Duration = Duration::from_millis(200);
const ROUND_BYTES: usize = 32 << 20;
/// While records keep coming the host naps between them, so that no sender has to wake it.
const NAP: Duration = Duration::from_micros(200);
/// The longest comment that is kept.
const MAX_COMMENT: usize = 8 << 10;

/// What a record starts with. Its comment and its Ethernet frame follow, and its label is its time.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Lengths {
    comment: u32,
    /// That of the whole frame. A datagram that is too long for a record is cut short.
    frame: u32,
}

fn queue_of(shared_memory: &SharedMemory) -> &SocketState {
    &shared_memory[shared_memory.capture_socket()]
}

struct SpoolWriter {
    shared_memory: Arc<SharedMemory>,
    /// Only one pipeline, or the host's thread, uses it, so the lock is never contended.
    writer: Mutex<FrameWriter>,
    /// Of all the host's ports.
    own_gids: Vec<Gid>,
    host: Option<Pid>,
}

/// A recorder for one pipeline, or for the host. `host` is the host's process, if that can be seen.
pub(super) fn recorder(
    view: &HostView,
    file: &Arc<PacketFile>,
    owner: Owner,
    host: Option<Pid>,
) -> io::Result<Arc<dyn Recorder>> {
    let shared_memory = view.shared_memory.clone();
    let mut writer = FrameWriter::new(shared_memory.clone(), file.clone(), owner)?;
    writer.select(shared_memory.capture_socket(), shared_memory.capture_socket());
    Ok(Arc::new(SpoolWriter {
        shared_memory,
        writer: Mutex::new(writer),
        own_gids: view.addresses(),
        host,
    }))
}

impl Recorder for SpoolWriter {
    fn covers_sender(&self, source: Gid) -> bool {
        self.own_gids.contains(&source)
    }

    /// Waits if the host is behind, so that no packet is missed.
    fn record(&self, packet: &Arrival<'_>, time: Duration, comment: &str) {
        let (headers, comment) =
            (headers(packet), &comment.as_bytes()[..comment.floor_char_boundary(MAX_COMMENT)]);
        let lengths = Lengths {
            comment: comment.len() as u32,
            frame: (headers.len() + packet.bytes.len()) as u32,
        };
        let parts = [lengths.as_bytes(), comment, &headers, packet.bytes];
        let length = MAX_FRAME.min(parts.iter().map(|part| part.len()).sum());
        let (mut writer, queue) = (self.writer.lock(), queue_of(&self.shared_memory));
        for waits in 1u32.. {
            // The host has ended, or cannot store more, which it reports itself.
            if !queue.is_leased() || waits % 256 == 0 && self.host.is_some_and(has_ended) {
                return;
            } else if writer.reserve(length, false).is_some() {
                break;
            }
            thread::sleep(NAP / 4);
        }
        let mut room = writer.bytes(0, length);
        for part in parts {
            let _ = room.write(part);
        }
        writer.publish(length, time.as_nanos() as u64);
    }
}

/// A capture file that has been made, and has nothing in it.
pub(super) struct CaptureFile(File);

impl CaptureFile {
    /// It comes first, so that a bad path is found before anything runs.
    pub fn create(path: &Path) -> io::Result<Self> {
        File::create(path).map(Self)
    }
}

pub(crate) struct Spool {
    shared_memory: Arc<SharedMemory>,
    is_finishing: Arc<AtomicBool>,
    thread: JoinHandle<io::Result<()>>,
}

impl Spool {
    pub(super) fn start(
        file: CaptureFile,
        view: &HostView,
        packets: &Arc<PacketFile>,
    ) -> io::Result<Self> {
        let (shared_memory, is_finishing) =
            (view.shared_memory.clone(), Arc::<AtomicBool>::default());
        let queue = queue_of(&shared_memory);
        queue.reader.store(std::process::id(), Release);
        let mut gatherer = Gatherer {
            reader: FrameReader::new(packets.clone(), &queue.frames)?,
            encoder: Encoder::new(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())?,
            output: Output { file: file.0, length: 0 },
        };
        let begun = gatherer.output.append([&std::mem::take(gatherer.encoder.bytes())[..]]);
        let (memory, finishing) = (shared_memory.clone(), is_finishing.clone());
        let thread = thread::spawn("rdma-emu-pcap", move || {
            let gathered = begun.and_then(|()| gatherer.run(queue_of(&memory), &finishing));
            queue_of(&memory).vacate();
            gathered
        })?;
        Ok(Self { shared_memory, is_finishing, thread })
    }

    /// Returns once the file has all that has been recorded so far.
    pub fn finish(self) -> io::Result<()> {
        self.is_finishing.store(true, Release);
        queue_of(&self.shared_memory).bell.ring();
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    }
}

struct Output {
    file: File,
    length: u64,
}

impl Output {
    /// If the disk fills up, the file ends with the last block that fitted.
    fn append<'a>(&mut self, blocks: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
        let mut slices: Vec<_> = blocks.into_iter().map(IoSlice::new).collect();
        let ends = slices.iter().scan(self.length, |end, block| {
            *end += block.len() as u64;
            Some(*end)
        });
        let ends: Vec<_> = [self.length].into_iter().chain(ends).collect();
        let mut unwritten = &mut slices[..];
        while !unwritten.is_empty() {
            match self.file.write_vectored(unwritten) {
                Ok(written) => {
                    self.length += written as u64;
                    IoSlice::advance_slices(&mut unwritten, written);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    let whole = ends.iter().rfind(|&&end| end <= self.length);
                    let _ = whole.map(|&end| self.file.set_len(end));
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

/// A record that has been encoded, and is not yet written.
struct Block {
    time: u64,
    /// Whether it came in this round, and its place among that round's bytes.
    is_new: bool,
    bytes: Range<usize>,
}

struct Gatherer {
    reader: FrameReader,
    encoder: Encoder,
    output: Output,
}

impl Gatherer {
    /// Writes the records that come, until it is told to finish.
    fn run(&mut self, queue: &SocketState, is_finishing: &AtomicBool) -> io::Result<()> {
        let (mut sleeper, mut blocks, mut last_round) =
            (Sleeper::default(), Vec::new(), Vec::new());
        loop {
            // All that is older than the last round's latest record is written at the end of this one.
            let latest = blocks.last().map(|block: &Block| block.time);
            let (began, mut is_last) = (Instant::now(), false);
            while !is_last
                && began.elapsed() < ROUND_TIME
                && self.encoder.bytes().len() < ROUND_BYTES
            {
                is_last = is_finishing.load(Acquire);
                match self.take_records(queue, &mut blocks)? {
                    _ if is_last => {}
                    0 => {
                        let timeout = (!blocks.is_empty()).then_some(ROUND_TIME / 4);
                        sleeper.sleep(&[&queue.frames], &*queue.bell, timeout, || {
                            is_finishing.load(Acquire)
                        });
                    }
                    1..32 => thread::sleep(NAP),
                    _ => {}
                }
            }
            blocks.sort_by_key(|block| block.time);
            let ripe = blocks.partition_point(|block| is_last || Some(block.time) <= latest);
            let rounds = [&last_round, &*self.encoder.bytes()];
            let bytes = |block: Block| &rounds[usize::from(block.is_new)][block.bytes];
            self.output.append(blocks.drain(..ripe).map(bytes))?;
            if is_last {
                return Ok(());
            }
            for block in &mut blocks {
                debug_assert!(block.is_new);
                block.is_new = false;
            }
            last_round.clear();
            std::mem::swap(&mut last_round, self.encoder.bytes());
        }
    }

    /// Encodes the records that are waiting, and returns how many there were.
    fn take_records(&mut self, queue: &SocketState, blocks: &mut Vec<Block>) -> io::Result<usize> {
        self.reader.fill(&queue.frames);
        let count = self.reader.backlog();
        while let Some(&frame) = self.reader.frame() {
            if let Ok((lengths, rest)) = Lengths::read_from_prefix(self.reader.bytes())
                && let Some((comment, bytes)) = rest.split_at_checked(lengths.comment as usize)
            {
                let (start, time) = (self.encoder.bytes().len(), Duration::from_nanos(frame.label));
                let length = lengths.frame.max(bytes.len() as u32);
                self.encoder.add(time, &String::from_utf8_lossy(comment), bytes, length)?;
                blocks.push(Block {
                    time: frame.label,
                    is_new: true,
                    bytes: start..self.encoder.bytes().len(),
                });
            }
            self.reader.pass();
            self.reader.consume(&queue.frames);
        }
        Ok(count)
    }
}
