//! Packets, for the parser and for a QP.

use std::time::Duration;

use emu_core::wire::{self, AtomicEth, Deth, Header, Headers, Opcode, Reth, Syndrome};
use emu_verbs::conformance::{Peer, take_events};
use emu_verbs::*;

use super::*;

/// The memory is in three parts of this size. Only the middle one may be touched.
const PART: usize = 1024;
const SECRET: u8 = 0xee;

#[derive(Clone, Debug)]
struct Forgery {
    opcode: Index,
    /// From the PSN that is due.
    skew: i32,
    /// From the start of the memory.
    offset: i64,
    key: Index,
    length: u32,
    payload: usize,
    syndrome: u8,
    damage: Damage,
}

fn forgery() -> impl Strategy<Value = Forgery> {
    let part = PART as i64;
    let offset = prop_oneof![
        4 => (part / 8..part / 4).prop_map(|word| word * 8),
        2 => (0..4i64, -16..16i64).prop_map(move |(edge, near)| edge * part + near),
        1 => any::<i64>(),
    ];
    let size = || prop_oneof![select(&[0, 8, 256, 512][..]), 0..300u32];
    let sizes = prop_oneof![
        3 => size().prop_map(|size| (size, size)),
        2 => (size(), size()),
        1 => (any::<u32>(), size()),
    ];
    let skew = prop_oneof![6 => Just(0), 2 => -3..4, 1 => any::<i32>()];
    (any::<Index>(), skew, offset, any::<Index>(), sizes, any::<u8>(), damage()).prop_map(
        |(opcode, skew, offset, key, (length, payload), syndrome, damage)| {
            let payload = payload.min(256) as usize;
            Forgery { opcode, skew, offset, key, length, payload, syndrome, damage }
        },
    )
}

impl Forgery {
    fn bytes(&self, qp: &QueuePair, base: u64, keys: &[Rkey]) -> Vec<u8> {
        let opcodes = (0..=u8::MAX).filter_map(Opcode::from_byte);
        let opcodes: Vec<_> = opcodes.filter(|opcode| opcode.service == qp.service()).collect();
        let opcode = self.opcode.get(&opcodes);
        let mut header = Header::new(opcode.service, opcode.operation, qp.qpn(), Psn::new(0));
        let is_response =
            header.has(Headers::AETH) || opcode.operation == Operation::ReadResponseMiddle;
        let due = if is_response { qp.endpoint().psn } else { qp.query().unwrap().rq_psn };
        header.bth.psn = due.plus(self.skew as u32);
        let (address, rkey) = (base.wrapping_add_signed(self.offset), *self.key.get(keys));
        header.reth = Reth { address, rkey, length: self.length };
        header.atomic = AtomicEth { address, rkey, swap_or_add: 1, compare: 0 };
        header.deth = Deth { qkey: QKey(1), source_qp: Peer::QPN };
        header.aeth.syndrome = Syndrome::from_byte(self.syndrome).unwrap_or(header.aeth.syndrome);
        (header.invalidate, header.feth.placement) = (rkey, 1);
        let has_data = opcode.operation.kind().carries_data() && !header.has(Headers::FETH);
        let payload = &[0x11; 256][..if has_data { self.payload } else { 0 }];
        let mut bytes = wire::Packet { header, payload }.to_vec();
        harm(&mut bytes[..header.packet_len(0)], &self.damage);
        bytes
    }
}

/// Has a QP with work of every kind take the packets. It is brought up anew whenever one fails it.
#[allow(unsafe_code, reason = "only lent memory has neighbours that a test can watch")]
fn attack(service: Service, forgeries: &[Forgery]) -> Result<()> {
    let mut memory = vec![u64::from_ne_bytes([SECRET; 8]); 3 * PART / 8];
    memory[PART / 8..2 * PART / 8].fill(0);
    let start = memory.as_mut_ptr().cast::<u8>();
    let simulation = Simulation::builder().delay(Duration::ZERO).rate(0).start();
    let context = simulation.add_host()?.open(0)?;
    let (pd, other_pd, cq) = (context.alloc_pd()?, context.alloc_pd()?, context.create_cq(64)?);
    let register = |pd: &ProtectionDomain, part: usize, access| {
        let start = start.wrapping_add(part * PART);
        // SAFETY: the memory outlives the regions, and is not read until they have gone.
        unsafe { pd.register_raw(start, PART, start as u64, access) }
    };
    let regions = [
        register(&pd, 1, Access::FULL | Access::FLUSH)?,
        register(&pd, 0, Access::LOCAL_WRITE)?,
        register(&other_pd, 2, Access::FULL)?,
    ];
    let (open, keys) = (&regions[0], [0, 0, 0, 1, 2].map(|region| regions[region].rkey()));
    let qp = pd.create_qp(&QpInit::new(service, &cq))?;
    let peer = Peer::facing(&simulation, &qp)?;
    let mut connection = ConnectOptions::default();
    connection.path_mtu = Some(Mtu::Mtu256);

    for forgery in forgeries {
        if qp.state() != QpState::Rts {
            qp.modify(&QpChange::to(QpState::Reset))?;
            match service {
                Service::Ud => qp.activate(QKey(1))?,
                _ => qp.connect_with(&peer.endpoint(Psn::new(0xff_fffe)), &connection)?,
            }
            (0..8).try_for_each(|id| qp.post_receive(id, &[open.sge(PART - 200..)]))?;
            if service == Service::Rc {
                let far = RemoteAddress::default();
                qp.post_send(&SendRequest::read(0, far).sges(&[open.sge(PART - 300..)]))?;
                qp.post_send(&SendRequest::fetch_add(0, far, 1).sges(&[open.sge(PART - 8..)]))?;
                qp.post_send(&SendRequest::send(0).sges(&[open.sge(..)]))?;
            }
        }
        peer.send_bytes(&forgery.bytes(&qp, start as u64, &keys), true);
        while let Some((_, answer)) = peer.receive(Duration::ZERO) {
            let original = answer.original.unwrap_or(0).to_ne_bytes();
            let shown = [&answer.payload.unwrap_or_default()[..], &original].concat();
            assert!(!shown.windows(2).any(|pair| pair == [SECRET; 2]), "a secret was sent");
        }
        assert!(!take_events(&context).contains(&AsyncEvent::DeviceFatal));
    }
    drop(regions);
    let bytes: Vec<_> = memory.iter().flat_map(|word| word.to_ne_bytes()).collect();
    assert!(bytes[..PART].iter().chain(&bytes[2 * PART..]).all(|&byte| byte == SECRET));
    Ok(())
}

proptest! {
    #![proptest_config(config(20_000))]

    #[test]
    fn whatever_parses_is_written_back_as_the_same_packet(
        words in prop::collection::vec(any::<[u8; 4]>(), 4..16),
        cut in prop_oneof![4 => Just(0), 1 => 0..17usize],
    ) {
        let mut bytes = words.concat();
        // Any version but 0 is refused at once.
        bytes[1] &= 0xf1;
        if let Ok(packet) = wire::Packet::parse(&bytes[..bytes.len() - cut]) {
            let written = packet.to_vec();
            prop_assert_eq!(wire::Packet::parse(&written), Ok(packet));
        }
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn no_packet_touches_memory_outside_a_region_whose_key_it_holds(
        service in select(&[Service::Rc, Service::Rc, Service::Uc, Service::Ud][..]),
        forgeries in prop::collection::vec(forgery(), 1..100),
    ) {
        attack(service, &forgeries).unwrap();
    }
}
