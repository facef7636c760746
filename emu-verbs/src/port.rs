//! Ports: their state and tables, and the means to change them.

use std::fmt;
use std::net::IpAddr;

use emu_core::device::MAX_MESSAGE;
use emu_core::port as model;
use emu_transport::device::host_client::{Answer, Order};
use emu_transport::shared::view::Netdev;

use crate::error::in_range;
use crate::{
    Context, Counter, Counters, Device, Error, Gid, GidType, LinkLayer, Mtu, PKey, PhysState,
    PortState, Result, Speed, Width,
};

/// What a port is like, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttr {
    /// Its logical state.
    pub port_state: PortState,
    /// Its physical state.
    pub phys_state: PhysState,
    /// What it is attached to.
    pub link_layer: LinkLayer,
    /// The width that it last trained to.
    pub active_width: Width,
    /// The speed that it last trained to.
    pub active_speed: Speed,
    /// The largest MTU that it could have.
    pub max_mtu: Mtu,
    /// The largest that a path can use.
    pub active_mtu: Mtu,
    /// The length of its GID table, empty entries included.
    pub gid_tbl_len: u32,
    /// The length of its P_Key table.
    pub pkey_tbl_len: u16,
    /// The longest message.
    pub max_msg_sz: u32,
    /// Its base LID, or 0.
    pub lid: u16,
    /// It has two to this power LIDs.
    pub lmc: u8,
    /// Its manager's LID, or 0.
    pub sm_lid: u16,
    /// The service level that leads there.
    pub sm_sl: u8,
    /// As in PortInfo.
    pub subnet_timeout: u8,
    /// As in PortInfo.
    pub init_type_reply: u8,
    /// As in PortInfo.
    pub capability_mask: u32,
    /// As in PortInfo.
    pub capability_mask2: u16,
    /// The packets of another partition that it has dropped. This and the next stop at 65,535.
    pub bad_pkey_cntr: u16,
    /// The datagrams with a wrong Q_Key that it has dropped.
    pub qkey_viol_cntr: u16,
    /// The index of the network interface that has its address.
    pub interface: u32,
}

/// An entry of a GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// The GID.
    pub gid: Gid,
    /// Its protocol.
    pub gid_type: GidType,
}

/// One port of a device. A change to it holds in every process of the host when the call returns.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{AsyncEvent, Host, PortEvent, PortState};
///
/// let context = Host::start()?.open(0)?;
/// let port = context.device().port(1)?;
/// port.disable()?;
/// assert_eq!(port.attr().port_state, PortState::Down);
/// let event = context.wait_event(Duration::from_secs(60))?;
/// assert_eq!(event, AsyncEvent::Port(1, PortEvent::Error));
/// # Ok::<(), emu_verbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Port {
    pub(crate) device: Device,
    number: u8,
}

impl Device {
    /// The port with this number, counted from 1.
    pub fn port(&self, number: u8) -> Result<Port> {
        in_range("the port", number, 1, self.port_count())?;
        Ok(Port { device: self.clone(), number })
    }

    /// All its ports.
    pub fn ports(&self) -> Vec<Port> {
        (1..=self.port_count()).map(|number| Port { device: self.clone(), number }).collect()
    }
}

impl Port {
    /// The host's number for it.
    pub(crate) fn index(&self) -> usize {
        self.device.info().first_port + usize::from(self.number) - 1
    }

    fn netdev(&self) -> &Netdev {
        &self.device.info().ports[usize::from(self.number) - 1]
    }

    fn read<R>(&self, read: impl FnOnce(&model::Port) -> R) -> R {
        read(&self.device.host.host_client.view().snapshot().ports[self.index()])
    }

    pub(crate) fn order(&self, order: Order) -> Result<Answer> {
        Ok(self.device.host.host_client.order(order)?)
    }

    /// Its number on its device, counted from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// The IP address of its packets.
    pub fn address(&self) -> IpAddr {
        self.netdev().address
    }

    /// The name of the network interface that has that address.
    pub fn interface_name(&self) -> &str {
        &self.netdev().name
    }

    /// What it is like now.
    pub fn attr(&self) -> PortAttr {
        let counters = self.counters();
        let stopped = |counter| counters[counter].try_into().unwrap_or(u16::MAX);
        self.read(|port| {
            let info = port.info();
            PortAttr {
                port_state: port.state,
                phys_state: port.phys_state,
                link_layer: port.link_layer,
                active_width: port.link.0,
                active_speed: port.link.1,
                max_mtu: Mtu::Mtu4096,
                active_mtu: port.active_mtu,
                gid_tbl_len: self.device.info().traits.identity.gid_tbl_len,
                pkey_tbl_len: port.pkeys.len() as u16,
                max_msg_sz: MAX_MESSAGE,
                lid: info.lid,
                lmc: info.lmc,
                sm_lid: info.sm_lid,
                sm_sl: info.sm_sl,
                subnet_timeout: info.subnet_timeout,
                init_type_reply: info.init_type_reply,
                capability_mask: info.capability_mask,
                capability_mask2: info.capability_mask2,
                bad_pkey_cntr: stopped(Counter::PKeyViolations),
                qkey_viol_cntr: stopped(Counter::QKeyViolations),
                interface: self.netdev().interface,
            }
        })
    }

    /// The entries of its GID table that are in use, from index 0. Those of an address that the
    /// network interface has lost keep their places, and are zero.
    pub fn gids(&self) -> Vec<GidEntry> {
        self.read(|port| {
            let entry = |&kind| GidEntry {
                gid: if port.has_lost(kind) { Gid::default() } else { port.gid(kind) },
                gid_type: kind.gid_type(),
            };
            port.gid_kinds().iter().map(entry).collect()
        })
    }

    /// The GID of its table that reaches furthest.
    pub fn best_gid(&self) -> Gid {
        self.read(|port| port.best_gid().1)
    }

    /// Its P_Key table.
    pub fn pkeys(&self) -> Vec<PKey> {
        self.read(|port| port.pkeys.clone())
    }

    /// Its counters, over all processes of the host.
    pub fn counters(&self) -> Counters {
        self.device.host.host_client.view().counters(self.index()..self.index() + 1)
    }

    /// Switches it off. It then carries nothing.
    pub fn disable(&self) -> Result<()> {
        self.order(Order::Switch(self.index(), false)).map(drop)
    }

    /// Has it train, unless it has a link.
    pub fn enable(&self) -> Result<()> {
        self.order(Order::Switch(self.index(), true)).map(drop)
    }

    /// Gives it another width and speed, without taking its link down.
    pub fn set_link(&self, width: Width, speed: Speed) -> Result<()> {
        self.order(Order::Link(self.index(), width, speed)).map(drop)
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Port({}:{})", self.device.name(), self.number)
    }
}

impl Context {
    /// Describes a port.
    pub fn query_port(&self, port: u8) -> Result<PortAttr> {
        Ok(self.device().port(port)?.attr())
    }

    /// A port's speed in units of 100 Mb/s, or 0 while it is down.
    pub fn port_speed(&self, port: u8) -> Result<u64> {
        if !self.device().features().port_speed {
            return Err(Error::Unsupported("port speed query"));
        }
        let PortAttr { port_state, active_width, active_speed, .. } = self.query_port(port)?;
        Ok(if port_state == PortState::Down {
            0
        } else {
            active_speed.nominal_mbps(active_width) / 100
        })
    }

    /// An entry of a port's GID table, unless that entry is empty.
    pub fn gid(&self, port: u8, index: u32) -> Result<Option<GidEntry>> {
        in_range("the GID index", index, 0, self.device().info().traits.identity.gid_tbl_len - 1)?;
        Ok(self
            .device()
            .port(port)?
            .gids()
            .get(index as usize)
            .copied()
            .filter(|entry| entry.gid != Gid::default()))
    }

    /// An entry of a port's P_Key table.
    pub fn pkey(&self, port: u8, index: u32) -> Result<PKey> {
        let pkeys = self.device().port(port)?.pkeys();
        in_range("the P_Key index", index, 0, pkeys.len() as u64 - 1)?;
        Ok(pkeys[index as usize])
    }
}
