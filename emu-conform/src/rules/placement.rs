//! FLUSH and ATOMIC WRITE, at the responder.

use super::prelude::*;

topic! { "FLUSH and ATOMIC WRITE"
    "placement.atomic-write" atomic_write [Responder Write AtomicWrite], In("rxe_resp.c, rxe_mr.c"),
        "An ATOMIC WRITE stores its eight bytes once, and is answered with an empty READ response."
    "placement.atomic-write-shape" atomic_write_shape [Responder Write AtomicWrite], In("rxe_resp.c, rxe_mr.c"),
        "An ATOMIC WRITE that is not of eight aligned bytes is an invalid request."
    "placement.flush" flush [Responder Flush], In("rxe_resp.c"),
        "A FLUSH of a range or of a whole region is answered with an empty READ response."
    "placement.flush-rights" flush_rights [Responder Flush], In("rxe_resp.c, Linux"),
        "A FLUSH needs its key, its range, and its right on the region and on the QP."
}

fn done(psn: u32) -> Packet {
    Packet::new(ReadResponseOnly, psn).payload(&[])
}

fn store(b: &Bench<'_>, offset: usize, data: &[u8]) -> Packet {
    Packet::new(AtomicWrite, RQ_PSN)
        .reth((b.memory.remote(offset), data.len() as u32))
        .payload(data)
}

fn atomic_write(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    for data in [b"12345678", b"repeated"] {
        b.answers(store(b, 8, data), [done(RQ_PSN).msn(1)])?;
    }
    b.holds(8, b"12345678")
}

fn atomic_write_shape(b: &mut Bench<'_>) -> Outcome {
    for (offset, data) in [(4, &b"12345678"[..]), (8, b"1234")] {
        b.rc()?;
        b.naks(store(b, offset, data), &[INVALID])?;
        b.untouched(0..16)?;
    }
    Ok(())
}

/// The selectivity levels, and global visibility as the placement type.
const RANGE: (u8, u8) = (0, 1);
const REGION: (u8, u8) = (1, 1);

fn with_rights(b: &mut Bench<'_>, on_qp: bool, on_region: bool) -> Outcome {
    b.with(|setup| {
        setup.access.extend(on_qp.then_some(Right::FlushGlobal));
        setup.rights.extend(on_region.then_some(Right::FlushGlobal));
    })
}

fn request(b: &Bench<'_>, psn: u32, feth: (u8, u8), length: usize) -> Packet {
    Packet::new(Flush, psn).feth(feth).reth((b.memory.remote(0), length as u32))
}

fn flush(b: &mut Bench<'_>) -> Outcome {
    with_rights(b, true, true)?;
    // The last is a duplicate.
    for (step, feth, length) in
        [(0, RANGE, 1000), (1, RANGE, 0), (2, REGION, 1 << 20), (2, REGION, 1 << 20)]
    {
        b.answers(request(b, RQ_PSN + step, feth, length), [done(RQ_PSN + step)])?;
    }
    Ok(())
}

fn flush_rights(b: &mut Bench<'_>) -> Outcome {
    for (case, on_qp, on_region, length, syndromes) in [
        ("a QP without the right", false, true, 8, &[INVALID, ACCESS][..]),
        ("a region without the right", true, false, 8, &[ACCESS]),
        ("a range beyond the region", true, true, 1 << 20, &[ACCESS]),
    ] {
        b.case(case);
        with_rights(b, on_qp, on_region)?;
        b.naks(request(b, RQ_PSN, RANGE, length), syndromes)?;
    }
    b.case("no bytes, and a wrong key");
    with_rights(b, true, true)?;
    b.naks(request(b, RQ_PSN, RANGE, 0).reth((FAR, 0)), &[ACCESS])?;
    b.ours(|b| {
        // Persistence is a right of its own, and level 2 is reserved.
        [((0, 2), INVALID), ((2, 1), INVALID)].into_iter().try_for_each(|(feth, syndrome)| {
            with_rights(b, true, true)?;
            b.naks(request(b, RQ_PSN, feth, 8), &[syndrome])
        })
    })
}
