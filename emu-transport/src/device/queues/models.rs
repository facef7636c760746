//! A completion queue, between its pipelines and a program that is about to sleep.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

use emu_core::types::Qpn;
use emu_core::work::{Completion, CompletionKind};

use crate::device::queues::{Arm, Channel, CompletionQueue, Entry};
use crate::ring::models::{model, race};

struct Scene {
    queue: CompletionQueue,
    channel: Arc<Channel>,
    sleepers: Arc<AtomicU32>,
}

impl Scene {
    fn new() -> Rc<Self> {
        let (channel, sleepers) = (Arc::new(Channel::new().unwrap()), Arc::<AtomicU32>::default());
        let queue = CompletionQueue::new(4, Some(&channel), sleepers.clone(), None, None).unwrap();
        Rc::new(Self { queue, channel, sleepers })
    }

    /// Completes the work with this ID, on the QP with this number.
    fn complete(&self, ring: usize, id: u32) {
        let completion = Completion::new(id.into(), Qpn::new(id), CompletionKind::Send);
        let entry = Entry { completion, releases: None, receive_slot: None, record: None };
        assert!(self.queue.push(ring, entry, false).is_ok());
    }

    fn poll(&self) -> Option<u64> {
        self.queue.pop().map(|completion| completion.wr_id)
    }

    /// Takes the events. The count of sleepers must agree with the arming.
    fn events(&self) -> usize {
        assert_eq!(self.sleepers.load(Relaxed), u32::from(self.queue.arming().is_some()));
        std::iter::from_fn(|| self.channel.next()).count()
    }
}

fn arm_against_a_completion(scene: &Rc<Scene>) {
    let ((), polled) = race(
        scene,
        |scene| scene.complete(0, 1),
        |scene| {
            scene.queue.arm(Arm::Any);
            scene.poll()
        },
    );
    assert!(scene.events() == 1 || polled == Some(1));
}

#[test]
fn a_completion_that_races_an_arming_is_polled_or_raises_the_event() {
    model(4, || arm_against_a_completion(&Scene::new()));
}

#[test]
fn two_pipelines_raise_one_event_for_one_arming() {
    model(3, || {
        let scene = Scene::new();
        scene.queue.arm(Arm::Any);
        race(&scene, |scene| scene.complete(0, 1), |scene| scene.complete(1, 2));
        assert_eq!(scene.events(), 1);
    });
}

#[test]
fn widening_an_arming_loses_no_completion() {
    model(4, || {
        let scene = Scene::new();
        scene.queue.arm(Arm::Solicited);
        arm_against_a_completion(&scene);
    });
}

#[test]
fn a_completion_that_races_a_wait_is_polled_or_wakes_the_waiter() {
    model(4, || {
        let scene = Scene::new();
        let ((), (listener, polled)) = race(
            &scene,
            |scene| scene.complete(0, 1),
            |scene| {
                let (listener, sleeper) = scene.queue.listen();
                // It would be dropped on waking.
                std::mem::forget(sleeper);
                (listener, scene.poll())
            },
        );
        let woken = std::pin::pin!(listener).poll(&mut Context::from_waker(Waker::noop()));
        assert!(woken.is_ready() || polled == Some(1));
    });
}

#[test]
fn taking_out_one_qps_completions_keeps_the_others_in_order() {
    model(2, || {
        let scene = Scene::new();
        (1..=3).for_each(|id| scene.complete(0, id));
        let ((), polled) = race(
            &scene,
            |scene| scene.queue.purge(0, Qpn::new(3)),
            |scene| [scene.poll(), scene.poll()],
        );
        assert_eq!((polled, scene.poll()), ([Some(1), Some(2)], None));
    });
}

#[test]
fn a_completion_that_races_an_arming_raises_one_event_on_a_device_that_looks_back() {
    model(4, || {
        let scene = Scene::new();
        let arm = |scene: &Rc<Scene>| {
            scene.queue.arm(Arm::Any);
            scene.queue.raise_for_earlier_completion();
        };
        race(&scene, |scene| scene.complete(0, 1), arm);
        assert_eq!(scene.events(), 1);
    });
}
