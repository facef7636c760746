//! Reading the kernel's routing and neighbour tables, which needs no privilege.

use std::net::IpAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourMessage, NeighbourState};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteType, RouteVia,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};

/// The route that a packet would take.
pub(super) struct Route {
    /// The interface that it leaves by, and the neighbour there. A local or broadcast route has none.
    pub next_hop: Option<(u32, IpAddr)>,
    /// The route's own hop limit, if it has one.
    pub hop_limit: Option<u8>,
}

/// What the kernel knows of a neighbour's link-layer address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Neighbour {
    Known,
    BeingAsked,
    Unknown,
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

/// Makes one request. The kernel has queued its answer by the time that `send` returns.
fn ask(request: RouteNetlinkMessage) -> Result<RouteNetlinkMessage, Errno> {
    let socket =
        net::socket_with(net::AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let mut request = NetlinkMessage::from(request);
    request.header.flags = NLM_F_REQUEST;
    request.finalize();
    let mut bytes = vec![0; 4096];
    request.serialize(&mut bytes);
    net::send(&socket, &bytes[..request.buffer_len()], SendFlags::DONTWAIT)?;
    let (length, _) = net::recv(&socket, &mut bytes[..], RecvFlags::DONTWAIT)?;
    match NetlinkMessage::deserialize(&bytes[..length]).map_err(|_| Errno::BADMSG)?.payload {
        NetlinkPayload::InnerMessage(answer) => Ok(answer),
        NetlinkPayload::Error(error) if error.raw_code() < 0 => {
            Err(Errno::from_raw_os_error(-error.raw_code()))
        }
        _ => Err(Errno::BADMSG),
    }
}

/// As `ip route get TO from FROM oif INTERFACE`, where interface 0 is any.
pub(super) fn route(from: IpAddr, to: IpAddr, interface: u32) -> Result<Route, Errno> {
    let mut request = RouteMessage::default();
    let bits = if to.is_ipv4() { 32 } else { 128 };
    request.header.address_family = family(to);
    (request.header.source_prefix_length, request.header.destination_prefix_length) = (bits, bits);
    request.attributes = vec![
        RouteAttribute::Source(from.into()),
        RouteAttribute::Destination(to.into()),
        RouteAttribute::Oif(interface),
    ];
    let RouteNetlinkMessage::NewRoute(answer) = ask(RouteNetlinkMessage::GetRoute(request))? else {
        return Err(Errno::BADMSG);
    };
    let (mut interface, mut neighbour, mut hop_limit) = (interface, to, None);
    for attribute in answer.attributes {
        match attribute {
            RouteAttribute::Oif(index) => interface = index,
            RouteAttribute::Gateway(RouteAddress::Inet(router)) => neighbour = router.into(),
            RouteAttribute::Gateway(RouteAddress::Inet6(router))
            | RouteAttribute::Via(RouteVia::Inet6(router)) => neighbour = router.into(),
            RouteAttribute::Metrics(metrics) => {
                hop_limit = metrics.iter().find_map(|metric| match metric {
                    RouteMetric::Hoplimit(hops) => u8::try_from(*hops).ok(),
                    _ => None,
                })
            }
            _ => {}
        }
    }
    let next_hop = (answer.header.kind == RouteType::Unicast).then_some((interface, neighbour));
    Ok(Route { next_hop, hop_limit })
}

/// As `ip neighbour get ADDRESS dev INTERFACE`, which Linux has had since 5.0.
pub(super) fn neighbour(interface: u32, address: IpAddr) -> Result<Neighbour, Errno> {
    let mut request = NeighbourMessage::default();
    (request.header.family, request.header.ifindex) = (family(address), interface);
    request.attributes = vec![NeighbourAttribute::Destination(address.into())];
    match ask(RouteNetlinkMessage::GetNeighbour(request)) {
        Ok(RouteNetlinkMessage::NewNeighbour(entry)) => Ok(match entry.header.state {
            NeighbourState::Incomplete => Neighbour::BeingAsked,
            NeighbourState::None | NeighbourState::Failed => Neighbour::Unknown,
            _ => Neighbour::Known,
        }),
        Ok(_) => Err(Errno::BADMSG),
        Err(Errno::NOENT) => Ok(Neighbour::Unknown),
        Err(error) => Err(error),
    }
}
