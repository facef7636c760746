//! A plain UDP socket plays a peer.

use std::net::UdpSocket;

use emu_core::wire::icrc::{Flow, Sealer};
use emu_core::wire::{Deth, Header, Packet};

use super::*;

struct Stranger {
    socket: UdpSocket,
    flow: Flow,
}

impl Stranger {
    fn facing(host: &Host) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        Self {
            flow: Flow { source: socket.local_addr().unwrap(), destination: host.address() },
            socket,
        }
    }

    fn datagram(&self, to: Qpn, id: u16) -> Vec<u8> {
        let mut header = Header::new(Service::Ud, Operation::SendOnly, to, Psn::new(0));
        header.deth = Deth { qkey: QKey(1), source_qp: Qpn::new(9) };
        let mut bytes = Packet { header, payload: b"data" }.to_vec();
        Sealer::new(&self.flow).seal(id, &mut bytes);
        bytes
    }

    fn send(&self, bytes: &[u8]) {
        self.socket.send_to(bytes, (self.flow.destination, 4791)).unwrap();
    }
}

fn listening(host: &Host) -> (Side, MemoryRegion) {
    let side = Side::new(host, Service::Ud);
    side.qp.activate(QKey(1)).unwrap();
    let inbox = side.region(&[0; 64]);
    side.qp.post_receive(1, &[inbox.sge(..)]).unwrap();
    (side, inbox)
}

#[test]
fn every_opcode_at_every_short_length_is_counted_and_dropped() {
    let host = Host::start().unwrap();
    let ((side, inbox), stranger) = (listening(&host), Stranger::facing(&host));
    let (a, b) = connected(&host, &host, Service::Rc);
    let dropped = || {
        [Counter::Malformed, Counter::QKeyViolations, Counter::ReceiveDiscards]
            .map(|counter| side.count(counter))
            .iter()
            .sum::<u64>()
    };
    let mut sent = 0;
    for (opcode, victim) in
        (0..=u8::MAX).flat_map(|opcode| [(opcode, side.qp.qpn()), (opcode, b.qp.qpn())])
    {
        for length in 0..=52 {
            let mut bytes =
                [&[opcode, 0, 0xff, 0xff][..], &victim.get().to_be_bytes(), &[0; 44]].concat();
            bytes.truncate(length);
            if length >= 16 {
                Sealer::new(&stranger.flow).seal(0, &mut bytes);
            }
            stranger.send(&bytes);
            sent += 1;
        }
        eventually(|| dropped() == sent);
    }

    stranger.send(&stranger.datagram(side.qp.qpn(), 0));
    assert_eq!(inbox.to_vec(GRH_LEN..side.completion().byte_len as usize).unwrap(), b"data");
    b.qp.post_receive(2, &[]).unwrap();
    a.perform(SendRequest::send(3));
}

#[test]
fn a_wrong_icrc_is_counted_and_touches_no_memory() {
    let host = Host::start().unwrap();
    let ((side, inbox), stranger) = (listening(&host), Stranger::facing(&host));
    let mut flipped = stranger.datagram(side.qp.qpn(), 0);
    flipped[21] ^= 1;
    stranger.send(&flipped);
    // No socket on this machine can have sent this IPv4 ID.
    stranger.send(&stranger.datagram(side.qp.qpn(), 64));
    eventually(|| side.count(Counter::IcrcErrors) == 2);
    assert_eq!((side.cq.poll().unwrap(), inbox.to_vec(..).unwrap()), (None, vec![0; 64]));
}

#[test]
fn a_packet_for_a_number_that_no_one_owns_is_counted() {
    let host = Host::start().unwrap();
    let ((side, _inbox), stranger) = (listening(&host), Stranger::facing(&host));
    for qpn in [0, side.qp.qpn().get() + 1, 0x80_0000, 0xff_fffe] {
        stranger.send(&stranger.datagram(Qpn::new(qpn), 0));
    }
    eventually(|| side.count(Counter::ReceiveDiscards) == 4);
}

#[test]
#[allow(unsafe_code, reason = "std has no UDP_SEGMENT")]
fn packets_that_were_merged_across_ranges_each_reach_their_owner() {
    use std::os::fd::AsRawFd;
    let host = Host::start().unwrap();
    let (sides, stranger) = ([(); 3].map(|()| listening(&host)), Stranger::facing(&host));
    let packets: Vec<_> =
        (0..).zip(&sides).map(|(id, (side, _))| stranger.datagram(side.qp.qpn(), id)).collect();
    let size = packets[0].len() as libc::c_int;
    // SAFETY: the pointer and length describe `size`.
    let set = unsafe {
        libc::setsockopt(
            stranger.socket.as_raw_fd(),
            libc::SOL_UDP,
            libc::UDP_SEGMENT,
            (&raw const size).cast(),
            4,
        )
    };
    assert_eq!(set, 0);
    stranger.send(&packets.concat());
    for (side, inbox) in &sides {
        assert_eq!(inbox.to_vec(GRH_LEN..side.completion().byte_len as usize).unwrap(), b"data");
        assert_eq!(inbox.to_vec(32..36).unwrap(), [127, 0, 0, 1], "the source address");
    }
}
