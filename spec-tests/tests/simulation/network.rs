//! The virtual clock and the links.

use super::*;

#[test]
fn a_round_trip_takes_two_delays_and_the_time_to_send_its_bytes() {
    let simulation = Simulation::builder().delay(Duration::from_millis(3)).rate(8_000_000).start();
    let (a, b) = pair(&simulation, ["", ""]);
    a.qp.post_send(&SendRequest::write(1, b.memory.remote(0)).sges(&[a.memory.sge(..4 * 4096)]))
        .unwrap();
    a.sends.wait(Duration::MAX).unwrap().check().unwrap();
    // A byte takes 1 µs. Each packet has 16 of BTH and ICRC, the first a RETH, and the ACK an AETH.
    assert_eq!(simulation.now(), Duration::from_micros(6000 + 4 * (4096 + 16) + 16 + 20));
}

#[test]
fn an_empty_poll_moves_the_clock_and_a_hopeless_wait_fails() {
    let simulation = Simulation::new(0);
    let (a, b) = pair(&simulation, ["", ""]);
    b.qp.post_receive(1, &[]).unwrap();
    a.qp.post_send(&SendRequest::send(2)).unwrap();
    assert!(matches!(a.sends.wait(Duration::from_micros(1)), Err(Error::TimedOut)));
    assert_eq!(simulation.now(), Duration::from_micros(1));
    assert_eq!((0..5).find_map(|_| a.sends.poll().unwrap()).unwrap().wr_id, 2);

    let done = simulation.now();
    assert!(matches!(a.sends.wait(Duration::MAX), Err(Error::Stalled)));
    assert!(matches!(a.sends.wait(Duration::from_secs(1)), Err(Error::TimedOut)));
    assert_eq!(simulation.now(), done + Duration::from_secs(1));
}

#[tokio::test]
async fn many_hosts_pass_a_message_round_and_can_be_awaited() {
    let simulation = Simulation::new(0);
    let pairs: Vec<_> = (0..50).map(|_| pair(&simulation, ["", ""])).collect();
    for (a, b) in &pairs {
        b.qp.post_receive(0, &[]).unwrap();
        a.qp.post_send(&SendRequest::send(0)).unwrap();
        b.receives.next().await.unwrap().check().unwrap();
    }
    assert_eq!(simulation.now(), 50 * Duration::from_nanos(1002));
}

#[test]
fn one_seed_gives_one_capture_byte_for_byte() {
    let capture = |seed| {
        let simulation = Simulation::builder().seed(seed).capture().start();
        let rules = "drop=5% duplicate=5% reorder=5% corrupt=5% ecn=5% delay=20us,chance=5%";
        let (a, b) = pair(&simulation, [rules, rules]);
        for request in
            [SendRequest::write(1, b.memory.remote(0)), SendRequest::read(2, b.memory.remote(0))]
        {
            a.qp.post_send(&request.sges(&[a.memory.sge(..)])).unwrap();
            a.sends.wait(Duration::MAX).unwrap().check().unwrap();
        }
        let mut bytes = Vec::new();
        simulation.write_capture(&mut bytes).unwrap();
        bytes
    };
    assert!(capture(1).len() > 2 << 18 && capture(1) == capture(1) && capture(1) != capture(2));
}

#[test]
fn a_host_that_is_shut_down_fails_its_own_work_and_its_peers() {
    let simulation = Simulation::new(0);
    let (host, b) =
        (simulation.add_host().unwrap(), Side::new(&simulation, Host::builder(), "", Service::Rc));
    let context = host.open(0).unwrap();
    let qp = context
        .alloc_pd()
        .unwrap()
        .create_qp(&QpInit::new(Service::Rc, &context.create_cq(1).unwrap()))
        .unwrap();
    qp.connect(&b.qp.endpoint()).unwrap();
    b.qp.connect(&qp.endpoint()).unwrap();
    host.shut_down().unwrap();
    assert_eq!((context.poll_event(), qp.state()), (Some(AsyncEvent::DeviceFatal), QpState::Error));
    b.qp.post_send(&SendRequest::send(1)).unwrap();
    assert_eq!(b.sends.wait(Duration::MAX).unwrap().status(), Status::RetryExceeded);
    Host::builder()
        .address(host.address())
        .start_in(&simulation)
        .expect("the address is free again");
}

#[test]
fn an_armed_connection_loses_nothing_when_its_first_path_dies() {
    let simulation = Simulation::new(0);
    let [a, b] = [(); 2].map(|()| {
        Side::new(&simulation, Host::builder().ports(2), "drop,port=1,time=30us..", Service::Rc)
    });
    connect(&a, &b, &ConnectOptions::default());
    for (side, peer) in [(&a, &b), (&b, &a)] {
        let mut path = AddressVector::new(peer.context.gid(2, 0).unwrap().unwrap().gid);
        path.port = 2;
        side.qp
            .modify(
                &QpChange::default()
                    .alternate(AlternatePath::new(path, 14))
                    .path_mig_state(MigrationState::Rearm),
            )
            .unwrap();
    }
    for wr_id in 0..20 {
        a.memory.write(0, &pattern(wr_id as u32, 50_000)).unwrap();
        b.qp.post_receive(wr_id, &[b.memory.sge(..)]).unwrap();
        a.qp.post_send(&SendRequest::send(wr_id).sges(&[a.memory.sge(..50_000)])).unwrap();
        a.sends.wait(Duration::MAX).unwrap().check().unwrap();
        assert_eq!(b.receives.poll().unwrap().unwrap().wr_id, wr_id);
        assert!(b.memory.to_vec(..50_000).unwrap() == pattern(wr_id as u32, 50_000));
    }
    for side in [&a, &b] {
        assert_eq!(
            conformance::take_events(&side.context),
            [AsyncEvent::Qp(side.qp.qpn(), QpEvent::PathMigrated)]
        );
    }
}

#[tokio::test]
async fn a_task_that_awaits_lets_another_post_and_stalls_only_if_none_does() {
    let simulation = Simulation::new(0);
    let (a, b) = pair(&simulation, ["", ""]);
    b.qp.post_receive(1, &[]).unwrap();
    let (received, posted) =
        tokio::join!(b.receives.next(), async { a.qp.post_send(&SendRequest::send(2)) });
    assert!(posted.is_ok() && received.unwrap().wr_id == 1);
    assert!(matches!(b.receives.next().await, Err(Error::Stalled)));
}

#[test]
fn a_peer_has_the_ip_version_of_the_qp_that_it_faces() {
    let simulation = Simulation::new(0);
    let side = Side::new(
        &simulation,
        Host::builder().address("fd77::1".parse().unwrap()),
        "",
        Service::Rc,
    );
    let peer = conformance::Peer::facing(&simulation, &side.qp).unwrap();
    side.qp.connect(&peer.endpoint(Psn::new(0))).unwrap();
    peer.send(conformance::Packet::new(Operation::WriteOnly, 0));
    assert_eq!(peer.receive(Duration::from_secs(1)).unwrap().1.operation, Operation::Ack);
}

/// `count` QPs that each WRITE 16 packets to one peer. Returns the requester's side, and their completions.
fn crowd(simulation: &Simulation, rules: &str, count: usize) -> (Side, Vec<Completion>) {
    let (a, b) = pair(simulation, [rules, ""]);
    let cq = a.context.create_cq(count as u32).unwrap();
    let qps: Vec<_> = (0..count)
        .map(|_| {
            let near = a.pd.create_qp(&QpInit::new(Service::Rc, &cq)).unwrap();
            let far = b.pd.create_qp(&QpInit::new(Service::Rc, &b.sends)).unwrap();
            near.connect(&far.endpoint()).and(far.connect(&near.endpoint())).unwrap();
            (near, far)
        })
        .collect();
    let sges = [a.memory.sge(..1 << 16)];
    for (qp, _) in &qps {
        qp.post_send(&SendRequest::write(0, b.memory.remote(0)).sges(&sges)).unwrap();
    }
    // No ACK can be back yet.
    simulation.run_for(Duration::from_micros(100));
    assert_eq!(a.count(Counter::PacketsSent), 2 * 64, "each of the two pipelines has one window");
    (a, qps.iter().map(|_| cq.wait(Duration::MAX).unwrap()).collect())
}

#[test]
fn a_crowd_of_qps_shares_one_window_and_spends_no_retry_while_it_waits() {
    // The last QP waits for many times its retry budget.
    let simulation = Simulation::builder().delay(Duration::from_millis(10)).window(64).start();
    let (a, completions) = crowd(&simulation, "", 400);
    assert!(completions.iter().all(|completion| completion.status() == Status::Success));
    assert_eq!(a.count(Counter::PacketsSent), 400 * 16);
    assert!(simulation.now() > Duration::from_secs(1));
}

#[test]
fn a_crowd_of_qps_finishes_under_loss_and_fails_promptly_with_no_peer() {
    let simulation = Simulation::builder().delay(Duration::from_micros(60)).window(64).start();
    let (_, completions) = crowd(&simulation, "drop=3%", 400);
    assert!(completions.iter().all(|completion| completion.status() == Status::Success));

    let simulation = Simulation::builder().delay(Duration::from_micros(60)).window(64).start();
    let (_, completions) = crowd(&simulation, "drop", 400);
    assert!(completions.iter().all(|completion| completion.status() == Status::RetryExceeded));
    assert!(simulation.now() < Duration::from_secs(1), "{:?}", simulation.now());
}

#[test]
fn qps_that_are_never_answered_do_not_starve_one_that_is() {
    for (dead, timeout) in [(8, 0), (8, 20), (1000, 14)] {
        let simulation = Simulation::builder().window(64).start();
        let (a, b) = pair(&simulation, ["", ""]);
        let (cq, sges) = (a.context.create_cq(dead).unwrap(), [a.memory.sge(..1 << 16)]);
        let write = SendRequest::write(0, b.memory.remote(0)).sges(&sges);
        let unanswered = |_| {
            let near = a.pd.create_qp(&QpInit::new(Service::Rc, &cq)).unwrap();
            let gone = b.pd.create_qp(&QpInit::new(Service::Rc, &b.sends)).unwrap().endpoint();
            near.connect_with(&gone, &ConnectOptions::default().timeout(timeout)).unwrap();
            near.post_send(&write).map(|()| near).unwrap()
        };
        let _qps: Vec<_> = (0..dead).map(unanswered).collect();
        for _ in 0..100 {
            a.qp.post_send(&write).unwrap();
            a.sends.wait(Duration::from_secs(1)).unwrap().check().unwrap();
        }
        assert!(simulation.now() < Duration::from_millis(500), "{dead}: {:?}", simulation.now());
        if timeout == 14 {
            (0..dead).for_each(|_| _ = cq.wait(Duration::MAX).unwrap());
            assert!(simulation.now() < Duration::from_secs(1), "{:?}", simulation.now());
        }
    }
}
