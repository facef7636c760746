//! Keys, bounds, rights and protection domains.

use super::prelude::*;
use crate::bench::Region;

topic! { "Protection"
    "protection.key" key [Responder Write], In("rxe_resp.c, hardware"),
        "A wrong rkey draws a NAK for an access error, and no memory is touched."
    "protection.range" range [Responder Write], In("rxe_resp.c, hardware"),
        "An address before or beyond the region is an access error."
    "protection.rights" rights [Responder Write], In("rxe_resp.c, hardware"),
        "An operation that the region has no right for is an access error."
    "protection.domain" domain [Responder Write Pd], In("rxe_resp.c, hardware"),
        "The key of a region in another protection domain is an access error."
    "protection.whole-range" whole_range [Responder Write], In("rxe_resp.c"),
        "A WRITE or READ that runs over its region's end is an access error, at its first packet or at the one that crosses."
    "protection.duplicate-read" duplicate_read [Responder Read], In("rxe_resp.c, hfi1/rc.c"),
        "A duplicate READ gets no data unless its key still reaches its address."
    "protection.edges" edges [Responder Write], In("rxe_mr.c"),
        "A region's first and last bytes can be reached."
    "protection.no-bytes" no_bytes [Responder Write], In("rxe_resp.c"),
        "A WRITE or READ of no bytes checks no key."
    "protection.deregistered" deregistered [Responder Write], In("rxe_resp.c"),
        "The key of a deregistered region is an access error, even in the middle of a WRITE."
    "protection.event" event [Responder Write Events], In("ibv_get_async_event(3), hardware"),
        "An access error that takes no receive raises QP_ACCESS_ERR."
    "protection.write-immediate" write_immediate [Responder Write Send Immediate], In("Hardware, Linux"),
        "A WRITE with immediate data and a wrong rkey fails the receive."
    "protection.read-target" read_target [Requester Read], In("rxe_comp.c"),
        "A READ into memory without LOCAL_WRITE is a local protection error."
    "protection.local-key" local_key [Requester Write|Send], In("rxe_req.c"),
        "A request with a wrong lkey fails, and is not sent."
    "protection.local-order" local_order [Requester Write|Send], Unchecked,
        "A request with a wrong lkey fails only once those before it have completed."
}

pub(super) const OPERATIONS: [(Feature, Right, Operation); 3] = [
    (Feature::Write, Right::RemoteWrite, WriteOnly),
    (Feature::Read, Right::RemoteRead, ReadRequest),
    (Feature::Atomic, Right::RemoteAtomic, FetchAdd),
];

/// A first request, for 8 bytes at this place.
pub(super) fn reaching(operation: Operation, place: RemoteAddress) -> Packet {
    let payload = if operation == WriteOnly { message(8) } else { Vec::new() };
    Packet::new(operation, RQ_PSN).reth((place, 8)).atomic((place, 1, 0)).payload(&payload)
}

/// Each operation must be refused at the place that `aim` gives, and leave that region's start as it was.
fn denies(
    b: &mut Bench<'_>,
    aim: impl Fn(&mut Bench<'_>, Right) -> Outcome<(Region, RemoteAddress)>,
) -> Outcome {
    for (feature, right, operation) in OPERATIONS {
        if b.has(&[feature]) {
            b.rc()?;
            let (region, place) = aim(b, right)?;
            b.naks(reaching(operation, place), &[ACCESS])?;
            b.region_holds(region, 0, &pattern(0..8))?;
            b.region_holds(region, region.length - 8, &pattern(region.length - 8..region.length))?;
            b.ours_has_failed(Some(Event::AccessError))?;
        }
    }
    Ok(())
}

fn key(b: &mut Bench<'_>) -> Outcome {
    for flipped in [1, 0x5_0000] {
        b.case(format!("an rkey with the bits {flipped:#x} flipped"));
        denies(b, |b, _| {
            Ok((
                b.memory,
                RemoteAddress { rkey: Rkey(b.memory.rkey ^ flipped), ..b.memory.remote(0) },
            ))
        })?;
    }
    // Only on our device are a region's two keys sure to differ.
    b.ours(|b| {
        denies(b, |b, _| {
            Ok((b.memory, RemoteAddress { rkey: Rkey(b.memory.lkey), ..b.memory.remote(0) }))
        })
    })
}

fn range(b: &mut Bench<'_>) -> Outcome {
    let length = 16 * b.mtu as i64;
    for (case, offset) in [("before", -8), ("beyond", length), ("4 GiB beyond", 1 << 32)] {
        b.case(format!("an address {case} the region"));
        denies(b, |b, _| {
            let address = b.memory.address.wrapping_add_signed(offset);
            Ok((b.memory, RemoteAddress { address, ..b.memory.remote(0) }))
        })?;
    }
    Ok(())
}

fn rights(b: &mut Bench<'_>) -> Outcome {
    denies(b, |b, right| {
        b.case(format!("a region without {right}"));
        b.register(8, &b.rights_without(right), 0).map(|region| (region, region.remote(0)))
    })
}

fn domain(b: &mut Bench<'_>) -> Outcome {
    denies(b, |b, _| {
        b.register(8, &b.rights_without(Right::MwBind), 1).map(|region| (region, region.remote(0)))
    })
}

fn whole_range(b: &mut Bench<'_>) -> Outcome {
    for verb in [Verb::WRITE, Verb::READ] {
        if !b.has(&[verb.feature]) {
            continue;
        }
        b.case(verb.opcode.name());
        b.rc()?;
        let (start, length) = (b.memory.length - b.mtu, b.mtu + 1);
        if verb == Verb::WRITE {
            let packets = b.write_packets(RQ_PSN, b.memory.remote(start), &message(length));
            b.request(packets[0].clone())?;
            b.inject(packets[1].clone().ack_request(true))?;
        } else {
            b.allow(Packet::new(ReadResponseFirst, RQ_PSN));
            b.inject(b.read_from(RQ_PSN, start, length).ack_request(true))?;
        }
        b.expect_one_of(&[RQ_PSN, RQ_PSN + 1].map(|psn| Packet::nak(psn, ACCESS)))?;
        b.ours(|b| b.untouched(start..b.memory.length))?;
        b.ours_has_failed(Some(Event::AccessError))?;
    }
    Ok(())
}

fn duplicate_read(b: &mut Bench<'_>) -> Outcome {
    type Aim = fn(&mut Bench<'_>) -> Outcome<RemoteAddress>;
    let cases: [(&str, Aim); 3] = [
        ("a wrong rkey", |b| Ok(Region { rkey: b.memory.rkey ^ 1, ..b.memory }.remote(0))),
        ("an address beyond the region", |b| Ok(b.memory.remote(b.memory.length))),
        ("a region that is deregistered", |b| {
            b.order(Order::DeregMr { lkey: b.memory.lkey }).map(|_| b.memory.remote(0))
        }),
    ];
    for (case, aim) in cases {
        b.case(case);
        b.rc()?;
        b.answers(b.read_from(RQ_PSN, 0, 8), b.responses(RQ_PSN, 0..8))?;
        let place = aim(b)?;
        b.inject(reaching(ReadRequest, place).ack_request(true))?;
        // A device may drop it, or send a NAK.
        b.silent_but_for(Ack)?;
    }
    Ok(())
}

fn edges(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    for (psn, offset) in [(RQ_PSN, 0), (RQ_PSN + 1, b.memory.length - 4)] {
        b.acks(b.write_to(psn, offset, b"edge"))?;
        b.holds(offset, b"edge")?;
    }
    Ok(())
}

fn no_bytes(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.acks(write_only(RQ_PSN).reth((FAR, 0)))?;
    if b.has(&[Feature::Read]) {
        let response = Packet::new(ReadResponseOnly, RQ_PSN + 1).payload(b"");
        b.answers(Packet::new(ReadRequest, RQ_PSN + 1).reth((FAR, 0)), [response])?;
    }
    Ok(())
}

fn deregistered(b: &mut Bench<'_>) -> Outcome {
    denies(b, |b, _| {
        b.order(Order::DeregMr { lkey: b.memory.lkey }).map(|_| (b.memory, b.memory.remote(0)))
    })?;
    b.case("a region that goes after a WRITE's first packet");
    b.rc()?;
    let packets = b.write_packets(RQ_PSN, b.memory.remote(0), &message(2 * b.mtu));
    b.acks(packets[0].clone())?;
    b.holds(0, &message(8))?;
    b.order(Order::DeregMr { lkey: b.memory.lkey })?;
    b.naks(packets[1].clone(), &[ACCESS])?;
    b.untouched(b.mtu..2 * b.mtu)
}

fn event(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.naks(reaching(WriteOnly, FAR), &[ACCESS])?;
    b.raises(Event::AccessError)
}

fn write_immediate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    (1..=2).try_for_each(|wr_id| b.post_receive(wr_id, 0..8))?;
    b.naks(Packet::new(WriteOnlyImmediate, RQ_PSN).reth((FAR, 1)).payload(b"x"), &[ACCESS])?;
    b.fails(1, Status::LocalAccess)?;
    b.completes([(2, Status::Flushed)])?;
    b.ours_has_failed(None)
}

/// Posts a request that a driver may refuse at once. Returns whether it was taken.
fn offers(b: &mut Bench<'_>, work: Work) -> Outcome<bool> {
    let is_taken = b.attempt(&Order::PostSend { qpn: b.qpn, work })?.is_ok();
    b.ours(|_| same("taken", true, is_taken)).map(|()| is_taken)
}

fn read_target(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_read(1, 8)?;
    b.sends([Packet::new(ReadRequest, SQ_PSN)])?;
    b.inject(Packet::new(ReadResponseOnly, SQ_PSN).payload(&message(8)))?;
    b.succeeds(1)?;
    let read_only = b.register(8, &[], 0)?;
    if offers(b, b.work(Opcode::Read, 2, 0).sges(&[read_only.sge(0..8)]))? {
        // A device may see the fault before it asks, or when the answer comes.
        if b.may_send(Packet::new(ReadRequest, SQ_PSN + 1))? {
            b.inject(Packet::new(ReadResponseOnly, SQ_PSN + 1).payload(&message(8)))?;
        }
        b.completes([(2, Status::LocalProtection)])?;
    }
    b.region_holds(read_only, 0, &pattern(0..8))
}

fn with_wrong_key(b: &Bench<'_>, wr_id: u64) -> Work {
    let sge = Region { lkey: b.memory.lkey ^ 0x5_0000, ..b.memory }.sge(0..b.mtu);
    b.data_work(wr_id, 0).sges(&[sge])
}

fn local_key(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_data(1, 8)?;
    b.sends([b.only(SQ_PSN)])?;
    b.finishes(SQ_PSN, 1)?;
    if offers(b, with_wrong_key(b, 2))? {
        b.fails(2, Status::LocalProtection)?;
    }
    b.silent()
}

fn local_order(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post_data(1, 8)?;
    b.sends([b.only(SQ_PSN)])?;
    if !offers(b, with_wrong_key(b, 2))? {
        return Err(Stop::Inconclusive("the device refuses to post such a request".into()));
    }
    b.post_data(3, 8)?;
    b.no_completion()?;
    b.inject(Packet::ack(SQ_PSN))?;
    b.completes([(1, Status::Success), (2, Status::LocalProtection), (3, Status::Flushed)])
}
