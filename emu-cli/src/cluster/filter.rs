//! The traffic-control filter that drops a partitioned node's frames as they reach another.
//!
//! The kernel replaces a filter in one step, so the frames that both versions allow are never lost.

use emu_core::cluster::Node;
use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET};
use netlink_packet_core::DefaultNla;
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpf, TcFilterBpfOption, TcHandle, TcMessage, TcOption,
};

const TCA_BPF_OPS_LEN: u16 = 4;
const TCA_BPF_OPS: u16 = 5;
const TC_ACT_OK: u32 = 0;
const TC_ACT_SHOT: u32 = 2;
/// The last byte of a frame's source address, which is the number of its node.
const SENDER_OFFSET: u32 = 11;

/// A `sock_filter`. If its test holds, it skips that many instructions.
fn instruction(code: u32, skip: u8, operand: u32) -> Vec<u8> {
    [&(code as u16).to_ne_bytes()[..], &[skip, 0], &operand.to_ne_bytes()].concat()
}

/// Classic BPF, which needs no privilege.
fn program(senders: &[Node]) -> Vec<Vec<u8>> {
    let mut program = vec![instruction(BPF_LD | BPF_B | BPF_ABS, 0, SENDER_OFFSET)];
    program.extend(senders.iter().enumerate().map(|(index, node)| {
        instruction(BPF_JMP | BPF_JEQ | BPF_K, (senders.len() - index) as u8, node.number().into())
    }));
    program.extend([TC_ACT_OK, TC_ACT_SHOT].map(|action| instruction(BPF_RET | BPF_K, 0, action)));
    program
}

/// The requests that make an interface take no frame that comes from `senders`.
pub fn requests(interface: u32, senders: &[Node]) -> [Message; 2] {
    let clsact = TcHandle { minor: 0, ..TcHandle::CLSACT };
    let mut qdisc = TcMessage::with_index(interface.cast_signed());
    (qdisc.header.parent, qdisc.header.handle) = (TcHandle::CLSACT, clsact);
    qdisc.attributes = vec![TcAttribute::Kind("clsact".into())];

    let program = program(senders);
    let raw = |kind, bytes| TcFilterBpfOption::Other(DefaultNla::new(kind, bytes));
    let options = [
        raw(TCA_BPF_OPS_LEN, (program.len() as u16).to_ne_bytes().into()),
        raw(TCA_BPF_OPS, program.concat()),
        TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
    ];
    let mut filter = TcMessage::with_index(interface.cast_signed());
    filter.header.parent = TcHandle { minor: TcHandle::MIN_INGRESS, ..clsact };
    filter.header.handle = TcHandle { major: 0, minor: 1 };
    // Priority 1, for every protocol.
    filter.header.info = 1 << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    filter.attributes = vec![
        TcAttribute::Kind(TcFilterBpf::KIND.into()),
        TcAttribute::Options(options.map(TcOption::Bpf).into()),
    ];
    [Message::NewQueueDiscipline(qdisc), Message::NewTrafficFilter(filter)]
}
