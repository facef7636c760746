//! Loom runs the lock-free code itself through its interleavings and its weak-memory outcomes.
//!
//! `LOOM_MAX_PREEMPTIONS` widens the search.

mod claim;
mod completion;
mod ring;

use std::rc::Rc;

use loom::cell::Cell;
use loom::thread::JoinHandle;

/// Plain memory. Loom fails a model in which two accesses to it are not ordered.
type Plain = Cell<u32>;

/// Runs `body` in every way that takes no more than this many preemptions.
fn model(preemptions: usize, body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(body);
}

/// Starts a thread. Loom's threads share one real one, and an `Rc` adds no ordering of its own.
fn spawn<T: 'static, R: 'static>(
    shared: &Rc<T>,
    work: impl FnOnce(&T) -> R + 'static,
) -> JoinHandle<R> {
    let shared = shared.clone();
    loom::thread::spawn(move || work(&shared))
}
