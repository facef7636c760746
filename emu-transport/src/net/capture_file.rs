//! Gathering the records of all the processes of a host, or of a cluster, into one file, and for a listener.
//!
//! Records are held briefly, to put them in order, and added to the file as they ripen: a job that
//! hangs is ended by SIGKILL.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use emu_core::types::Time;
use parking_lot::Mutex;
use zerocopy::FromBytes;

use super::NetHostClient;
use super::capture_spool::{Lengths, NAP, queue_of};
use super::capture_trace::{Listener, Traced};
use super::shm::{FrameReader, PacketFile};
use crate::device::host_client::HostClient;
use crate::device::pcap::Encoder;
use crate::host::HostError;
use crate::os::futex::Bell;
use crate::os::{clock, thread};
use crate::ring::frame_queue::Sleeper;
use crate::shared::view::HostView;

/// A record is written at the end of the round after its own. A round lasts this long, or until it
/// has this many bytes.
const ROUND_TIME: Duration = Duration::from_millis(200);
const ROUND_BYTES: usize = 32 << 20;
/// What a listener's record counts for in a round, beyond the bytes of its packet.
const HEARD_BYTES: usize = 512;
/// Where the frame starts in an enhanced packet block.
const FRAME_OFFSET: usize = 28;
/// A thread can sleep on the queue of only one host. It looks at those of a cluster this often.
const CLUSTER_NAP: Duration = Duration::from_millis(2);

/// One host's records.
struct Source {
    view: Arc<HostView>,
    reader: FrameReader,
}

/// What a capture shares with its thread.
#[derive(Default)]
struct Gathering {
    is_finishing: AtomicBool,
    /// The hosts that the thread has yet to take on.
    newcomers: Mutex<Vec<Source>>,
    /// The queues of all its hosts. There is no list once the thread has ended.
    queues: Mutex<Option<Vec<Arc<HostView>>>>,
}

/// Where a capture goes.
#[derive(Clone)]
pub struct CaptureOutputs {
    /// The pcapng file.
    pub path: Option<PathBuf>,
    /// Who hears of its packets, and of what the QPs of a tracing host do.
    pub listener: Option<Arc<Mutex<dyn Listener>>>,
}

impl CaptureOutputs {
    pub(super) fn file(path: &Path) -> Self {
        Self { path: Some(path.into()), listener: None }
    }

    fn failure(&self, error: io::Error) -> HostError {
        let write = |path: &PathBuf| format!("write the capture {}", path.display());
        HostError::Io { action: self.path.as_ref().map_or("follow the run".into(), write), error }
    }
}

/// A capture that is being written.
pub struct CaptureFile {
    outputs: CaptureOutputs,
    gathering: Arc<Gathering>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl CaptureFile {
    /// Starts a file, in which these addresses have these names.
    pub fn create(outputs: CaptureOutputs, names: &[(IpAddr, String)]) -> Result<Self, HostError> {
        let gathering = Arc::new(Gathering::default());
        *gathering.queues.lock() = Some(Vec::new());
        let start = |shared: Arc<Gathering>| {
            let mut gatherer = Gatherer {
                output: Output {
                    file: outputs.path.as_ref().map(File::create).transpose()?,
                    length: 0,
                },
                listener: outputs.listener.clone(),
                sources: Vec::new(),
                started: clock::now(),
                encoder: Encoder::new(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())?,
            };
            gatherer.encoder.name(names)?;
            let begun = gatherer.output.append([&std::mem::take(gatherer.encoder.bytes())[..]]);
            thread::spawn("rdma-emu-pcap", move || {
                let gathered = begun.and_then(|()| gatherer.run(&shared));
                for view in shared.queues.lock().take().into_iter().flatten() {
                    queue_of(&view.shared_memory).vacate();
                }
                gathered
            })
        };
        let thread = start(gathering.clone()).map_err(|error| outputs.failure(error))?;
        Ok(Self { outputs, gathering, thread: Some(thread) })
    }

    /// Takes a host's records from now on.
    pub(super) fn add(&self, view: &Arc<HostView>, packets: Arc<PacketFile>) -> io::Result<()> {
        let queue = queue_of(&view.shared_memory);
        let reader = FrameReader::new(packets, &queue.frames)?;
        if let Some(listener) = &self.outputs.listener {
            listener.lock().host(&view.info);
        }
        if let Some(queues) = &mut *self.gathering.queues.lock() {
            queue.reader.store(std::process::id(), Release);
            queues.push(view.clone());
            self.gathering.newcomers.lock().push(Source { view: view.clone(), reader });
        }
        Ok(())
    }

    /// The same for the host at an address. The calling thread must be in that host's network.
    pub fn add_node(&self, address: IpAddr) -> io::Result<()> {
        let host = NetHostClient::connect(address)?;
        self.add(host.view(), host.packets()?)
    }

    /// Returns once the file has all that has been recorded so far.
    pub fn finish(&mut self) -> Result<(), HostError> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        self.gathering.is_finishing.store(true, Release);
        for view in self.gathering.queues.lock().iter().flatten() {
            queue_of(&view.shared_memory).bell.ring();
        }
        let written =
            thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")));
        written.map_err(|error| self.outputs.failure(error))
    }
}

impl Drop for CaptureFile {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

struct Output {
    file: Option<File>,
    length: u64,
}

impl Output {
    /// If the disk fills up, the file ends with the last block that fitted.
    fn append<'a>(&mut self, blocks: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        let mut slices: Vec<_> = blocks.into_iter().map(IoSlice::new).collect();
        let ends = slices.iter().scan(self.length, |end, block| {
            *end += block.len() as u64;
            Some(*end)
        });
        let ends: Vec<_> = [self.length].into_iter().chain(ends).collect();
        let mut unwritten = &mut slices[..];
        while !unwritten.is_empty() {
            match file.write_vectored(unwritten) {
                Ok(written) => {
                    self.length += written as u64;
                    IoSlice::advance_slices(&mut unwritten, written);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    let whole = ends.iter().rfind(|&&end| end <= self.length);
                    let _ = whole.map(|&end| file.set_len(end));
                    return Err(error);
                }
            }
        }
        Ok(())
    }
}

/// A record that has been encoded, and is not yet written.
struct Block {
    time: Duration,
    /// Whether it came in this round, and its place among that round's bytes.
    is_new: bool,
    bytes: Range<usize>,
    heard: Option<Box<Heard>>,
}

/// What a listener is to be told of a record.
enum Heard {
    Packet {
        comment: String,
        length: usize,
    },
    /// Its block has no bytes.
    Act(Traced),
}

struct Gatherer {
    sources: Vec<Source>,
    /// What the file's times count from.
    started: Time,
    encoder: Encoder,
    output: Output,
    listener: Option<Arc<Mutex<dyn Listener>>>,
}

impl Gatherer {
    /// Writes the records that come, until it is told to finish.
    fn run(&mut self, gathering: &Gathering) -> io::Result<()> {
        let is_finishing = || gathering.is_finishing.load(Acquire);
        let (mut sleeper, mut blocks, mut last_round) =
            (Sleeper::default(), Vec::new(), Vec::new());
        loop {
            // All that is older than the last round's latest record is written at the end of this one.
            let latest = blocks.last().map(|block: &Block| block.time);
            let (began, mut is_last) = (Instant::now(), false);
            let (older, weight) = (blocks.len(), self.listener.as_ref().map_or(0, |_| HEARD_BYTES));
            while !is_last
                && began.elapsed() < ROUND_TIME
                && self.encoder.bytes().len() + weight * (blocks.len() - older) < ROUND_BYTES
            {
                is_last = is_finishing();
                self.sources.append(&mut gathering.newcomers.lock());
                match (self.take_records(&mut blocks)?, &self.sources[..]) {
                    _ if is_last => {}
                    (0, [Source { view, .. }]) if view.cluster.is_none() => {
                        let queue = queue_of(&view.shared_memory);
                        let timeout = (!blocks.is_empty()).then_some(ROUND_TIME / 4);
                        sleeper.sleep(&[&queue.frames], &*queue.bell, timeout, is_finishing);
                    }
                    (0, _) => thread::sleep(CLUSTER_NAP),
                    (1..32, _) => thread::sleep(NAP),
                    _ => {}
                }
            }
            blocks.sort_by_key(|block| block.time);
            let ripe = blocks.partition_point(|block| is_last || Some(block.time) <= latest);
            let rounds = [&last_round, &*self.encoder.bytes()];
            let bytes = |block: &Block| &rounds[usize::from(block.is_new)][block.bytes.clone()];
            self.output
                .append(blocks[..ripe].iter().map(bytes).filter(|bytes| !bytes.is_empty()))?;
            let mut listener = self.listener.as_ref().map(|listener| listener.lock());
            for block in blocks.drain(..ripe) {
                let (time, bytes) = (self.started + block.time, bytes(&block));
                match listener.as_mut().zip(block.heard.map(|heard| *heard)) {
                    Some((listener, Heard::Packet { comment, length })) => {
                        listener.packet(time, &comment, &bytes[FRAME_OFFSET..][..length]);
                    }
                    Some((listener, Heard::Act(traced))) => listener.act(time, traced),
                    None => {}
                }
            }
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
    fn take_records(&mut self, blocks: &mut Vec<Block>) -> io::Result<usize> {
        let mut count = 0;
        for Source { view, reader } in &mut self.sources {
            let queue = queue_of(&view.shared_memory);
            reader.fill(&queue.frames);
            count += reader.backlog();
            while let Some(&frame) = reader.frame() {
                if let Ok((lengths, rest)) = Lengths::read_from_prefix(reader.bytes())
                    && let Some((comment, bytes)) = rest.split_at_checked(lengths.comment as usize)
                {
                    let start = self.encoder.bytes().len();
                    let time = Time(view.info.started.0.saturating_add(frame.label)) - self.started;
                    let heard = if lengths.frame == 0 {
                        serde_json::from_slice(comment).ok().map(Heard::Act)
                    } else {
                        let (comment, length) = (String::from_utf8_lossy(comment), bytes.len());
                        self.encoder.add(
                            time,
                            &comment,
                            bytes,
                            lengths.frame.max(length as u32),
                        )?;
                        self.listener
                            .as_ref()
                            .map(|_| Heard::Packet { comment: comment.into(), length })
                    };
                    let bytes = start..self.encoder.bytes().len();
                    blocks.push(Block { time, is_new: true, bytes, heard: heard.map(Box::new) });
                }
                reader.pass();
                reader.consume(&queue.frames);
            }
        }
        Ok(count)
    }
}
