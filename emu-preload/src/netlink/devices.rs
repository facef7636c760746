//! `rdma dev`, `rdma link` and `rdma statistic`.

use emu_verbs::{Device, LinkLayer, Port, Profile};

use super::attributes::{Attr, Attributes, handle};

pub fn device(device: &Device) -> Attributes {
    let (ports, mut attributes) = (device.ports(), handle(device));
    let is_roce = ports[0].attr().link_layer == LinkLayer::Ethernet;
    attributes.extend([
        Attr::PortIndex.u32(ports.len() as u32),
        Attr::CapFlags.u64(crate::verbs::device_cap_flags(device).into()),
        Attr::NodeGuid.u64(device.guid()),
        Attr::SysImageGuid.u64(device.guid()),
        Attr::DevNodeType.with([crate::abi::IBV_NODE_CA as u8]),
        Attr::DevDim.with([0]),
        Attr::DevProtocol.text(if is_roce { "roce" } else { "ib" }),
    ]);
    // Soft-RoCE has no firmware, and Linux then leaves the attribute out.
    attributes.extend(
        (device.profile() != Profile::Rxe).then(|| Attr::FwVersion.text(env!("CARGO_PKG_VERSION"))),
    );
    attributes
}

pub fn port_handle(device: &Device, port: &Port) -> Attributes {
    [handle(device), vec![Attr::PortIndex.u32(port.number().into())]].concat()
}

pub fn port(device: &Device, port: &Port) -> Attributes {
    let (attr, mut attributes) = (port.attr(), port_handle(device, port));
    attributes.extend([
        Attr::PortState.with([attr.port_state as u8]),
        Attr::PortPhysState.with([attr.phys_state as u8]),
    ]);
    if attr.link_layer == LinkLayer::Ethernet {
        attributes.push(Attr::NdevIndex.u32(attr.interface));
        attributes.push(Attr::NdevName.text(port.interface_name()));
    } else {
        let capabilities = u64::from(attr.capability_mask2) << 32 | u64::from(attr.capability_mask);
        let prefix = (u128::from_be_bytes(port.gids()[0].gid.0) >> 64) as u64;
        attributes.extend([
            Attr::CapFlags.u64(capabilities),
            Attr::SubnetPrefix.u64(prefix),
            Attr::Lid.u32(attr.lid.into()),
            Attr::SmLid.u32(attr.sm_lid.into()),
            Attr::Lmc.with([attr.lmc]),
        ]);
    }
    attributes
}

pub fn counters(device: &Device, port: &Port) -> Attributes {
    let entry = |(name, value)| {
        Attr::StatHwcounterEntry.nest([
            Attr::StatHwcounterEntryName.text(name),
            Attr::StatHwcounterEntryValue.u64(value),
        ])
    };
    let counters = Attr::StatHwcounters.nest(port.counters().soft_roce().map(entry));
    [port_handle(device, port), vec![counters]].concat()
}
