//! XRC: the SRQ that each request names.

use super::bench::*;

topic! { "XRC"
    "xrc.header" header, "blue-rdma",
        "Every packet of a request names the SRQ, and no response does."
    "xrc.receive" receive, "ibv_create_srq_ex(3), ibv_post_send(3)",
        "A message takes the receive and the CQ of the SRQ that it names."
    "xrc.domain" domain, "Unchecked",
        "An rkey is checked against the PD of the SRQ that the request names."
    "xrc.wrong-srq" wrong_srq, "Unchecked",
        "An SRQ of another domain, or a change of SRQ within a message, is invalid."
    "xrc.one-queue" one_queue, "core/verbs.c, core/uverbs_cmd.c",
        "A sending QP has no receive queue, a receiving QP has no send queue, and each ignores that queue's attributes."
    "xrc.file" file_rule, "ibv_open_xrcd(3)",
        "A domain on a file exists while anything has it open."
}

/// A bench whose QP receives, with two SRQs of its domain. The second has a PD, memory and a CQ of its own.
struct Receiver {
    bench: Bench,
    srqs: [SharedReceiveQueue; 2],
    memory: MemoryRegion,
    cq: CompletionQueue,
}

fn receiver() -> Receiver {
    let mut bench = Bench::reset(|setup| setup.service = Service::Xrc);
    let (domain, pd, cq) = (
        bench.context.create_xrc_domain().unwrap(),
        bench.context.alloc_pd().unwrap(),
        bench.context.create_cq(8).unwrap(),
    );
    bench.qp = domain.create_qp().unwrap();
    bench.peer = Peer::facing(&bench.simulation, &bench.qp).unwrap();
    bench.bring_up();
    let srqs = [(&bench.pd, &bench.cq), (&pd, &cq)]
        .map(|(pd, cq)| pd.create_xrc_srq(&domain, cq, 4, 1).unwrap());
    Receiver { bench, srqs, memory: pd.register(1024, Access::FULL).unwrap(), cq }
}

fn to(srq: &SharedReceiveQueue, packet: Packet) -> Packet {
    packet.srq(srq.number().unwrap())
}

fn header() {
    let bench = Bench::of(Service::Xrc);
    bench.post(SendRequest::send(1).to_srq(9), 4 * MTU);
    bench.post(SendRequest::read(2, FAR).to_srq(8), 2);
    let packets = [SendFirst, SendMiddle, SendMiddle, SendLast].into_iter().zip(0..).map(
        |(operation, index)| {
            Packet::new(operation, OURS + index as u32)
                .service(Service::Xrc)
                .srq(9)
                .payload(&ours(index * MTU..(index + 1) * MTU))
        },
    );
    bench.sends(packets.chain([Packet::new(ReadRequest, OURS + 4).srq(8)]));
    bench.answers(Packet::new(ReadResponseOnly, OURS + 4).payload(b"hi"), []);
    bench.completes([(1, Status::Success), (2, Status::Success)]);
}

fn receive() {
    let Receiver { bench, srqs, memory, cq } = receiver();
    srqs[1].post_receive(2, &[memory.sge(..)]).unwrap();
    bench.answers(to(&srqs[0], only(THEIRS)), [Packet::nak(THEIRS, 0x2c)]);
    bench.answers(
        to(&srqs[1], only(THEIRS).payload(b"hi")),
        [Packet::ack(THEIRS).service(Service::Xrc).syndrome(0x1f)],
    );
    assert_eq!(
        (cq.wait(AGES).unwrap().qpn, memory.to_vec(..2).unwrap()),
        (bench.qp.qpn(), b"hi".into())
    );
    bench.completes([]);
}

fn domain() {
    let Receiver { bench, srqs, .. } = &receiver();
    bench.answers(
        to(&srqs[0], bench.their_read(THEIRS, 0, 2)),
        [Packet::new(ReadResponseOnly, THEIRS).payload(&ours(0..2))],
    );
    bench.answers(
        to(&srqs[1], bench.their_write(THEIRS + 1, b"hi")),
        [Packet::nak(THEIRS + 1, 0x62)],
    );
}

fn wrong_srq() {
    let Receiver { bench, .. } = &receiver();
    let foreign = bench
        .pd
        .create_xrc_srq(&bench.context.create_xrc_domain().unwrap(), &bench.cq, 1, 1)
        .unwrap();
    bench.answers(to(&foreign, only(THEIRS)), [Packet::nak(THEIRS, 0x61)]);
    let Receiver { bench, srqs, .. } = &receiver();
    srqs[0].post_receive(1, &[bench.memory.sge(..)]).unwrap();
    bench.answers(to(&srqs[0], full(SendFirst, THEIRS, 1)), []);
    bench.answers(to(&srqs[1], full(SendLast, THEIRS + 1, 1)), [Packet::nak(THEIRS + 1, 0x61)]);
    bench.completes([(1, Status::Flushed)]);
}

fn one_queue() {
    let (sender, receiver) = (Bench::of(Service::Xrc), receiver().bench);
    sender.answers(only(THEIRS), []);
    assert!(
        sender.qp.post_receive(1, &[]).is_err()
            && receiver.qp.post_send(&SendRequest::send(1)).is_err()
    );
    let change = QpChange::default().min_rnr_timer(1);
    let after = |bench: &Bench| {
        bench.qp.modify(&change).and_then(|()| bench.qp.query()).unwrap().min_rnr_timer
    };
    assert_eq!([after(&sender), after(&receiver)], [0, 1]);
}

fn file_rule() {
    let (bench, file) = (Bench::rc(), tempfile::tempfile().unwrap());
    let open = |how| bench.context.open_xrc_domain(std::os::fd::AsFd::as_fd(&file), how);
    assert!(matches!(open(XrcOpen::Existing), Err(Error::NoXrcDomain)));
    let qp = open(XrcOpen::New).unwrap().create_qp().unwrap();
    assert!(open(XrcOpen::New).is_err() && open(XrcOpen::Existing).unwrap().contains(&qp));
    drop(qp);
    open(XrcOpen::New).unwrap();
}
