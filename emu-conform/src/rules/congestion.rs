//! ECN marks and CNPs.

use super::prelude::*;

topic! { "Congestion"
    "congestion.cnp" cnp [Responder Write Cnp], In("ns3-rdma, roce.py"),
        "A request that is marked with ECN is executed, and draws a CNP for its sender's QP."
    "congestion.unmarked" unmarked [Responder Write Cnp], In("ns3-rdma"),
        "A packet that could have been marked, and was not, draws no CNP."
    "congestion.read-response" read_response [Requester Read Cnp], Unchecked,
        "A marked READ response draws a CNP."
}

const MARKED: u8 = 0b11;

fn notification() -> Packet {
    Packet::new(Cnp, 0).becn(true).pkey(PKey(0xffff))
}

fn cnp(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.acks(b.write_to(RQ_PSN, 0, b"x").traffic_class(MARKED))?;
    b.notifies(notification())?;
    b.counts([(Counter::EcnMarked, 1), (Counter::CnpsSent, 1)])
}

fn unmarked(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    (0..3).try_for_each(|ecn| {
        b.acks(b.write_to(RQ_PSN + u32::from(ecn), 0, b"x").traffic_class(ecn)).map(drop)
    })?;
    b.sends_no_cnp()
}

fn read_response(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_read(1, 8)?;
    b.sends([Packet::new(ReadRequest, SQ_PSN)])?;
    b.inject(Packet::new(ReadResponseOnly, SQ_PSN).payload(&message(8)).traffic_class(MARKED))?;
    b.notifies(notification())
}
