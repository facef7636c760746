//! What each file of sysfs holds, in Linux's formats.

use crate::{Counters, Device, GidType, LinkLayer, Port, PortAttr};

/// A path within a directory, and the file's text without its newline.
pub type File = (String, String);

type Show = fn(&PortAttr) -> String;

/// The files of a port that change, apart from its tables and counters.
const STATUS: [(&str, Show); 9] = [
    ("state", |attr| format!("{}: {}", attr.port_state as u8, attr.port_state)),
    ("phys_state", |attr| format!("{}: {}", attr.phys_state as u8, attr.phys_state)),
    ("rate", |PortAttr { active_width: width, active_speed: speed, .. }| {
        format!("{} Gb/sec ({width} {speed})", speed.nominal_mbps(*width) as f64 / 1e3)
    }),
    ("lid", |attr| format!("{:#x}", attr.lid)),
    ("lid_mask_count", |attr| attr.lmc.to_string()),
    ("sm_lid", |attr| format!("{:#x}", attr.sm_lid)),
    ("sm_sl", |attr| attr.sm_sl.to_string()),
    ("cap_mask", |attr| format!("{:#010x}", attr.capability_mask)),
    ("link_layer", |attr| attr.link_layer.to_string()),
];

/// Whether a file of this name may be one of `changing`. This allocates nothing.
pub fn may_change(name: &[u8]) -> bool {
    matches!(name, [b'0'..=b'9'] | [b'0'..=b'9', b'0'..=b'9'])
        || STATUS.iter().any(|(status, _)| status.as_bytes() == name)
        || name.contains(&b'_') && Counters::default().files().any(|file| file.1.as_bytes() == name)
}

fn in_groups(bytes: &[u8]) -> String {
    let groups =
        bytes.as_chunks().0.iter().map(|&group| format!("{:04x}", u16::from_be_bytes(group)));
    groups.collect::<Vec<_>>().join(":")
}

/// The files of a port whose values can change.
pub fn changing(port: &Port) -> Vec<File> {
    let (attr, counters) = (port.attr(), port.counters());
    let status = STATUS.iter().map(|(name, text)| (name.to_string(), text(&attr)));
    let counters =
        counters.files().map(|(group, name, value)| (format!("{group}/{name}"), value.to_string()));
    let gids = (0..)
        .zip(port.gids())
        .map(|(index, entry)| (format!("gids/{index}"), in_groups(&entry.gid.0)));
    let pkeys = (0..)
        .zip(port.pkeys())
        .map(|(index, pkey)| (format!("pkeys/{index}"), format!("{:#06x}", pkey.0)));
    status.chain(counters).chain(gids).chain(pkeys).collect()
}

/// The rest of a port's files.
pub fn fixed(port: &Port) -> Vec<File> {
    let (attr, gids) = (port.attr(), port.gids());
    let empty = gids.len()..attr.gid_tbl_len as usize;
    let mut files: Vec<_> =
        empty.map(|index| (format!("gids/{index}"), in_groups(&[0; 16]))).collect();
    for (index, entry) in gids.iter().enumerate() {
        let protocol = if entry.gid_type == GidType::RoceV2 { "RoCE v2" } else { "IB/RoCE v1" };
        files.push((format!("gid_attrs/types/{index}"), protocol.into()));
        if attr.link_layer == LinkLayer::Ethernet {
            files.push((format!("gid_attrs/ndevs/{index}"), port.interface_name().into()));
        }
    }
    files
}

pub fn of_device(device: &Device) -> Vec<File> {
    let guid = in_groups(&device.guid().to_be_bytes());
    let (vendor, part) = (device.vendor_id(), device.vendor_part_id());
    let files = [
        ("node_type", "1: CA".into()),
        ("node_guid", guid.clone()),
        ("sys_image_guid", guid),
        ("node_desc", device.description()),
        ("fw_ver", env!("CARGO_PKG_VERSION").into()),
        ("hw_rev", "0".into()),
        ("hca_type", "rdma-emu".into()),
        ("board_id", format!("rdma-emu-{}", device.profile())),
        ("device/vendor", format!("{vendor:#06x}")),
        ("device/device", format!("{part:#06x}")),
        ("device/numa_node", "-1".into()),
    ];
    let interfaces = device.ports().into_iter().map(|port| {
        (format!("device/net/{}/ifindex", port.interface_name()), port.attr().interface.to_string())
    });
    files.into_iter().map(|(name, text)| (name.into(), text)).chain(interfaces).collect()
}
