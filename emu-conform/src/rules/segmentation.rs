//! Messages as packets, in both directions.

use super::prelude::*;

topic! { "Messages as packets"
    "segmentation.write" write [Requester Write], In("rxe_req.c, rxe_opcode.c"),
        "A WRITE is cut at the path MTU, takes a PSN for each packet, and has its RETH in the first."
    "segmentation.send" send [Requester Send], In("rxe_req.c"),
        "A SEND is cut at the path MTU, and an empty one is one packet."
    "segmentation.immediate" immediate [Requester Write Send Immediate], In("rxe_opcode.c"),
        "Immediate data is in a message's last packet."
    "segmentation.gather" gather [Requester Write Sge], In("rxe_mr.c"),
        "A message is gathered from its entries in their order."
    "segmentation.inline" inline [Requester Write Inline], In("ibv_post_send(3)"),
        "Inline data is copied at the post."
    "segmentation.solicited" solicited [Requester Write Send Immediate Flags], In("rxe_req.c"),
        "The solicited bit is only on a last packet that takes a receive."
    "segmentation.store" store [Responder Write], In("rxe_resp.c"),
        "A WRITE's bytes are stored where its RETH says, and no others."
    "segmentation.receive" receive [Responder Send], In("rxe_resp.c"),
        "Each SEND fills the oldest receive, whose completion has its length."
    "segmentation.scatter" scatter [Responder Send Sge], In("rxe_resp.c, rxe_mr.c"),
        "A SEND is put together across scatter entries."
    "segmentation.receive-immediate" receive_immediate [Responder Send Immediate], In("rxe_resp.c"),
        "A receive's completion has the SEND's immediate data, if there is any."
    "segmentation.write-immediate" write_immediate [Responder Write Send Immediate], In("rxe_resp.c, rxe_opcode.c"),
        "Only a WRITE with immediate data takes a receive, and it stores nothing there."
}

/// At each path MTU, posts messages of several lengths and expects their packets.
fn cuts(
    b: &mut Bench<'_>,
    opcode: Opcode,
    packets: fn(&Bench<'_>, u32, &[u8]) -> Vec<Packet>,
) -> Outcome {
    for mtu in b.mtus() {
        b.with(|setup| setup.mtu = mtu)?;
        let mut psn = SQ_PSN;
        for length in [2 * b.mtu + 1, 2 * b.mtu, b.mtu, 0] {
            b.case(format!("{length} bytes at MTU {}", b.mtu));
            let packets = packets(b, psn, &pattern(0..length));
            psn += packets.len() as u32;
            b.post(b.work(opcode, 1, length))?;
            b.transfers(packets.into_iter().map(|each| {
                let is_last = each.operation.position().ends();
                each.ack_request(is_last)
            }))?;
            b.finishes(psn - 1, 1)?;
        }
    }
    Ok(())
}

fn write(b: &mut Bench<'_>) -> Outcome {
    cuts(b, Opcode::Write, |b, psn, data| {
        let mut packets = b.write_packets(psn, FAR, data);
        // A WRITE of nothing needs no address.
        packets[0].reth.take_if(|_| data.is_empty());
        packets
    })
}

fn send(b: &mut Bench<'_>) -> Outcome {
    cuts(b, Opcode::Send, |b, psn, data| b.send_packets(psn, data))
}

fn immediate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let mtu = b.mtu;
    b.post(b.work(Opcode::Write, 1, mtu + 3).with_immediate(0x0102_0304))?;
    b.post(b.work(Opcode::Send, 2, mtu + 3).with_immediate(5))?;
    b.post(b.work(Opcode::Write, 3, 5).with_immediate(6))?;
    b.post(b.work(Opcode::Send, 4, 5).with_immediate(7))?;
    b.transfers([
        Packet::new(WriteFirst, SQ_PSN).reth((FAR, mtu as u32 + 3)),
        Packet::new(WriteLastImmediate, SQ_PSN + 1)
            .immediate(0x0102_0304)
            .payload(&pattern(mtu..mtu + 3)),
        Packet::new(SendFirst, SQ_PSN + 2),
        Packet::new(SendLastImmediate, SQ_PSN + 3).immediate(5),
        Packet::new(WriteOnlyImmediate, SQ_PSN + 4).reth((FAR, 5)).immediate(6),
        Packet::new(SendOnlyImmediate, SQ_PSN + 5).immediate(7).payload(&pattern(0..5)),
    ])
}

fn gather(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let ranges = [1000..1100, 3..b.mtu, 500..507];
    b.post(b.work(Opcode::Write, 1, 0).sges(&ranges.clone().map(|range| b.memory.sge(range))))?;
    b.transfers(b.write_packets(SQ_PSN, FAR, &ranges.map(pattern).concat()))
}

fn inline(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let packet = write_only(SQ_PSN).payload(&pattern(0..30));
    b.post(b.work(Opcode::Write, 1, 30).flag(Flag::Inline))?;
    b.store(0, &message(30))?;
    b.sends([packet.clone()])?;
    b.inject(Packet::nak(SQ_PSN, SEQUENCE))?;
    b.sends([packet])
}

fn solicited(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    b.post(b.work(Opcode::Send, 1, b.mtu + 1).flag(Flag::Solicited))?;
    b.post(b.work(Opcode::Write, 2, 1).flag(Flag::Solicited))?;
    b.post(b.work(Opcode::Write, 3, 1).flag(Flag::Solicited).with_immediate(0))?;
    b.post_send(4, 1)?;
    let expected = [
        (SendFirst, false),
        (SendLast, true),
        (WriteOnly, false),
        (WriteOnlyImmediate, true),
        (SendOnly, false),
    ];
    b.transfers(
        (SQ_PSN..)
            .zip(expected)
            .map(|(psn, (operation, bit))| Packet::new(operation, psn).solicited(bit)),
    )
}

fn store(b: &mut Bench<'_>) -> Outcome {
    for mtu in b.mtus() {
        for packets in [1, 3] {
            b.with(|setup| setup.mtu = mtu)?;
            let data = message((packets - 1) * b.mtu + 5);
            b.case(format!("{} bytes at MTU {}", data.len(), b.mtu));
            b.delivers(b.write_packets(RQ_PSN, b.memory.remote(7), &data))?;
            let end = 7 + data.len();
            b.holds(0, &[pattern(0..7), data, pattern(end..end + 8)].concat())?;
        }
    }
    Ok(())
}

fn receive(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let (room, mut psn) = (4 * b.mtu, RQ_PSN);
    (0..3).try_for_each(|index| b.post_receive(index as u64, index * room..(index + 1) * room))?;
    for (index, length) in [2 * b.mtu + 1, 0, 7].into_iter().enumerate() {
        let (packets, start) = (b.send_packets(psn, &message(length)), index * room);
        psn += packets.len() as u32;
        b.delivers(packets)?;
        let received = b.succeeds(index as u64)?;
        same("opcode", Some("recv"), received.opcode.map(WcOpcode::name))?;
        same("byte_len", Some(length as u32), received.byte_len)?;
        b.holds(start, &[message(length), pattern(start + length..start + length + 4)].concat())?;
    }
    Ok(())
}

fn scatter(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let (entries, mut data) = b.scattered_message();
    // A SEND need not fill its receive.
    data.truncate(2 * b.mtu + 1);
    b.post_scatter(1, &entries)?;
    let mut packets = b.send_packets(RQ_PSN, &data);
    packets.drain(..2).try_for_each(|packet| b.request(packet))?;
    b.no_completion()?;
    b.delivers(packets)?;
    b.succeeds(1)?;
    b.holds_across(&entries, &data)
}

fn receive_immediate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    (1..=3).try_for_each(|wr_id| b.post_receive(wr_id, 0..2 * b.mtu))?;
    b.acks(Packet::new(SendOnlyImmediate, RQ_PSN).immediate(0x0102_0304).payload(b"data"))?;
    b.request(b.full(SendFirst, RQ_PSN + 1, 1))?;
    b.acks(Packet::new(SendLastImmediate, RQ_PSN + 2).immediate(9).payload(b"x"))?;
    b.acks(send_only(RQ_PSN + 3).payload(b"data"))?;
    for (wr_id, immediate, length) in
        [(1, Some(0x0102_0304), 4), (2, Some(9), b.mtu as u32 + 1), (3, None, 4)]
    {
        let received = b.succeeds(wr_id)?;
        same("immediate data", immediate, received.immediate)?;
        same("byte_len", Some(length), received.byte_len)?;
    }
    Ok(())
}

fn write_immediate(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    let (data, buffer) = (message(2 * b.mtu + 2), 8 * b.mtu..8 * b.mtu + 8);
    b.post_receive(1, buffer.clone())?;
    b.acks(b.write_to(RQ_PSN, 0, b"x"))?;
    b.no_completion()?;
    let mut packets = b.write_packets(RQ_PSN + 1, b.memory.remote(8), &data);
    (packets[2].operation, packets[2].immediate) = (WriteLastImmediate, Some(5));
    b.delivers(packets)?;
    let received = b.succeeds(1)?;
    same("opcode", Some("recv_rdma_with_imm"), received.opcode.map(WcOpcode::name))?;
    same("immediate data", Some(5), received.immediate)?;
    same("byte_len", Some(data.len() as u32), received.byte_len)?;
    b.holds(8, &data)?;
    b.untouched(buffer)
}
