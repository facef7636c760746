//! A pipeline: a set of QPs, a link, and one atomic claim that decides who runs them.
//!
//! Whoever is there does the work. A thread that posts or polls runs the engine if it wins
//! the claim. If not, it leaves a mark, and the holder cannot let go without seeing that mark.

mod ack_delay;
mod chaos;
mod control;
mod dma;
mod drop_reasons;
mod egress;
mod engine;
mod explain;
mod follow;
mod gro;
mod ingress;
mod late_receives;
mod overflows;
mod peer_windows;
mod poll_mode;
mod publish;
mod qp_context;
mod qp_table;
mod qps;
mod responder_resources;
mod schedule;
mod timers;

use std::cell::UnsafeCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crossbeam_channel::{Receiver, Sender};
use emu_core::memory::RegionTable;
use emu_core::types::Qpn;

use super::context::Health;
use super::host_client::PipelineLease;
use super::runtime::{ProgressThread, Runtime, Settings};
use super::trace::Tracer;
use crate::os::fork::Generation;
use crate::os::signals::Deferral;
use crate::ring::{Claim, Doorbells};
use crate::shared::ranges::{RANGE_BITS, index_of};
use crate::shared::view::HostView;
pub(crate) use chaos::{arming_delay, await_landing};
pub(crate) use dma::checksum;
pub(crate) use drop_reasons::report_stray;
use engine::Engine;
pub(crate) use qp_context::XrcSrqs;

const _: () = assert!(Doorbells::COUNT == 1 << RANGE_BITS);

/// A doorbell has rung.
const POSTED: u32 = 1 << 1;
/// A command is waiting.
const COMMANDED: u32 = 1 << 2;
/// Packets may be waiting.
const ARRIVED: u32 = 1 << 3;
/// The holder will be back at once.
const ATTENDED: u32 = 1 << 4;

/// The holder is the program's own thread.
const CALLER: u32 = 1 << 5;

/// The turns that a caller takes before it leaves the rest to the progress thread.
const CALLER_TURNS: u32 = 4;
/// The posts of a stream that are sent together.
const STREAM: u32 = 48;

/// How often a thread that waits for the last packets to leave looks again.
pub(crate) const EXIT_POLL_INTERVAL: std::time::Duration = std::time::Duration::from_micros(50);

/// What a new pipeline gets from its context.
pub(crate) struct PipelineConfig {
    pub view: Arc<HostView>,
    /// The device's place among its host's.
    pub index: usize,
    pub runtime: Arc<dyn Runtime>,
    pub regions: RegionTable,
    pub srqs: XrcSrqs,
    pub health: Arc<Health>,
}

/// Who is taking a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    /// A thread of the program, in a post or a poll.
    Caller,
    /// The progress thread.
    Thread,
    /// The progress thread, which will take another turn before it sleeps.
    BusyThread,
}

type Command = Box<dyn FnOnce(&mut Engine) + Send>;

/// What callers tell the engine without holding the claim, and what it tells them.
#[derive(Default)]
struct CallerState {
    doorbells: Doorbells,
    /// Counts posts and empty polls.
    visits: AtomicU32,
    /// That count when a packet last came or went.
    visits_at_traffic: AtomicU32,
    /// No packet has come or gone for so long that a spinning program should let others have its core.
    is_quiet: AtomicBool,
    /// Counts the turns, if the host asks for delays.
    turns: AtomicU32,
    /// Counts the turns that read a packet.
    reads: AtomicU32,
    /// A poll has found another thread in the middle of a turn.
    poll_was_shut_out: AtomicBool,
    /// Arriving packets do not wake the progress thread, since a poller is reading them.
    poll_mode: AtomicBool,
    /// The process is about to end, and waits for the last packets to leave.
    is_exiting: AtomicBool,
    /// Counts the turns that have worked on that.
    exit_steps: AtomicU32,
}

impl CallerState {
    /// Racing callers may lose counts, which only delays a guess.
    fn visit(&self) -> u32 {
        let count = self.visits.load(Relaxed).wrapping_add(1);
        self.visits.store(count, Relaxed);
        count
    }
}

/// One of a device's pipelines, within one context.
pub struct Pipeline {
    claim: Claim,
    engine: UnsafeCell<Engine>,
    callers: Arc<CallerState>,
    commands: (Sender<Command>, Receiver<Command>),
    progress_thread: Arc<dyn ProgressThread>,
    runtime: Arc<dyn Runtime>,
    settings: Settings,
    lane: usize,
    generation: Generation,
    pub(super) tracer: Tracer,
}

#[allow(unsafe_code, reason = "the claim guards the engine")]
// SAFETY: the engine is `Send`, and only the holder of the claim touches it.
unsafe impl Sync for Pipeline {}

impl Pipeline {
    pub(crate) fn start(lease: PipelineLease, config: PipelineConfig) -> io::Result<Arc<Self>> {
        let callers = Arc::new(CallerState::default());
        let pipeline = Arc::new(Self {
            claim: Claim::default(),
            commands: crossbeam_channel::unbounded(),
            progress_thread: lease.progress_thread.clone(),
            runtime: config.runtime.clone(),
            settings: config.runtime.settings(),
            lane: lease.socket_states.lane(),
            generation: Generation::current(),
            tracer: Tracer::new(lease.recorder.clone(), &config.view.device(config.index)),
            engine: UnsafeCell::new(Engine::new(lease, callers.clone(), config)),
            callers,
        });
        pipeline.progress_thread.clone().start(pipeline.clone())?;
        Ok(pipeline)
    }

    /// Which of its device's pipelines it is.
    pub fn lane(&self) -> usize {
        self.lane
    }

    /// Whether it belongs to an ancestor of this process. If so, nothing else may be called.
    pub fn is_inherited(&self) -> bool {
        self.generation.is_inherited()
    }

    /// Announces posted work on a QP. `streaming` says that it is short, and that the program is
    /// far ahead of its completions.
    pub fn ring(&self, qpn: Qpn, streaming: bool) {
        self.callers.doorbells.ring(index_of(qpn));
        let since_traffic =
            self.callers.visit().wrapping_sub(self.callers.visits_at_traffic.load(Relaxed));
        // Handing packets over costs as much as making many short ones, so those of a stream wait for more.
        // Such a program will be back to post or poll; if it is not, the tick comes.
        if !(streaming && since_traffic < STREAM && self.callers.poll_mode.load(Relaxed)) {
            self.run(POSTED, CALLER_TURNS);
        }
    }

    /// Looks for packets, for a caller that found its completion queue empty.
    /// Returns false if the caller has spun for so long that it should give way.
    pub fn poll(&self) -> bool {
        if !self.settings.polling {
            return true;
        }
        self.callers.visit();
        let _deferral = Deferral::begin();
        // A poller will be back, so it leaves no mark: that would keep the holder for ever.
        let claimed = self.claim.take_if_free();
        if claimed {
            self.hold(ARRIVED | CALLER, CALLER_TURNS);
        } else {
            self.callers.poll_was_shut_out.store(true, Relaxed);
        }
        claimed && !self.callers.is_quiet.load(Relaxed)
    }

    /// Has packets wake the progress thread again, for a caller that is about to sleep.
    pub fn leave_poll_mode(&self) {
        if self.callers.poll_mode.load(Relaxed) {
            self.take_turn();
        }
    }

    /// Has the caller run the engine, or else leaves a mark for the holder.
    fn take_turn(&self) {
        self.run(ARRIVED, CALLER_TURNS);
    }

    /// How many turns have begun, under chaos.
    fn turns(&self) -> u32 {
        self.callers.turns.load(Relaxed)
    }

    /// Has the progress thread take a turn, as when the host has changed something. Returns false if it never will.
    pub(crate) fn wake(&self) -> bool {
        self.progress_thread.wake()
    }

    /// The progress thread's call: runs until there is nothing to do, or leaves that to the holder.
    /// `attended` promises a later call without it, for which ACKs of WRITEs may wait.
    pub(crate) fn serve(&self, attended: bool) {
        if self.claim.take(ARRIVED) {
            self.hold(if attended { ATTENDED } else { 0 }, u32::MAX);
        }
    }

    /// How often the engine has had packets to read, and whether a caller is now reading them.
    pub(crate) fn activity(&self) -> (u32, bool) {
        (self.callers.reads.load(Relaxed), self.callers.poll_mode.load(Relaxed))
    }

    /// Has the engine run `command`, and waits for its result. There is none if it panicked.
    fn call<R: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Engine) -> R + Send + 'static,
    ) -> Option<R> {
        let (reply, result) = crossbeam_channel::bounded(1);
        let command = move |engine: &mut Engine| {
            let _ = reply.send(engine.obey(command));
        };
        self.commands.0.send(Box::new(command)).ok()?;
        self.run(COMMANDED, CALLER_TURNS);
        result.recv().ok()
    }

    fn run(&self, marks: u32, turns: u32) {
        let _deferral = Deferral::begin();
        if self.claim.take(marks) {
            self.hold(CALLER, turns);
        }
    }

    /// Runs the engine under the claim, and lets go.
    fn hold(&self, mut marks: u32, turns: u32) {
        let turn = |left| {
            let more = self.turn(marks | left);
            marks &= ATTENDED | CALLER;
            // In polling mode the program is about to come back for the rest.
            more && !self.callers.poll_mode.load(Relaxed)
        };
        self.claim.hold(turns, turn, || _ = self.progress_thread.wake());
    }

    #[allow(unsafe_code, reason = "the claim guards the engine")]
    fn turn(&self, marks: u32) -> bool {
        // SAFETY: only `hold` calls this, and it has the claim.
        let engine = unsafe { &mut *self.engine.get() };
        let turn = catch_unwind(AssertUnwindSafe(|| {
            engine.follow_others();
            if marks & COMMANDED != 0 {
                self.commands.1.try_iter().for_each(|command| command(engine));
            }
            let holder = match marks & (CALLER | ATTENDED) {
                0 => Holder::Thread,
                ATTENDED => Holder::BusyThread,
                _ => Holder::Caller,
            };
            let more = engine.turn(marks & ARRIVED != 0, holder);
            if self.callers.is_exiting.load(Relaxed) {
                engine.prepare_for_exit();
            }
            more
        }));
        // A bug of ours must look like a broken device, and leave no caller waiting.
        turn.unwrap_or_else(|_| {
            let _ = catch_unwind(AssertUnwindSafe(|| engine.break_down()));
            self.callers.is_exiting.store(false, Relaxed);
            if !self.commands.1.is_empty() {
                self.claim.mark(COMMANDED);
            }
            false
        })
    }
}
