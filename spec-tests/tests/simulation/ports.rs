//! What a port's state does to traffic.

use emu_verbs::conformance::take_events;

use super::*;

fn port(side: &Side) -> Port {
    side.context.device().port(1).unwrap()
}

fn write(from: &Side, to: &Side, length: usize) {
    from.qp
        .post_send(&SendRequest::write(1, to.memory.remote(0)).sges(&[from.memory.sge(..length)]))
        .unwrap();
}

fn outcome(side: &Side) -> Status {
    side.sends.wait(Duration::MAX).unwrap().status()
}

#[test]
fn a_port_that_is_down_neither_sends_nor_receives() {
    for down in 0..2 {
        let simulation = Simulation::new(0);
        let (a, b) = pair(&simulation, ["", ""]);
        let side = [&a, &b][down];
        port(side).disable().unwrap();
        write(&a, &b, 8);
        assert_eq!(outcome(&a), Status::RetryExceeded);
        assert_eq!(take_events(&side.context), [AsyncEvent::Port(1, PortEvent::Error)]);
        assert_eq!(
            (a.count(Counter::PacketsSent), b.count(Counter::PacketsReceived)),
            (8 * down as u64, 0)
        );
        assert_eq!((side.count(Counter::LinkDowned), side.context.port_speed(1).unwrap()), (1, 0));
    }
}

#[test]
fn a_flap_inside_a_message_loses_nothing_while_retries_remain() {
    for (timeouts, status) in [(6, Status::Success), (7, Status::RetryExceeded)] {
        let simulation = Simulation::new(0);
        let (a, b) = pair(&simulation, ["", ""]);
        a.memory.write(0, &pattern(1, 1 << 18)).unwrap();
        write(&a, &b, 1 << 18);
        simulation.run_for(Duration::from_micros(10));
        port(&b).disable().unwrap();
        simulation.run_for(Duration::from_millis(67) * timeouts + Duration::from_millis(30));
        port(&b).enable().unwrap();
        assert_eq!(outcome(&a), status);
        assert_eq!(b.memory.to_vec(..).unwrap() == pattern(1, 1 << 18), status == Status::Success);
    }
}

#[test]
fn a_link_carries_exactly_its_data_rate() {
    let simulation = Simulation::builder().delay(Duration::ZERO).start();
    let (a, b) = pair(&simulation, ["", ""]);
    // The nanoseconds for a byte: QDR loses a fifth to its encoding.
    for (width, speed, per_byte, reported) in
        [(Width::X1, Speed::Qdr, 1, 100), (Width::X2, Speed::Sdr, 2, 50)]
    {
        for side in [&a, &b] {
            port(side).set_link(width, speed).unwrap();
        }
        let start = simulation.now();
        write(&a, &b, 1 << 18);
        assert_eq!(outcome(&a), Status::Success);
        // 64 packets with a BTH and an ICRC, one RETH, and the last ACK.
        assert_eq!(
            simulation.now() - start,
            Duration::from_nanos(per_byte * (64 * 4112 + 16 + 20))
        );
        assert_eq!(a.context.port_speed(1).unwrap(), reported);
        assert_eq!(take_events(&a.context), [AsyncEvent::Port(1, PortEvent::SpeedChange)]);
    }
}

#[test]
fn lids_address_the_ports_of_one_host() {
    let simulation = Simulation::new(0);
    let host =
        Host::builder().profile(Profile::InfiniBand).devices(2).start_in(&simulation).unwrap();
    let [a, b] = [0, 1].map(|index| Side::on(host.open(index).unwrap(), Service::Ud));
    for side in [&a, &b] {
        side.qp.activate(QKey(1)).unwrap();
    }
    let send = |path: AddressVector| {
        let handle = a.pd.create_ah(&path).unwrap();
        a.qp.post_send(&SendRequest::send(0).inline(b"hi").to(&handle, b.qp.qpn(), QKey(1)))
            .unwrap();
        b.receives.wait(Duration::from_secs(1)).ok().map(|completion| completion.sender.unwrap())
    };
    (0..2).for_each(|_| b.qp.post_receive(0, &[b.memory.sge(..42)]).unwrap());
    assert_eq!(send(AddressVector::to_lid(3)), None);

    let mut local = AddressVector::to_lid(2);
    local.service_level = 5;
    let sender = send(local).unwrap();
    assert_eq!((sender.lid, sender.service_level, sender.grh), (1, 5, false));
    assert_eq!(b.memory.to_vec(..42).unwrap(), [&[0; 40][..], b"hi"].concat());

    assert!(send(a.context.path_to(1, b.qp.endpoint().gid).unwrap()).unwrap().grh);
    let back =
        b.context.reply_path(1, &b.memory.to_vec(..40).unwrap().try_into().unwrap()).unwrap();
    assert_eq!((back.dlid, back.dgid), (1, a.qp.endpoint().gid));
}

#[test]
fn a_stall_stops_one_pipeline_and_leaves_the_other() {
    let simulation = Simulation::new(0);
    let host = simulation.add_host().unwrap();
    let connection = |mask| {
        let [a, b] = [0; 2].map(|_| {
            let mut side = Side::on(host.open(0).unwrap(), Service::Rc);
            side.pd.set_udma_mask(mask).unwrap();
            side.qp = side.pd.create_qp(&QpInit::new(Service::Rc, &side.sends)).unwrap();
            side
        });
        connect(&a, &b, &ConnectOptions::default());
        (a, b)
    };
    let (stalled, running) = (connection(0b10), connection(0b01));
    simulation.run_for(Duration::from_secs(5));
    host.add_faults(&["stall,pipeline=1,time=..2s".parse().unwrap()]).unwrap();
    write(&stalled.0, &stalled.1, 8);
    write(&running.0, &running.1, 8);

    assert_eq!(outcome(&running.0), Status::Success);
    assert_eq!((running.0.count(Counter::Udma0Sent), running.0.count(Counter::Udma1Sent)), (2, 0));
    assert_eq!(outcome(&stalled.0), Status::Success);
    assert_eq!((simulation.now().as_millis(), stalled.0.count(Counter::Udma1Received)), (7000, 2));
}

#[test]
fn hosts_number_their_lids_apart() {
    let simulation = Simulation::new(0);
    let hosts = [(); 3]
        .map(|()| Host::builder().profile(Profile::InfiniBand).start_in(&simulation).unwrap());
    assert_eq!(hosts.each_ref().map(|host| host.devices()[0].ports()[0].attr().lid), [1, 258, 515]);
}

#[test]
fn one_wrong_rule_keeps_the_others_out() {
    let host = Simulation::new(0).add_host().unwrap();
    host.add_faults(&["drop", "drop,device=emu5"].map(|rule| rule.parse().unwrap())).unwrap_err();
    assert_eq!(host.faults(), []);
}
