//! QPs that share a pipeline and a port.

use emu_verbs::conformance::expect_completion;

use super::bench::*;

topic! { "Sharing a port"
    "sharing.fairness" fairness, "Ours",
        "A long message does not keep another QP waiting."
    "sharing.pauses" pauses, "Ours",
        "A port sends requests and responses at its rate, which is no pause."
    "sharing.pacing" pacing, "Ours",
        "A QP that waits for its rate is not counted as paused."
    "sharing.counting" counting, "Ours",
        "What a QP drops is counted on its own port."
}

/// Another QP on the same pipeline, towards the same peer. It sends PSNs from 5000.
fn neighbour(bench: &Bench) -> QueuePair {
    let [_, qp] =
        [(); 2].map(|()| bench.pd.create_qp(&QpInit::new(Service::Rc, &bench.cq)).unwrap());
    let mut with = ConnectOptions::default();
    (with.path_mtu, with.sq_psn) = (Some(Mtu::Mtu256), Some(Psn::new(5000)));
    qp.connect_with(&bench.peer.endpoint(Psn::new(9000)), &with).unwrap();
    qp
}

fn fairness() {
    let bench = Bench::rc();
    let (other, large) = (neighbour(&bench), bench.pd.register(1000 * MTU, Access::FULL).unwrap());
    bench.qp.post_send(&SendRequest::send(1).sges(&[large.sge(..)])).unwrap();
    other.post_send(&SendRequest::send(2).sges(&[large.sge(..)])).unwrap();
    bench.skip();
    [OURS, 5000].into_iter().for_each(|psn| {
        bench.peer.send(Packet::ack(psn).dest_qp(if psn == OURS {
            bench.qp.qpn()
        } else {
            other.qpn()
        }))
    });

    // Both timers fire together, and both resend 999 packets.
    let order: Vec<_> = std::iter::from_fn(|| bench.peer.receive(TIMEOUT))
        .take(2 * 999)
        .map(|(_, packet)| packet.psn.get() < 5000)
        .collect();
    assert!(order.chunk_by(|a, b| a == b).all(|run| run.len() < 400));
}

fn pauses() {
    // A byte takes 1 µs.
    let simulation = simulation().delay(NOW).rate(8_000_000).start();
    let context = simulation.add_host().unwrap().open(0).unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(4).unwrap());
    let (qp, memory) = (
        pd.create_qp(&QpInit::new(Service::Rc, &cq)).unwrap(),
        pd.register(8192, Access::FULL).unwrap(),
    );
    let (peer, psn) = (Peer::facing(&simulation, &qp).unwrap(), qp.endpoint().psn.get());
    qp.connect(&peer.endpoint(Psn::new(THEIRS))).unwrap();

    qp.post_send(&SendRequest::send(1).sges(&[memory.sge(..)])).unwrap();
    peer.expect_after(Duration::from_micros(4112), Packet::new(SendFirst, psn));
    peer.expect_after(Duration::from_micros(4112), Packet::new(SendLast, psn + 1));
    peer.send(Packet::new(ReadRequest, THEIRS).reth((memory.remote(0), 8192)));
    peer.expect_after(Duration::from_micros(32 + 4116), Packet::new(ReadResponseFirst, THEIRS));
    peer.expect_after(Duration::from_micros(4116), Packet::new(ReadResponseLast, THEIRS + 1));
    assert_eq!(context.device().counters()[Counter::Pauses], 0);
}

fn pacing() {
    let bench = Bench::rc();
    bench.slow_down();
    bench.send(1, 2 * MTU);
    bench.peer.send(bench.their_read(THEIRS, 0, 2 * MTU));
    bench.simulation.run_for(TIMEOUT / 2);
    assert_eq!((bench.skip(), bench.count(Counter::Pauses)), (4, 0));
}

fn counting() {
    let bench =
        Bench::reset(|setup| (setup.service, setup.host) = (Service::Ud, Host::builder().ports(2)));
    for change in
        [QpChange::to(QpState::Init).port(2).pkey_index(0).qkey(QKEY), QpChange::to(QpState::Rtr)]
    {
        bench.qp.modify(&change).unwrap();
    }
    let peer = Peer::new(
        &bench.simulation,
        Service::Ud,
        bench.context.gid(2, 0).unwrap().unwrap().gid,
        bench.qp.qpn(),
    )
    .unwrap();
    bench.receive(1, 40);
    [QKey(0), QKEY].into_iter().for_each(|qkey| peer.send(only(0).deth((qkey, Peer::QPN))));
    expect_completion(&bench.cq, 1, Status::Success);
    assert_eq!(
        [1, 2]
            .map(|port| bench.context.device().port(port).unwrap().counters()
                [Counter::QKeyViolations]),
        [0, 1]
    );
}
