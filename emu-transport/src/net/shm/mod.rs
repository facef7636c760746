//! RoCEv2 through shared memory, between the processes of one host.
//!
//! A sender writes packets into segments of its own, as frames, and adds each frame to its receiver's
//! [queue](crate::ring::frame_queue). A frame holds a run of packets, as a segmented UDP send does.

mod link;
mod memory;
mod reader;
mod writer;

pub(super) use link::ShmLink;
pub(super) use memory::PacketFile;
pub(super) use reader::FrameReader;
pub(super) use writer::{FrameWriter, MAX_FRAME};
