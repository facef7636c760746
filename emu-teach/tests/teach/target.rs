//! The target on a real socket. Its peer has sent everything before it starts, so no time matters.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use emu_core::types::{Msn, Psn, Qpn};
use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{Header, Operation, Packet, Service, UDP_PORT};
use emu_teach::{Lesson, Scenario, Side, Target, Telling, Timeouts};
use emu_transport::net::udp::PlainSocket;
use serde_json::{Value, json};

use crate::assert_has;

const READ: &str = r#"timeout = 0
    step = [{ do = "read", bytes = 8 }]
    expect = [{ packet = "read response only" }, { completion = "success" }]"#;
const SEND: &str = r#"step = [{ do = "receive" }, { do = "send" }]"#;

/// Two addresses that no other test has.
fn addresses(test: u8) -> [IpAddr; 2] {
    let [.., high, low] = std::process::id().to_be_bytes();
    [0, 1].map(|end| Ipv4Addr::new(127, high | 0x80, low, 2 * test + end).into())
}

fn bind(source: &str, side: Side, address: IpAddr) -> emu_teach::Result<Target> {
    Target::bind(Scenario::parse("s.toml", source, &[]).unwrap(), side, address)
}

fn play(target: Target, json: &str) -> emu_teach::Result<Value> {
    let (_, report) =
        target.play(json, Timeouts::default(), &AtomicBool::new(true), Telling::default())?;
    Ok(serde_json::from_str(&report).unwrap())
}

/// Sends one packet, after `tamper` and with a right ICRC. Gives the verdict, and what came back.
fn exchange(
    (test, source, side): (u8, &str, Side),
    (operation, payload): (Operation, usize),
    tamper: fn(&mut [u8]),
) -> (Value, Option<Header>) {
    let [ours, theirs] = addresses(test);
    let (target, mut socket) =
        (bind(source, side, ours).unwrap(), PlainSocket::bind(theirs).unwrap());
    let card: Value = serde_json::from_str(&target.card()).unwrap();
    let qpn = Qpn::new(card["qps"][0]["qpn"].as_u64().unwrap() as u32);
    let mut header = Header::new(Service::Rc, operation, qpn, Psn::new(0));
    (header.bth.ack_request, header.aeth.msn) = (true, Msn::new(1));
    let mut bytes = Packet { header, payload: &vec![0; payload] }.to_vec();
    tamper(&mut bytes);
    Sealer::new(&Flow { source: (theirs, UDP_PORT).into(), destination: ours }).seal(0, &mut bytes);
    socket.send(ours, 0, &bytes).unwrap();

    let own = json!({ "address": theirs, "qps": [{ "qpn": "0x22", "va": "0xffff000000001000", "rkey": 9 }] });
    let verdict = play(target, &own.to_string()).unwrap();
    let answer = socket.receive(Duration::ZERO, Instant::now()).unwrap();
    (verdict, answer.map(|answer| Packet::parse(&answer.bytes).unwrap().header))
}

#[test]
fn as_a_requester_it_uses_the_peers_keys_and_judges_the_answer() {
    let (verdict, sent) =
        exchange((1, READ, Side::Requester), (Operation::ReadResponseOnly, 8), |_| {});
    let Header { bth, reth, .. } = sent.unwrap();
    assert_eq!((bth.dest_qp.get(), reth.address, reth.rkey.0), (0x22, 0xffff_0000_0000_1000, 9));
    assert_eq!(verdict["passed"], true, "{verdict}");

    let (verdict, _) =
        exchange((2, READ, Side::Requester), (Operation::ReadResponseOnly, 4), |_| {});
    assert_eq!(verdict["breaches"][0]["rule"], "bad-response", "{verdict}");
    assert_eq!(verdict["difference"]["expected"], "completion success", "{verdict}");
}

#[test]
fn as_a_responder_it_names_what_the_engine_refuses() {
    let rule = |test, operation, tamper| {
        exchange((test, SEND, Side::Responder), (operation, 64), tamper).0["breaches"][0]["rule"]
            .clone()
    };
    assert_eq!(rule(3, Operation::SendOnly, |_| {}), Value::Null);
    assert_eq!(rule(4, Operation::SendLast, |_| {}), "invalid-request");
    assert_eq!(rule(5, Operation::SendOnly, |bytes| bytes[1] |= 1), "malformed");
    assert_eq!(rule(6, Operation::SendOnly, |bytes| bytes[2] = 0x81), "misaddressed");
    assert_eq!(rule(7, Operation::SendOnly, |bytes| bytes[7] ^= 0x40), "misaddressed");
    assert_eq!(rule(8, Operation::SendOnly, |bytes| bytes[5] ^= 0x40), "misaddressed");
}

#[test]
fn a_loss_in_the_targets_own_socket_is_owned_up_to() {
    let [ours, theirs] = addresses(12);
    let (target, socket) =
        (bind(SEND, Side::Responder, ours).unwrap(), PlainSocket::bind(theirs).unwrap());
    // More than the 32 MiB that the target can be given.
    for _ in 0..600 {
        socket.send(ours, 0, &[0; 60_000]).unwrap();
    }
    let verdict =
        play(target, &json!({ "address": theirs, "qps": [{ "qpn": 17 }] }).to_string()).unwrap();
    assert!(verdict["overflows"].as_u64().unwrap() > 0, "{verdict}");
}

#[test]
fn a_peer_that_sends_nothing_does_not_pass() {
    let [ours, theirs] = addresses(9);
    let own = json!({ "address": theirs, "qps": [{ "qpn": 17 }] });
    let verdict = play(bind(SEND, Side::Responder, ours).unwrap(), &own.to_string()).unwrap();
    assert_eq!(verdict["breaches"][0]["id"], Value::Null);
    assert_eq!(
        (&verdict["passed"], &verdict["breaches"][0]["rule"]),
        (&json!(false), &json!("silence"))
    );
}

#[test]
fn a_wrong_description_of_the_peer_is_refused_with_its_cause() {
    let [ours, theirs] = addresses(10);
    let whole = json!([{ "qpn": 17, "va": 0, "rkey": 0 }]);
    let cases = [
        (json!("17"), "needs an IP address"),
        (json!({ "address": theirs, "qps": [] }), "a list of 1 QP"),
        (json!({ "address": theirs, "qps": [{ "qpn": 17 }] }), "QP 1: it needs \"va\""),
        (json!({ "address": theirs, "qps": [{ "qpn": 1 << 24 }] }), "of 24 bits"),
        (json!({ "format": 2, "address": theirs, "qps": whole }), "reads format 1"),
        (json!({ "address": theirs, "qps": [{ "qpn": 17, "mtu": 4096 }] }), "--set mtu=4096"),
        (json!({ "address": ours, "qps": whole }), "cannot be the peer"),
        (json!({ "address": "::1", "qps": whole }), "cannot be the peer"),
    ];
    for (json, why) in cases {
        let error =
            play(bind(READ, Side::Requester, ours).unwrap(), &json.to_string()).unwrap_err();
        assert_has(&error.to_string(), &[why]);
    }
}

#[test]
fn a_scenario_that_needs_more_than_one_socket_is_refused() {
    for (name, why) in [
        ("cm", "no connection manager"),
        ("migration", "no alternate path"),
        ("port-info", "the peer's port: try --side requester"),
        ("udma", "cannot cause stall"),
    ] {
        let error = bind(Lesson::named(name).unwrap().source(), Side::Responder, addresses(11)[0])
            .unwrap_err();
        assert_has(&error.to_string(), &[why]);
    }
}

#[test]
fn a_peer_that_the_scenario_never_lets_speak_is_not_judged() {
    let [ours, theirs] = addresses(13);
    let own = json!({ "address": theirs, "qps": [{ "qpn": 17, "va": 0, "rkey": 0 }] });
    let target = bind(Lesson::named("retries").unwrap().source(), Side::Requester, ours).unwrap();
    let verdict = play(target, &own.to_string()).unwrap();
    assert_eq!((&verdict["passed"], &verdict["result"]), (&json!(false), &json!("not-judged")));
}

#[test]
fn a_mark_reaches_the_wire() {
    let [ours, theirs] = addresses(14);
    let source = r#"requester.faults = ["ecn,nth=1"]
        step = [{ do = "send", count = 2 }]"#;
    let (target, mut socket) =
        (bind(source, Side::Requester, ours).unwrap(), PlainSocket::bind(theirs).unwrap());
    play(target, &json!({ "address": theirs, "qps": [{ "qpn": 17 }] }).to_string()).unwrap();
    let marks = [(); 2]
        .map(|()| socket.receive(Duration::ZERO, Instant::now()).unwrap().unwrap().traffic_class);
    assert_eq!(marks, [3, 0]);
}

#[test]
fn a_run_that_is_stopped_while_the_peers_timer_runs_is_not_judged() {
    let source = r#"requester.timeout = 31
        responder.faults = ["drop"]
        step = [{ do = "receive" }, { do = "send" }]"#;
    let (verdict, _) = exchange((15, source, Side::Responder), (Operation::SendOnly, 64), |_| {});
    assert_eq!((&verdict["result"], &verdict["breaches"]), (&json!("not-judged"), &json!([])));
}

#[test]
fn the_card_tells_the_peer_the_attributes_that_it_is_held_to() {
    let source = format!("requester = {{ timeout = 20, retry_cnt = 3, rnr_retry = 2 }}\n{SEND}");
    let target = bind(&source, Side::Responder, addresses(16)[0]).unwrap();
    let qp = &serde_json::from_str::<Value>(&target.card()).unwrap()["qps"][0];
    assert_eq!([&qp["timeout"], &qp["retry_cnt"], &qp["rnr_retry"]], [20, 3, 2]);
}
