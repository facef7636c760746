//! A thread that stops inside one pipeline holds up nothing but that pipeline's packets.

#![allow(unsafe_code, reason = "only a signal can stop a thread at any instruction")]

use std::os::unix::thread::JoinHandleExt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{self, Wake, Waker};
use std::thread;

use super::*;

/// Holds one thread until it is thawed.
#[derive(Default)]
struct Ice {
    holding: AtomicBool,
    thawing: AtomicBool,
    /// Nothing thawed it in time, as when the test has been waiting for the thread.
    melted: AtomicBool,
}

impl Ice {
    fn hold(&self) {
        self.holding.store(true, SeqCst);
        let start = Instant::now();
        while !self.thawing.swap(false, SeqCst) && !self.melted.load(SeqCst) {
            thread::sleep(Duration::from_micros(200));
            self.melted.store(start.elapsed() > HANG_TIMEOUT, SeqCst);
        }
        self.holding.store(false, SeqCst);
    }

    fn while_it_holds(&self, work: impl FnOnce()) {
        eventually(|| self.holding.load(SeqCst));
        work();
        assert!(!self.melted.load(SeqCst), "a call waited for the frozen thread");
        self.thawing.store(true, SeqCst);
        eventually(|| !self.holding.load(SeqCst));
    }
}

impl Wake for Ice {
    fn wake(self: Arc<Self>) {
        self.hold();
    }
}

fn placed(context: &Context, pipeline: u8, cq: &CompletionQueue) -> QueuePair {
    let pd = context.alloc_pd().unwrap();
    pd.set_udma_mask(1 << pipeline).unwrap();
    let qp = pd.create_qp(&QpInit::new(Service::Rc, cq)).unwrap();
    assert_eq!(qp.udma_index(), pipeline);
    qp
}

/// Connects a QP so that it never times out.
fn connect(qp: &QueuePair, peer: &QueuePair) {
    let mut connection = ConnectOptions::default();
    (connection.timeout, connection.max_rd_atomic, connection.max_dest_rd_atomic) =
        (0, Some(0), Some(0));
    qp.connect_with(&peer.endpoint(), &connection).unwrap();
}

/// A QP on one pipeline that is connected to itself.
fn looped(context: &Context, pipeline: u8, cq: &CompletionQueue) -> QueuePair {
    let qp = placed(context, pipeline, cq);
    connect(&qp, &qp);
    qp
}

/// Posts a SEND and its receive, which make two completions.
fn post(qp: &QueuePair, id: u64) {
    qp.post_receive(id, &[]).unwrap();
    qp.post_send(&SendRequest::send(id)).unwrap();
}

fn reap(cq: &CompletionQueue) -> [u64; 2] {
    let start = Instant::now();
    let next = || {
        assert!(start.elapsed() < HANG_TIMEOUT, "a completion never came");
        cq.poll().unwrap()
    };
    [(); 2].map(|()| std::iter::repeat_with(next).flatten().next().unwrap().check().unwrap().wr_id)
}

fn open() -> Context {
    Host::builder().profile(Profile::Ionic).start().unwrap().open(0).unwrap()
}

#[test]
fn a_thread_frozen_in_a_turn_blocks_no_post_no_poll_and_no_other_pipeline() {
    let (context, ice) = (open(), Arc::<Ice>::default());
    let [trap, cq] = [(); 2].map(|()| context.create_cq(64).unwrap());
    let (bait, stuck, free) =
        (looped(&context, 0, &trap), looped(&context, 0, &cq), looped(&context, 1, &cq));

    // A pipeline wakes a task in the middle of its turn.
    let (mut waiting, waker) = (pin!(trap.next()), Waker::from(ice.clone()));
    assert!(waiting.as_mut().poll(&mut task::Context::from_waker(&waker)).is_pending());
    thread::scope(|scope| {
        scope.spawn(|| post(&bait, 0));
        ice.while_it_holds(|| {
            assert!(trap.poll().unwrap().is_some());
            post(&stuck, 1);
            for id in 2..100 {
                post(&free, id);
                assert_eq!(reap(&cq), [id; 2]);
            }
            cq.arm(Arm::Any).unwrap();
            assert_eq!(cq.poll().unwrap(), None, "the first pipeline is not frozen");
        });
    });
    assert_eq!(reap(&cq), [1; 2]);
}

#[test]
fn the_same_holds_wherever_a_signal_stops_a_busy_thread() {
    static ICE: std::sync::LazyLock<Ice> = std::sync::LazyLock::new(Ice::default);
    static DONE: AtomicBool = AtomicBool::new(false);
    extern "C" fn freeze(_: libc::c_int) {
        ICE.hold();
    }
    std::sync::LazyLock::force(&ICE);
    // SAFETY: the handler only reads the clock, sleeps and uses atomics.
    unsafe { libc::signal(libc::SIGUSR2, freeze as extern "C" fn(_) as libc::sighandler_t) };

    let context = open();
    let [busy_cq, stuck_cq, free_cq] = [(); 3].map(|()| context.create_cq(64).unwrap());
    let (busy, stuck, free) = (
        looped(&context, 0, &busy_cq),
        looped(&context, 0, &stuck_cq),
        looped(&context, 1, &free_cq),
    );
    let worker = thread::spawn(move || {
        while !DONE.load(SeqCst) {
            post(&busy, 0);
            reap(&busy_cq);
        }
    });
    for id in 0..200 {
        // SAFETY: the thread has not been joined.
        assert_eq!(unsafe { libc::pthread_kill(worker.as_pthread_t(), libc::SIGUSR2) }, 0);
        ICE.while_it_holds(|| {
            assert_eq!(stuck_cq.poll().unwrap(), None);
            post(&stuck, id);
            post(&free, id);
            assert_eq!(reap(&free_cq), [id; 2]);
        });
        assert_eq!(reap(&stuck_cq), [id; 2]);
    }
    DONE.store(true, SeqCst);
    worker.join().unwrap();
}

#[test]
fn an_arming_that_chaos_delays_outlasts_a_paused_thread_but_not_a_frozen_one() {
    // This seed delays the first and the third arming.
    let host = Host::builder().profile(Profile::Ionic).chaos(true).seed(4).start().unwrap();
    let (context, ice) = (host.open(0).unwrap(), Arc::<Ice>::default());
    let channel = context.create_channel().unwrap();
    let [idle, cq] = [(); 2].map(|()| context.create_cq_on(64, &channel).unwrap());
    let (trap, pd) = (context.create_cq(64).unwrap(), context.alloc_pd().unwrap());
    let bait = looped(&context, 0, &trap);
    let (sender, peer) = (placed(&context, 1, &cq), placed(&context, 0, &idle));
    connect(&sender, &peer);
    connect(&peer, &sender);
    peer.post_receive(0, &[]).unwrap();

    let (mut waiting, waker) = (pin!(trap.next()), Waker::from(ice.clone()));
    assert!(waiting.as_mut().poll(&mut task::Context::from_waker(&waker)).is_pending());
    thread::scope(|scope| {
        scope.spawn(|| post(&bait, 0));
        ice.while_it_holds(|| {
            // A registration waits for every pipeline, and holds the context's lock meanwhile.
            let registering = scope.spawn(|| drop(pd.register(1, Access::FULL).unwrap()));
            thread::sleep(Duration::from_millis(100));
            let start = Instant::now();
            (0..2).for_each(|_| idle.arm(Arm::Solicited).unwrap());
            assert!(start.elapsed() >= Duration::from_secs(1), "no arming waited");
            assert!(!registering.is_finished(), "the arming waited for the registration");
            sender.post_send(&SendRequest::send(1)).unwrap();
            scope.spawn(|| cq.arm(Arm::Any).unwrap());
            // Longer than any delay that chaos chooses.
            thread::sleep(Duration::from_millis(100));
        });
    });
    assert_eq!(cq.wait(HANG_TIMEOUT).unwrap().wr_id, 1);
    assert_eq!(channel.poll_event(), None, "the completion came after the arming");
}

/// A sender remembers how far its receiver had read when it last looked.
#[test]
fn a_sender_that_was_idle_for_long_sees_that_its_receiver_is_full() {
    let (host, ice) = (Host::start().unwrap(), Arc::<Ice>::default());
    let context = host.open(0).unwrap();
    let [trap, cq] = [(); 2].map(|()| context.create_cq(64).unwrap());
    let (bait, receiver) = (looped(&context, 0, &trap), context.alloc_pd().unwrap());
    receiver.set_udma_mask(1).unwrap();
    let [(idle, _idle_peer), (busy, _busy_peer)] = [(); 2].map(|()| {
        let sender = Side::new(&host, Service::Uc);
        let peer = receiver.create_qp(&QpInit::new(Service::Uc, &cq)).unwrap();
        sender.qp.connect(&peer.endpoint()).and(peer.connect(&sender.qp.endpoint())).unwrap();
        (sender, peer)
    });
    let write = || SendRequest::write(0, RemoteAddress::default());
    idle.perform(write());
    (0..70_000).for_each(|_| _ = busy.perform(write()));
    eventually(|| idle.count(Counter::PacketsReceived) == 70_001);

    // How many requests leave before the sender has to wait.
    let fill = |side: &Side| {
        let pauses = side.count(Counter::Pauses);
        let leaves = |_: &u32| {
            side.qp.post_send(&write()).unwrap();
            while side.cq.poll().unwrap().is_none() && side.count(Counter::Pauses) == pauses {}
            side.count(Counter::Pauses) == pauses
        };
        (0..).take_while(leaves).count()
    };
    let (mut waiting, waker) = (pin!(trap.next()), Waker::from(ice.clone()));
    assert!(waiting.as_mut().poll(&mut task::Context::from_waker(&waker)).is_pending());
    let mut sent = [0; 2];
    thread::scope(|scope| {
        scope.spawn(|| post(&bait, 0));
        ice.while_it_holds(|| sent = [fill(&busy), fill(&idle)]);
    });
    assert!(sent[0] > 2000 && sent[1] <= 1, "{sent:?}");
}
