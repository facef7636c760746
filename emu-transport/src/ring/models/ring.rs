//! The queues and the doorbells.

use std::rc::Rc;

use super::{Plain, model, race};
use crate::ring::{Doorbells, Elastic, Queue, QueueKind};

fn push(queue: &Queue<Plain>, value: u32) -> bool {
    queue.push(0, |cell| cell.set(value)).is_ok()
}

fn pop(queue: &Queue<Plain>) -> Option<u32> {
    queue.pop(0, |cell| cell.get())
}

fn drain(queue: &Queue<Plain>) -> impl Iterator<Item = u32> {
    std::iter::from_fn(|| pop(queue))
}

#[test]
fn racing_producers_pass_each_value_once_and_in_order() {
    model(2, || {
        let queue = Rc::new(Queue::new(3));
        let (_, mut seen) = race(
            &queue,
            |queue| {
                race(
                    queue,
                    |queue| assert!(push(queue, 1) && push(queue, 2)),
                    |queue| assert!(push(queue, 3)),
                )
            },
            |queue| drain(queue).take(2).collect::<Vec<_>>(),
        );
        seen.extend(drain(&queue));
        assert!(matches!(seen[..], [1, 2, 3] | [1, 3, 2] | [3, 1, 2]), "{seen:?}");
    });
}

#[test]
fn racing_consumers_take_each_value_once() {
    model(3, || {
        let queue = Rc::new(Queue::new(2));
        assert!(push(&queue, 1) && push(&queue, 2));
        let (one, other) = race(&queue, |queue| pop(queue), |queue| pop(queue));
        let seen = [one, other, pop(&queue)];
        assert!(matches!(seen, [Some(1), Some(2), None] | [Some(2), Some(1), None]), "{seen:?}");
    });
}

#[test]
fn a_cell_is_reused_only_once_its_reader_has_finished() {
    model(3, || {
        let queue = Rc::new(Queue::new(1));
        let (pushed, mut seen) = race(
            &queue,
            |queue| (1..=3).filter(|&value| push(queue, value)).collect::<Vec<_>>(),
            |queue| (0..2).filter_map(|_| pop(queue)).collect::<Vec<_>>(),
        );
        seen.extend(drain(&queue));
        assert_eq!(seen, pushed);
    });
}

#[test]
fn a_stale_view_of_the_free_cells_takes_none_that_is_in_use() {
    model(2, || {
        let queue = Rc::new(Queue::new(3));
        assert!((0..3).all(|value| push(&queue, value)) && drain(&queue).count() == 3);
        let ((), mut seen) = race(
            &queue,
            |queue| assert!(push(queue, 10)),
            |queue| {
                // This can put the same free cell on top again, over another one.
                assert!(push(queue, 1) && push(queue, 2));
                Vec::from_iter(pop(queue))
            },
        );
        assert!(push(&queue, 3));
        seen.extend(drain(&queue));
        seen.sort_unstable();
        assert_eq!(seen, [1, 2, 3, 10]);
    });
}

#[test]
fn a_batch_arrives_in_order_beside_one_that_is_abandoned() {
    fn stage(queue: &Queue<Plain>, values: [u32; 2], publish: bool) {
        let mut staged = queue.stage();
        values.into_iter().for_each(|value| staged.push(|cell| cell.set(value)).unwrap());
        if publish {
            staged.publish(0);
        }
    }
    model(2, || {
        let queue = Rc::new(Queue::new(4));
        let ((), mut seen) = race(
            &queue,
            |queue| stage(queue, [1, 2], true),
            |queue| {
                stage(queue, [8, 9], false);
                drain(queue).collect::<Vec<_>>()
            },
        );
        seen.extend(drain(&queue));
        assert_eq!(seen, [1, 2]);
    });
}

#[test]
fn a_queue_that_grows_keeps_its_order() {
    model(3, || {
        let queue = Rc::new(Elastic::<Plain>::new(1, None, QueueKind::Receive).unwrap());
        let pop = |queue: &Elastic<Plain>| queue.pop(0, |cell| cell.get());
        let ((), mut seen) = race(
            &queue,
            |queue| {
                queue.push(0, |cell| cell.set(1)).unwrap();
                assert!(queue.resize(2, None).unwrap());
                queue.push(0, |cell| cell.set(2)).unwrap();
            },
            move |queue| (0..2).filter_map(|_| pop(queue)).collect::<Vec<_>>(),
        );
        seen.extend(std::iter::from_fn(|| pop(&queue)));
        assert_eq!(seen, [1, 2]);
    });
}

#[test]
fn each_doorbell_is_answered_once_and_shows_what_was_posted() {
    type Scene = (Doorbells, [Plain; 2]);
    fn ring((doorbells, posts): &Scene, index: usize) {
        posts[index].set(1);
        doorbells.ring(index);
    }
    fn answer((doorbells, posts): &Scene) {
        doorbells.answer(|index| posts[index].set(posts[index].get() + 1));
    }
    model(2, || {
        let scene = Rc::new(Scene::default());
        race(
            &scene,
            |scene| race(scene, |scene| ring(scene, 0), |scene| ring(scene, 1)),
            |scene| answer(scene),
        );
        answer(&scene);
        assert_eq!(scene.1.each_ref().map(Plain::get), [2, 2]);
    });
}
