//! Queueing the records of a capture, for the process that writes its file.
//!
//! Each record is one frame in shared memory, queued before its packet is sent. So it arrives whole or not
//! at all, whenever its process dies.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use emu_core::types::{Gid, Qpn};
use parking_lot::Mutex;
use rustix::process::Pid;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::capture_trace::Filter;
use super::shm::{FrameWriter, MAX_FRAME, PacketFile};
use crate::device::link::Arrival;
use crate::device::pcap::{Recorder, headers};
use crate::device::trace::Act;
use crate::os::scheduling::procfs::has_ended;
use crate::os::{clock, thread};
use crate::shared::segments::Owner;
use crate::shared::view::HostView;
use crate::shared::{SharedMemory, SocketState};

/// While records keep coming the host naps between them, so that no sender has to wake it.
pub(super) const NAP: Duration = Duration::from_micros(200);
/// The longest comment that is kept.
const MAX_COMMENT: usize = 8 << 10;

/// What a record starts with. Its comment and its Ethernet frame follow, and its label is its time.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Lengths {
    pub comment: u32,
    /// That of the whole frame. A datagram that is too long for a record is cut short. It is 0
    /// in the record of an act, whose comment is the act in JSON.
    pub frame: u32,
}

pub(super) fn queue_of(shared_memory: &SharedMemory) -> &SocketState {
    &shared_memory[shared_memory.capture_socket()]
}

struct SpoolWriter {
    /// Only one pipeline, or the host's thread, uses it. Nothing but a traced post contends for the lock.
    writer: Mutex<FrameWriter>,
    filter: Mutex<Filter>,
    view: Arc<HostView>,
    host: Option<Pid>,
}

/// A recorder for one pipeline, or for the host. `host` is the host's process, if that can be seen.
pub(super) fn recorder(
    view: &Arc<HostView>,
    file: &Arc<PacketFile>,
    owner: Owner,
    host: Option<Pid>,
) -> io::Result<Arc<dyn Recorder>> {
    let shared_memory = view.shared_memory.clone();
    let mut writer = FrameWriter::new(shared_memory.clone(), file.clone(), owner)?;
    writer.select(shared_memory.capture_socket(), shared_memory.capture_socket());
    let (writer, filter) = (Mutex::new(writer), Mutex::default());
    Ok(Arc::new(SpoolWriter { writer, filter, view: view.clone(), host }))
}

impl Recorder for SpoolWriter {
    fn covers_sender(&self, source: Gid) -> bool {
        self.view.is_near(source)
    }

    fn record(&self, packet: &Arrival<'_>, time: Duration, comment: &str) {
        let (headers, comment) =
            (headers(packet), &comment.as_bytes()[..comment.floor_char_boundary(MAX_COMMENT)]);
        let lengths = Lengths {
            comment: comment.len() as u32,
            frame: (headers.len() + packet.bytes.len()) as u32,
        };
        self.queue(&[lengths.as_bytes(), comment, &headers, packet.bytes], time);
    }

    fn is_tracing(&self) -> bool {
        self.view.info.debugging.tracing
    }

    fn trace(&self, device: Gid, qpn: Qpn, act: Act) {
        let records = self.filter.lock().pass(device, qpn, act);
        for text in records.filter_map(|traced| serde_json::to_vec(&traced).ok()) {
            let lengths = Lengths { comment: text.len() as u32, frame: 0 };
            self.queue(&[lengths.as_bytes(), &text], clock::now() - self.view.info.started);
        }
    }
}

impl SpoolWriter {
    /// Waits if the host is behind, so that no record is missed.
    fn queue(&self, parts: &[&[u8]], time: Duration) {
        let length = MAX_FRAME.min(parts.iter().map(|part| part.len()).sum());
        let (mut writer, queue) = (self.writer.lock(), queue_of(&self.view.shared_memory));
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
