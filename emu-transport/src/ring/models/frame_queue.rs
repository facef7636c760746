//! The queue between processes, and its wake-up. Loom fails a model in which a thread sleeps for ever.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use loom::sync::atomic::AtomicU32;
use loom::sync::{Condvar, Mutex};

use super::{Plain, model, race};
use crate::os::futex::Bell;
use crate::ring::frame_queue::{FrameQueue, Head, Sleeper, unconsumed};

/// A futex: the kernel compares the word under a lock that a wake-up takes too.
#[derive(Default)]
struct ModelBell {
    word: AtomicU32,
    lock: Mutex<()>,
    sleepers: Condvar,
}

impl Bell for ModelBell {
    fn rings(&self) -> u32 {
        self.word.load(Acquire)
    }

    fn wait(&self, rings: u32, _: Option<Duration>) {
        let guard = self.lock.lock().unwrap();
        if self.word.load(Relaxed) == rings {
            drop(self.sleepers.wait(guard));
        }
    }

    fn ring(&self) {
        self.word.fetch_add(1, Release);
        let _guard = self.lock.lock().unwrap();
        self.sleepers.notify_all();
    }
}

/// The bell of a sender that dies just before it would ring.
struct Unrung;

impl Bell for Unrung {
    fn rings(&self) -> u32 {
        unreachable!("a sender does not sleep")
    }

    fn wait(&self, _: u32, _: Option<Duration>) {
        unreachable!("a sender does not sleep")
    }

    fn ring(&self) {}
}

/// Each frame is the place of the one before, and a value.
struct Scene {
    queue: FrameQueue,
    bell: ModelBell,
    frames: [[Plain; 2]; 3],
}

impl Scene {
    fn new() -> Rc<Self> {
        let frames = [(); 3].map(|()| [Plain::new(0), Plain::new(0)]);
        Rc::new(Self { queue: FrameQueue::default(), bell: ModelBell::default(), frames })
    }

    fn send(&self, place: u32, value: u32, bell: &impl Bell) -> u32 {
        let [before, cell] = &self.frames[place as usize];
        cell.set(value);
        self.queue.push(place, Head::default(), |place| before.set(place), bell).ticket()
    }

    /// The values that have come, oldest first.
    fn read(&self) -> Vec<u32> {
        let (mut seen, mut values) = (self.queue.consumed(), Vec::new());
        let lost = self.queue.walk(&mut seen, |place| {
            let [before, cell] = &self.frames[place as usize];
            values.insert(0, cell.get());
            Some(before.get())
        });
        assert_eq!(lost, 0);
        self.queue.consume(seen);
        values
    }

    fn sleep_until(&self, wanted: u32) {
        let mut sleeper = Sleeper::default();
        loop {
            sleeper.sleep(&[&self.queue], &self.bell, None, || false);
            if self.read().contains(&wanted) {
                return;
            }
        }
    }
}

#[test]
fn frames_of_two_senders_arrive_once_whole_and_in_each_ones_order() {
    model(3, || {
        let scene = Scene::new();
        let ((), mut values) = race(
            &scene,
            |scene| {
                scene.send(0, 10, &Unrung);
                scene.send(1, 11, &Unrung);
            },
            |scene| {
                scene.send(2, 20, &Unrung);
                scene.read()
            },
        );
        values.extend(scene.read());
        assert_eq!(values.len(), 3);
        values.retain(|&value| value != 20);
        assert_eq!(values, [10, 11]);
    });
}

#[test]
fn a_frame_that_is_consumed_can_be_written_again() {
    model(3, || {
        let scene = Scene::new();
        let send = |scene: &Rc<Scene>| {
            let ticket = scene.send(0, 1, &Unrung);
            let place = unconsumed(ticket, scene.queue.consumed());
            scene.send(place, 2, &Unrung);
        };
        let ((), mut values) = race(&scene, send, |scene| scene.read());
        values.extend(scene.read());
        assert_eq!(values, [1, 2]);
    });
}

#[test]
fn a_sleeper_is_woken_even_if_an_earlier_sender_died_before_it_rang() {
    model(3, || {
        let send = |scene: &Rc<Scene>| {
            scene.send(0, 1, &Unrung);
            scene.send(1, 2, &scene.bell);
        };
        race(&Scene::new(), send, |scene| scene.sleep_until(2));
    });
}

#[test]
fn a_frame_that_races_with_the_end_of_polling_is_seen_by_the_poller_or_wakes_the_sleeper() {
    model(3, || {
        let scene = Scene::new();
        scene.queue.set_masked(true);
        let theirs = scene.clone();
        let thread = loom::thread::spawn(move || theirs.sleep_until(1));
        let stop_polling = |scene: &Rc<Scene>| {
            if scene.queue.set_masked(false) != 0 {
                scene.bell.ring();
            }
        };
        race(&scene, |scene| scene.send(0, 1, &scene.bell), stop_polling);
        thread.join().unwrap();
    });
}
