//! Whether Linux could pin a range, and if not, which page stops it and why.

use std::io;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use super::maps::{Mapping, mappings};

/// A page that cannot be pinned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the page at {address:#x}, {offset} bytes into the memory, {cause}")]
#[non_exhaustive]
pub struct BadPage {
    /// The first address that fails.
    pub address: usize,
    /// How far into the range that is.
    pub offset: usize,
    /// What is wrong there.
    pub cause: PageFault,
}

/// Why a page cannot be pinned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PageFault {
    /// Nothing is mapped there.
    #[error("is not mapped: check the address and the length")]
    Unmapped,
    /// It allows no access.
    #[error("is a guard page, or reserved with PROT_NONE: leave it out of the region")]
    Guard,
    /// The region's rights need it to be writable.
    #[error("is read-only: map it PROT_WRITE, or ask for neither LOCAL_WRITE nor MW_BIND")]
    ReadOnly,
    /// It is mapped for writing alone, and the region is only for reading.
    #[error("is write-only: map it PROT_READ too")]
    WriteOnly,
    /// It is mapped from this file, which has no page to give.
    #[error("is past the end of the file {0}, or its file system is full: extend the file first")]
    PastEndOfFile(String),
    /// The kernel refuses it for another reason, or `/proc` is not there to tell.
    #[error("cannot be faulted in")]
    Other,
}

/// Faults a range in as pinning it would. It must not wrap around.
pub fn check_pages(range: Range<usize>, writable: bool) -> Result<(), BadPage> {
    let is_good = |start: usize, end: usize| check_mapped(start, end - start, writable).is_ok();
    if is_good(range.start, range.end) {
        return Ok(());
    }
    // The first bad page is among `first..=last`.
    let page = rustix::param::page_size();
    let (mut first, mut last) = (range.start / page, range.end.saturating_sub(1) / page);
    while first < last {
        let middle = first + (last - first) / 2;
        match is_good(first * page, (middle + 1) * page) {
            true => first = middle + 1,
            false => last = middle,
        }
    }
    let address = range.start.max(first * page);
    Err(BadPage { address, offset: address - range.start, cause: cause_at(address, writable) })
}

fn cause_at(address: usize, writable: bool) -> PageFault {
    let Ok(mappings) = mappings() else { return PageFault::Other };
    match mappings.into_iter().find(|mapping| mapping.range.contains(&address)) {
        None => PageFault::Unmapped,
        Some(Mapping { readable: false, writable: false, .. }) => PageFault::Guard,
        Some(Mapping { writable: false, .. }) if writable => PageFault::ReadOnly,
        Some(Mapping { readable: false, .. }) if !writable => PageFault::WriteOnly,
        Some(Mapping { file: Some(path), .. }) if !is_device(&path) => {
            PageFault::PastEndOfFile(path)
        }
        Some(_) => PageFault::Other,
    }
}

fn is_device(path: &str) -> bool {
    path.starts_with("/dev/") && !path.starts_with("/dev/shm/")
}

/// Faults a range in, as pinning it would, and so finds whether it is mapped with these rights.
#[allow(unsafe_code, reason = "it asks the kernel about the program's memory")]
pub fn check_mapped(address: usize, length: usize, writable: bool) -> io::Result<()> {
    use rustix::io::Errno;
    use rustix::mm::{Advice, MsyncFlags, madvise, msync};

    let page = rustix::param::page_size();
    let (start, length) =
        (address - address % page, length.checked_add(address % page).ok_or(Errno::INVAL)?);
    let start = with_exposed_provenance_mut(start);
    let own_page = (&raw const page).cast_mut().map_addr(|own| own - own % page).cast();
    let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: neither call changes what the memory holds, and the kernel checks the range.
    let checked = unsafe {
        match madvise(start, length, advice) {
            // Linux before 5.14, and gVisor, refuse even a page of our own. They can only tell us
            // whether the range is mapped.
            Err(Errno::INVAL) if madvise(own_page, 1, Advice::LinuxPopulateRead).is_err() => {
                msync(start, length, MsyncFlags::ASYNC)
            }
            answer => answer,
        }
    };
    checked.map_err(|_| Errno::FAULT.into())
}
