//! The memory of a queue's cells: the heap's, or the program's own.

use std::alloc::Layout;
use std::io;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::os::refusal::refusal;

/// What a piece of memory is wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueKind {
    /// A send queue.
    Send = 1,
    /// A receive queue, shared or not.
    Receive = 2,
    /// A completion queue.
    Completion = 3,
}

/// Supplies the memory for the entries of a parent domain's queues.
///
/// # Safety
/// What it returns must fit the layout, and be left to the device until it is freed.
pub unsafe trait QueueAllocator: Send + Sync {
    /// Returns memory, or `Ok(None)` to have the device find its own.
    fn allocate(&self, layout: Layout, kind: QueueKind) -> io::Result<Option<NonNull<u8>>>;

    /// Takes memory back, as its queue is dropped.
    ///
    /// # Safety
    /// The arguments are those of one earlier allocation.
    unsafe fn free(&self, memory: NonNull<u8>, layout: Layout, kind: QueueKind);
}

/// Where a queue gets its memory, if not from the heap.
pub type Supplier<'a> = Option<&'a Arc<dyn QueueAllocator>>;

/// Why a queue of this many entries could not be made.
pub(super) fn no_memory(count: usize) -> io::Error {
    let limit = getrlimit(Resource::As).current;
    let limit =
        limit.map(|bytes| format!(": its `ulimit -v` is {}", bytes >> 10)).unwrap_or_default();
    refusal(
        Errno::NOMEM,
        format!("this process has no memory for a queue of {count} entries{limit}"),
    )
}

/// Room for values, which it neither initialises nor drops.
pub(super) struct Storage<T> {
    cells: NonNull<[MaybeUninit<T>]>,
    lender: Option<(Arc<dyn QueueAllocator>, Layout, QueueKind)>,
}

// SAFETY: it owns its memory, as a box does.
unsafe impl<T: Send> Send for Storage<T> {}

impl<T> Storage<T> {
    fn on_heap(count: usize) -> io::Result<Self> {
        let mut cells = Vec::<MaybeUninit<T>>::new();
        cells.try_reserve_exact(count).map_err(|_| no_memory(count))?;
        // SAFETY: there is room for them, and they need no initialising.
        unsafe { cells.set_len(count) };
        Ok(Self { cells: Box::leak(cells.into_boxed_slice()).into(), lender: None })
    }

    pub fn new(count: usize, supplier: Supplier<'_>, kind: QueueKind) -> io::Result<Self> {
        let layout = Layout::array::<T>(count).map_err(io::Error::other)?;
        let Some(allocator) = supplier.filter(|_| count > 0) else {
            return Self::on_heap(count);
        };
        Ok(match allocator.allocate(layout, kind)? {
            Some(start) => Self {
                cells: NonNull::slice_from_raw_parts(start.cast(), count),
                lender: Some((allocator.clone(), layout, kind)),
            },
            None => Self::on_heap(count)?,
        })
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn cell(&self, index: usize) -> *mut T {
        assert!(index < self.len());
        self.cells.cast::<T>().as_ptr().wrapping_add(index)
    }
}

impl<T> Drop for Storage<T> {
    fn drop(&mut self) {
        // SAFETY: the memory goes back to where it came from, and is not used again.
        unsafe {
            match &self.lender {
                Some((allocator, layout, kind)) => {
                    allocator.free(self.cells.cast(), *layout, *kind)
                }
                None => drop(Box::from_raw(self.cells.as_ptr())),
            }
        }
    }
}
