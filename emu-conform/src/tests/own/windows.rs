//! Binding windows, using them, and invalidating them.

use super::bench::*;

topic! { "Memory windows"
    "windows.bind-checks" bind_checks, "rxe_mw.c",
        "A bind is checked against its region and its domain."
    "windows.holds-region" holds_region, "rxe_mw.c",
        "A region is in use for as long as a window is bound to any of it."
    "windows.zero-based" zero_based, "rxe_mw.c",
        "A type 2 window may be zero-based."
    "windows.region-key" region_key, "rxe_mw.c; the statuses are Unchecked",
        "A region's key cannot be invalidated."
    "windows.order" order, "Ours",
        "A bind keeps its place among sends, and takes no PSN."
    "windows.dies-with-region" dies_with_region, "Ours",
        "A window's key stops working once its region is freed."
    "windows.key-reuse" key_reuse, "Ours",
        "The last key of a freed window is not the next to be given out."
}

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

fn bind_checks() {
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

fn holds_region() {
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

fn zero_based() {
    let bench = bench();
    let window = bench.pd.alloc_window(WindowType::Two).unwrap();
    let bind = window.over(&bench.memory, 64..128, Access::REMOTE_WRITE | Access::ZERO_BASED);
    post(&bench, SendRequest::bind(1, bind)).check().unwrap();
    bench.answers(write(THEIRS, 1, bind.rkey), [Packet::ack(THEIRS)]);
    assert_eq!(bench.bytes(65..67), b"hi");
}

fn region_key() {
    let bench = Bench::rc();
    assert_eq!(
        post(&bench, SendRequest::invalidate(1, bench.memory.rkey())).status(),
        Status::Window
    );
}

fn order() {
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

fn dies_with_region() {
    let mut bench = bench();
    let (_window, bind) = bound(&bench, WindowType::One);
    bench.memory = bench.pd.register(1, BINDABLE).unwrap();
    bench.answers(write(THEIRS, bind.address, bind.rkey), [Packet::nak(THEIRS, 0x62)]);
}

fn key_reuse() {
    let bench = bench();
    let (window, bind) = bound(&bench, WindowType::One);
    drop(window);
    assert!((0..1000).all(|_| bench.pd.register(1, Access::FULL).unwrap().rkey() != bind.rkey));
}
