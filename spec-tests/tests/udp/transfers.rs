//! Data crosses real sockets whole.

use std::collections::BTreeSet;

use emu_core::wire::Packet;
use pcap_file::pcapng::{Block, PcapNgReader};

use super::*;

#[tokio::test]
async fn two_qps_connect_in_a_few_lines_and_completions_can_be_awaited() -> Result<()> {
    let context = Host::start()?.open(0)?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(4)?);
    let init = QpInit::new(Service::Rc, &cq);
    let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
    a.connect(&b.endpoint())?;
    b.connect(&a.endpoint())?;
    let memory = pd.register(16, Access::LOCAL_WRITE)?;
    b.post_receive(1, &[memory.sge(..)])?;

    // The task is asleep before anything is sent, so a pipeline's thread has to wake it.
    let receiver = tokio::spawn(async move { cq.next().await });
    tokio::task::yield_now().await;
    a.post_send(&SendRequest::send(2).inline(b"hello").immediate(7).unsignaled())?;

    let received = receiver.await.unwrap()?.check()?;
    assert_eq!((received.wr_id, received.byte_len, received.immediate), (1, 5, Some(7)));
    assert_eq!(memory.to_vec(..5)?, b"hello");
    Ok(())
}

#[test]
fn every_mtu_carries_writes_and_reads_between_hosts_across_the_psn_wrap() {
    let (near, far) = (Host::start().unwrap(), Host::start().unwrap());
    for mtu in Mtu::ALL {
        let (a, b) = (Side::new(&near, Service::Rc), Side::new(&far, Service::Rc));
        let (mut with, psn) = (ConnectOptions::default(), Psn::new(0xff_fff0));
        (with.path_mtu, with.sq_psn) = (Some(mtu), Some(psn));
        for (side, peer) in [(&a, b.qp.endpoint()), (&b, a.qp.endpoint())] {
            side.qp.connect_with(&Endpoint::new(peer.gid, peer.qpn, psn), &with).unwrap();
        }
        let data = pattern(3_000_001);
        let (source, target, back) =
            (a.region(&data), b.region(&vec![0; data.len()]), a.region(&vec![0; data.len()]));
        a.perform(SendRequest::write(1, target.remote(0)).sges(&[source.sge(..)]));
        a.perform(SendRequest::read(2, target.remote(0)).sges(&[back.sge(..)]));
        assert!(back.to_vec(..).unwrap() == data, "{mtu:?}");
        assert_eq!(a.qp.query().unwrap().sq_psn, psn.plus(2 * mtu.packets(3_000_001)));
    }
}

#[test]
fn a_long_message_asks_for_an_ack_every_256_packets_within_a_host() {
    const ETHERNET_IPV4_UDP: usize = 42;
    let capture = tempfile::NamedTempFile::new().unwrap();
    let host = Host::builder().capture(capture.path()).start().unwrap();
    let side = Side::new(&host, Service::Rc);
    // With no timer, a slow machine resends nothing.
    let (mut with, first) = (ConnectOptions::default(), Psn::new(1));
    (with.path_mtu, with.sq_psn, with.timeout) = (Some(Mtu::ALL[0]), Some(first), 0);
    let own = side.qp.endpoint();
    side.qp.connect_with(&Endpoint::new(own.gid, own.qpn, first), &with).unwrap();
    let [source, target] = [(); 2].map(|()| side.region(&pattern(1000 * 256)));
    side.perform(SendRequest::write(1, target.remote(0)).sges(&[source.sge(..)]));
    host.shut_down().unwrap();

    let (mut reader, mut asking) = (PcapNgReader::new(capture.as_file()).unwrap(), BTreeSet::new());
    while let Some(block) = reader.next_block() {
        let Block::EnhancedPacket(frame) = block.unwrap() else { continue };
        let bth = Packet::parse(&frame.data[ETHERNET_IPV4_UDP..]).unwrap().header.bth;
        asking.extend(bth.ack_request.then_some(bth.psn.get()));
    }
    assert_eq!(Vec::from_iter(asking), [256, 512, 768, 1000]);
}

#[test]
fn a_message_can_be_two_gibibytes_and_no_longer() {
    const PIECE: usize = 64 << 20;
    let host = Host::start().unwrap();
    let context = host.open(0).unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(4).unwrap());
    let mut init = QpInit::new(Service::Rc, &cq);
    (init.capacity.max_send_sge, init.capacity.max_recv_sge) = (32, 32);
    let qp = pd.create_qp(&init).unwrap();
    qp.connect(&qp.endpoint()).unwrap();
    // Each list names the same memory 32 times.
    let [source, target] =
        [PIECE + 1, PIECE].map(|length| pd.register(length, Access::FULL).unwrap());
    source.write(0, &pattern(PIECE)).unwrap();
    let mut sges = [source.sge(..PIECE); 32];

    qp.post_receive(1, &[target.sge(..); 32]).unwrap();
    qp.post_send(&SendRequest::send(2).sges(&sges).unsignaled()).unwrap();
    assert_eq!(cq.wait(4 * HANG_TIMEOUT).unwrap().check().unwrap().byte_len, 1 << 31);
    assert!(target.to_vec(..).unwrap() == pattern(PIECE));

    sges[0].length += 1;
    qp.post_send(&SendRequest::send(3).sges(&sges)).unwrap();
    assert_eq!(cq.wait(HANG_TIMEOUT).unwrap().status(), Status::LocalLength);
}

#[test]
fn a_datagram_can_be_answered_from_its_header() {
    let (near, far) = (Host::start().unwrap(), Host::start().unwrap());
    let (a, b, qkey) = (Side::new(&near, Service::Ud), Side::new(&far, Service::Ud), QKey(7));
    let (inbox_a, inbox_b) = (a.region(&[0; 64]), b.region(&[0; 64]));
    for (side, inbox) in [(&a, &inbox_a), (&b, &inbox_b)] {
        side.qp.activate(qkey).unwrap();
        side.qp.post_receive(0, &[inbox.sge(..)]).unwrap();
    }
    let mut path = AddressVector::new(b.qp.endpoint().gid);
    path.traffic_class = 0x68;
    a.perform(SendRequest::send(1).inline(b"ping").to(
        &a.pd.create_ah(&path).unwrap(),
        b.qp.qpn(),
        qkey,
    ));

    let sender = b.completion().sender.unwrap();
    let grh: [u8; GRH_LEN] = inbox_b.to_vec(..GRH_LEN).unwrap().try_into().unwrap();
    assert_eq!(grh[21], 0x68, "the IPv4 header's TOS");
    let back = b.pd.create_ah(&b.context.reply_path(1, &grh).unwrap()).unwrap();
    b.perform(SendRequest::send(2).inline(b"pong").to(&back, sender.qpn, qkey));
    assert_eq!(inbox_a.to_vec(GRH_LEN..a.completion().byte_len as usize).unwrap(), b"pong");
}

#[test]
fn a_send_survives_the_loss_of_each_packet_in_turn_on_real_sockets() {
    for psn in 0..16 {
        let host = Host::builder()
            .fault(format!("drop,op=send,psn={psn},nth=1").parse().unwrap())
            .start()
            .unwrap();
        let ((a, b), data) = (connected(&host, &host, Service::Rc), pattern(1 << 16));
        let (source, target) = (a.region(&data), b.region(&[0; 1 << 16]));
        (1..=2).for_each(|id| b.qp.post_receive(id, &[target.sge(..)]).unwrap());
        a.perform(SendRequest::send(0).sges(&[
            source.sge(..1),
            source.sge(1..40_003),
            source.sge(40_003..),
        ]));
        assert_eq!(
            (b.completion().byte_len, b.cq.poll().unwrap(), a.count(Counter::Faults)),
            (1 << 16, None, 1)
        );
        assert!(target.to_vec(..).unwrap() == data);
    }
}
