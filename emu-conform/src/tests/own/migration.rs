//! Automatic path migration.

use super::bench::*;
use MigrationState::{Armed, Migrated, Rearm};

topic! { "Path migration"
    "migration.arming" arming, "hfi1/ruc.c",
        "A QP is armed only once its peer clears MIG_REQ too."
    "migration.on-failure" on_failure, "hfi1/rc.c; the other timeout is Unchecked",
        "When its retries run out a QP migrates, with a fresh count and the alternate timeout."
    "migration.on-request" on_request, "rdmavt/qp.c; the resending is Unchecked",
        "A QP that is told to migrate does so at once, and resends what is outstanding."
    "migration.following" following, "hfi1/ruc.c",
        "A QP follows a peer that sets MIG_REQ on the alternate path."
    "migration.other-path" other_path, "hfi1/ruc.c; the event is Unchecked",
        "MIG_REQ on any other path is dropped with PATH_MIG_ERR."
    "migration.moves" moves, "rdmavt/qp.c",
        "Only the moves from MIGRATED to REARM, and from ARMED to MIGRATED, can be asked for."
    "migration.paths" paths, "Unchecked",
        "A path must start at the QP's port and name an entry of its tables."
}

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

fn arming() {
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

fn on_failure() {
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

fn on_request() {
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

fn following() {
    let (bench, other) = armed();
    other.send(bench.their_write(THEIRS + 1, b"x").pkey(PKey(0x8002)));
    other.expect(Packet::ack(THEIRS + 1).migrated(true));
    has_migrated(&bench, &other);
    bench.answers(bench.their_write(THEIRS + 2, b"y"), []);
    assert_eq!(bench.bytes(0..1), b"x");
}

fn other_path() {
    let (bench, other) = armed();
    bench.answers(bench.their_write(THEIRS + 1, b"x"), []);
    other.send(bench.their_write(THEIRS + 1, b"x"));
    other.expect_silence(NOW);
    assert_eq!((bench.events(), state(&bench)), (vec![QpEvent::PathMigrationFailed; 2], Armed));
}

fn moves() {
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

fn paths() {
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
