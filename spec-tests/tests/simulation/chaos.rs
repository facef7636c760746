//! The orderings that chaos provokes, and the ones that it must keep.

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn chaotic_pair(seed: u64) -> (Simulation, Side, Side) {
    let simulation = Simulation::new(seed);
    let [a, b] =
        [(); 2].map(|()| Side::new(&simulation, Host::builder().chaos(true), "", Service::Rc));
    (simulation, a, b)
}

/// Sends each request once the last has its reply, and polls all that it can. Returns whether a post
/// found the send queue full.
fn overflows_send_queue(seed: u64, depth: u32) -> bool {
    let (_simulation, a, b) = chaotic_pair(seed);
    let [cq, replies] = [&a, &b].map(|side| side.context.create_cq(4 * depth + 8).unwrap());
    let mut init = QpInit::new(Service::Rc, &cq);
    init.capacity.max_send_wr = depth;
    let client = a.pd.create_qp(&init).unwrap();
    (init.send_cq, init.recv_cq) = (&replies, &b.receives);
    init.capacity.max_send_wr = 4 * depth;
    let server = b.pd.create_qp(&init).unwrap();
    client.connect(&server.endpoint()).unwrap();
    server.connect(&client.endpoint()).unwrap();
    for _ in 0..depth + 32 {
        client.post_receive(0, &[]).unwrap();
        server.post_receive(0, &[]).unwrap();
        if let Err(error) = client.post_send(&SendRequest::send(1)) {
            assert!(matches!(error, Error::SendQueueFull { .. }));
            // A program that waits for its completion gets it.
            assert_eq!(cq.wait(SECOND).unwrap().wr_id, 1);
            return true;
        }
        b.receives.wait(SECOND).unwrap();
        while server.post_send(&SendRequest::send(0)).is_err() {
            replies.wait(SECOND).unwrap();
        }
        while cq.wait(SECOND).unwrap().kind != CompletionKind::Receive {}
    }
    false
}

#[test]
fn a_reused_send_slot_is_caught_at_any_depth() {
    for depth in [1, 16, 256, 4096] {
        assert!((1..=3).any(|seed| overflows_send_queue(seed, depth)), "depth {depth}");
    }
}

/// What follows a WRITE of data into a region, and tells its owner that the data has come.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Signal {
    FlagInSameRegion,
    FlagInStrictRegion,
    Atomic,
    Receive,
    SendCompletion,
    Read,
}

/// Whether the signal is ever seen ahead of its data.
fn passes_data(chaos: bool, access: Access, signal: Signal) -> bool {
    const LENGTH: usize = 10_000;
    const FLAG: usize = 16_384;
    let simulation = Simulation::new(1);
    let a = Side::new(&simulation, Host::builder(), "", Service::Rc);
    let b = Side::new(&simulation, Host::builder().chaos(chaos), "", Service::Rc);
    connect(&a, &b, &ConnectOptions::default());
    let target = b.pd.register(2 * FLAG, access).unwrap();
    let await_flag = |region: &MemoryRegion, round: u8| {
        while region.to_vec(FLAG..FLAG + 8).unwrap().iter().all(|&byte| byte != round) {
            simulation.run_for(Duration::from_micros(10));
        }
    };
    (1..=30).any(|round: u8| {
        let (data, back) = ([a.memory.sge(..LENGTH)], [a.memory.sge(FLAG..FLAG + LENGTH)]);
        let (flag, word) = ([a.memory.sge(..1)], [a.memory.sge(FLAG..FLAG + 8)]);
        a.memory.write(0, &[round; LENGTH]).unwrap();
        let second = match signal {
            Signal::FlagInStrictRegion => SendRequest::write(2, b.memory.remote(FLAG)).sges(&flag),
            Signal::Atomic => SendRequest::fetch_add(2, target.remote(FLAG), 1).sges(&word),
            Signal::Receive => SendRequest::send(2),
            Signal::Read => SendRequest::read(2, target.remote(0)).sges(&back),
            _ => SendRequest::write(2, target.remote(FLAG)).sges(&flag),
        };
        b.qp.post_receive(0, &[]).unwrap();
        a.qp.post_send(&SendRequest::write(1, target.remote(0)).sges(&data)).unwrap();
        a.qp.post_send(&second).unwrap();
        let complete = || assert!(a.sends.wait(SECOND).unwrap().check().is_ok());
        match signal {
            Signal::FlagInSameRegion | Signal::Atomic => await_flag(&target, round),
            Signal::FlagInStrictRegion => await_flag(&b.memory, round),
            Signal::Receive => drop(b.receives.wait(SECOND).unwrap()),
            Signal::SendCompletion => complete(),
            Signal::Read => {}
        }
        let mut seen = target.to_vec(..LENGTH).unwrap();
        complete();
        if signal != Signal::SendCompletion {
            complete();
        }
        if signal == Signal::Read {
            seen = a.memory.to_vec(FLAG..FLAG + LENGTH).unwrap();
        }
        seen != [round; LENGTH]
    })
}

const RELAXED: Access = Access::FULL.union(Access::RELAXED_ORDERING);

#[test]
fn a_write_passes_another_only_under_chaos_and_in_a_relaxed_region() {
    assert!(passes_data(true, RELAXED, Signal::FlagInSameRegion));
    assert!(!passes_data(false, RELAXED, Signal::FlagInSameRegion));
    assert!(!passes_data(true, Access::FULL, Signal::FlagInSameRegion));
}

#[test]
fn nothing_else_passes_a_relaxed_write() {
    use Signal::*;
    for signal in [FlagInStrictRegion, Atomic, Receive, SendCompletion, Read] {
        assert!(!passes_data(true, RELAXED, signal), "{signal:?}");
    }
}
