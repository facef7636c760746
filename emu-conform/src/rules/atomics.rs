//! Atomics, at both ends.

use super::prelude::*;

topic! { "Atomics"
    "atomics.request" request [Requester Atomic], In("rxe_req.c"),
        "An atomic is one packet, which carries its address and operands."
    "atomics.result" result [Requester Atomic], In("rxe_comp.c"),
        "An atomic completes with its Atomic ACK, and stores the value that was found."
    "atomics.plain-ack" plain_ack [Requester Atomic], In("hfi1/rc.c"),
        "No ACK completes an atomic that has had no Atomic ACK."
    "atomics.fetch-add" fetch_add [Responder Atomic], In("rxe_mr.c"),
        "A fetch-and-add returns the old value, and adds with wrapping at 64 bits."
    "atomics.compare-swap" compare_swap [Responder Atomic], In("rxe_mr.c"),
        "A compare-and-swap returns the old value, and swaps only on a match."
    "atomics.duplicate" duplicate [Responder Atomic], In("rxe_resp.c"),
        "A duplicate atomic gets its saved result, and is not executed."
    "atomics.misaligned" misaligned [Responder Atomic], In("rxe_mr.c, rxe_resp.c"),
        "An atomic whose address is not a multiple of 8 is an invalid request."
}

const VALUE: u64 = 0x0102_0304_0506_0708;

fn post(b: &mut Bench<'_>, opcode: Opcode, compare_add: u64, swap: u64) -> Outcome {
    b.post(Work { compare_add: Some(compare_add), swap: Some(swap), ..b.work(opcode, 1, 8) })
}

fn request(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    post(b, Opcode::FetchAdd, VALUE, 0)?;
    // Its compare field has no meaning.
    let found = b.expect(Packet::new(FetchAdd, SQ_PSN))?.atomic.unwrap_or_default();
    let tell = |(place, add, _): (RemoteAddress, u64, u64)| {
        format!("address {:#x}, rkey {:#x} and addend {add:#x}", place.address, place.rkey.0)
    };
    same("a Fetch Add with", tell((FAR, VALUE, 0)), tell(found))?;
    b.inject(Packet::new(AtomicAck, SQ_PSN))?;
    b.succeeds(1)?;
    post(b, Opcode::CompareSwap, 6, VALUE)?;
    b.sends([Packet::new(CompareSwap, SQ_PSN + 1).atomic((FAR, VALUE, 6))])
}

/// NICs differ in the byte order that they keep a word in.
fn holds_word(b: &mut Bench<'_>, offset: usize, value: u64) -> Outcome {
    let found = b.load(b.memory, offset..offset + 8)?;
    b.ours(|b| b.holds(offset, &value.to_ne_bytes()))?;
    if found == value.to_be_bytes() { Ok(()) } else { b.holds(offset, &value.to_le_bytes()) }
}

fn result(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let kinds = [
        (Opcode::FetchAdd, FetchAdd, "fetch_add"),
        (Opcode::CompareSwap, CompareSwap, "comp_swap"),
    ];
    for (psn, (opcode, operation, name)) in (SQ_PSN..).zip(kinds) {
        post(b, opcode, 1, 2)?;
        b.sends([Packet::new(operation, psn)])?;
        b.no_completion()?;
        b.inject(Packet::new(AtomicAck, psn).original(VALUE + u64::from(psn)))?;
        let ended = b.succeeds(1)?;
        same("opcode", Some(name), ended.opcode.map(WcOpcode::name))?;
        b.ours(|_| same("byte_len", Some(8), ended.byte_len))?;
        holds_word(b, 0, VALUE + u64::from(psn))?;
    }
    b.untouched(8..12)
}

fn plain_ack(b: &mut Bench<'_>) -> Outcome {
    b.outlasts_plain_ack(Verb::ATOMIC)
}

/// From a word of zeros, each step has its operation, two operands and the value that it must find.
fn executes(b: &mut Bench<'_>, steps: &[(Operation, u64, u64, u64)]) -> Outcome {
    b.rc()?;
    b.store(8, &[0; 8])?;
    for (index, &(operation, operand, compare, original)) in (0..).zip(steps) {
        let request =
            Packet::new(operation, RQ_PSN + index).atomic((b.memory.remote(8), operand, compare));
        b.answers(
            request,
            [Packet::new(AtomicAck, RQ_PSN + index).original(original).msn(index + 1)],
        )?;
    }
    holds_word(b, 8, VALUE)?;
    b.untouched(0..8)?;
    b.untouched(16..24)
}

fn fetch_add(b: &mut Bench<'_>) -> Outcome {
    let adds = [(u64::MAX, 0), (3, u64::MAX), (VALUE - 2, 2), (0, VALUE)];
    executes(b, &adds.map(|(add, original)| (FetchAdd, add, 0, original)))
}

fn compare_swap(b: &mut Bench<'_>) -> Outcome {
    let swaps = [(9, 1 << 40, 0), (9, 0, 0), (VALUE, 9, 9), (5, 9, VALUE), (5, 0, VALUE)];
    executes(b, &swaps.map(|(swap, compare, original)| (CompareSwap, swap, compare, original)))
}

fn duplicate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.store(0, &[0; 8])?;
    // With one resource, only the latest atomic is remembered.
    let order: &[u32] = if b.max_rd_atomic() > 1 { &[0, 1, 0, 1, 2] } else { &[0, 0, 1, 1, 2] };
    order.iter().try_for_each(|&index| {
        let request = Packet::new(FetchAdd, RQ_PSN + index).atomic((b.memory.remote(0), 1, 0));
        b.answers(request, [Packet::new(AtomicAck, RQ_PSN + index).original(index.into())])
    })
}

fn misaligned(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.naks(Packet::new(FetchAdd, RQ_PSN).atomic((b.memory.remote(4), 1, 0)), &[INVALID])?;
    b.untouched(0..16)?;
    b.ours_has_failed(Some(Event::RequestError))
}
