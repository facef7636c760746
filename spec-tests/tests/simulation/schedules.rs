//! Random work in both directions under random faults, against a plain model.
//!
//! `PROPTEST_CASES=100000` runs more. A failure shrinks, and prints its schedule with its seed.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A side's memory has the area that its peer works on, a slot for each of its own requests, and
/// a slot for each of its receives.
const AREA: usize = 4096;
const SLOT: usize = 3000;
const MOST: usize = 24;

fn request_slot(index: usize) -> usize {
    AREA + index * SLOT
}

fn receive_slot(index: usize) -> usize {
    request_slot(MOST + index)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Send,
    Write,
    WriteImmediate,
    Read,
    Add,
    Swap,
}

#[derive(Clone, Copy, Debug)]
struct Work {
    op: Op,
    offset: usize,
    length: usize,
    /// Microseconds before it is posted.
    pause: u64,
    /// How many times its side polls in vain just before.
    polls: u8,
}

#[derive(Clone, Debug)]
struct Direction {
    work: Vec<Work>,
    /// In percent: drop, duplicate, reorder, corrupt, ecn, delay.
    faults: [u8; 6],
    /// How many of the receives that it needs are there from the start.
    early_receives: usize,
}

#[derive(Clone, Debug)]
struct Schedule {
    seed: u64,
    directions: [Direction; 2],
    mtu: usize,
    first_psn: u32,
    timeout: u8,
    retry_cnt: u8,
    rnr_retry: u8,
    fetches: u8,
}

fn schedule() -> impl Strategy<Value = Schedule> {
    let op = prop::sample::select(
        &[Op::Send, Op::Write, Op::WriteImmediate, Op::Read, Op::Add, Op::Swap][..],
    );
    let length = prop_oneof![0..=SLOT, (0..8usize).prop_map(|packets| 256 * packets), 0..9usize];
    let work = (
        op,
        0..=AREA - SLOT,
        length,
        prop_oneof![4 => Just(0), 1 => 0..300u64],
        prop_oneof![2 => Just(0), 1 => 1..40u8],
    );
    let work = work.prop_map(|(op, offset, length, pause, polls)| match op {
        Op::Add | Op::Swap => Work { op, offset: offset % 32 / 8 * 8, length: 8, pause, polls },
        _ => Work { op, offset, length, pause, polls },
    });
    let faults = prop::array::uniform6(prop_oneof![3 => Just(0), 3 => 1..8u8, 1 => 8..40u8]);
    let direction = (prop::collection::vec(work, 0..=MOST), faults, 0..=MOST);
    let direction = direction.prop_map(|(work, faults, early_receives)| Direction {
        work,
        faults,
        early_receives,
    });
    let counts = || prop_oneof![4 => Just(7), 1 => 0..7u8];
    (
        any::<u64>(),
        prop::array::uniform2(direction),
        0..4usize,
        0xff_ff80..=0x100_0010u32,
        6..15u8,
        counts(),
        counts(),
        1..5u8,
    )
        .prop_map(
            |(seed, directions, mtu, first_psn, timeout, retry_cnt, rnr_retry, fetches)| Schedule {
                seed,
                directions,
                mtu,
                first_psn,
                timeout,
                retry_cnt,
                rnr_retry,
                fetches,
            },
        )
}

impl Work {
    fn takes_receive(&self) -> bool {
        matches!(self.op, Op::Send | Op::WriteImmediate)
    }

    /// Does it to the peer's area, and returns what the request's own slot then holds.
    fn model(&self, index: usize, area: &mut [u8]) -> Vec<u8> {
        let (place, data) =
            (&mut area[self.offset..][..self.length], pattern(index as u32 + 1, self.length));
        let old = place.to_vec();
        let word = || u64::from_ne_bytes(old[..].try_into().unwrap());
        match self.op {
            Op::Write | Op::WriteImmediate => place.copy_from_slice(&data),
            Op::Add => place.copy_from_slice(&word().wrapping_add(1 << index).to_ne_bytes()),
            Op::Swap if word() == 0 => place.copy_from_slice(&(index as u64 + 1).to_ne_bytes()),
            _ => {}
        }
        if matches!(self.op, Op::Read | Op::Add | Op::Swap) { old } else { data }
    }

    fn post(&self, index: usize, side: &Side, peer: &Side) {
        let (id, remote, slot) =
            (index as u64, peer.memory.remote(self.offset), request_slot(index));
        side.memory.write(slot, &pattern(index as u32 + 1, self.length)).unwrap();
        // A READ that is repeated would otherwise see what was stored after it.
        let request = match self.op {
            Op::Send => SendRequest::send(id).immediate(index as u32),
            Op::Write => SendRequest::write(id, remote).fence(),
            Op::WriteImmediate => SendRequest::write(id, remote).immediate(index as u32).fence(),
            Op::Read => SendRequest::read(id, remote),
            Op::Add => SendRequest::fetch_add(id, remote, 1 << index).fence(),
            Op::Swap => SendRequest::compare_swap(id, remote, 0, index as u64 + 1).fence(),
        };
        let split = slot + self.length / 3;
        side.qp
            .post_send(
                &request.sges(&[
                    side.memory.sge(slot..split),
                    side.memory.sge(split..slot + self.length),
                ]),
            )
            .unwrap();
    }
}

fn run(schedule: &Schedule, simulation: SimulationBuilder) {
    let simulation = simulation.seed(schedule.seed).start();
    let sides = schedule.directions.each_ref().map(|direction| {
        let actions = ["drop", "duplicate", "reorder", "corrupt", "ecn", "delay=90us"]
            .iter()
            .zip(direction.faults);
        let rules: Vec<_> = actions
            .filter(|(_, percent)| *percent > 0)
            .map(|(action, percent)| format!("{action},chance={percent}%"))
            .collect();
        // Nothing below may depend on a friendly device.
        let host = Host::builder().chaos(schedule.seed.is_multiple_of(3));
        Side::new(&simulation, host, &rules.join(" "), Service::Rc)
    });
    let mut with = ConnectOptions::default();
    (with.path_mtu, with.sq_psn, with.timeout) =
        (Some(Mtu::ALL[schedule.mtu]), Some(Psn::new(schedule.first_psn)), schedule.timeout);
    (with.retry_cnt, with.rnr_retry, with.min_rnr_timer) =
        (schedule.retry_cnt, schedule.rnr_retry, 8);
    (with.max_rd_atomic, with.max_dest_rd_atomic) =
        (Some(schedule.fetches), Some(schedule.fetches));
    connect(&sides[0], &sides[1], &with);

    let ends = |from: usize| (&schedule.directions[from], &sides[from], &sides[1 - from]);
    let receive = |side: &Side, index| {
        side.qp
            .post_receive(
                index as u64,
                &[side.memory.sge(receive_slot(index)..receive_slot(index + 1))],
            )
            .unwrap()
    };
    for (direction, _, peer) in [0, 1].map(ends) {
        (0..direction.early_receives).for_each(|index| receive(peer, index));
    }
    let idle_cqs = sides.each_ref().map(|side| side.context.create_cq(1).unwrap());
    for index in 0..MOST {
        for ((direction, side, peer), idle_cq) in [0, 1].map(ends).into_iter().zip(&idle_cqs) {
            if let Some(work) = direction.work.get(index) {
                simulation.run_for(Duration::from_micros(work.pause));
                // With real settings, a caller that keeps polling does the pipeline's work, and holds its ACKs back.
                for _ in 0..work.polls {
                    assert!(idle_cq.poll().unwrap().is_none());
                }
                work.post(index, side, peer);
            }
        }
    }
    simulation.run_for(Duration::from_micros(400));
    for (direction, _, peer) in [0, 1].map(ends) {
        (direction.early_receives..MOST).for_each(|index| receive(peer, index));
    }
    simulation.run_for(Duration::from_secs(1000));
    for (direction, side, peer) in [0, 1].map(ends) {
        judge(schedule, direction, side, peer);
    }
}

fn judge(schedule: &Schedule, direction: &Direction, side: &Side, peer: &Side) {
    let drain = |cq: &CompletionQueue| {
        std::iter::from_fn(|| cq.wait(Duration::ZERO).ok()).collect::<Vec<_>>()
    };
    let (work, sends) = (&direction.work, drain(&side.sends));
    assert!(
        sends.iter().map(|send| send.wr_id).eq(0..work.len() as u64),
        "each request completes once, in order"
    );
    let done = sends.iter().take_while(|send| send.failure.is_none()).count();
    if let Some(failed) = sends.get(done) {
        let needed = work.iter().filter(|work| work.takes_receive()).count();
        let harmed = side.count(Counter::Faults) + peer.count(Counter::Faults) > 0
            || peer.qp.state() == QpState::Error;
        let retries = [Counter::AckTimeouts, Counter::SequenceNaks, Counter::ImpliedNaks]
            .map(|counter| side.count(counter));
        match failed.status() {
            Status::RetryExceeded => {
                assert!(harmed && retries.iter().sum::<u64>() > schedule.retry_cnt.into())
            }
            Status::RnrRetryExceeded => assert!(
                schedule.rnr_retry < 7
                    && direction.early_receives < needed
                    && work[done].takes_receive()
            ),
            _ => panic!("no fault can cause {failed:?}"),
        }
        assert!(sends[done + 1..].iter().all(|send| send.status() == Status::Flushed));
    }

    let mut area = vec![0; AREA];
    for (index, work) in work[..done].iter().enumerate() {
        let expected = work.model(index, &mut area);
        assert!(
            side.memory.to_vec(request_slot(index)..request_slot(index) + work.length).unwrap()
                == expected,
            "the slot of request {index}"
        );
    }
    // Requests behind a failure may have run, in order, and the last of them only in part.
    let found = peer.memory.to_vec(..AREA).unwrap();
    let matches = |area: &mut Vec<u8>, index: usize| {
        let before = area.clone();
        work[index].model(index, area);
        let whole_words = !matches!(work[index].op, Op::Add | Op::Swap) || found == *area;
        whole_words
            && found
                .iter()
                .zip(before.iter().zip(&*area))
                .all(|(found, (before, after))| found == before || found == after)
    };
    assert!(
        found == area || (done..work.len()).any(|index| matches(&mut area, index)),
        "the peer's memory"
    );

    let receives: Vec<_> =
        drain(&peer.receives).into_iter().take_while(|receive| receive.failure.is_none()).collect();
    let senders: Vec<_> =
        work.iter().enumerate().filter(|(_, work)| work.takes_receive()).collect();
    assert!(
        (senders.iter().filter(|(index, _)| *index < done).count()..=senders.len())
            .contains(&receives.len())
    );
    for (slot, (receive, (index, work))) in receives.iter().zip(senders).enumerate() {
        assert_eq!(
            (receive.wr_id, receive.immediate, receive.byte_len as usize),
            (slot as u64, Some(index as u32), work.length)
        );
        let stored =
            peer.memory.to_vec(receive_slot(slot)..receive_slot(slot) + work.length).unwrap();
        assert!(
            work.op != Op::Send || stored == pattern(index as u32 + 1, work.length),
            "receive {slot}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4791), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn work_is_done_once_in_order_or_fails_for_a_true_reason(schedule in schedule()) {
        run(&schedule, Simulation::builder());
    }

    #[test]
    fn so_it_is_with_the_settings_of_a_real_host(schedule in schedule()) {
        run(&schedule, Simulation::builder().real_settings());
    }

    #[test]
    fn so_it_is_with_the_window_between_real_hosts(schedule in schedule(), window in 1..40u32) {
        run(&schedule, Simulation::builder().real_settings().window(window));
    }
}
