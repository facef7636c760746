//! Automatic path migration.

use crate::bench::*;
use MigrationState::{Armed, Migrated, Rearm};

const ALT_TIMEOUT: Duration = Duration::from_nanos(4096 << 10);

/// A bench with an alternate path loaded, and the far end of that path.
fn loaded() -> (Bench, Peer) {
    let bench = Bench::with(|setup| {
        setup.host = Host::builder().ports(2).pkeys(&[PKey(0xffff), PKey(0x8002)]);
        setup.connection.retry_cnt = 1;
    });
    let other = Peer::new(
        &bench.simulation,
        Service::Rc,
        bench.context.gid(2, 0).unwrap().unwrap().gid,
        bench.qp.qpn(),
    )
    .unwrap();
    let mut alternate = AlternatePath::new(AddressVector::new(other.gid()), 10);
    (alternate.path.port, alternate.pkey_index) = (2, 1);
    bench.qp.modify(&QpChange::default().alternate(alternate).path_mig_state(Rearm)).unwrap();
    assert_eq!(bench.qp.query().unwrap().alternate, alternate);
    (bench, other)
}

/// The peer's next PSN is `THEIRS + 1`.
fn armed() -> (Bench, Peer) {
    let (bench, other) = loaded();
    bench.answers(
        bench.their_write(THEIRS, b"").migrated(false),
        [Packet::ack(THEIRS).migrated(false)],
    );
    assert_eq!(state(&bench), Armed);
    (bench, other)
}

fn state(bench: &Bench) -> MigrationState {
    bench.qp.query().unwrap().path_mig_state
}

#[track_caller]
fn has_migrated(bench: &Bench, other: &Peer) {
    assert_eq!(bench.events(), [QpEvent::PathMigrated]);
    let attr = bench.qp.query().unwrap();
    assert_eq!(
        (attr.path_mig_state, attr.port, attr.pkey_index, attr.timeout, attr.path.dgid),
        (Migrated, 2, 1, 10, other.gid())
    );
}

#[test]
fn a_qp_is_armed_only_once_its_peer_clears_mig_req_too() {
    let (bench, other) = loaded();
    bench.answers(bench.their_write(THEIRS, b""), [Packet::ack(THEIRS).migrated(false)]);
    assert_eq!(state(&bench), Rearm);
    bench.send(1, 8);
    bench.simulation.run_for(AGES);
    bench.completes([(1, Status::RetryExceeded)]);
    other.expect_silence(NOW);

    let plain = Bench::rc();
    plain.answers(
        plain.their_write(THEIRS, b"").migrated(false),
        [Packet::ack(THEIRS).migrated(true)],
    );
    assert_eq!(state(&plain), Migrated);
}

#[test]
fn when_its_retries_run_out_a_qp_migrates_with_a_fresh_count_and_the_alternate_timeout() {
    let (bench, other) = armed();
    bench.send(1, 8);
    let resent = only(OURS).migrated(true).pkey(PKey(0x8002));
    other.expect_after(2 * TIMEOUT, resent.clone());
    has_migrated(&bench, &other);
    other.expect_after(ALT_TIMEOUT, resent);
    other.expect_silence(ALT_TIMEOUT);
    bench.completes([(1, Status::RetryExceeded)]);
    assert_eq!(bench.skip(), 2);
}

#[test]
fn a_qp_that_is_told_to_migrate_does_so_at_once_and_resends_what_is_outstanding() {
    let (bench, other) = armed();
    bench.send(1, 8);
    bench.qp.modify(&QpChange::default().min_rnr_timer(1)).unwrap();
    other.expect_silence(NOW);
    bench.qp.modify(&QpChange::default().path_mig_state(Migrated)).unwrap();
    other.expect(only(OURS).migrated(true));
    has_migrated(&bench, &other);
    other.send(Packet::ack(OURS).pkey(PKey(0x8002)));
    bench.completes([(1, Status::Success)]);
}

#[test]
fn a_qp_follows_a_peer_that_sets_mig_req_on_the_alternate_path() {
    let (bench, other) = armed();
    other.send(bench.their_write(THEIRS + 1, b"x").pkey(PKey(0x8002)));
    other.expect(Packet::ack(THEIRS + 1).migrated(true));
    has_migrated(&bench, &other);
    bench.answers(bench.their_write(THEIRS + 2, b"y"), []);
    assert_eq!(bench.bytes(0..1), b"x");
}

#[test]
fn mig_req_on_any_other_path_is_dropped_with_path_mig_err() {
    let (bench, other) = armed();
    bench.answers(bench.their_write(THEIRS + 1, b"x"), []);
    other.send(bench.their_write(THEIRS + 1, b"x"));
    other.expect_silence(NOW);
    assert_eq!((bench.events(), state(&bench)), (vec![QpEvent::PathMigrationFailed; 2], Armed));
}

#[test]
fn only_the_moves_from_migrated_to_rearm_and_from_armed_to_migrated_can_be_asked_for() {
    let refused = |bench: &Bench, change: QpChange| {
        matches!(bench.qp.modify(&change), Err(Error::Modify(ModifyError::Migration(_))))
    };
    let ask = |state| QpChange::default().path_mig_state(state);
    assert!(refused(&Bench::rc(), ask(Rearm)));
    let (loaded, armed) = (loaded().0, armed().0);
    assert!(
        refused(&loaded, ask(Armed))
            && refused(&loaded, ask(Migrated))
            && refused(&armed, ask(Rearm))
    );
    loaded.qp.modify(&QpChange::to(QpState::Sqd)).unwrap();
    assert!(refused(&loaded, ask(Rearm)));
}

#[test]
fn a_path_must_start_at_the_qps_port_and_name_an_entry_of_its_tables() {
    let (bench, _) = loaded();
    let mut alternate = bench.qp.query().unwrap().alternate;
    bench.qp.modify(&QpChange::to(QpState::Sqd)).unwrap();
    let moved = QpChange::default().path(alternate.path);
    assert!(matches!(
        bench.qp.modify(&moved),
        Err(Error::Modify(ModifyError::PortMismatch { .. }))
    ));
    bench.qp.modify(&moved.port(2)).unwrap();
    for (pkey_index, sgid_index) in [(2, 0), (0, 4)] {
        (alternate.pkey_index, alternate.path.sgid_index) = (pkey_index, sgid_index);
        let loaded = bench.qp.modify(&QpChange::default().alternate(alternate));
        assert!(matches!(loaded, Err(Error::Modify(ModifyError::Range { .. }))));
    }
}
