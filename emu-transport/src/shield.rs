//! The descriptors that a program may not close, though it closes all that it finds.
//!
//! On hardware the data path outlives its descriptors. Ours is made of them, and a number that was
//! closed would soon name a file of the program's, into which we would write.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A bit for each descriptor, up to Linux's usual hard limit. `close` reads it, and so can take no lock.
static BITS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; _];
/// One more than the highest that has ever been set.
static END: AtomicU32 = AtomicU32::new(0);

fn bit(fd: u32) -> Option<(&'static AtomicU64, u64)> {
    Some((BITS.get(fd as usize / 64)?, 1 << (fd % 64)))
}

pub(crate) fn raise(fd: RawFd) {
    bit(fd as u32).inspect(|(word, bit)| _ = word.fetch_or(*bit, Relaxed));
    END.fetch_max(fd as u32 + 1, Relaxed);
}

pub(crate) fn lower(fd: RawFd) {
    bit(fd as u32).inspect(|(word, bit)| _ = word.fetch_and(!bit, Relaxed));
}

/// The first of ours from `first` to `last`.
#[inline]
pub fn find(first: u32, last: u32) -> Option<u32> {
    (first..END.load(Relaxed).min(last.saturating_add(1)))
        .find(|&fd| bit(fd).is_some_and(|(word, bit)| word.load(Relaxed) & bit != 0))
}

/// Such a descriptor, which a forked child shares.
#[derive(Debug)]
pub struct Shielded(OwnedFd);

impl From<OwnedFd> for Shielded {
    fn from(fd: OwnedFd) -> Self {
        raise(fd.as_raw_fd());
        Self(fd)
    }
}

impl AsFd for Shielded {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Shielded {
    fn drop(&mut self) {
        lower(self.0.as_raw_fd());
    }
}
