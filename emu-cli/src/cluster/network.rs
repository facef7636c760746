//! The cluster's network. Each node's interface is a macvlan on one trunk that leads nowhere, which costs a packet
//! less than a bridge would. A partition is a filter on each of those interfaces.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use emu_core::cluster::{Node, PREFIX_LENGTH};
use netlink_packet_core::{NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoMacVlan, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
    MacVlanMode, State,
};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourMessage, NeighbourState};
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
/// Linux is slow to bring up an interface that has the same number as its parent or its peer.
const TRUNK: u32 = 1_000;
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

    /// The kernel starts a link's queue a moment after the carrier, and drops packets until then.
    fn await_carrier(&self, name: &str) -> io::Result<()> {
        let began = Instant::now();
        while !self.look_up(name)?.1 {
            if began.elapsed() > CARRIER_WAIT {
                return Err(Errno::TIMEDOUT.into());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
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

/// A node's interface.
pub struct Cable {
    netlink: Netlink,
    index: u32,
}

impl Cable {
    /// Has it take no frame from these nodes, and every frame from the others.
    pub fn shut_out(&self, senders: &[Node]) -> io::Result<()> {
        self.netlink.send(filter::requests(self.index, senders)).map(drop)
    }

    /// Takes it down, which frees its address.
    pub fn cut(&self) -> io::Result<()> {
        let mut down = link(self.index, Vec::new());
        down.header.change_mask = LinkFlags::Up;
        self.netlink.send([Message::SetLink(down)]).map(drop)
    }

    /// Brings it up. `addresses` are those of all nodes.
    pub fn plug_in(&self, node: Node, addresses: &[IpAddr]) -> io::Result<()> {
        self.netlink.send(configure(node, self.index, addresses))?;
        self.netlink.await_carrier(INTERFACE)
    }
}

/// The trunk, in a network of its own that has no address.
pub struct Switch(Mutex<Netlink>);

impl Switch {
    /// Moves the calling thread into that network.
    pub fn new() -> io::Result<Self> {
        unshare(UnshareFlags::NEWNET)?;
        leave_out_ipv6();
        let end = |index, name: &str| {
            link(index, vec![LinkAttribute::IfName(name.into()), LinkAttribute::Mtu(MTU)])
        };
        let (netlink, mut trunk) = (Netlink::open()?, end(TRUNK, "trunk"));
        let peer = InfoVeth::Peer(end(TRUNK + 1, "nowhere"));
        trunk.attributes.push(of_kind(InfoKind::Veth, InfoData::Veth(peer)));
        netlink.send([up(trunk), up(link(TRUNK + 1, Vec::new()))])?;
        netlink.await_carrier("trunk")?;
        Ok(Self(Mutex::new(netlink)))
    }

    /// Gives the calling thread's new network its `eth0`, which is down.
    pub fn wire(&self, node: Node) -> io::Result<Cable> {
        leave_out_ipv6();
        let (netlink, namespace) = (Netlink::open()?, File::open("/proc/thread-self/ns/net")?);
        let attributes = vec![
            LinkAttribute::IfName(INTERFACE.into()),
            LinkAttribute::Link(TRUNK),
            LinkAttribute::Address(mac(node)),
            LinkAttribute::NetNsFd(namespace.as_raw_fd()),
            of_kind(
                InfoKind::MacVlan,
                InfoData::MacVlan(vec![InfoMacVlan::Mode(MacVlanMode::Bridge)]),
            ),
        ];
        self.0.lock().send([Message::NewLink(link(0, attributes))])?;
        Ok(Cable { index: netlink.look_up(INTERFACE)?.0, netlink })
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
