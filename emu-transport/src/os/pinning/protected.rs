//! Reaching a pinned page that `mprotect` has closed to the processor. A NIC does not notice that.

#![allow(unsafe_code, reason = "it maps the program's pages a second time")]

use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use rustix::fs::{Mode, OFlags};
use rustix::mm::{self, MprotectFlags, MremapFlags};

use super::access::{Fault, Op, changed, split_tail};
use crate::os::fd_guard::LocalFd;
use crate::os::fork::NoFork;

/// An atomic through the kernel is a read and then a write, so they take turns.
static ATOMIC_UNDER_WAY: AtomicBool = AtomicBool::new(false);
/// The file through which debuggers reach this process's memory. It is never freed.
static MEMORY: AtomicPtr<LocalFd> = AtomicPtr::new(null_mut());

/// Opens that file while the process can: it may later drop its privileges, or run out of descriptors.
pub(super) fn prepare() {
    if !MEMORY.load(Acquire).is_null() {
        return;
    }
    let (_no_fork, flags) = (NoFork::new(), OFlags::RDWR | OFlags::CLOEXEC);
    if let Ok(file) = rustix::fs::open(c"/proc/thread-self/mem", flags, Mode::empty()) {
        let file = Box::into_raw(Box::new(LocalFd::new(file)));
        if MEMORY.compare_exchange(null_mut(), file, Release, Acquire).is_err() {
            // SAFETY: another thread came first, so nothing else has the box.
            drop(unsafe { Box::from_raw(file) });
        }
    }
}

pub(super) fn start_child() {
    MEMORY.store(null_mut(), Release);
    ATOMIC_UNDER_WAY.store(false, Release);
}

/// A second mapping of a shared page.
pub(super) struct Alias(usize);

impl Alias {
    /// There is none if the page at this address is private.
    pub fn of(address: usize) -> Option<Self> {
        let page = rustix::param::page_size();
        let start = with_exposed_provenance_mut(address - address % page);
        // SAFETY: with an old size of 0 the call only adds a mapping, at a free address.
        let alias = unsafe { mm::mremap(start, 0, page, MremapFlags::MAYMOVE) };
        Some(Self(alias.ok()?.expose_provenance()))
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        let start = with_exposed_provenance_mut(self.0);
        // SAFETY: the mapping is ours.
        let _ = unsafe { mm::munmap(start, rustix::param::page_size()) };
    }
}

/// Works on bytes within one page.
///
/// # Safety
/// As for [`Op::at`].
pub(super) unsafe fn access(address: usize, mut op: Op<'_>) -> Result<(), Fault> {
    if through_kernel(address, op.part(0..op.length())).is_some() {
        return Ok(());
    }
    let (alias, page) = (Alias::of(address).ok_or(Fault)?, rustix::param::page_size());
    let rights = MprotectFlags::READ | MprotectFlags::WRITE;
    let rights = if op.stores() { rights } else { MprotectFlags::READ };
    // SAFETY: the alias is ours, and no reference to the bytes is live.
    unsafe {
        mm::mprotect(with_exposed_provenance_mut(alias.0), page, rights).map_err(|_| Fault)?;
        op.attempt(alias.0 + address % page)
    }
}

/// The kernel reads any page, and writes any private one.
fn through_kernel(address: usize, op: Op<'_>) -> Option<()> {
    // SAFETY: the pointer is null, or to a box that is never freed.
    let file = unsafe { MEMORY.load(Acquire).as_ref() }?;
    let read = |into: &mut [u8]| {
        let length = into.len();
        (rustix::io::pread(file, into, address as u64) == Ok(length)).then_some(())
    };
    let write = |offset: usize, from: &[u8]| {
        (rustix::io::pwrite(file, from, (address + offset) as u64) == Ok(from.len())).then_some(())
    };
    match op {
        Op::Read(into) => read(into),
        Op::Write(from) => {
            let (head, tail) = split_tail(address, from);
            write(0, head)?;
            write(head.len(), tail)
        }
        Op::Atomic(atomic, old) => {
            while ATOMIC_UNDER_WAY.swap(true, Acquire) {
                std::thread::yield_now();
            }
            let mut word = [0; 8];
            let done = read(&mut word).and_then(|()| {
                *old = u64::from_ne_bytes(word);
                write(0, &changed(atomic, *old).to_ne_bytes())
            });
            ATOMIC_UNDER_WAY.store(false, Release);
            done
        }
        // SAFETY: it changes no byte, and needs no right.
        op @ Op::Persist(_) => unsafe { op.at(address) }.ok(),
    }
}
