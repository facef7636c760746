//! The requests that list devices and ports, with the numbers of `<rdma/rdma_netlink.h>`.

use std::ffi::c_int;

use emu_verbs::{Device, LinkLayer, Port};
use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_MULTIPART, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NetlinkHeader, NlasIterator, parse_u32,
};

/// A message's type has its client, `RDMA_NL_NLDEV`, above ten bits of command.
const GET_DEVICE: u16 = 5 << 10 | 1;
const GET_PORT: u16 = 5 << 10 | 5;

/// `RDMA_NLDEV_ATTR_*`
#[derive(Clone, Copy)]
enum Attr {
    DevIndex = 1,
    DevName = 2,
    PortIndex = 3,
    CapFlags = 4,
    FwVersion = 5,
    NodeGuid = 6,
    SysImageGuid = 7,
    SubnetPrefix = 8,
    Lid = 9,
    SmLid = 10,
    Lmc = 11,
    PortState = 12,
    PortPhysState = 13,
    DevNodeType = 14,
    NdevIndex = 50,
    NdevName = 51,
    DevProtocol = 67,
}

impl Attr {
    fn with(self, value: impl Into<Vec<u8>>) -> DefaultNla {
        DefaultNla::new(self as u16, value.into())
    }

    fn text(self, value: &str) -> DefaultNla {
        self.with(format!("{value}\0"))
    }

    fn number_in(self, attributes: &[u8]) -> Option<u32> {
        let mut attributes = NlasIterator::new(attributes).map_while(Result::ok);
        parse_u32(attributes.find(|attribute| attribute.kind() == self as u16)?.value()).ok()
    }
}

fn describe_device(index: u32, device: &Device) -> Vec<DefaultNla> {
    let ports = device.ports();
    let is_roce = ports[0].attr().link_layer == LinkLayer::Ethernet;
    vec![
        Attr::DevIndex.with(index.to_ne_bytes()),
        Attr::DevName.text(device.name()),
        Attr::PortIndex.with((ports.len() as u32).to_ne_bytes()),
        Attr::FwVersion.text(env!("CARGO_PKG_VERSION")),
        Attr::NodeGuid.with(device.guid().to_ne_bytes()),
        Attr::SysImageGuid.with(device.guid().to_ne_bytes()),
        Attr::DevNodeType.with([crate::abi::IBV_NODE_CA as u8]),
        Attr::DevProtocol.text(if is_roce { "roce" } else { "ib" }),
    ]
}

fn describe_port((index, device): (u32, &Device), (number, port): (u32, &Port)) -> Vec<DefaultNla> {
    let attr = port.attr();
    let mut attributes = vec![
        Attr::DevIndex.with(index.to_ne_bytes()),
        Attr::DevName.text(device.name()),
        Attr::PortIndex.with(number.to_ne_bytes()),
        Attr::PortState.with([attr.port_state as u8]),
        Attr::PortPhysState.with([attr.phys_state as u8]),
    ];
    if attr.link_layer == LinkLayer::Ethernet {
        attributes.push(Attr::NdevIndex.with(attr.interface.to_ne_bytes()));
        attributes.push(Attr::NdevName.text(port.interface_name()));
    } else {
        let capabilities = u64::from(attr.capability_mask2) << 32 | u64::from(attr.capability_mask);
        let prefix = (u128::from_be_bytes(port.gids()[0].gid.0) >> 64) as u64;
        attributes.extend([
            Attr::CapFlags.with(capabilities.to_ne_bytes()),
            Attr::SubnetPrefix.with(prefix.to_ne_bytes()),
            Attr::Lid.with(u32::from(attr.lid).to_ne_bytes()),
            Attr::SmLid.with(u32::from(attr.sm_lid).to_ne_bytes()),
            Attr::Lmc.with([attr.lmc]),
        ]);
    }
    attributes
}

/// The attributes of each object that a request asks for, or its errno.
fn select(
    devices: &[Device],
    command: u16,
    is_dump: bool,
    arguments: &[u8],
) -> Result<Vec<Vec<DefaultNla>>, c_int> {
    let devices = (0..).zip(devices);
    let wanted = Attr::DevIndex.number_in(arguments);
    let named = devices.clone().find(|device| Some(device.0) == wanted).ok_or(libc::EINVAL);
    match command {
        GET_DEVICE if is_dump => {
            Ok(devices.map(|(index, device)| describe_device(index, device)).collect())
        }
        GET_DEVICE => named.map(|(index, device)| vec![describe_device(index, device)]),
        GET_PORT => {
            let (device, wanted) = (named?, Attr::PortIndex.number_in(arguments));
            let ports = device.1.ports();
            let chosen = (1..).zip(&ports).filter(|port| is_dump || Some(port.0) == wanted);
            let found: Vec<_> = chosen.map(|port| describe_port(device, port)).collect();
            if found.is_empty() { Err(libc::EINVAL) } else { Ok(found) }
        }
        _ => Err(libc::EOPNOTSUPP),
    }
}

/// The datagrams that answer a request from the socket `port_id`. A malformed one has none.
pub fn answer(devices: &[Device], request: &[u8], port_id: u32) -> Option<Vec<Vec<u8>>> {
    let parsed = NetlinkBuffer::new_checked(&request).ok()?;
    let (command, is_dump) = (parsed.message_type(), parsed.flags() & NLM_F_DUMP == NLM_F_DUMP);
    let message = |message_type, flags, payload: &[u8]| {
        let mut header = NetlinkHeader::default();
        header.length = (header.buffer_len() + payload.len()) as u32;
        (header.message_type, header.flags) = (message_type, flags);
        (header.sequence_number, header.port_number) = (parsed.sequence_number(), port_id);
        [&emit(header), payload].concat()
    };
    let status =
        |errno: c_int| message(NLMSG_ERROR, 0, &[&(-errno).to_ne_bytes(), request].concat());
    let objects = match select(devices, command, is_dump, parsed.payload()) {
        Ok(objects) => objects,
        Err(errno) => return Some(vec![status(errno)]),
    };
    let flags = if is_dump { NLM_F_MULTIPART } else { 0 };
    let mut messages: Vec<_> =
        objects.iter().map(|attributes| message(command, flags, &emit(&attributes[..]))).collect();
    if is_dump {
        messages.push(message(NLMSG_DONE, flags, &[0; 4]));
    } else if parsed.flags() & NLM_F_ACK != 0 {
        messages.push(status(0));
    }
    Some(messages)
}

fn emit(value: impl Emitable) -> Vec<u8> {
    let mut bytes = vec![0; value.buffer_len()];
    value.emit(&mut bytes);
    bytes
}
