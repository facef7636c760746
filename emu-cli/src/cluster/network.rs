//! The cluster's network: a veth pair from each node to a bridge. A partition is a filter on each cable.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use emu_core::cluster::{Node, PREFIX_LENGTH};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoBridge, InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
    State,
};
use netlink_packet_route::neighbour::{
    NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::thread::UnshareFlags;

use super::filter;
use super::mounts::unshare;

const INTERFACE: &str = "eth0";
const LOOPBACK_INDEX: u32 = 1;
/// Jumbo frames, as RoCE networks have, hold the largest path MTU.
const MTU: u32 = 9000;
/// We number the hub's interfaces ourselves. Linux is slow to bring up a veth whose two ends have one number.
const BRIDGE: u32 = 1_000;
const FIRST_CABLE: u32 = 10_000;
const CARRIER_WAIT: Duration = Duration::from_secs(30);

/// A socket that configures the network which its maker was in.
struct Netlink(OwnedFd);

impl Netlink {
    fn open() -> io::Result<Self> {
        let family = net::AddressFamily::NETLINK;
        Ok(Self(net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, None)?))
    }

    /// Sends requests, and returns the first answer. The kernel has carried them out when `send` returns.
    fn send(&self, requests: impl IntoIterator<Item = Message>) -> io::Result<Option<Message>> {
        let mut bytes = Vec::new();
        for request in requests {
            let (mut request, start) = (NetlinkMessage::from(request), bytes.len());
            request.header.flags = NLM_F_REQUEST | NLM_F_CREATE;
            request.finalize();
            bytes.resize(start + request.buffer_len(), 0);
            request.serialize(&mut bytes[start..]);
        }
        net::send(&self.0, &bytes, SendFlags::empty())?;
        bytes.resize(1 << 14, 0);
        let length = match net::recv(&self.0, &mut bytes[..], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => return Ok(None),
            received => received?.0,
        };
        match NetlinkMessage::deserialize(&bytes[..length]).map_err(io::Error::other)?.payload {
            NetlinkPayload::InnerMessage(answer) => Ok(Some(answer)),
            NetlinkPayload::Error(error) => Err(error.to_io()),
            _ => Err(Errno::BADMSG.into()),
        }
    }

    /// An interface's index, and whether it passes packets.
    fn look_up(&self, name: &str) -> io::Result<(u32, bool)> {
        let question = Message::GetLink(link(0, vec![LinkAttribute::IfName(name.into())]));
        let Some(Message::NewLink(found)) = self.send([question])? else {
            return Err(Errno::BADMSG.into());
        };
        Ok((found.header.index, found.attributes.contains(&LinkAttribute::OperState(State::Up))))
    }
}

fn link(index: u32, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut link = LinkMessage::default();
    (link.header.index, link.attributes) = (index, attributes);
    link
}

fn up(mut link: LinkMessage) -> Message {
    (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
    Message::NewLink(link)
}

fn of_kind(kind: InfoKind, data: InfoData) -> LinkAttribute {
    LinkAttribute::LinkInfo(vec![LinkInfo::Kind(kind), LinkInfo::Data(data)])
}

/// The one that a capture shows for its first address.
fn mac(node: Node) -> Vec<u8> {
    [&[2, 0], &node.address(0).octets()[..]].concat()
}

/// Keeps new interfaces from flooding the network with IPv6's announcements. The kernel may have no IPv6.
fn leave_out_ipv6() {
    let _ = fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1");
}

/// The index of the hub's end of a node's veth pair. The pair goes with the node's network.
#[derive(Clone, Copy)]
pub struct Cable(u32);

struct Wiring {
    netlink: Netlink,
    cables: u32,
}

/// The bridge, in a network of their own that has no address and no other interface.
pub struct Switch(Mutex<Wiring>);

impl Switch {
    /// Moves the calling thread into that network.
    pub fn new() -> io::Result<Self> {
        unshare(UnshareFlags::NEWNET)?;
        leave_out_ipv6();
        // Where `br_netfilter` is loaded, every packet would pass through our empty tables.
        let _ = fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
        let floods = InfoData::Bridge(vec![InfoBridge::MulticastSnooping(false)]);
        let bridge =
            vec![LinkAttribute::IfName("switch".into()), of_kind(InfoKind::Bridge, floods)];
        let netlink = Netlink::open()?;
        netlink.send([up(link(BRIDGE, bridge))])?;
        Ok(Self(Mutex::new(Wiring { netlink, cables: 0 })))
    }

    /// Gives the calling thread's new network its `eth0`. `addresses` are those of all nodes.
    pub fn wire(&self, node: Node, addresses: &[IpAddr]) -> io::Result<Cable> {
        leave_out_ipv6();
        let (own, namespace) = (Netlink::open()?, File::open("/proc/thread-self/ns/net")?);
        let cable = {
            let mut wiring = self.0.lock();
            wiring.cables += 1;
            Cable(FIRST_CABLE + wiring.cables)
        };
        let name = format!("cable{}", cable.0);
        let far_end = link(
            0,
            vec![
                LinkAttribute::IfName(INTERFACE.into()),
                LinkAttribute::Address(mac(node)),
                LinkAttribute::Mtu(MTU),
                LinkAttribute::NetNsFd(namespace.as_raw_fd()),
            ],
        );
        let pair = of_kind(InfoKind::Veth, InfoData::Veth(InfoVeth::Peer(far_end)));
        let near_end = vec![LinkAttribute::IfName(name.clone()), LinkAttribute::Mtu(MTU), pair];
        self.0.lock().netlink.send([up(link(cable.0, near_end))])?;
        own.send(configure(node, own.look_up(INTERFACE)?.0, addresses))?;
        // The kernel starts a link's queue a moment after the carrier, and drops packets until then.
        let began = Instant::now();
        while !(own.look_up(INTERFACE)?.1 && self.0.lock().netlink.look_up(&name)?.1) {
            if began.elapsed() > CARRIER_WAIT {
                return Err(Errno::TIMEDOUT.into());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(cable)
    }

    /// Plugs a node's cable into the bridge.
    pub fn join(&self, node: Node, cable: Cable) -> io::Result<()> {
        // With no entry, the bridge would flood the packets for a node that has not yet sent any.
        let mut entry = NeighbourMessage::default();
        (entry.header.family, entry.header.ifindex) = (AddressFamily::Bridge, cable.0);
        (entry.header.state, entry.header.flags) =
            (NeighbourState::Noarp, NeighbourFlags::Controller);
        entry.attributes = vec![NeighbourAttribute::LinkLayerAddress(mac(node))];
        let plug = Message::SetLink(link(cable.0, vec![LinkAttribute::Controller(BRIDGE)]));
        self.0.lock().netlink.send([plug, Message::NewNeighbour(entry)]).map(drop)
    }

    /// Has a cable carry no frame from these nodes, and every frame from the others.
    pub fn shut_out(&self, cable: Cable, senders: &[Node]) -> io::Result<()> {
        self.0.lock().netlink.send(filter::requests(cable.0, senders)).map(drop)
    }

    /// Takes a cable out of the bridge.
    pub fn cut(&self, cable: Cable) -> io::Result<()> {
        let unplug = Message::SetLink(link(cable.0, vec![LinkAttribute::Controller(0)]));
        self.0.lock().netlink.send([unplug]).map(drop)
    }
}

/// The requests that set a node's interfaces up.
fn configure(node: Node, interface: u32, addresses: &[IpAddr]) -> Vec<Message> {
    let mut requests = vec![up(link(LOOPBACK_INDEX, Vec::new())), up(link(interface, Vec::new()))];
    for (&address, (owner, _)) in
        addresses.iter().filter_map(|it| Some((it, Node::at((*it).into())?)))
    {
        if owner == node {
            let mut own = AddressMessage::default();
            (own.header.family, own.header.index) = (AddressFamily::Inet, interface);
            own.header.prefix_len = PREFIX_LENGTH;
            own.attributes = vec![AddressAttribute::Local(address)];
            requests.push(Message::NewAddress(own));
        } else {
            // Learnt entries would count towards a limit, 1,024 by default, that is the whole machine's.
            let mut entry = NeighbourMessage::default();
            (entry.header.family, entry.header.ifindex) = (AddressFamily::Inet, interface);
            entry.header.state = NeighbourState::Permanent;
            entry.attributes = vec![
                NeighbourAttribute::Destination(address.into()),
                NeighbourAttribute::LinkLayerAddress(mac(owner)),
            ];
            requests.push(Message::NewNeighbour(entry));
        }
    }
    // There is no default route for multicast to take.
    let mut groups = RouteMessage::default();
    groups.header = RouteHeader {
        address_family: AddressFamily::Inet,
        destination_prefix_length: 4,
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: RouteProtocol::Boot,
        scope: RouteScope::Link,
        kind: RouteType::Unicast,
        ..RouteHeader::default()
    };
    let first_group = Ipv4Addr::new(224, 0, 0, 0);
    groups.attributes =
        vec![RouteAttribute::Destination(first_group.into()), RouteAttribute::Oif(interface)];
    requests.push(Message::NewRoute(groups));
    requests
}
