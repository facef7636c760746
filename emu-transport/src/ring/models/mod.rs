//! Loom runs the lock-free code itself through its interleavings and its weak-memory outcomes.
//!
//! `LOOM_MAX_PREEMPTIONS` widens the search.

mod claim;
mod frame_queue;
mod ring;

use std::rc::Rc;

use loom::cell::Cell;

/// Plain memory. Loom fails a model in which two accesses to it are not ordered.
type Plain = Cell<u32>;

thread_local! {
    /// Loom's threads all run on the test's own.
    static SWAPPED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Runs `body` in every way that takes no more than this many preemptions.
///
/// Loom compares an access only with the last one to the same atomic. So a thread's load before its
/// compare-and-swap hides the race with a reader that went first. Hence each side gets a turn first.
pub fn model(preemptions: usize, body: fn()) {
    for swapped in [false, true] {
        SWAPPED.set(swapped);
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(preemptions);
        builder.check(body);
    }
}

/// Runs two sides at once. Unlike an `Arc`, an `Rc` adds no ordering between them.
pub fn race<T: 'static, A: 'static, B: 'static>(
    shared: &Rc<T>,
    one: impl FnOnce(&Rc<T>) -> A + 'static,
    other: impl FnOnce(&Rc<T>) -> B + 'static,
) -> (A, B) {
    let theirs = shared.clone();
    if SWAPPED.get() {
        let thread = loom::thread::spawn(move || one(&theirs));
        let second = other(shared);
        (thread.join().unwrap(), second)
    } else {
        let thread = loom::thread::spawn(move || other(&theirs));
        (one(shared), thread.join().unwrap())
    }
}
