//! Keys, bounds, rights and protection domains.

use crate::bench::*;
use emu_verbs::diagnosis::Refusal;

#[track_caller]
fn is_access_error(bench: &Bench, psn: u32) {
    bench.sends([Packet::nak(psn, 0x62)]);
    assert!(matches!(bench.events()[..], [QpEvent::AccessError(Refusal::Key(_))]));
    assert_eq!(bench.qp.state(), QpState::Error);
}

#[test]
fn a_wrong_key_domain_range_or_right_draws_nak_0x62_and_no_memory_is_touched() {
    for (operation, right) in [
        (WriteOnly, Access::REMOTE_WRITE),
        (ReadRequest, Access::REMOTE_READ),
        (FetchAdd, Access::REMOTE_ATOMIC),
    ] {
        for case in 0..6 {
            let bench = Bench::rc();
            let foreign = bench.context.alloc_pd().unwrap().register(8, Access::FULL).unwrap();
            let (limited, good) =
                (bench.pd.register(8, Access::FULL - right).unwrap(), bench.memory.remote(0));
            let place = [
                RemoteAddress { rkey: Rkey(good.rkey.0 + 1), ..good },
                RemoteAddress { rkey: Rkey(bench.memory.lkey().0), ..good },
                RemoteAddress { address: good.address - 8, ..good },
                bench.memory.remote(MEMORY),
                foreign.remote(0),
                limited.remote(0),
            ][case];
            let payload: &[u8] = if operation == WriteOnly { &[0xff; 8] } else { &[] };
            bench.peer.send(
                Packet::new(operation, THEIRS)
                    .reth((place, 8))
                    .atomic((place, 1, 0))
                    .payload(payload),
            );
            is_access_error(&bench, THEIRS);
            assert_eq!(
                [bench.bytes(0..8), foreign.to_vec(..).unwrap(), limited.to_vec(..).unwrap()],
                [ours(0..8), vec![0; 8], vec![0; 8]]
            );
        }
    }
}

#[test]
fn a_write_with_immediate_and_a_bad_rkey_fails_the_receive_and_raises_no_event() {
    let bench = Bench::rc();
    (1..=2).for_each(|wr_id| bench.receive(wr_id, 0));
    let write = Packet::new(WriteOnlyImmediate, THEIRS).reth((FAR, 1)).payload(b"x");
    bench.answers(write, [Packet::nak(THEIRS, 0x62)]);
    bench.completes([(1, Status::LocalAccess), (2, Status::Flushed)]);
    assert_eq!((bench.events(), bench.qp.state()), (vec![], QpState::Error));
}

#[test]
fn the_whole_range_is_checked_before_any_of_it_is_written_or_read() {
    for first in [full(WriteFirst, THEIRS, 0xff), Packet::new(ReadRequest, THEIRS)] {
        let bench = Bench::rc();
        bench.peer.send(first.reth((bench.memory.remote(0), MEMORY as u32 + 1)));
        is_access_error(&bench, THEIRS);
        assert_eq!(bench.bytes(0..MTU), ours(0..MTU));
    }
}

#[test]
fn a_write_or_read_of_no_bytes_checks_no_key() {
    let bench = Bench::rc();
    bench.answers(Packet::new(WriteOnly, THEIRS).reth((FAR, 0)), [Packet::ack(THEIRS)]);
    bench.answers(
        Packet::new(ReadRequest, THEIRS + 1).reth((FAR, 0)),
        [Packet::new(ReadResponseOnly, THEIRS + 1).payload(b"")],
    );
}

#[test]
fn deregistration_stops_a_write_or_read_in_flight() {
    for (first, answers) in [
        (full(WriteFirst, THEIRS, 1), vec![]),
        (Packet::new(ReadRequest, THEIRS), vec![Packet::new(ReadResponseFirst, THEIRS)]),
    ] {
        let bench = Bench::rc();
        bench.slow_down();
        let (region, writing) =
            (bench.pd.register(3 * MTU, Access::FULL).unwrap(), answers.is_empty());
        bench.answers(first.reth((region.remote(0), 3 * MTU as u32)), answers);
        drop(region);
        if writing {
            bench.peer.send(full(WriteMiddle, THEIRS + 1, 1));
        }
        bench.simulation.run_for(AGES);
        is_access_error(&bench, THEIRS + 1);
    }
}

#[test]
fn a_send_with_a_bad_lkey_fails_once_those_before_it_have_completed() {
    let bench = Bench::rc();
    bench.send(1, 8);
    bench
        .qp
        .post_send(
            &SendRequest::send(2)
                .sges(&[
                    bench.memory.sge(..3 * MTU),
                    Sge { length: 2 * MTU as u32, ..Sge::default() },
                ])
                .unsignaled(),
        )
        .unwrap();
    bench.send(3, 8);
    bench.sends([
        only(OURS),
        Packet::new(SendFirst, OURS + 1),
        Packet::new(SendMiddle, OURS + 2),
        Packet::new(SendMiddle, OURS + 3),
    ]);
    bench.completes([]);
    bench.answers(Packet::ack(OURS), []);
    bench.completes([(1, Status::Success), (2, Status::LocalProtection), (3, Status::Flushed)]);
}

#[test]
fn a_read_into_memory_without_local_write_is_a_protection_error() {
    let bench = Bench::rc();
    let read_only = bench.pd.register(8, Access::empty()).unwrap();
    bench.qp.post_send(&SendRequest::read(1, FAR).sges(&[read_only.sge(..)])).unwrap();
    bench.peer.send(Packet::new(ReadResponseOnly, OURS).payload(&[1; 8]));
    bench.completes([(1, Status::LocalProtection)]);
}

#[test]
fn a_message_of_more_than_2_gib_is_a_length_error() {
    for (length, sent) in [(1 << 31, true), ((1 << 31) + 1, false)] {
        let bench = Bench::rc();
        bench.post(SendRequest::read(1, FAR), length);
        assert_eq!(bench.skip() > 0, sent);
        bench.completes((!sent).then_some((1, Status::LocalLength)));
    }
}

#[test]
fn an_srqs_buffers_are_checked_against_its_own_domain() {
    let bench = Bench::reset(|_| {});
    let other = bench.context.alloc_pd().unwrap();
    let (srq, region) =
        (other.create_srq(2, 1).unwrap(), other.register(8, Access::LOCAL_WRITE).unwrap());
    let mut init = QpInit::new(Service::Rc, &bench.cq);
    init.srq = Some(&srq);
    let qp = bench.pd.create_qp(&init).unwrap();
    qp.connect(&bench.peer.endpoint(Psn::new(0))).unwrap();
    for (wr_id, sge) in [(0, region.sge(..)), (1, bench.memory.sge(..))] {
        srq.post_receive(wr_id, &[sge]).unwrap();
        bench.peer.send(only(wr_id as u32).dest_qp(qp.qpn()).payload(b"x"));
    }
    bench.completes([(0, Status::Success), (1, Status::LocalProtection)]);
}
