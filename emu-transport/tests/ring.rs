//! The rings on real atomics and threads. In the crate's unit tests they run on loom's.

use std::thread;

use emu_transport::ring::{Full, Queue};

fn push(queue: &Queue<u32, 2>, lane: usize, value: u32) -> Result<(), Full> {
    queue.push(lane, |cell| *cell = value)
}

#[test]
fn lanes_share_one_exact_capacity() {
    let queue = Queue::new(3);
    for lap in 0..10 {
        for (lane, value) in [(0, lap), (1, 100), (0, lap + 1)] {
            push(&queue, lane, value).unwrap();
        }
        assert_eq!(push(&queue, 1, 0), Err(Full));
        let popped = [0, 0, 0, 1].map(|lane| queue.pop(lane, |cell| *cell));
        assert_eq!(popped, [Some(lap), Some(lap + 1), None, Some(100)]);
    }
}

#[test]
fn staged_values_appear_in_order_or_not_at_all() {
    let queue = Queue::<u32>::new(3);
    for publish in [false, true] {
        let mut staged = queue.stage();
        (1..=3).for_each(|value| staged.push(|cell| *cell = value).unwrap());
        assert_eq!(queue.len(), 0);
        if publish {
            staged.publish(0);
        }
    }
    let popped: Vec<_> = std::iter::from_fn(|| queue.pop(0, |cell| *cell)).collect();
    assert_eq!(popped, [1, 2, 3]);
}

#[test]
fn a_consumer_that_stops_in_mid_call_blocks_no_one() {
    let queue = Queue::new(2);
    push(&queue, 0, 7).unwrap();
    queue.pop(0, |_| {
        for value in 0..10 {
            push(&queue, 0, value).unwrap();
            assert_eq!(queue.pop(0, |cell| *cell), Some(value));
        }
    });
}

#[test]
fn racing_threads_pass_each_value_once_and_in_order() {
    const EACH: u32 = 50_000;
    let queue = &Queue::<u32, 2>::new(8);
    let consume = || {
        let next = || queue.pop(0, |cell| *cell).or_else(|| (thread::yield_now(), None).1);
        std::iter::repeat_with(next).flatten().take(EACH as usize).collect::<Vec<_>>()
    };
    let seen = thread::scope(|scope| {
        for producer in 0..2 {
            scope.spawn(move || {
                for value in (0..EACH).map(|n| 2 * n + producer) {
                    while push(queue, 0, value).is_err() {
                        thread::yield_now();
                    }
                }
            });
        }
        [scope.spawn(consume), scope.spawn(consume)].map(|consumer| consumer.join().unwrap())
    });
    for (values, producer) in seen.iter().flat_map(|values| [(values, 0), (values, 1)]) {
        assert!(values.iter().filter(|value| *value % 2 == producer).is_sorted());
    }
    let mut all = seen.concat();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..2 * EACH));
}
