//! The state machine. The tables here are written from the sources, not from the device's own.

use crate::bench::*;
use AttrMask as M;
use QpState::{Error as Failed, Init, Reset, Rtr, Rts, Sqd, Sqe};
use Service::{Rc, Uc, Ud};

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

#[test]
fn each_change_of_state_takes_exactly_its_own_attributes() {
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

#[test]
fn a_refusal_names_the_missing_or_forbidden_attributes() {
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

#[test]
fn each_value_is_held_to_its_range() {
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

#[test]
fn every_attribute_reads_back() {
    let bench = Bench::with(|setup| {
        let with = setup.connection.timeout(1).retry_cnt(2).rnr_retry(3).min_rnr_timer(4);
        let with = with.max_rd_atomic(5).max_dest_rd_atomic(6);
        setup.connection = with.access(Access::REMOTE_READ).path_mtu(Mtu::Mtu1024);
    });
    let attr = bench.qp.query().unwrap();
    assert_eq!(
        [
            attr.timeout,
            attr.retry_cnt,
            attr.rnr_retry,
            attr.min_rnr_timer,
            attr.max_rd_atomic,
            attr.max_dest_rd_atomic
        ],
        [1, 2, 3, 4, 5, 6]
    );
    assert_eq!(
        (attr.state, attr.access, attr.path_mtu, attr.port),
        (Rts, Access::REMOTE_READ, Mtu::Mtu1024, 1)
    );
    assert_eq!((attr.path.dgid, attr.dest_qpn), (bench.peer.gid(), Peer::QPN));

    bench.send(1, 2049);
    bench.skip();
    bench.answers(bench.their_read(THEIRS, 0, 0), [Packet::new(ReadResponseOnly, THEIRS)]);
    let attr = bench.qp.query().unwrap();
    assert_eq!([attr.sq_psn.get(), attr.rq_psn.get()], [OURS + 3, THEIRS + 1]);
}

#[test]
fn sends_need_rts_and_receives_need_init() {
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

#[test]
fn requests_are_dropped_before_rtr_and_in_err() {
    let bench = Bench::reset(|_| {});
    for state in [Reset, Init, Failed] {
        reach(&bench, state);
        bench.answers(bench.their_write(THEIRS, b"x"), []);
    }
    assert_eq!((bench.count(Counter::ReceiveDiscards), bench.bytes(0..1)), (3, ours(0..1)));
}

#[test]
fn the_first_request_in_rtr_raises_comm_est_once() {
    let bench = Bench::reset(|_| {});
    for (state, events) in [(Rtr, vec![QpEvent::Established]), (Rts, vec![])] {
        reach(&bench, state);
        for (psn, events) in [(THEIRS, events), (THEIRS + 1, vec![])] {
            bench.answers(bench.their_write(psn, b"x"), [Packet::ack(psn)]);
            assert_eq!(bench.events(), events);
        }
    }
    let datagrams = Bench::reset(|setup| setup.service = Ud);
    reach(&datagrams, Rtr);
    datagrams.answers(only(0), []);
    assert_eq!((datagrams.count(Counter::OutOfBuffer), datagrams.events()), (1, vec![]));
}

#[test]
fn err_flushes_all_work_in_order_even_unsignaled_work_and_later_posts() {
    let bench = Bench::rc();
    bench.post(SendRequest::send(1).unsignaled(), 8);
    bench.send(2, 8);
    (3..=4).for_each(|wr_id| bench.receive(wr_id, 1024));
    bench.skip();
    bench.answers(full(SendFirst, THEIRS, 1), []);
    bench.qp.modify(&QpChange::to(Failed)).unwrap();
    bench.completes([1, 2, 3, 4].map(|wr_id| (wr_id, Status::Flushed)));

    bench.post(SendRequest::send(5).unsignaled(), 8);
    bench.receive(6, 8);
    bench.completes([5, 6].map(|wr_id| (wr_id, Status::Flushed)));
    bench.peer.expect_silence(AGES);
    assert_eq!(
        [Counter::SendErrors, Counter::ReceiveErrors].map(|counter| bench.count(counter)),
        [3, 3]
    );
    assert_eq!(bench.events(), []);
}

#[test]
fn err_stops_a_response_that_is_under_way() {
    let bench = Bench::rc();
    bench.slow_down();
    bench.answers(bench.their_read(THEIRS, 0, 4 * MTU), [Packet::new(ReadResponseFirst, THEIRS)]);
    bench.qp.modify(&QpChange::to(Failed)).unwrap();
    bench.peer.expect_silence(AGES);
}

#[test]
fn reset_discards_work_and_the_qp_can_be_used_again() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench.receive(2, 8);
    bench.qp.modify(&QpChange::to(Reset)).unwrap();
    bench.sends([only(OURS)]);
    bench.peer.expect_silence(AGES);
    bench.bring_up();
    bench.answers(only(THEIRS), [Packet::nak(THEIRS, 0x20 | 12)]);
    bench.send(3, 8);
    bench.sends([only(OURS)]);
    bench.answers(Packet::ack(OURS), []);
    bench.completes([(3, Status::Success)]);
}

#[test]
fn a_qp_on_an_srq_flushes_only_its_own_receive_and_raises_last_wqe_reached() {
    let bench = Bench::with(|setup| setup.srq = true);
    (1..=2).for_each(|wr_id| bench.receive(wr_id, 1024));
    bench.answers(full(SendFirst, THEIRS, 1), []);
    (0..2).for_each(|_| bench.qp.modify(&QpChange::to(Failed)).unwrap());
    bench.completes([(1, Status::Flushed)]);
    assert_eq!(bench.events(), [QpEvent::LastWqeReached]);
}
