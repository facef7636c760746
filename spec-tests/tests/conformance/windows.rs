//! Binding windows, using them, and invalidating them.

use crate::bench::*;

const BINDABLE: Access = Access::LOCAL_WRITE.union(Access::MW_BIND);

/// A bench whose memory peers can reach only through windows.
fn bench() -> Bench {
    let mut bench = Bench::rc();
    bench.memory.reregister(&bench.pd, BINDABLE).unwrap();
    bench
}

fn post(bench: &Bench, request: SendRequest<'_>) -> Completion {
    bench.qp.post_send(&request).unwrap();
    bench.cq.wait(AGES).unwrap()
}

/// A window that lets peers write bytes 64 to 127.
fn bound(bench: &Bench, kind: WindowType) -> (MemoryWindow, WindowBind) {
    let window = bench.pd.alloc_window(kind).unwrap();
    let bind = window.over(&bench.memory, 64..128, Access::REMOTE_WRITE);
    assert_eq!(post(bench, SendRequest::bind(1, bind)).check().unwrap().kind, CompletionKind::Bind);
    (window, bind)
}

fn write(psn: u32, address: u64, rkey: Rkey) -> Packet {
    Packet::new(WriteOnly, psn).reth((RemoteAddress { address, rkey }, 2)).payload(b"hi")
}

fn is_refused(bench: &Bench, packet: Packet) {
    let psn = packet.psn.get();
    bench.answers(packet, [Packet::nak(psn, 0x62)]);
}

#[test]
fn a_window_opens_its_own_bytes_with_its_own_rights_and_binding_it_sends_nothing() {
    for kind in [WindowType::One, WindowType::Two] {
        let wrongs: [fn(WindowBind) -> Packet; 4] = [
            |bind| write(THEIRS + 1, bind.address - 1, bind.rkey),
            |bind| write(THEIRS + 1, bind.address + 63, bind.rkey),
            |bind| write(THEIRS + 1, bind.address, Rkey(bind.rkey.0 - 1)),
            |bind| {
                Packet::new(ReadRequest, THEIRS + 1)
                    .reth((RemoteAddress { address: bind.address, rkey: bind.rkey }, 1))
            },
        ];
        for wrong in wrongs {
            let bench = bench();
            let (_window, bind) = bound(&bench, kind);
            bench.answers(write(THEIRS, bind.address + 62, bind.rkey), [Packet::ack(THEIRS)]);
            assert_eq!(bench.bytes(126..128), b"hi");
            is_refused(&bench, wrong(bind));
        }
    }
}

#[test]
fn a_bind_is_checked_against_its_region_and_its_domain() {
    let wrongs: [fn(&Bench, &mut WindowBind) -> Option<MemoryRegion>; 6] = [
        |_, bind| {
            bind.length = MEMORY as u64;
            None
        },
        |_, bind| {
            bind.length = 0;
            None
        },
        |bench, bind| aim(bind, bench.pd.register(256, Access::FULL)),
        |bench, bind| aim(bind, bench.pd.register(256, Access::MW_BIND)),
        |bench, bind| aim(bind, bench.pd.register(256, BINDABLE | Access::ZERO_BASED)),
        |bench, bind| aim(bind, bench.context.alloc_pd().unwrap().register(256, BINDABLE)),
    ];
    fn aim(bind: &mut WindowBind, region: Result<MemoryRegion>) -> Option<MemoryRegion> {
        let region = region.unwrap();
        (bind.lkey, bind.address) = (region.lkey(), region.remote(0).address);
        Some(region)
    }
    for wrong in wrongs {
        let bench = bench();
        let window = bench.pd.alloc_window(WindowType::Two).unwrap();
        let mut bind = window.over(&bench.memory, 64..128, Access::REMOTE_WRITE);
        let _region = wrong(&bench, &mut bind);
        assert_eq!(post(&bench, SendRequest::bind(1, bind).unsignaled()).status(), Status::Window);
        assert_eq!(bench.qp.state(), QpState::Error);
    }
}

#[test]
fn a_type_1_window_can_be_bound_again_at_any_time_and_a_type_2_only_once_it_is_invalidated() {
    let bench = bench();
    let ((one, first), (two, _)) = (bound(&bench, WindowType::One), bound(&bench, WindowType::Two));
    let again = |window: &MemoryWindow, end| {
        post(&bench, SendRequest::bind(2, window.over(&bench.memory, ..end, Access::REMOTE_READ)))
            .status()
    };
    assert_eq!([again(&one, 8), again(&one, 0)], [Status::Success; 2]);
    assert_eq!(one.rkey().0, first.rkey.0 + 2);
    assert_eq!(
        post(&bench, SendRequest::invalidate(3, two.rkey())).check().unwrap().kind,
        CompletionKind::Invalidate
    );
    assert!(!bench.memory.is_in_use());
    assert_eq!([again(&two, 8), again(&two, 8)], [Status::Success, Status::Window]);
    assert!(bench.memory.is_in_use());
}

#[test]
fn a_type_2_window_serves_only_the_qp_that_bound_it_and_may_be_zero_based() {
    let bench = bench();
    let other = bench.pd.create_qp(&QpInit::new(Service::Rc, &bench.cq)).unwrap();
    other.connect(&bench.peer.endpoint(Psn::new(7))).unwrap();
    let window = bench.pd.alloc_window(WindowType::Two).unwrap();
    let bind = window.over(&bench.memory, 64..128, Access::REMOTE_WRITE | Access::ZERO_BASED);
    post(&bench, SendRequest::bind(1, bind)).check().unwrap();
    bench.answers(write(THEIRS, 1, bind.rkey), [Packet::ack(THEIRS)]);
    assert_eq!(bench.bytes(65..67), b"hi");
    is_refused(&bench, write(7, 1, bind.rkey).dest_qp(other.qpn()));
}

#[test]
fn a_send_with_invalidate_revokes_the_key_and_the_receives_completion_says_so() {
    let bench = bench();
    let (_window, bind) = bound(&bench, WindowType::Two);
    bench.receive(5, 8);
    bench.answers(
        Packet::new(SendOnlyInvalidate, THEIRS).invalidate(bind.rkey),
        [Packet::ack(THEIRS)],
    );
    assert_eq!(bench.completion(5).invalidated, Some(bind.rkey));
    bench.post(SendRequest::send(6).invalidating(FAR.rkey), MTU + 1);
    bench.sends([
        Packet::new(SendFirst, OURS),
        Packet::new(SendLastInvalidate, OURS + 1).invalidate(FAR.rkey),
    ]);
    is_refused(&bench, write(THEIRS + 1, bind.address, bind.rkey));
}

#[test]
fn only_a_type_2_window_can_be_invalidated() {
    let bench = bench();
    let (window, _) = bound(&bench, WindowType::One);
    bench.receive(5, 8);
    is_refused(&bench, Packet::new(SendOnlyInvalidate, THEIRS).invalidate(window.rkey()));
    bench.completes([(5, Status::Window)]);
    let bench = Bench::rc();
    assert_eq!(
        post(&bench, SendRequest::invalidate(1, bench.memory.rkey())).status(),
        Status::Window
    );
}

#[test]
fn a_bind_keeps_its_place_among_sends_and_takes_no_psn() {
    let bench = bench();
    let window = bench.pd.alloc_window(WindowType::Two).unwrap();
    bench.send(1, 1);
    bench
        .qp
        .post_send(&SendRequest::bind(2, window.over(&bench.memory, ..8, Access::REMOTE_READ)))
        .unwrap();
    bench.send(3, 1);
    bench.sends([only(OURS)]);
    bench.peer.expect_after(TIMEOUT, only(OURS));
    bench.answers(Packet::ack(OURS), [only(OURS + 1)]);
    bench.answers(Packet::ack(OURS + 1), []);
    bench.completes([1, 2, 3].map(|wr_id| (wr_id, Status::Success)));
}

#[test]
fn a_windows_key_stops_working_once_the_window_or_its_region_is_freed() {
    for drops_region in [false, true] {
        let mut bench = bench();
        let (window, bind) = bound(&bench, WindowType::One);
        if drops_region {
            bench.memory = bench.pd.register(1, BINDABLE).unwrap();
        } else {
            drop(window);
        }
        is_refused(&bench, write(THEIRS, bind.address, bind.rkey));
    }
}

#[test]
fn the_last_key_of_a_freed_window_is_not_the_next_to_be_given_out() {
    let bench = bench();
    let (window, bind) = bound(&bench, WindowType::One);
    drop(window);
    assert!((0..1000).all(|_| bench.pd.register(1, Access::FULL).unwrap().rkey() != bind.rkey));
}
