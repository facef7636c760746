//! Send work requests.

use emu_core::work::{Destination, SendHeader, SendOp};

use crate::{Access, AddressHandle, QKey, Qpn, RemoteAddress, Rkey, Sge, WindowBind};

/// A request for a send queue. It is signaled and has no data until told otherwise.
///
/// ```
/// # use emu_verbs::{MemoryRegion, QueuePair, RemoteAddress, Result, SendRequest};
/// # fn example(qp: &QueuePair, memory: &MemoryRegion, theirs: RemoteAddress) -> Result<()> {
/// qp.post_send(&SendRequest::write(7, theirs).sges(&[memory.sge(..4096)]).immediate(42))
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SendRequest<'a> {
    pub(crate) header: SendHeader,
    pub(crate) sges: &'a [Sge],
    pub(crate) inline: Option<&'a [u8]>,
    pub(crate) address: Option<&'a AddressHandle>,
}

impl<'a> SendRequest<'a> {
    #[inline]
    fn new(wr_id: u64, op: SendOp) -> Self {
        let header = SendHeader { wr_id, op, signaled: true, ..SendHeader::default() };
        Self { header, sges: &[], inline: None, address: None }
    }

    /// A SEND, which fills one of the peer's receives.
    #[inline]
    pub fn send(wr_id: u64) -> Self {
        Self::new(wr_id, SendOp::Send)
    }

    /// An RDMA WRITE to the peer's memory.
    #[inline]
    pub fn write(wr_id: u64, to: RemoteAddress) -> Self {
        Self::new(wr_id, SendOp::Write(to))
    }

    /// An RDMA READ from the peer's memory.
    #[inline]
    pub fn read(wr_id: u64, from: RemoteAddress) -> Self {
        Self::new(wr_id, SendOp::Read(from))
    }

    /// Adds to the peer's 64-bit word. Its old value comes back, into 8 local bytes.
    #[inline]
    pub fn fetch_add(wr_id: u64, target: RemoteAddress, add: u64) -> Self {
        Self::new(wr_id, SendOp::FetchAdd { target, add })
    }

    /// Stores `swap` in the peer's 64-bit word if it holds `compare`. Its old value comes back,
    /// into 8 local bytes.
    #[inline]
    pub fn compare_swap(wr_id: u64, target: RemoteAddress, compare: u64, swap: u64) -> Self {
        Self::new(wr_id, SendOp::CompareSwap { target, compare, swap })
    }

    /// Stores the peer's aligned 64-bit word, all at once.
    #[inline]
    pub fn atomic_write(wr_id: u64, target: RemoteAddress, value: u64) -> Self {
        Self::new(wr_id, SendOp::AtomicWrite(target, value))
    }

    /// Completes once earlier WRITEs to `length` bytes, or with none to all of the region, are
    /// placed as `placement` says: some of [`Access::FLUSH`].
    #[inline]
    pub fn flush(
        wr_id: u64,
        target: RemoteAddress,
        length: Option<u32>,
        placement: Access,
    ) -> Self {
        Self::new(wr_id, SendOp::Flush { target, length, placement })
    }

    /// Binds a window, once all earlier requests have completed. See
    /// [`MemoryWindow::over`](crate::MemoryWindow::over).
    #[inline]
    pub fn bind(wr_id: u64, bind: WindowBind) -> Self {
        Self::new(wr_id, SendOp::Bind(bind))
    }

    /// Unbinds a type 2 window, once all earlier requests have completed.
    #[inline]
    pub fn invalidate(wr_id: u64, key: Rkey) -> Self {
        Self::new(wr_id, SendOp::Invalidate(key))
    }

    /// Has a SEND unbind one of the peer's type 2 windows.
    #[inline]
    pub fn invalidating(mut self, key: Rkey) -> Self {
        self.header.invalidate = Some(key);
        self
    }

    /// Names the peer's SRQ, as every request on XRC must.
    #[inline]
    pub fn to_srq(mut self, number: u32) -> Self {
        self.header.srq = number;
        self
    }

    /// Names the local buffers, in place of any inline data. The list is copied at the post.
    #[inline]
    pub fn sges(self, sges: &'a [Sge]) -> Self {
        Self { sges, inline: None, ..self }
    }

    /// Gives a SEND or WRITE bytes that are copied at the post, in place of any buffers.
    #[inline]
    pub fn inline(self, bytes: &'a [u8]) -> Self {
        Self { sges: &[], inline: Some(bytes), ..self }
    }

    /// Adds immediate data to a SEND or WRITE. A WRITE then uses up one of the peer's receives.
    #[inline]
    pub fn immediate(mut self, value: u32) -> Self {
        self.header.immediate = Some(value);
        self
    }

    /// Has no completion unless it fails. Its slot is freed with a later completion's.
    #[inline]
    pub fn unsignaled(mut self) -> Self {
        self.header.signaled = false;
        self
    }

    /// Waits for earlier READs and atomics before it starts.
    #[inline]
    pub fn fence(mut self) -> Self {
        self.header.fence = true;
        self
    }

    /// Raises an event at a receiver that is armed for solicited completions.
    #[inline]
    pub fn solicited(mut self) -> Self {
        self.header.solicited = true;
        self
    }

    /// Addresses a datagram.
    #[inline]
    pub fn to(mut self, address: &'a AddressHandle, qpn: Qpn, qkey: QKey) -> Self {
        self.header.destination = Destination { path: address.path, qpn, qkey, is_foreign: false };
        Self { address: Some(address), ..self }
    }
}
