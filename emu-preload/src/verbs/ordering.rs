//! Telling ThreadSanitizer that a completion comes after the posts that led to it.
//!
//! The order is kept for each QP, so that threads which work on different QPs stay unordered, and a
//! race between them is still reported.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use emu_transport::os::tsan;
use emu_verbs::{Completion, Qpn};

use crate::abi::IBV_WC_RECV;

/// An entry's address names its QP to the sanitizer, and it holds the number of that QP's peer. QPs
/// that share an entry are only ordered more than they need be.
static QPS: [AtomicU64; 4093] = [const { AtomicU64::new(0) }; _];
/// Stands for every SRQ.
static SRQS: AtomicU64 = AtomicU64::new(0);

fn entry(qpn: Qpn) -> &'static AtomicU64 {
    &QPS[qpn.get() as usize % QPS.len()]
}

pub fn connected(qpn: Qpn, peer: Qpn) {
    if tsan::is_present() {
        entry(qpn).store(peer.get().into(), Relaxed);
    }
}

#[inline]
pub fn posting(qpn: Qpn) {
    if tsan::is_present() {
        tsan::release(entry(qpn));
    }
}

#[inline]
pub fn posting_to_srq() {
    tsan::release(&SRQS);
}

#[inline]
pub fn polled(completion: &Completion) {
    if tsan::is_present() {
        let own = entry(completion.qpn);
        tsan::acquire(own);
        if completion.kind as u32 & IBV_WC_RECV != 0 {
            let peer = Qpn::new(own.load(Relaxed) as u32);
            tsan::acquire(entry(completion.sender.map_or(peer, |sender| sender.qpn)));
            tsan::acquire(&SRQS);
        }
    }
}
