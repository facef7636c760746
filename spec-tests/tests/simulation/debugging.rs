//! Reasons as values, chaos, checks, and the rules that fail calls and requests.

use super::*;
use emu_verbs::diagnosis::{Cause, Dropped, Failure};

const SECOND: Duration = Duration::from_secs(1);

/// Two sides of one host, so that each knows of the other.
fn neighbours(host: HostBuilder, service: Service) -> (Simulation, Host, Side, Side) {
    let simulation = Simulation::new(1);
    let host = host.start_in(&simulation).unwrap();
    let [a, b] = [(); 2].map(|()| Side::on(host.open(0).unwrap(), service));
    (simulation, host, a, b)
}

fn connected(host: HostBuilder) -> (Simulation, Host, Side, Side) {
    let (simulation, host, a, b) = neighbours(host, Service::Rc);
    connect(&a, &b, &ConnectOptions::default());
    (simulation, host, a, b)
}

fn with_rule(rule: &str) -> HostBuilder {
    Host::builder().fault(rule.parse().unwrap())
}

fn write(side: &Side, to: RemoteAddress) -> Completion {
    side.qp.post_send(&SendRequest::write(1, to).sges(&[side.memory.sge(..16)])).unwrap();
    side.sends.wait(10 * SECOND).unwrap()
}

fn cause(completion: Completion) -> Cause {
    completion.diagnosis.expect("a diagnosis").cause
}

#[test]
fn a_completion_carries_what_the_peer_saw() {
    let (_simulation, _host, a, b) = connected(Host::builder());
    let swapped = RemoteAddress { rkey: Rkey(b.memory.lkey().0), ..b.memory.remote(0) };
    let error = write(&a, swapped).check().unwrap_err();
    let diagnosis = error.diagnosis;
    assert!(Error::from(error).to_string().starts_with("remote access error: rkey 0x"), "{error}");
    assert!(diagnosis.at_peer);
    assert!(
        matches!(diagnosis.cause, Cause::SwappedKey { right, .. } if right == b.memory.rkey().0)
    );
}

#[test]
fn a_wrong_qp_number_is_named_at_either_end() {
    let (_simulation, _host, a, b) = neighbours(Host::builder(), Service::Rc);
    let mut nobody = b.qp.endpoint();
    nobody.qpn = Qpn::new(nobody.qpn.get() + 5);
    a.qp.connect(&nobody).unwrap();
    b.qp.connect(&a.qp.endpoint()).unwrap();
    assert_eq!(cause(write(&a, b.memory.remote(0))), Cause::Dropped(Dropped::NoSuchQp(nobody.qpn)));

    let (_simulation, _host, a, b) = neighbours(Host::builder(), Service::Rc);
    let mut other = a.qp.endpoint();
    other.qpn = Qpn::new(other.qpn.get() + 5);
    a.qp.connect(&b.qp.endpoint()).unwrap();
    b.qp.connect(&other).unwrap();
    assert_eq!(cause(write(&a, b.memory.remote(0))), Cause::OtherQp(other.qpn));
}

#[test]
fn nothing_is_guessed_of_another_host() {
    let simulation = Simulation::new(1);
    let (a, b) = pair(&simulation, ["", ""]);
    let swapped = RemoteAddress { rkey: Rkey(b.memory.lkey().0), ..b.memory.remote(0) };
    assert_eq!(cause(write(&a, swapped)), Cause::Failed(Failure::RemoteAccess));

    let (a, b) = pair(&simulation, ["", "drop"]);
    assert!(matches!(
        cause(write(&a, b.memory.remote(0))),
        Cause::Unanswered { on_host: false, .. }
    ));
}

#[test]
fn a_loss_that_was_asked_for_is_blamed_on_the_rules() {
    let (_simulation, _host, a, b) = connected(with_rule("drop"));
    assert_eq!(cause(write(&a, b.memory.remote(0))), Cause::FaultRules);
}

/// When each of some WRITEs' completions could be polled.
fn arrivals(host: HostBuilder) -> Vec<(u64, Duration)> {
    let (simulation, _host, a, b) = connected(host);
    (0..20).for_each(|id| a.qp.post_send(&SendRequest::write(id, b.memory.remote(0))).unwrap());
    (0..20).map(|_| (a.sends.wait(SECOND).unwrap().wr_id, simulation.now())).collect()
}

#[test]
fn chaos_shows_a_queues_completions_in_order_one_at_a_time_as_its_seed_says() {
    let chaos = |seed| arrivals(Host::builder().chaos(true).seed(seed));
    let times = chaos(1);
    assert!(times.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1), "{times:?}");
    assert!(times[0].1 > arrivals(Host::builder())[19].1);
    assert_eq!(times, chaos(1));
    assert_ne!(times, chaos(2));
}

#[test]
fn chaos_reads_a_buffer_after_the_post_returns() {
    let (_simulation, _host, a, b) = connected(Host::builder().chaos(true));
    a.qp.post_send(&SendRequest::write(1, b.memory.remote(0)).sges(&[a.memory.sge(..4)])).unwrap();
    a.memory.write(0, b"late").unwrap();
    a.sends.wait(SECOND).unwrap();
    assert_eq!(b.memory.to_vec(..4).unwrap(), b"late");
}

#[test]
fn chaos_keeps_only_the_fields_that_an_error_completion_defines() {
    let (_simulation, _host, a, b) = connected(Host::builder().chaos(true));
    let failed = write(&a, b.memory.remote(1 << 18));
    assert_eq!((failed.wr_id, failed.qpn, failed.status()), (1, a.qp.qpn(), Status::RemoteAccess));
    assert_ne!(failed.kind, CompletionKind::Write);
}

#[test]
fn a_check_counts_a_buffer_that_changes_before_its_completion_is_polled() {
    let (simulation, host, a, b) = connected(Host::builder().checks(Check::ALL));
    let mut abandoned = a.qp.batch();
    abandoned.push(&SendRequest::write(1, b.memory.remote(0)).sges(&[a.memory.sge(..4)])).unwrap();
    drop(abandoned);
    a.memory.write(0, b"fine").unwrap();
    write(&a, b.memory.remote(0)).check().unwrap();
    assert_eq!(host.findings(), 0);

    a.qp.post_send(&SendRequest::write(1, b.memory.remote(0)).sges(&[a.memory.sge(..4)])).unwrap();
    simulation.run_for(SECOND);
    a.memory.write(0, b"soon").unwrap();
    a.sends.wait(SECOND).unwrap();
    drop(a.memory);
    assert_eq!(host.findings(), 1);
}

#[test]
fn a_reply_frees_a_buffer_but_only_one_that_the_device_had_begun_to_send() {
    let (simulation, host, a, b) = connected(Host::builder().checks(&[Check::BufferReuse]));
    let request =
        || a.qp.post_send(&SendRequest::write(1, b.memory.remote(0)).sges(&[a.memory.sge(..4)]));
    let reply = || {
        a.qp.post_receive(0, &[]).unwrap();
        b.qp.post_send(&SendRequest::send(0)).unwrap();
    };
    request().unwrap();
    simulation.run_for(SECOND);
    reply();
    a.receives.wait(SECOND).unwrap();
    a.memory.write(0, b"fine").unwrap();
    a.sends.wait(SECOND).unwrap();
    assert_eq!(host.findings(), 0);

    reply();
    request().unwrap();
    a.memory.write(0, b"soon").unwrap();
    a.sends.wait(SECOND).unwrap();
    assert_eq!(host.findings(), 1);
}

#[test]
fn a_rule_fails_the_nth_call_with_its_number() {
    let (_simulation, _host, a, _b) =
        neighbours(with_rule("fail=ibv_reg_mr,nth=4,errno=EPERM"), Service::Rc);
    let errors = [(); 3].map(|()| a.pd.register(8, Access::FULL).err().map(|error| error.errno()));
    assert_eq!(errors, [None, Some(1), None]);
}

#[test]
fn a_rule_gives_the_nth_request_its_status_and_those_behind_it_flush() {
    let (_simulation, _host, a, b) = connected(with_rule("status=rem_access_err,op=write,nth=2"));
    let statuses = [(); 3].map(|()| write(&a, b.memory.remote(0)).status());
    assert_eq!(statuses, [Status::Success, Status::RemoteAccess, Status::Flushed]);
    assert_eq!(a.qp.state(), QpState::Error);
}

#[test]
fn a_rule_fails_a_receive() {
    let (_simulation, _host, a, b) = connected(with_rule("status=4,op=recv"));
    b.qp.post_receive(1, &[b.memory.sge(..)]).unwrap();
    a.qp.post_send(&SendRequest::send(2)).unwrap();
    assert_eq!(b.receives.wait(SECOND).unwrap().status(), Status::LocalProtection);
    assert_eq!(a.sends.wait(SECOND).unwrap().status(), Status::RemoteOperation);
}

#[test]
fn a_rule_fails_a_qp_at_its_nth_send() {
    let (_simulation, _host, a, b) = connected(with_rule("fatal=qp,nth=2"));
    let statuses = [(); 2].map(|()| write(&a, b.memory.remote(0)).status());
    assert_eq!(statuses, [Status::Success, Status::Flushed]);
    assert_eq!(a.context.wait_event(SECOND).unwrap(), AsyncEvent::Qp(a.qp.qpn(), QpEvent::Fatal));
    assert_eq!(b.qp.state(), QpState::Rts);
}

#[test]
fn a_rule_fails_a_device_by_the_clock_for_every_context() {
    let (simulation, _host, a, b) = connected(with_rule("fatal=device,time=2s.."));
    b.qp.post_receive(1, &[]).unwrap();
    for side in [&a, &b] {
        let mut events = std::iter::from_fn(|| side.context.wait_event(3 * SECOND).ok());
        assert!(events.any(|event| event == AsyncEvent::DeviceFatal));
    }
    assert_eq!(simulation.now(), 2 * SECOND);
    assert_eq!(b.receives.wait(SECOND).unwrap().status(), Status::Flushed);
}

#[test]
fn a_fatal_rule_that_could_fail_nothing_is_refused() {
    let error = with_rule("fatal=qp").start_in(&Simulation::new(1)).unwrap_err();
    assert!(error.to_string().contains("add nth=N"), "{error}");
}

#[test]
fn a_timeout_scale_stretches_ack_timeouts_and_rnr_waits() {
    let failure = |scale, rules: &str| {
        let simulation = Simulation::builder().delay(Duration::ZERO).rate(0).start();
        let a = Side::new(&simulation, Host::builder().timeout_scale(scale), rules, Service::Rc);
        let b = Side::new(&simulation, Host::builder(), "", Service::Rc);
        let mut with = ConnectOptions::default();
        with.rnr_retry = 3;
        connect(&a, &b, &with);
        a.qp.post_send(&SendRequest::send(1)).unwrap();
        (a.sends.wait(Duration::MAX).unwrap().status(), simulation.now())
    };
    for (rules, status) in [("drop", Status::RetryExceeded), ("", Status::RnrRetryExceeded)] {
        let (_, plain) = failure(1, rules);
        assert!(!plain.is_zero());
        assert_eq!(failure(50, rules), (status, 50 * plain));
    }
    assert!(Host::builder().timeout_scale(0).start_in(&Simulation::new(1)).is_err());
}

#[test]
fn a_peers_link_local_gid_is_named() {
    let (_simulation, _host, a, b) = neighbours(
        Host::builder().profile(Profile::Ionic).address("fd00::1".parse().unwrap()),
        Service::Rc,
    );
    let mut path = a.context.path_to(1, b.qp.endpoint().gid).unwrap();
    path.dgid = b.context.gid(1, 0).unwrap().unwrap().gid;
    a.qp.connect(&b.qp.endpoint()).unwrap();
    a.qp.modify(&QpChange::default().state(QpState::Sqd)).unwrap();
    a.qp.modify(&QpChange::default().path(path)).unwrap();
    a.qp.modify(&QpChange::default().state(QpState::Rts)).unwrap();
    assert!(matches!(cause(write(&a, b.memory.remote(0))), Cause::WrongPeerGid { works: 1, .. }));
}

#[test]
fn a_rule_fails_a_device_at_a_receive_on_an_srq() {
    let (_simulation, _host, a, _b) = connected(with_rule("fatal=device,op=recv"));
    a.pd.create_srq(1, 1).unwrap().post_receive(1, &[]).unwrap();
    let mut events = std::iter::from_fn(|| a.context.wait_event(SECOND).ok());
    assert!(events.any(|event| event == AsyncEvent::DeviceFatal));
}

#[test]
fn a_queue_of_unsignaled_sends_is_a_mistake_once_it_refuses_one() {
    let (_simulation, host, a, b) = connected(Host::builder().checks(&[Check::Unsignaled]));
    let post = || a.qp.post_send(&SendRequest::write(1, b.memory.remote(0)).unsignaled());
    (0..a.qp.capacity().max_send_wr).for_each(|_| post().unwrap());
    assert_eq!(host.findings(), 0);
    assert!(post().is_err() && host.findings() == 1);
}
