//! The state machine. The tables here are written from the sources, not from the device's own.

use super::bench::*;
use AttrMask as M;
use QpState::{Error as Failed, Init, Reset, Rtr, Rts, Sqd, Sqe};
use Service::{Rc, Uc, Ud};

topic! { "States"
    "states.table" table, "core/verbs.c",
        "Each change of state takes exactly its own attributes."
    "states.messages" messages, "Ours",
        "A refusal names the missing or forbidden attributes."
    "states.ranges" ranges, "rdmavt/qp.c, rxe_qp.c",
        "Each value is held to its range."
    "states.live-psns" live_psns, "Ours",
        "The PSNs that read back are those of the next packets."
    "states.posting" posting, "rxe_verbs.c",
        "Sends need RTS and receives need INIT."
    "states.stops-response" stops_response, "Ours",
        "ERR stops a response that is under way."
    "states.srq-message" srq_message, "rdmavt/qp.c",
        "In ERR, a QP on an SRQ flushes the receive of the message that is under way."
}

/// The required and optional attributes of a move, if it exists.
fn rule(service: Service, from: QpState, to: QpState) -> Option<(M, M)> {
    let pick = |rc: M, uc: M, ud: M| {
        if service == Rc {
            uc | rc
        } else if service == Uc {
            uc
        } else {
            ud
        }
    };
    let none = M::empty();
    let init = M::PKEY_INDEX | M::PORT | pick(none, M::ACCESS_FLAGS, M::QKEY);
    let reliability = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let responding = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
    let paths = M::ALT_PATH | M::ACCESS_FLAGS | M::PATH_MIG_STATE;
    let running = M::CUR_STATE | pick(M::MIN_RNR_TIMER, paths, M::QKEY);
    Some(match (from, to) {
        (Reset, Failed) => return None,
        (_, Reset | Failed) => (none, none),
        (Reset, Init) => (init, none),
        (Init, Init) => (none, init),
        (Init, Rtr) => (
            pick(responding, M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN, none),
            M::PKEY_INDEX | pick(none, M::ALT_PATH | M::ACCESS_FLAGS, M::QKEY),
        ),
        (Rtr, Rts) => (M::SQ_PSN | pick(reliability, none, none), running),
        (Rts | Sqd, Rts) => (none, running),
        (Rts, Sqd) => (none, M::EN_SQD_ASYNC_NOTIFY),
        // Linux's table allows UC a path here, but a path implies a port, which it does not allow.
        (Sqd, Sqd) => {
            (none, M::PKEY_INDEX | pick(M::PORT | M::AV | reliability | responding, paths, M::QKEY))
        }
        (Sqe, Rts) => (none, M::CUR_STATE | pick(none, M::ACCESS_FLAGS, M::QKEY)),
        _ => return None,
    })
}

/// A change with a valid value for each bit of `mask`.
fn change(bench: &Bench, to: QpState, mask: M) -> QpChange {
    let path = AddressVector::new(bench.peer.gid());
    mask.iter().fold(QpChange::to(to), |change, bit| match bit {
        M::CUR_STATE => change.current_state(bench.qp.state()),
        M::PORT => change.port(1),
        M::AV => change.path(path),
        M::ALT_PATH => change.alternate(AlternatePath::new(path, 9)),
        M::ACCESS_FLAGS => change.access(Access::FULL),
        M::DEST_QPN => change.dest_qpn(Peer::QPN),
        M::RQ_PSN => change.rq_psn(Psn::new(THEIRS)),
        other => change.with_mask(other),
    })
}

/// Takes the QP from any state to this one.
fn reach(bench: &Bench, state: QpState) {
    let step = |from, to| {
        bench.qp.modify(&change(bench, to, rule(bench.qp.service(), from, to).unwrap().0)).unwrap()
    };
    let way: &[_] = match state {
        Reset => &[Reset],
        Init => &[Reset, Init],
        Rtr => &[Reset, Init, Rtr],
        Rts | Sqe => &[Reset, Init, Rtr, Rts],
        Sqd => &[Reset, Init, Rtr, Rts, Sqd],
        Failed => &[Reset, Init, Failed],
    };
    way.iter().for_each(|&to| step(bench.qp.state(), to));
    if state == Sqe {
        let (address, sges) = (
            bench.pd.create_ah(&AddressVector::new(bench.peer.gid())).unwrap(),
            [Sge { length: 1, ..Sge::default() }],
        );
        let request = SendRequest::send(0).sges(&sges);
        bench
            .qp
            .post_send(&if bench.qp.service() == Ud {
                request.to(&address, Peer::QPN, QKEY)
            } else {
                request
            })
            .unwrap();
        bench.completes([(0, Status::LocalProtection)]);
    }
    assert_eq!(bench.qp.state(), state);
}

fn table() {
    for service in [Rc, Uc, Ud] {
        let bench = Bench::reset(|setup| setup.service = service);
        let pairs = QpState::ALL.into_iter().flat_map(|from| QpState::ALL.map(|to| (from, to)));
        for (from, to) in pairs.filter(|&(from, _)| (service, from) != (Rc, Sqe)) {
            let (required, optional) = rule(service, from, to).unwrap_or_default();
            for flipped in (M::all() - M::STATE).iter().chain([M::empty()]) {
                reach(&bench, from);
                let before = bench.qp.query().unwrap();
                let result = bench.qp.modify(&change(&bench, to, required ^ flipped));
                let allowed = rule(service, from, to).is_some() && optional.contains(flipped);
                assert_eq!(
                    result.is_ok(),
                    allowed,
                    "{service:?} {from} to {to}, with {flipped:?} flipped: {result:?}"
                );
                match result {
                    Ok(()) => assert_eq!(bench.qp.state(), to),
                    Err(error) => assert_eq!(
                        (error.errno(), bench.qp.query().unwrap()),
                        (libc::EINVAL, before)
                    ),
                }
            }
        }
    }
}

fn messages() {
    let bench = Bench::reset(|_| {});
    let refusal = |change| bench.qp.modify(&change).unwrap_err().to_string();
    assert_eq!(
        refusal(QpChange::to(Init)),
        "RESET to INIT needs ACCESS_FLAGS, PKEY_INDEX and PORT"
    );
    assert_eq!(refusal(QpChange::to(Reset).qkey(QKEY)), "RESET to RESET does not take QKEY");
    assert_eq!(refusal(QpChange::to(Rts)), "a QP cannot go from RESET to RTS");
    bench.bring_up();
    assert_eq!(
        refusal(QpChange::default().current_state(Sqd)),
        "CUR_STATE is wrong: the QP is in RTS"
    );
}

fn ranges() {
    let bench =
        Bench::with(|setup| setup.host = Host::builder().pkeys(&[PKey(0xffff), PKey(0x8001)]));
    bench.qp.modify(&QpChange::to(Sqd)).unwrap();
    let (none, path) = (QpChange::default(), AddressVector::new(bench.peer.gid()));
    let with_path = |edit: &dyn Fn(&mut AddressVector)| {
        let mut path = path;
        edit(&mut path);
        none.path(path)
    };
    let settings: [(u8, &dyn Fn(u8) -> QpChange); 11] = [
        (31, &|value| none.timeout(value)),
        (7, &|value| none.retry_cnt(value)),
        (7, &|value| none.rnr_retry(value)),
        (31, &|value| none.min_rnr_timer(value)),
        (128, &|value| none.max_rd_atomic(value)),
        (128, &|value| none.max_dest_rd_atomic(value)),
        (1, &|value| none.pkey_index(value.into())),
        (1, &|value| none.port(value)),
        // Those from 4 to 15 are in the table, but empty.
        (3, &|value| with_path(&|path| path.sgid_index = if value > 3 { 16 } else { value })),
        (15, &|value| with_path(&|path| path.service_level = value)),
        (31, &|value| none.alternate(AlternatePath::new(path, value))),
    ];
    for (most, setting) in settings {
        bench.qp.modify(&setting(most)).unwrap();
        assert!(
            matches!(
                bench.qp.modify(&setting(most + 1)),
                Err(Error::Modify(ModifyError::Range { .. }))
            ),
            "{:?}",
            setting(most)
        );
    }
}

fn live_psns() {
    let bench = Bench::with(|setup| setup.connection.path_mtu = Some(Mtu::Mtu1024));
    bench.send(1, 2049);
    bench.skip();
    bench.answers(bench.their_read(THEIRS, 0, 0), [Packet::new(ReadResponseOnly, THEIRS)]);
    let attr = bench.qp.query().unwrap();
    assert_eq!([attr.sq_psn.get(), attr.rq_psn.get()], [OURS + 3, THEIRS + 1]);
}

fn posting() {
    let bench = Bench::reset(|_| {});
    for (state, sends, receives) in [
        (Reset, false, false),
        (Init, false, true),
        (Rtr, false, true),
        (Rts, true, true),
        (Sqd, true, true),
        (Failed, true, true),
    ] {
        reach(&bench, state);
        let posted = [bench.qp.post_send(&SendRequest::send(0)), bench.qp.post_receive(0, &[])];
        assert_eq!(
            posted.map(|result| result.map_err(|error| error.errno())),
            [sends, receives].map(|ok| if ok { Ok(()) } else { Err(libc::EINVAL) }),
            "{state}"
        );
    }
}

fn stops_response() {
    let bench = Bench::rc();
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, 4 * MTU), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.qp.modify(&QpChange::to(Failed)).unwrap();
    bench.peer.expect_silence(AGES);
}

fn srq_message() {
    let bench = Bench::with(|setup| setup.srq = true);
    (1..=2).for_each(|wr_id| bench.receive(wr_id, 1024));
    bench.answers(full(SendFirst, THEIRS, 1), []);
    (0..2).for_each(|_| bench.qp.modify(&QpChange::to(Failed)).unwrap());
    bench.completes([(1, Status::Flushed)]);
    assert_eq!(bench.events(), [QpEvent::LastWqeReached]);
}
