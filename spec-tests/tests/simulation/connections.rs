//! The connection manager's protocol, on the virtual clock.

use emu_transport::os::scheduling::ThreadState;

use super::*;

/// Linux's waits for an answer. The active side adds a round trip to the passive side's.
const PASSIVE_TIMEOUT: Duration = Duration::from_millis(4096);
const ACTIVE_TIMEOUT: Duration = Duration::from_millis(4096 + 512);
const TIMEWAIT: Duration = Duration::from_millis(512);
const MILLISECOND: Duration = Duration::from_millis(1);

struct Scene {
    simulation: Simulation,
    server: Side,
    client: Side,
    hosts: [Host; 2],
    listener: CmId,
}

impl Scene {
    /// The server's rules, and the client's.
    fn new(seed: u64, service: Service, rules: [&str; 2]) -> Self {
        let simulation = Simulation::builder().seed(seed).delay(Duration::ZERO).rate(0).start();
        let hosts = rules.map(|rules| {
            let host = simulation.add_host().unwrap();
            host.add_faults(
                &rules.split_whitespace().map(|rule| rule.parse().unwrap()).collect::<Vec<_>>(),
            )
            .unwrap();
            host
        });
        let [server, client] =
            hosts.each_ref().map(|host| Side::on(host.open(0).unwrap(), service));
        let listener = hosts[0].cm_id(service).unwrap();
        listener.bind("0.0.0.0:7000".parse().unwrap()).unwrap();
        listener.listen(1).unwrap();
        Self { simulation, server, client, hosts, listener }
    }

    fn call(&self, port: u16) -> CmId {
        self.call_with(&self.client.qp, port)
    }

    fn call_with(&self, qp: &QueuePair, port: u16) -> CmId {
        let active = self.hosts[1].cm_id(self.client.qp.service()).unwrap();
        active.resolve((self.hosts[0].address(), port).into()).unwrap();
        active.connect(qp, &CmParams::with_data(b"knock")).unwrap();
        active
    }

    fn request(&self) -> CmId {
        let CmEvent::Request(passive, offer) = next(&self.listener) else { panic!("no request") };
        assert!(offer.private_data.starts_with(b"knock\0"));
        passive
    }

    /// Returns the passive end and the active one.
    fn connect(&self) -> (CmId, CmId) {
        let (active, passive) = (self.call(7000), self.request());
        passive.accept(&self.server.qp, &CmParams::default()).unwrap();
        assert!(matches!(next(&active), CmEvent::Accepted(_)));
        active.establish(&self.client.qp).unwrap();
        assert!(matches!(next(&passive), CmEvent::Established));
        (passive, active)
    }

    fn another_client(&self) -> Side {
        Side::on(self.hosts[1].open(0).unwrap(), self.client.qp.service())
    }

    /// Says what the one thread of the simulated programs is doing.
    fn thread_is(&self, state: ThreadState) {
        self.simulation.network().scripted_scheduler().set_state(std::process::id(), 1, state);
    }

    fn thread_runs_for(&self, time: Duration) {
        self.simulation.network().scripted_scheduler().use_cpu(std::process::id(), 1, time);
    }

    fn sent(&self) -> [u64; 2] {
        [&self.server, &self.client].map(|side| side.count(Counter::CmSent))
    }
}

fn next(id: &CmId) -> CmEvent {
    id.wait(Duration::MAX).unwrap()
}

fn lacks_listener(event: CmEvent) -> bool {
    matches!(event, CmEvent::Rejected { reason: RejectReason::NO_LISTENER, .. })
}

fn plain() -> Scene {
    Scene::new(0, Service::Rc, ["", ""])
}

#[test]
fn a_connection_carries_data_and_ends_in_five_messages() {
    let scene = plain();
    let ((passive, active), Scene { server, client, simulation, .. }) = (scene.connect(), &scene);
    assert_eq!(passive.peer_address().unwrap(), active.local_address().unwrap());
    client.qp.post_send(&SendRequest::write(1, server.memory.remote(0)).inline(b"data")).unwrap();
    client.sends.wait(Duration::MAX).unwrap().check().unwrap();
    assert_eq!(server.memory.to_vec(..4).unwrap(), b"data");

    active.disconnect(&client.qp).unwrap();
    assert!(matches!(next(&passive), CmEvent::Disconnected { answered: true, .. }));
    passive.disconnect(&server.qp).unwrap();
    assert!(matches!(
        (next(&active), next(&active)),
        (CmEvent::Disconnected { answered: true, .. }, CmEvent::TimewaitExit)
    ));
    assert_eq!((scene.sent(), simulation.now()), ([2, 3], TIMEWAIT));
}

#[test]
fn each_lost_message_of_the_handshake_costs_one_timeout() {
    for (rules, timeout) in [
        (["", "drop,op=cm,nth=1"], ACTIVE_TIMEOUT),
        (["drop,op=cm,nth=1", ""], PASSIVE_TIMEOUT),
        (["", "drop,op=cm,nth=2"], PASSIVE_TIMEOUT),
    ] {
        let scene = Scene::new(0, Service::Rc, rules);
        let _ends = scene.connect();
        assert_eq!(scene.simulation.now(), timeout, "{rules:?}");
        assert!(scene.listener.wait(Duration::from_secs(100)).is_err(), "a second request");
    }
}

#[test]
fn any_mix_of_faults_gives_one_connection_and_one_disconnection() {
    for seed in 0..200 {
        let scene =
            Scene::new(seed, Service::Rc, ["drop=20% duplicate=30% reorder=30% corrupt=10%"; 2]);
        let (passive, active) = scene.connect();
        active.disconnect(&scene.client.qp).unwrap();
        assert!(
            matches!(next(&passive), CmEvent::Disconnected { answered: true, .. }),
            "seed {seed}"
        );
        assert!(
            matches!(
                (passive.wait(Duration::MAX), scene.listener.wait(Duration::MAX)),
                (Err(Error::Stalled), Err(Error::Stalled))
            ),
            "seed {seed}"
        );
    }
}

#[test]
fn no_answer_is_unreachable_after_sixteen_requests() {
    let scene = Scene::new(0, Service::Rc, ["", "drop"]);
    assert!(matches!(next(&scene.call(7000)), CmEvent::Unreachable));
    assert_eq!((scene.simulation.now(), scene.sent()), (16 * ACTIVE_TIMEOUT, [0, 16]));
}

#[test]
fn a_slow_program_is_covered_by_an_mra() {
    let scene = plain();
    let (active, passive) = (scene.call(7000), scene.request());
    scene.simulation.run_for(Duration::from_secs(60));
    assert_eq!(scene.sent(), [1, 2]);
    passive.accept(&scene.server.qp, &CmParams::default()).unwrap();
    scene.simulation.run_for(Duration::from_secs(60));
    assert!(matches!(next(&active), CmEvent::Accepted(_)));
    active.establish(&scene.client.qp).unwrap();
    assert!(matches!(next(&passive), CmEvent::Established));
}

#[test]
fn refusals_have_their_reasons() {
    for service in [Service::Rc, Service::Ud] {
        let scene = Scene::new(0, service, ["", ""]);
        assert!(matches!(
            next(&scene.call(7001)),
            CmEvent::Rejected { reason: RejectReason::NO_LISTENER, .. }
        ));
        let active = scene.call(7000);
        scene.request().reject(b"no").unwrap();
        assert!(
            matches!(next(&active), CmEvent::Rejected { reason: RejectReason::PROGRAM, private_data, .. } if private_data.starts_with(b"no\0"))
        );
        let unread = scene.call(7000);
        scene.simulation.run_for(Duration::ZERO);
        drop(scene.listener);
        assert!(matches!(next(&unread), CmEvent::Rejected { reason: RejectReason::PROGRAM, .. }));
    }
}

#[test]
fn a_request_beyond_the_backlog_comes_again() {
    let scene = plain();
    let second = scene.another_client();
    let _calls = [scene.call(7000), scene.call_with(&second.qp, 7000)];
    scene.simulation.run_for(Duration::ZERO);
    scene.simulation.run_for(Duration::from_secs(60));
    let _requests = [scene.request(), scene.request()];
    assert_eq!(scene.simulation.now(), 14 * ACTIVE_TIMEOUT);
}

#[test]
fn a_caller_that_has_gone_cannot_be_accepted() {
    let scene = plain();
    let (active, passive) = (scene.call(7000), scene.request());
    drop(active);
    scene.simulation.run_for(Duration::ZERO);
    assert!(matches!(
        passive.accept(&scene.server.qp, &CmParams::default()),
        Err(Error::Cm(CmError::OutOfTurn(CmState::RejectReceived)))
    ));
}

#[test]
fn a_host_that_ends_disconnects_and_one_that_is_silent_times_out() {
    let scene = plain();
    let (passive, _active) = scene.connect();
    scene.hosts[1].shut_down().unwrap();
    assert!(matches!(next(&passive), CmEvent::Disconnected { answered: true, .. }));

    let scene = plain();
    let (_passive, active) = scene.connect();
    scene.hosts[0].devices()[0].ports()[0].disable().unwrap();
    active.disconnect(&scene.client.qp).unwrap();
    assert!(matches!(next(&active), CmEvent::Disconnected { answered: false, .. }));
    assert_eq!(scene.simulation.now(), 16 * ACTIVE_TIMEOUT);
}

#[test]
fn a_datagram_service_is_found() {
    let scene = Scene::new(0, Service::Ud, ["", "drop,op=cm,nth=1"]);
    let (active, passive, Scene { server, client, .. }) =
        (scene.call(7000), scene.request(), &scene);
    passive.accept(&server.qp, &CmParams::with_data(b"here")).unwrap();
    server.qp.post_receive(0, &[server.memory.sge(..)]).unwrap();
    let CmEvent::Found(peer) = next(&active) else { panic!("not found") };
    assert!(peer.private_data.starts_with(b"here"));
    let handle = client.pd.create_ah(&peer.path).unwrap();
    client
        .qp
        .post_send(&SendRequest::send(0).inline(b"hi").to(&handle, peer.qpn, peer.qkey))
        .unwrap();
    assert_eq!(server.receives.wait(Duration::MAX).unwrap().byte_len, 42);
}

#[test]
fn a_group_reaches_its_members_with_its_own_address_in_the_header() {
    for (profile, group) in [(Profile::Default, "239.1.2.3"), (Profile::InfiniBand, "ff0e::7")] {
        let (simulation, group) = (Simulation::new(0), group.parse::<std::net::IpAddr>().unwrap());
        let host = Host::builder().profile(profile).devices(2).start_in(&simulation).unwrap();
        let sides = [0, 0, 1].map(|device| Side::on(host.open(device).unwrap(), Service::Ud));
        let [peer, ..] = sides.each_ref().map(|side| {
            let id = host.cm_id(Service::Ud).unwrap();
            id.bind((side.context.device().ports()[0].address(), 0).into()).unwrap();
            id.join(&side.qp, group).unwrap()
        });
        let (handle, data) = (sides[0].pd.create_ah(&peer.path).unwrap(), pattern(1, 4096));
        sides[0].memory.write(8192, &data).unwrap();
        let send = || {
            sides
                .iter()
                .for_each(|side| side.qp.post_receive(0, &[side.memory.sge(..8192)]).unwrap());
            sides[0]
                .qp
                .post_send(
                    &SendRequest::send(0)
                        .sges(&[sides[0].memory.sge(8192..12288)])
                        .to(&handle, peer.qpn, peer.qkey),
                )
                .unwrap();
            sides.each_ref().map(|side| {
                side.receives
                    .wait(Duration::from_secs(1))
                    .ok()
                    .map(|completion| completion.byte_len)
            })
        };
        assert_eq!(send(), [Some(4136); 3]);
        let (received, gid) = (sides[2].memory.to_vec(..4136).unwrap(), Gid::from(group));
        assert_eq!((&received[36..40], &received[40..]), (&gid.0[12..], &data[..]));
        sides[1].qp.detach_multicast(gid).unwrap();
        assert_eq!(send(), [Some(4136), None, Some(4136)]);
    }
}

#[test]
fn roce_has_no_ipv6_groups() {
    let scene = Scene::new(0, Service::Ud, ["", ""]);
    let id = scene.hosts[1].cm_id(Service::Ud).unwrap();
    id.bind((scene.hosts[1].address(), 0).into()).unwrap();
    let joined = id.join(&scene.client.qp, "ff0e::7".parse().unwrap());
    assert!(matches!(joined, Err(Error::Cm(CmError::Ipv6Group))));
}

#[test]
fn a_request_does_not_wait_for_a_server_that_sleeps_or_is_stopped() {
    for service in [Service::Rc, Service::Ud] {
        for state in [ThreadState::Sleeping, ThreadState::Stopped] {
            let scene = Scene::new(0, service, ["", ""]);
            let bound = scene.hosts[0].cm_id(service).unwrap();
            bound.bind("0.0.0.0:7001".parse().unwrap()).unwrap();
            scene.thread_is(state);
            assert!(lacks_listener(next(&scene.call(7001))));
            assert_eq!(scene.simulation.now(), Duration::ZERO);
        }
    }
}

#[test]
fn a_request_waits_for_a_server_that_has_had_no_core() {
    for service in [Service::Rc, Service::Ud] {
        let mut scene = Scene::new(0, service, ["", ""]);
        scene.thread_is(ThreadState::Runnable);
        let _call = scene.call(7001);
        scene.simulation.run_for(1500 * MILLISECOND);
        scene.listener = scene.hosts[0].cm_id(service).unwrap();
        scene.listener.bind("0.0.0.0:7001".parse().unwrap()).unwrap();
        scene.listener.listen(1).unwrap();
        let _request = scene.request();
        assert_eq!(scene.simulation.now(), 1500 * MILLISECOND);
    }
}

#[test]
fn a_waiting_request_is_rejected_once_the_server_has_run_for_a_millisecond_or_slept() {
    let has_its_chance: [fn(&Scene); 2] = [
        |scene| scene.thread_runs_for(Duration::from_micros(1)),
        |scene| {
            scene.thread_is(ThreadState::Sleeping);
            scene.thread_is(ThreadState::Runnable);
        },
    ];
    for has_its_chance in has_its_chance {
        let scene = plain();
        scene.thread_is(ThreadState::Runnable);
        let call = scene.call(7001);
        scene.simulation.run_for(Duration::ZERO);
        scene.thread_runs_for(Duration::from_micros(999));
        assert!(matches!(call.wait(100 * MILLISECOND), Err(Error::TimedOut)));
        has_its_chance(&scene);
        assert!(lacks_listener(next(&call)));
        assert_eq!(scene.simulation.now(), 101 * MILLISECOND);
    }
}

#[test]
fn a_waiting_request_holds_up_no_other() {
    let scene = plain();
    scene.thread_is(ThreadState::Runnable);
    let other = scene.another_client();
    let _waiting = scene.call_with(&other.qp, 7001);
    let _ends = scene.connect();
    assert_eq!(scene.simulation.now(), Duration::ZERO);
}

#[test]
fn a_waiting_request_goes_with_the_client_that_gives_it_up() {
    let mut scene = plain();
    scene.thread_is(ThreadState::Runnable);
    let other = scene.another_client();
    let (abandoned, kept) = (scene.call(7001), scene.call_with(&other.qp, 7001));
    scene.simulation.run_for(100 * MILLISECOND);
    drop(abandoned);
    scene.simulation.run_for(100 * MILLISECOND);
    scene.listener = scene.hosts[0].cm_id(Service::Rc).unwrap();
    scene.listener.bind("0.0.0.0:7001".parse().unwrap()).unwrap();
    scene.listener.listen(2).unwrap();
    assert_eq!(scene.request().peer_address().unwrap(), kept.local_address().unwrap());
}

#[test]
fn the_dreq_of_a_destroyed_identifier_is_sent_only_once() {
    let scene = Scene::new(0, Service::Rc, ["", "drop,op=cm,nth=3"]);
    let (passive, active) = scene.connect();
    drop(active);
    assert!(matches!(passive.wait(Duration::MAX), Err(Error::Stalled)));
    assert_eq!(scene.sent(), [1, 3]);
}

#[test]
fn a_request_comes_again_if_its_answer_is_lost() {
    for service in [Service::Rc, Service::Ud] {
        let scene = Scene::new(0, service, ["drop,op=cm,nth=1", ""]);
        let active = scene.call(7000);
        let first = scene.request();
        first.reject(&[]).unwrap();
        scene.request().reject(&[]).unwrap();
        assert!(matches!(next(&active), CmEvent::Rejected { reason: RejectReason::PROGRAM, .. }));
    }
}

#[test]
fn a_qp_that_is_offered_twice_is_rejected_and_loses_its_first_connection() {
    let scene = plain();
    let (_passive, active) = scene.connect();
    assert!(matches!(
        next(&scene.call(7000)),
        CmEvent::Rejected { reason: RejectReason::STALE_CONNECTION, .. }
    ));
    assert!(matches!(next(&active), CmEvent::Disconnected { .. }));
}

#[test]
fn crossed_disconnects_are_answered_only_by_a_second_call() {
    let scene = plain();
    let (passive, active) = scene.connect();
    active.disconnect(&scene.client.qp).unwrap();
    passive.disconnect(&scene.server.qp).unwrap();
    for end in [&active, &passive] {
        assert!(matches!(next(end), CmEvent::Disconnected { answered: true, .. }));
        assert!(matches!(end.wait(Duration::MAX), Err(Error::Stalled)));
    }
    active.disconnect(&scene.client.qp).unwrap();
    assert!(matches!(
        (next(&active), next(&passive)),
        (CmEvent::TimewaitExit, CmEvent::TimewaitExit)
    ));
}

#[test]
fn an_absent_neighbour_is_an_error_after_the_timeout() {
    let scene = plain();
    let id = scene.hosts[1].cm_id(Service::Rc).unwrap();
    let error = id.resolve("10.9.9.9:7000".parse().unwrap()).unwrap_err();
    assert_eq!((error.errno(), scene.simulation.now()), (libc::ETIMEDOUT, Duration::from_secs(2)));
    id.resolve((scene.hosts[0].address(), 7000).into()).unwrap();
}

#[test]
fn a_refused_call_names_the_state_and_what_may_follow() {
    let scene = plain();
    let active = scene.call(7001);
    assert!(lacks_listener(next(&active)));
    assert_eq!(
        active.listen(1).unwrap_err().to_string(),
        "the identifier has been rejected, or its peer has given up\n\
         what may follow is rdma_destroy_id: an identifier serves only one connection attempt"
    );
}

#[test]
fn status_13_names_the_peers_call_and_the_wait_that_rdma_cm_leaves() {
    for (rnr_retry_count, min_rnr_timer, waits_655_ms) in
        [(0, 0, false), (2, 0, true), (2, 12, false)]
    {
        let (scene, mut params) = (plain(), CmParams::default());
        params.rnr_retry_count = rnr_retry_count;
        let (active, passive) = (scene.call(7000), scene.request());
        passive.accept(&scene.server.qp, &params).unwrap();
        assert!(matches!(next(&active), CmEvent::Accepted(_)));
        active.establish(&scene.client.qp).unwrap();
        scene.server.qp.modify(&QpChange::default().min_rnr_timer(min_rnr_timer)).unwrap();

        scene.client.qp.post_send(&SendRequest::send(0).inline(b"early")).unwrap();
        let said = scene.client.sends.wait(Duration::MAX).unwrap().diagnosis.unwrap().to_string();
        let limit = format!("is {rnr_retry_count}, which the peer gave to rdma_accept");
        assert!(said.contains(&limit) && said.contains("655 ms") == waits_655_ms, "{said}");
    }
}
