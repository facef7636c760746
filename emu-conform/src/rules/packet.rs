//! What every packet must have, and which packets a device must drop.

use super::prelude::*;

topic! { "The packet format"
    "packet.icrc" admitted [Write|Send|Read|Atomic], In("rxe_icrc.c"),
        "Every packet has the right ICRC."
    "packet.addressing" admitted [Write|Send|Read|Atomic], In("rxe_req.c, rxe_resp.c"),
        "Requests and responses name the peer's QP, and have the QP's P_Key and service."
    "packet.padding" padding [Requester Write|Send], In("rxe_req.c"),
        "A payload is padded to four bytes, and the pad count says by how many."
    "packet.traffic-class" traffic_class [Write|Send|Read|Atomic], In("rxe_net.c"),
        "The path's DSCP is on requests and responses."
    "packet.wrong-icrc" wrong_icrc [Responder Write|Send], In("rxe_icrc.c, rxe_recv.c"),
        "A packet with a wrong ICRC is dropped."
    "packet.truncated" truncated [Responder Write], In("rxe_recv.c"),
        "A packet that is too short for its headers is dropped."
    "packet.version" version [Responder Write|Send], In("rxe_recv.c"),
        "A packet whose transport version is not 0 is dropped."
    "packet.other-service" other_service [Responder Write|Send], In("rxe_recv.c"),
        "A packet of another service than the QP's is dropped."
    "packet.other-qp" other_qp [Responder Write|Send], In("rxe_recv.c"),
        "A packet for a QP that does not exist is dropped."
    "packet.partition" partition [Responder Write|Send], In("rxe_recv.c, rxe_verbs.h"),
        "A packet of another partition is dropped, and one from a limited member of the QP's own is taken."
}

/// One packet for each operation, from each role that the device offers.
fn specimens(b: &mut Bench<'_>, traffic_class: u8) -> Outcome<Vec<Packet>> {
    let mut packets = Vec::new();
    for verb in b.verbs() {
        b.with(|setup| setup.traffic_class = traffic_class)?;
        if b.has(&[Feature::Requester]) {
            b.post_verb(verb, 1)?;
            packets.push(b.expect(verb.request(SQ_PSN).migrated(true))?);
        }
        if b.has(&[Feature::Responder]) {
            b.make_room(verb, 2)?;
            b.request(b.specimen(verb, RQ_PSN).ack_request(true))?;
            packets.push(b.expect(verb.answer(RQ_PSN))?);
        }
    }
    Ok(packets)
}

/// In every rule, the bench checks each packet's ICRC, QP number, P_Key and service.
fn admitted(b: &mut Bench<'_>) -> Outcome {
    specimens(b, 0).map(drop)
}

fn padding(b: &mut Bench<'_>) -> Outcome {
    b.rc()?;
    for (length, psn) in (0..=5).zip(SQ_PSN..) {
        b.post_data(1, length)?;
        b.sends([b.only(psn).payload(&pattern(0..length))])?;
        b.finishes(psn, 1)?;
    }
    Ok(())
}

fn traffic_class(b: &mut Bench<'_>) -> Outcome {
    specimens(b, 0x6a)?.into_iter().try_for_each(|packet| {
        // A NIC may set the two bits of ECN as it likes.
        same("DSCP", Some(0x6a >> 2), packet.traffic_class.map(|class| class >> 2))?;
        b.ours(|_| {
            same("class and hops", [Some(0x6a), Some(64)], [packet.traffic_class, packet.hop_limit])
        })
    })
}

/// A request that would be executed, were it not changed.
fn victim(b: &Bench<'_>) -> Packet {
    b.data_to(RQ_PSN, 0, b"bad!").ack_request(true)
}

fn drops_bytes(b: &mut Bench<'_>, packets: Vec<Vec<u8>>) -> Outcome {
    packets.into_iter().try_for_each(|bytes| b.inject_bytes(0, bytes))?;
    b.silent()?;
    b.is_unmoved()
}

fn wrong_icrc(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    let whole = b.bytes_of(&victim(b));
    let damaged = [whole.len() - 1, whole.len() - 5].map(|index| {
        let mut bytes = whole.clone();
        bytes[index] ^= 0x10;
        bytes
    });
    drops_bytes(b, damaged.into())?;
    b.counts([(Counter::IcrcErrors, 2)])
}

fn truncated(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    let whole = b.bytes_of(&victim(b));
    drops_bytes(b, [4, 12, 16, 24, 28].map(|length| b.sealed(whole[..length].into())).into())?;
    b.counts([(Counter::Malformed, 5)])
}

fn version(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    let mut bytes = b.bytes_of(&victim(b));
    bytes[1] |= 1;
    drops_bytes(b, vec![b.sealed(bytes)])
}

fn other_service(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    drops_bytes(b, vec![b.bytes_of(&victim(b).service(Service::Uc))])?;
    b.counts([(Counter::ReceiveDiscards, 1)])
}

fn other_qp(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    // Far from the QP's own number, so that it is no other program's on the same NIC.
    drops_bytes(b, vec![b.bytes_of(&victim(b).dest_qp(Qpn::new(b.qpn ^ 0x55_0000)))])
}

fn partition(b: &mut Bench<'_>) -> Outcome {
    b.receiving()?;
    drops_bytes(b, vec![b.bytes_of(&victim(b).pkey(PKey(0x8123)))])?;
    b.acks(b.data_to(RQ_PSN + 1, 0, b"x").pkey(PKey(0x7fff)))?;
    b.counts([(Counter::PKeyViolations, 1)])
}
