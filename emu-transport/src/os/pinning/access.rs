//! Every load from the program's memory, and every store into it.
//!
//! That memory is not ours. The program or a peer may change it at any moment, which makes the bytes
//! arbitrary, as on hardware, and it may be gone. So no Rust reference to it is ever made, and no
//! plain load or store. On x86-64 the accesses are assembly, which to the compiler is a series of
//! relaxed atomic operations, and a fault in it becomes a result. Elsewhere they are such operations.

#![allow(unsafe_code, reason = "registered memory is known only by its address")]

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

pub(crate) use arch::recover;
use emu_core::nic::Atomic;

use crate::os::signals::Deferral;

/// The memory is not there, or does not allow the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// What to do to some of the program's bytes.
pub enum Op<'a> {
    /// Copy them out.
    Read(&'a mut [u8]),
    /// Replace them, the last one last.
    Write(&'a [u8]),
    /// Change an aligned word, and give what it held.
    Atomic(Atomic, &'a mut u64),
    /// Write this many back to the file behind them, if there is one.
    Persist(usize),
}

/// What a word holds after an atomic, if it held `old`.
pub(super) fn changed(atomic: Atomic, old: u64) -> u64 {
    match atomic {
        Atomic::Add(amount) => old.wrapping_add(amount),
        Atomic::Store(value) => value,
        Atomic::Swap { compare, swap } if compare == old => swap,
        Atomic::Swap { .. } => old,
    }
}

/// Splits off what must be stored last. Programs spin on the last byte or word, and then read the rest.
#[inline]
pub(super) fn split_tail(address: usize, bytes: &[u8]) -> (&[u8], &[u8]) {
    let ends_with_word = bytes.len() >= 8 && (address + bytes.len()).is_multiple_of(8);
    bytes.split_at(bytes.len().saturating_sub(if ends_with_word { 8 } else { 1 }))
}

impl Op<'_> {
    /// How many bytes it works on.
    #[inline]
    pub(crate) fn length(&self) -> usize {
        match self {
            Self::Read(into) => into.len(),
            Self::Write(from) => from.len(),
            Self::Atomic(..) => 8,
            Self::Persist(length) => *length,
        }
    }

    /// Whether it needs the right to write.
    pub(crate) fn stores(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Atomic(..))
    }

    /// The same for some of its bytes. An atomic is never split.
    pub(super) fn part(&mut self, range: Range<usize>) -> Op<'_> {
        match self {
            Self::Read(into) => Op::Read(&mut into[range]),
            Self::Write(from) => Op::Write(&from[range]),
            Self::Atomic(atomic, old) => Op::Atomic(*atomic, old),
            Self::Persist(_) => Op::Persist(range.len()),
        }
    }

    /// Carries it out on memory that is known to be there.
    ///
    /// # Safety
    /// No Rust reference to the bytes may be live, and the caller must be entitled to change them.
    #[inline]
    pub unsafe fn at(self, address: usize) -> Result<(), Fault> {
        // SAFETY: no reference to the program's bytes is live, and the slices are ours.
        unsafe {
            match self {
                Self::Read(into) => {
                    arch::load(address, into)?;
                    fence(Acquire);
                }
                Self::Write(from) => {
                    let (head, tail) = split_tail(address, from);
                    arch::store(address, head)?;
                    fence(Release);
                    arch::store(address + head.len(), tail)?;
                    // Nor may the next packet's bytes overtake these.
                    fence(Release);
                }
                Self::Atomic(atomic, old) => loop {
                    let guess = *old;
                    *old = arch::compare_exchange(address, guess, changed(atomic, guess))?;
                    if *old == guess {
                        break;
                    }
                },
                Self::Persist(length) => {
                    let before = address % rustix::param::page_size();
                    let start = with_exposed_provenance_mut(address - before);
                    let flags = rustix::mm::MsyncFlags::SYNC;
                    rustix::mm::msync(start, length.saturating_add(before), flags)
                        .map_err(|_| Fault)?;
                }
            }
        }
        Ok(())
    }

    /// The same, for memory that may have gone.
    ///
    /// # Safety
    /// As for [`Op::at`].
    #[inline]
    pub unsafe fn attempt(self, address: usize) -> Result<(), Fault> {
        let deferral = Deferral::begin();
        // SAFETY: no reference to the bytes is live, and the caller may change them.
        unsafe { self.attempt_within(&deferral, address) }
    }

    /// # Safety
    /// As for [`Op::at`].
    #[inline]
    pub(super) unsafe fn attempt_within(
        self,
        deferral: &Deferral,
        address: usize,
    ) -> Result<(), Fault> {
        if cfg!(target_arch = "x86_64") {
            deferral.allow_faults();
        } else {
            super::check_mapped(address, self.length(), self.stores()).map_err(|_| Fault)?;
        }
        // SAFETY: no reference to the bytes is live, and a fault now becomes a result.
        unsafe { self.at(address) }
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::naked_asm;

    use super::Fault;

    /// The size of each routine below, which is padded to it. None of them uses the stack.
    const ROUTINE: usize = 96;

    #[repr(C)]
    struct Outcome {
        value: u64,
        faulted: u64,
    }

    impl Outcome {
        #[inline]
        fn result(self) -> Result<u64, Fault> {
            if self.faulted == 0 { Ok(self.value) } else { Err(Fault) }
        }
    }

    /// Short copies go by words and then bytes, which is quicker and stores an aligned word whole.
    #[unsafe(naked)]
    unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> Outcome {
        naked_asm!(
            "2: cmp rdx, 64",
            "jbe 3f",
            "mov rcx, rdx",
            "rep movsb",
            "xor edx, edx",
            "ret",
            "3: cmp rdx, 8",
            "jb 4f",
            "mov rax, [rsi]",
            "mov [rdi], rax",
            "add rsi, 8",
            "add rdi, 8",
            "sub rdx, 8",
            "jmp 3b",
            "4: test edx, edx",
            "jz 5f",
            "movzx eax, byte ptr [rsi]",
            "mov [rdi], al",
            "inc rsi",
            "inc rdi",
            "dec edx",
            "jmp 4b",
            "5: ret",
            ".org 2b + {size}, 0xcc",
            size = const ROUTINE,
        )
    }

    #[unsafe(naked)]
    unsafe extern "C" fn exchange(word: *mut u64, expected: u64, new: u64) -> Outcome {
        naked_asm!(
            "2: mov rax, rsi",
            "lock cmpxchg [rdi], rdx",
            "xor edx, edx",
            "ret",
            ".org 2b + {size}, 0xcc",
            size = const ROUTINE,
        )
    }

    /// Returns in place of a routine that has faulted.
    #[unsafe(naked)]
    unsafe extern "C" fn fail() -> Outcome {
        naked_asm!("mov edx, 1", "ret")
    }

    #[inline]
    pub unsafe fn load(address: usize, into: &mut [u8]) -> Result<u64, Fault> {
        // SAFETY: a fault at the address is caught, and the slice is as long as the copy.
        unsafe { copy(into.as_mut_ptr(), super::with_exposed_provenance_mut(address), into.len()) }
            .result()
    }

    #[inline]
    pub unsafe fn store(address: usize, from: &[u8]) -> Result<u64, Fault> {
        // SAFETY: as for `load`.
        unsafe { copy(super::with_exposed_provenance_mut(address), from.as_ptr(), from.len()) }
            .result()
    }

    pub unsafe fn compare_exchange(address: usize, expected: u64, new: u64) -> Result<u64, Fault> {
        // SAFETY: the word is aligned, and no reference to it is live.
        unsafe { exchange(super::with_exposed_provenance_mut(address), expected, new) }.result()
    }

    /// If a fault was in one of the routines, makes that fail and returns true.
    ///
    /// # Safety
    /// `context` must be null, or that of the signal handler that calls this.
    pub unsafe fn recover(context: *mut libc::ucontext_t) -> bool {
        if context.is_null() {
            return false;
        }
        // SAFETY: the context is the running handler's.
        let next = unsafe { &mut (*context).uc_mcontext.gregs[libc::REG_RIP as usize] };
        let routines = [copy as *const () as usize, exchange as *const () as usize];
        let is_ours = routines.iter().any(|&start| (*next as usize).wrapping_sub(start) < ROUTINE);
        if is_ours {
            *next = fail as *const () as libc::greg_t;
        }
        is_ours
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::{AtomicU8, AtomicU64};

    use super::{Fault, with_exposed_provenance_mut as pointer};

    /// How many of the bytes at an address come before its first whole word.
    fn before_words(address: usize, length: usize) -> usize {
        length.min(address.wrapping_neg() % 8)
    }

    pub unsafe fn load(address: usize, into: &mut [u8]) -> Result<(), Fault> {
        let (head, rest) = into.split_at_mut(before_words(address, into.len()));
        let (words, tail) = rest.as_chunks_mut::<8>();
        let (first, last) = (address + head.len(), address + head.len() + 8 * words.len());
        // SAFETY: no reference to the bytes is live, and each word is aligned.
        unsafe {
            for (at, word) in (first..).step_by(8).zip(words) {
                *word = AtomicU64::from_ptr(pointer(at)).load(Relaxed).to_ne_bytes();
            }
            for (at, byte) in (address..).zip(head).chain((last..).zip(tail)) {
                *byte = AtomicU8::from_ptr(pointer(at)).load(Relaxed);
            }
        }
        Ok(())
    }

    pub unsafe fn store(address: usize, from: &[u8]) -> Result<(), Fault> {
        let (head, rest) = from.split_at(before_words(address, from.len()));
        let (words, tail) = rest.as_chunks::<8>();
        let (first, last) = (address + head.len(), address + head.len() + 8 * words.len());
        // SAFETY: as for `load`.
        unsafe {
            for (at, word) in (first..).step_by(8).zip(words) {
                AtomicU64::from_ptr(pointer(at)).store(u64::from_ne_bytes(*word), Relaxed);
            }
            for (at, byte) in (address..).zip(head).chain((last..).zip(tail)) {
                AtomicU8::from_ptr(pointer(at)).store(*byte, Relaxed);
            }
        }
        Ok(())
    }

    pub unsafe fn compare_exchange(address: usize, expected: u64, new: u64) -> Result<u64, Fault> {
        // SAFETY: the word is aligned, and no reference to it is live.
        let word = unsafe { AtomicU64::from_ptr(pointer(address)) };
        Ok(word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|found| found))
    }

    pub unsafe fn recover(_context: *mut libc::ucontext_t) -> bool {
        false
    }
}
