//! The claim, and the hand-over to a pipeline's thread. The engine is a count of the work done.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::{Plain, model, race};
use crate::ring::Claim;
use crate::ring::sync::{AtomicBool, AtomicU32};

const POSTED: u32 = 1 << 1;

#[derive(Default)]
struct Pipeline {
    claim: Claim,
    /// Nothing but the claim orders this.
    posted: AtomicU32,
    /// The work that the engine knows of, and that it has done.
    known: Plain,
    done: Plain,
    /// Stands for the eventfd that wakes the thread.
    bell: AtomicBool,
}

impl Pipeline {
    /// Each turn does one piece of work, and only a mark tells it of more.
    fn hold(&self, turns: u32) {
        let turn = |marks| {
            if marks & POSTED != 0 {
                self.known.set(self.posted.load(Relaxed));
            }
            self.done.set(self.known.get().min(self.done.get() + 1));
            self.done.get() < self.known.get()
        };
        self.claim.hold(turns, turn, || _ = self.bell.swap(true, Release));
    }

    fn post(&self, pieces: u32, turns: u32) {
        self.posted.fetch_add(pieces, Relaxed);
        if self.claim.take(POSTED) {
            self.hold(turns);
        }
    }

    fn poll(&self) {
        if self.claim.take_if_free() {
            self.hold(1);
        }
    }

    /// What the thread does if it has been woken.
    fn serve(&self) {
        if self.bell.swap(false, Acquire) && self.claim.take(1 << 2) {
            self.hold(u32::MAX);
        }
    }
}

/// Runs the callers at once, and then the thread if it is due. No work may be left.
fn contend([a, b, c]: [fn(&Pipeline); 3]) {
    let pipeline = Rc::new(Pipeline::default());
    race(&pipeline, move |it| race(it, move |it| a(it), move |it| b(it)), move |it| c(it));
    pipeline.serve();
    assert_eq!(pipeline.done.get(), pipeline.posted.load(Relaxed));
    assert!(pipeline.claim.take_if_free());
}

#[test]
fn the_holder_cannot_let_go_without_seeing_a_mark() {
    const POST: fn(&Pipeline) = |pipeline| pipeline.post(1, u32::MAX);
    model(3, || contend([POST; 3]));
}

#[test]
fn a_post_that_loses_to_a_poller_is_not_left_behind() {
    model(3, || contend([|pipeline| pipeline.post(1, 1), Pipeline::poll, Pipeline::poll]));
}

#[test]
fn a_caller_that_runs_out_of_turns_leaves_the_rest_to_the_thread() {
    model(3, || {
        contend([|pipeline| pipeline.post(2, 1), |pipeline| pipeline.post(1, 1), Pipeline::serve]);
    });
}
