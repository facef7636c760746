//! What each action and filter does.

use emu_verbs::conformance::{Packet, Peer};

use super::*;

/// A QP with these rules, facing a scripted peer over a link that takes no time.
fn scripted(rules: &str, service: Service) -> (Simulation, Side, Peer) {
    let simulation = Simulation::builder().delay(Duration::ZERO).rate(0).start();
    let side = Side::new(&simulation, Host::builder(), rules, service);
    let peer = Peer::facing(&simulation, &side.qp).unwrap();
    let mut with = ConnectOptions::default();
    with.sq_psn = Some(Psn::new(0xff_fffe));
    side.qp.connect_with(&peer.endpoint(Psn::new(40)), &with).unwrap();
    (simulation, side, peer)
}

/// Sends one packet each millisecond, and lists those that arrive by their place.
fn arrivals(rules: &str, count: u32) -> Vec<u32> {
    let (simulation, side, peer) = scripted(rules, Service::Uc);
    for _ in 0..count {
        side.qp.post_send(&SendRequest::send(0)).unwrap();
        side.sends.poll().unwrap().unwrap();
        simulation.run_for(Duration::from_millis(1));
    }
    std::iter::from_fn(|| peer.receive(Duration::from_secs(1)))
        .map(|(_, packet)| packet.psn.plus(2).get())
        .collect()
}

#[test]
fn filters_choose_the_packets() {
    let cases: [(&str, &[u32]); 14] = [
        ("drop", &[]),
        ("drop=0%", &[0, 1, 2, 3, 4]),
        ("drop,psn=3", &[0, 1, 2, 4]),
        ("drop,psn=1..3", &[0, 4]),
        ("drop,nth=3", &[0, 1, 3, 4]),
        ("drop,psn=2..,nth=2..", &[0, 1, 2]),
        ("drop,time=0.5ms..2.5ms", &[0, 3, 4]),
        ("drop,op=write", &[0, 1, 2, 3, 4]),
        ("drop,op=send,device=emu0,port=1,qp=0x8001", &[]),
        ("drop,qp=0x123456", &[]),
        ("drop,qp=7", &[0, 1, 2, 3, 4]),
        ("duplicate,psn=1 drop,psn=4", &[0, 1, 1, 2, 3]),
        ("delay=2.5ms,psn=1", &[0, 2, 3, 1, 4]),
        ("delay=2.5ms,psn=1 reorder,psn=1", &[0, 2, 3, 1, 4]),
    ];
    for (rules, expected) in cases {
        assert_eq!(arrivals(rules, 5), expected, "{rules}");
    }
}

#[test]
fn a_percentage_is_that_share_of_the_packets() {
    let lost = 5000 - arrivals("drop=10%", 5000).len();
    assert!((420..580).contains(&lost), "{lost}");
}

#[test]
fn a_flows_fate_does_not_depend_on_other_flows_or_the_time() {
    let fate = |interleave: bool| {
        let (simulation, side, peer) = scripted("drop=30%", Service::Uc);
        let other = side
            .context
            .alloc_pd()
            .unwrap()
            .create_qp(&QpInit::new(Service::Uc, &side.receives))
            .unwrap();
        other.connect(&other.endpoint()).unwrap();
        for _ in 0..100 {
            side.qp.post_send(&SendRequest::send(0)).unwrap();
            if interleave {
                other.post_send(&SendRequest::send(0)).unwrap();
                simulation.run_for(Duration::from_micros(7));
            }
        }
        std::iter::from_fn(|| peer.receive(Duration::ZERO))
            .map(|(_, packet)| packet.psn)
            .collect::<Vec<_>>()
    };
    assert!(fate(false).len() < 90 && fate(false) == fate(true));
}

#[test]
fn a_reordered_packet_falls_behind_the_next_or_comes_100_us_late() {
    let (_simulation, side, peer) = scripted("reorder,psn=0 reorder,psn=2", Service::Uc);
    (0..3).for_each(|_| side.qp.post_send(&SendRequest::send(0)).unwrap());
    let send = |psn| Packet::new(Operation::SendOnly, psn);
    peer.expect(send(0xff_ffff));
    peer.expect(send(0xff_fffe));
    peer.expect_after(Duration::from_micros(100), send(0));
}

#[test]
fn responses_are_told_apart_and_counted_from_the_peers_first_psn() {
    let (_simulation, _side, peer) =
        scripted("drop,op=ack,nth=2 ecn,op=nak duplicate,op=rnr,psn=3", Service::Rc);
    (40..43).for_each(|psn| peer.send(Packet::new(Operation::WriteOnly, psn)));
    peer.send(Packet::new(Operation::WriteOnly, 50));
    peer.send(Packet::new(Operation::SendOnly, 43));
    for packet in [
        Packet::ack(40),
        Packet::ack(42),
        Packet::nak(43, 0x60).traffic_class(3),
        Packet::nak(43, 0x2c),
        Packet::nak(43, 0x2c),
    ] {
        peer.expect(packet);
    }
    peer.expect_silence(Duration::from_secs(1));
}

#[test]
fn every_corrupted_packet_fails_its_icrc() {
    let simulation = Simulation::new(0);
    let [a, b] =
        ["corrupt", ""].map(|rules| Side::new(&simulation, Host::builder(), rules, Service::Uc));
    connect(&a, &b, &ConnectOptions::default());
    for _ in 0..2000 {
        a.qp.post_send(&SendRequest::send(0)).unwrap();
        a.sends.wait(Duration::MAX).unwrap();
    }
    simulation.run_for(Duration::from_secs(1));
    assert_eq!(
        [a.count(Counter::Faults), b.count(Counter::IcrcErrors), b.count(Counter::PacketsReceived)],
        [2000, 2000, 0]
    );
}

#[test]
fn ecn_marks_slow_the_sender_through_cnps() {
    let time = |rules| {
        let simulation = Simulation::new(0);
        let (a, b) = pair(&simulation, [rules, ""]);
        (0..20).for_each(|_| {
            a.qp.post_send(&SendRequest::write(0, b.memory.remote(0)).sges(&[a.memory.sge(..)]))
                .unwrap()
        });
        (0..20).for_each(|_| _ = a.sends.wait(Duration::MAX).unwrap().check().unwrap());
        assert_eq!(a.count(Counter::CnpsHandled), b.count(Counter::CnpsSent));
        simulation.now()
    };
    assert!(time("ecn,time=..300us") > 2 * time(""));
}

#[test]
fn a_send_over_uneven_entries_survives_the_loss_of_each_packet_in_turn() {
    let requests = (0..16).map(|psn| [format!("drop,psn={psn},nth=1"), String::new()]);
    for rules in requests.chain([[String::new(), "drop,nth=1".into()]]) {
        let simulation = Simulation::new(0);
        let (a, b) = pair(&simulation, [&rules[0], &rules[1]]);
        let (data, pieces) = (pattern(1, 1 << 18), [100_000..100_001, 7..40_003, 50_000..75_539]);
        a.memory.write(0, &data).unwrap();
        (1..=2).for_each(|wr_id| b.qp.post_receive(wr_id, &[b.memory.sge(..)]).unwrap());
        a.qp.post_send(
            &SendRequest::send(0).sges(&pieces.clone().map(|piece| a.memory.sge(piece))),
        )
        .unwrap();

        a.sends.wait(Duration::MAX).unwrap().check().unwrap();
        assert_eq!(b.receives.wait(Duration::MAX).unwrap().byte_len, 1 << 16);
        assert!(matches!(b.receives.wait(Duration::MAX), Err(Error::Stalled)), "{rules:?}");
        assert!(
            b.memory.to_vec(..1 << 16).unwrap() == pieces.map(|piece| &data[piece]).concat(),
            "{rules:?}"
        );
        assert_eq!(a.count(Counter::Faults) + b.count(Counter::Faults), 1);
    }
}

#[test]
fn a_packet_is_captured_when_its_delay_begins() {
    let simulation = Simulation::builder().capture().start();
    let (a, _b) = pair(&simulation, ["delay=5s", ""]);
    a.qp.post_send(&SendRequest::send(0).inline(b"still on its way")).unwrap();
    let mut capture = Vec::new();
    simulation.write_capture(&mut capture).unwrap();
    assert!(
        ["still on its way", "fault: delay=5s"]
            .iter()
            .all(|text| capture.windows(text.len()).any(|bytes| bytes == text.as_bytes()))
    );
}

/// The packet that passes a held one leaves before it, so the link's last packet is not the QP's last.
#[test]
fn a_write_is_whole_when_the_rules_are_cleared_while_its_first_packet_is_held() {
    let simulation = Simulation::new(0);
    let host = Host::builder().fault("reorder".parse().unwrap()).start_in(&simulation).unwrap();
    let a = Side::on(host.open(0).unwrap(), Service::Rc);
    let b = Side::new(&simulation, Host::builder(), "", Service::Rc);
    connect(&a, &b, &ConnectOptions::default());
    let data = pattern(1, 1 << 16);
    a.memory.write(0, &data).unwrap();
    let sges = [a.memory.sge(..data.len())];
    a.qp.post_send(&SendRequest::write(0, b.memory.remote(0)).sges(&sges)).unwrap();
    host.clear_faults().unwrap();
    a.qp.post_send(&SendRequest::write(1, b.memory.remote(1 << 16)).sges(&sges)).unwrap();
    (0..2).for_each(|_| _ = a.sends.wait(Duration::MAX).unwrap().check().unwrap());
    assert!(b.memory.to_vec(..1 << 17).unwrap() == data.repeat(2));
}
