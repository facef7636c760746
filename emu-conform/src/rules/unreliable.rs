//! UC and UD.

use super::prelude::*;

topic! { "UC and UD"
    "unreliable.uc-send" uc_send [Requester Write Uc], In("rxe_req.c"),
        "A UC request has UC's opcodes, completes with no ACK, and is never resent."
    "unreliable.uc-receive" uc_receive [Responder Send Uc], In("rxe_resp.c"),
        "A UC message is taken at whatever PSN it starts, and is never acknowledged."
    "unreliable.uc-gap" uc_gap [Responder Send Uc], In("hfi1/uc.c"),
        "UC drops a message that has a gap, and keeps its receive for the next."
    "unreliable.uc-refusal" uc_refusal [Responder Write Uc], In("rxe_resp.c"),
        "UC drops what RC would refuse, and carries on."
    "unreliable.ud-send" ud_send [Requester Send Ud], In("rxe_req.c"),
        "A datagram carries the Q_Key of its request, and the number of its QP."
    "unreliable.ud-own-qkey" ud_own_qkey [Requester Send Ud], In("hfi1/ud.c"),
        "A request whose Q_Key has bit 31 set is sent with the QP's own."
    "unreliable.ud-too-long" ud_too_long [Requester Send Ud], In("Hardware"),
        "A datagram above the port's MTU fails, and is not sent."
    "unreliable.ud-receive" ud_receive [Responder Send Ud], In("rxe_resp.c"),
        "A datagram arrives behind 40 bytes that end with its IP header, and its completion names the sender's QP."
    "unreliable.ud-wrong-qkey" ud_wrong_qkey [Responder Send Ud], In("rxe_recv.c"),
        "A datagram with a wrong Q_Key is dropped."
    "unreliable.ud-small-receive" ud_small_receive [Responder Send Ud], In("rxe_resp.c"),
        "A datagram that is too long for its receive is not delivered, and nothing is stored beyond that."
}

const GRH: usize = 40;

fn uc_send(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Uc)?;
    b.post_write(1, 3 * b.mtu)?;
    let packets = b.write_packets(SQ_PSN, FAR, &pattern(0..3 * b.mtu));
    b.sends(packets.into_iter().map(|packet| packet.service(Service::Uc).ack_request(false)))?;
    b.succeeds(1)?;
    b.stays_silent()
}

fn uc_receive(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Uc)?;
    let data = message(b.mtu + 1);
    for (wr_id, psn) in [(1, RQ_PSN), (2, RQ_PSN + 50), (3, RQ_PSN - 7)] {
        let start = wr_id as usize * 2 * b.mtu;
        b.post_receive(wr_id, start..start + data.len())?;
        b.send_packets(psn, &data)
            .into_iter()
            .try_for_each(|packet| b.inject(packet.ack_request(true)))?;
        b.succeeds(wr_id)?;
        b.holds(start, &data)?;
    }
    b.hears_no_ack()
}

fn uc_gap(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Uc)?;
    (1..=2).try_for_each(|wr_id| b.post_receive(wr_id, 0..b.memory.length))?;
    for (operation, step) in [(SendFirst, 0), (SendMiddle, 2), (SendLast, 3), (SendFirst, 9)] {
        b.inject(b.full(operation, RQ_PSN + step, 1))?;
    }
    b.no_completion()?;
    let data = message(b.mtu + 1);
    b.send_packets(RQ_PSN + 20, &data).into_iter().try_for_each(|packet| b.inject(packet))?;
    same("byte_len", Some(data.len() as u32), b.succeeds(1)?.byte_len)?;
    b.holds(0, &data)?;
    b.counts([(Counter::ReceiveDiscards, 2)])
}

fn uc_refusal(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Uc)?;
    let wrong = RemoteAddress { rkey: Rkey(b.memory.rkey ^ 1), ..b.memory.remote(0) };
    b.inject(send_only(RQ_PSN))?;
    b.inject(write_only(RQ_PSN + 1).reth((wrong, 4)).payload(b"bad!"))?;
    b.inject(b.write_to(RQ_PSN + 2, 8, b"good"))?;
    b.holds(8, b"good")?;
    b.untouched(0..8)?;
    b.hears_no_ack()?;
    b.counts([(Counter::OutOfBuffer, 1), (Counter::ReceiveDiscards, 1)])?;
    b.ours(Bench::raises_nothing)
}

fn post_datagram(b: &mut Bench<'_>, wr_id: u64, length: usize, qkey: u32) -> Outcome {
    let (peer, remote_qpn) = (Some(b.tester_address()), Some(b.peer_qpn().get()));
    b.post(Work {
        peer,
        remote_qpn,
        remote_qkey: Some(qkey),
        ..b.work(Opcode::Send, wr_id, length)
    })
}

/// Posts a datagram with one Q_Key, and expects it with another.
fn sends_datagram(b: &mut Bench<'_>, length: usize, given: u32, sent: QKey) -> Outcome {
    post_datagram(b, 1, length, given)?;
    let packet =
        send_only(SQ_PSN).service(Service::Ud).deth((sent, Qpn::new(b.qpn))).ack_request(false);
    b.sends([packet.payload(&pattern(0..length))])?;
    b.succeeds(1).map(drop)
}

fn ud_send(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Ud)?;
    sends_datagram(b, 7, 5, QKey(5))
}

fn ud_own_qkey(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Ud)?;
    sends_datagram(b, 7, 0x8000_0005, QKEY)?;
    b.ours(|b| {
        let attributes = Attributes { qkey: Some(1 << 31), ..Attributes::default() };
        b.is_refused(Order::ModifyQp { qpn: b.qpn, attributes })
    })
}

fn ud_too_long(b: &mut Bench<'_>) -> Outcome {
    let largest = b.mtus().pop().expect("there is one");
    b.with(|setup| (setup.kind, setup.mtu) = (QpType::Ud, largest))?;
    sends_datagram(b, b.mtu, 5, QKey(5))?;
    post_datagram(b, 2, b.mtu + 1, 5)?;
    b.fails(2, Status::LocalLength)?;
    b.silent()?;
    b.ours(|b| b.is_in(State::Sqe))
}

fn datagram(qkey: QKey, data: &[u8]) -> Packet {
    send_only(9).deth((qkey, Qpn::new(77))).payload(data)
}

fn ud_receive(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Ud)?;
    b.post_receive(1, 0..GRH + 4)?;
    b.inject(datagram(QKEY, b"data").traffic_class(0x20))?;
    let received = b.succeeds(1)?;
    same("byte_len", Some(GRH as u32 + 4), received.byte_len)?;
    same("src_qp", Some(77), received.src_qp)?;
    b.holds(GRH, b"data")?;
    let addresses = [b.tester_address(), b.device_address()].map(|address| match address {
        std::net::IpAddr::V4(address) => address.octets().to_vec(),
        std::net::IpAddr::V6(address) => address.octets().to_vec(),
    });
    let addresses = addresses.concat();
    b.holds(GRH - addresses.len(), &addresses)?;
    b.ours(|b| {
        b.holds(0, &[&[0; 20][..], &[0x45, 0x20, 0, 56]].concat())?;
        let header = b.load(b.memory, 20..GRH)?;
        let sum: u32 =
            header.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
        same("the IPv4 header's sum", 0, sum % 0xffff)
    })
}

fn ud_wrong_qkey(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Ud)?;
    b.post_receive(1, 0..GRH + 8)?;
    b.inject(datagram(QKey(QKEY.0 + 1), b"bad"))?;
    b.inject(datagram(QKEY, b"good"))?;
    same("byte_len", Some(GRH as u32 + 4), b.succeeds(1)?.byte_len)?;
    b.counts([(Counter::QKeyViolations, 1)])
}

fn ud_small_receive(b: &mut Bench<'_>) -> Outcome {
    b.of(QpType::Ud)?;
    b.post_receive(1, 64..64 + GRH + 4)?;
    b.inject(datagram(QKEY, b"data"))?;
    b.succeeds(1)?;
    b.post_receive(2, 0..GRH + 3)?;
    b.inject(datagram(QKEY, b"data"))?;
    b.no_success()?;
    b.untouched(GRH + 3..GRH + 8)?;
    b.ours(|b| b.completes([(2, Status::LocalLength)]).and_then(|()| b.is_in(State::Error)))
}
