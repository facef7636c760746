//! Regions that are changed, zero-based, null, or on the device.

use super::bench::*;

topic! { "Kinds of region"
    "regions.reregister" reregister, "ibv_rereg_mr(3)",
        "A re-registered region has its new rights and domain at once."
    "regions.null" null, "ibv_alloc_null_mr(3)",
        "A null region reads as zeros, and loses what is stored."
    "regions.device-memory" device_memory, "ibv_alloc_dm(3)",
        "A region of device memory is zero-based, and cannot be reached past its end."
    "regions.device-capacity" device_capacity, "ibv_alloc_dm(3)",
        "All of the device memory can be allocated, and no more."
    "regions.late-duplicate" late_duplicate, "Ours",
        "A late duplicate of a READ whose region has gone is dropped."
}

fn reregister() {
    for other_domain in [false, true] {
        let mut bench = Bench::rc();
        bench.answers(bench.their_write(THEIRS, b"hi"), [Packet::ack(THEIRS)]);
        let (pd, access) = if other_domain {
            (&bench.context.alloc_pd().unwrap(), Access::FULL)
        } else {
            (&bench.pd, Access::LOCAL_WRITE)
        };
        bench.memory.reregister(pd, access).unwrap();
        bench.answers(bench.their_write(THEIRS + 1, b"no"), [Packet::nak(THEIRS + 1, 0x62)]);
    }
}

fn null() {
    let bench = Bench::rc();
    let null = bench.pd.register_null().unwrap();
    let sges = [bench.memory.sge(1..3), null.sge(5000..5002), bench.memory.sge(3..4)];
    bench.qp.post_send(&SendRequest::send(1).sges(&sges)).unwrap();
    bench.sends([only(OURS).payload(&[1, 2, 0, 0, 3])]);
    bench.qp.post_receive(2, &sges).unwrap();
    bench.answers(only(THEIRS).payload(b"ab..c"), [Packet::ack(THEIRS)]);
    assert_eq!(bench.bytes(1..4), b"abc");
    bench.answers(
        Packet::new(ReadRequest, THEIRS + 1).reth((null.remote(0), 1)),
        [Packet::nak(THEIRS + 1, 0x62)],
    );
}

fn device_memory() {
    let bench = Bench::rc();
    let (memory, mut bytes) = (bench.context.alloc_device_memory(64).unwrap(), [0; 4]);
    assert!(
        bench.pd.register_device_memory(&memory, 16, 8, Access::FULL).is_err()
            && bench.pd.register_device_memory(&memory, 60, 8, Access::ZERO_BASED).is_err()
    );
    let region =
        bench.pd.register_device_memory(&memory, 16, 8, Access::FULL | Access::ZERO_BASED).unwrap();
    let write = |psn, address| {
        Packet::new(WriteOnly, psn)
            .reth((RemoteAddress { address, rkey: region.rkey() }, 4))
            .payload(b"word")
    };
    bench.answers(write(THEIRS, 4), [Packet::ack(THEIRS)]);
    memory.read(20, &mut bytes).unwrap();
    assert_eq!(&bytes, b"word");
    bench.answers(write(THEIRS + 1, 5), [Packet::nak(THEIRS + 1, 0x62)]);
}

fn device_capacity() {
    let context = Bench::rc().context;
    let most = context.limits().max_dm_size as usize;
    let taken = [most - 4, 4].map(|length| context.alloc_device_memory(length).unwrap());
    assert!(matches!(context.alloc_device_memory(1), Err(Error::TooMany { .. })));
    drop(taken);
    context.alloc_device_memory(most).unwrap();
}

fn late_duplicate() {
    let mut bench = Bench::rc();
    let read = bench.their_read(THEIRS, 0, 1);
    bench.answers(read.clone(), [Packet::new(ReadResponseOnly, THEIRS)]);
    bench.memory = bench.pd.register(8, Access::FULL).unwrap();
    bench.answers(read, []);
    bench.answers(bench.their_write(THEIRS + 1, b"hi"), [Packet::ack(THEIRS + 1)]);
}
