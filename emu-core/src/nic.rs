//! What a queue pair needs from whoever drives it: queues, memory and a link.

use crate::device::Device;
use crate::flow_control::FlowControl;
use crate::memory::{Access, Key, KeyError, PdId, RegionTable, Span};
use crate::qp::{AddressVector, QpEvent, XrcDomainId};
use crate::reason::Note;
use crate::types::Time;
use crate::wire::Header;
use crate::work::{Completion, ReceiveWqe, SendWqe, Sge};

/// An atomic operation on a 64-bit word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds, wrapping around.
    Add(u64),
    /// Stores.
    Store(u64),
    /// Stores `swap` if the word equals `compare`.
    Swap {
        /// The value to look for.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
}

/// The program's memory. Each span comes from [`Memory::regions`], and is as long as its slice.
pub trait Memory {
    /// The registered regions.
    fn regions(&self) -> &RegionTable;
    /// Copies out of the program.
    fn read(&mut self, from: Span, into: &mut [u8]) -> Result<(), KeyError>;
    /// Copies into the program, the last byte last.
    fn write(&mut self, to: Span, from: &[u8]) -> Result<(), KeyError>;
    /// Writes memory back to the file behind it, if there is one.
    fn persist(&mut self, span: Span) -> Result<(), KeyError>;
    /// Changes a word atomically, and returns what it held.
    fn atomic(&mut self, at: Span, atomic: Atomic) -> Result<u64, KeyError>;
}

/// The device around one queue pair.
pub trait Nic {
    /// The type of [`Nic::memory`].
    type Memory: Memory;

    /// The current time.
    fn now(&self) -> Time;
    /// The device and its ports, as they are now.
    fn device(&self) -> &Device;

    /// The program's memory.
    fn memory(&mut self) -> &mut Self::Memory;
    /// Whether a send may be posted. Asking costs less than trying to take one.
    fn has_send(&self) -> bool;
    /// Moves the oldest posted send into `wqe`, if there is one.
    fn take_send(&mut self, wqe: &mut SendWqe) -> bool;
    /// Has an XRC QP take its receives from an SRQ, if its domain has that one. Returns the SRQ's
    /// protection domain.
    fn select_srq(&mut self, domain: XrcDomainId, number: u32) -> Option<PdId>;
    /// Moves the oldest posted receive into `wqe`, if there is one.
    fn take_receive(&mut self, wqe: &mut ReceiveWqe) -> bool;
    /// How many receives are posted and not yet taken.
    fn posted_receives(&self) -> u32;
    /// Ends the oldest unfinished send. One that is unsignaled and succeeded has no completion.
    fn complete_send(&mut self, completion: Option<Completion>);

    /// Counts a SEND that has succeeded, with a completion or without.
    fn count_send(&mut self) {}
    /// Ends a receive.
    fn complete_receive(&mut self, completion: Completion, solicited: bool);
    /// Raises an asynchronous event on the QP.
    fn raise(&mut self, event: QpEvent);
    /// Reports a step of the protocol.
    fn note(&mut self, note: Note);
}

/// The link has no room for a packet just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Paused;

/// The sending side of a link.
pub trait Wire {
    /// Starts a packet, and returns the place for its `payload` bytes.
    /// A packet that is not committed before the next one starts is not sent.
    fn start(
        &mut self,
        path: &AddressVector,
        header: &Header,
        payload: usize,
    ) -> Result<&mut [u8], Paused>;

    /// Sends the packet that was started last.
    fn commit(&mut self);

    /// Follows the MIDDLE packet that was committed last with up to `most` more, and returns how
    /// many. Each has the next PSN. `fill` stores its payload and says whether it asks for an
    /// ACK, or ends the run. This is only a shortcut, so a link may send none.
    fn repeat(&mut self, _most: u32, _fill: impl FnMut(&mut [u8]) -> Option<bool>) -> u32 {
        0
    }

    /// What keeps the reliable QP that is sending from overrunning its peer.
    fn flow_control(&self) -> FlowControl;
}

/// The address, key and length of what each entry of a scatter/gather list holds from `offset` on.
#[inline]
fn pieces(sges: &[Sge], mut offset: u32) -> impl Iterator<Item = (u64, Key, u32)> {
    sges.iter().filter_map(move |sge| {
        let skipped = offset.min(sge.length);
        offset -= skipped;
        let address = sge.address.wrapping_add(skipped.into());
        (skipped < sge.length).then_some((address, Key::Local(sge.lkey), sge.length - skipped))
    })
}

/// Calls `copy` with each piece of memory that holds bytes `offset..offset + length` of a
/// scatter/gather list, and with that piece's place among those bytes.
#[inline]
fn walk<M: Memory>(
    memory: &mut M,
    (pd, sges, needed): (PdId, &[Sge], Access),
    offset: u32,
    length: usize,
    mut copy: impl FnMut(&mut M, Span, std::ops::Range<usize>) -> Result<(), KeyError>,
) -> Result<(), KeyError> {
    let mut done = 0;
    for (address, key, available) in pieces(sges, offset) {
        if done == length {
            break;
        }
        let piece = (length - done).min(available as usize);
        let span = memory.regions().open(pd, key, address, piece as u32, needed)?;
        copy(memory, span, done..done + piece)?;
        done += piece;
    }
    Ok(())
}

/// Opens up to `most` bytes of a scatter/gather list for reading, from `offset` to the end of that entry.
pub(crate) fn open_piece(
    memory: &impl Memory,
    pd: PdId,
    sges: &[Sge],
    offset: u32,
    most: u32,
) -> Option<Span> {
    let (address, key, available) = pieces(sges, offset).next()?;
    memory.regions().open(pd, key, address, most.min(available), Access::empty()).ok()
}

/// Fills `into` from a scatter/gather list, starting `offset` bytes into it.
pub(crate) fn gather(
    memory: &mut impl Memory,
    pd: PdId,
    sges: &[Sge],
    offset: u32,
    into: &mut [u8],
) -> Result<(), KeyError> {
    walk(memory, (pd, sges, Access::empty()), offset, into.len(), |memory, span, range| {
        memory.read(span, &mut into[range])
    })
}

/// Stores `from` through a scatter/gather list, starting `offset` bytes into it.
pub(crate) fn scatter(
    memory: &mut impl Memory,
    pd: PdId,
    sges: &[Sge],
    offset: u32,
    from: &[u8],
) -> Result<(), KeyError> {
    walk(memory, (pd, sges, Access::LOCAL_WRITE), offset, from.len(), |memory, span, range| {
        memory.write(span, &from[range])
    })
}
