//! A port. Verbs, sysfs and subnet management are all views of this one model.

mod gids;
mod info;
mod interface;
mod link;
mod set;
mod training;

use serde::{Deserialize, Serialize};

pub use gids::{GidKind, GidType};
pub use info::PortInfo;
pub use interface::{Interface, OperState};
pub use link::{LinkLayer, PhysState, PortState, Speed, Width};

use crate::profile::Traits;
use crate::types::{Gid, Mtu, PKey};

/// The first multicast LID.
pub const MULTICAST_LIDS: u16 = 0xc000;

/// Something that has happened to a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PortEvent {
    /// It has become active.
    Active,
    /// It is no longer active.
    Error,
    /// Its LID or LMC has changed.
    LidChange,
    /// Its P_Key table has changed.
    PKeyChange,
    /// Its manager has changed.
    SmChange,
    /// Its manager asks programs to register again.
    ClientReregister,
    /// Its GID table has changed.
    GidChange,
    /// Its speed has changed. In C this event names no port.
    SpeedChange,
}

/// How a port starts out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortSetup {
    /// The widest and fastest link that it can have.
    pub link: (Width, Speed),
    /// A bound on its active MTU.
    pub mtu: Mtu,
    /// Its partition table.
    pub pkeys: Vec<PKey>,
    /// If not, it starts disabled.
    pub up: bool,
    /// Its LID, or 0 to leave that to a manager.
    pub lid: u16,
}

/// One port of a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    /// The IP address of its packets.
    pub address: Gid,
    /// What it reports that it is attached to.
    pub link_layer: LinkLayer,
    /// The partition table.
    pub pkeys: Vec<PKey>,
    /// Its logical state.
    pub state: PortState,
    /// Its physical state.
    pub phys_state: PhysState,
    /// What it last trained to. Programs cannot cope with no width or speed, even on a dead link.
    pub link: (Width, Speed),
    /// The largest path MTU.
    pub active_mtu: Mtu,
    /// In bits a second, where a simulation gives every link one rate.
    pub fixed_rate: Option<u64>,
    /// Its device has been taken out.
    pub is_unplugged: bool,
    /// The widest and fastest link that it can have.
    best_link: (Width, Speed),
    interface: Interface,
    /// The most that its setup allows its active MTU to be.
    mtu_bound: Mtu,
    /// It has been told to train, and does so whenever its interface has a link.
    enabled: bool,
    gids: Vec<GidKind>,
    /// The fields of PortInfo that nothing above holds.
    settings: PortInfo,
}

impl Port {
    /// 4X EDR, in bits a second.
    pub const DEFAULT_RATE: u64 = Speed::Edr.data_mbps(Width::X4) * 1_000_000;

    /// A port that is disabled.
    pub fn new(address: Gid, interface: Interface, traits: &Traits, setup: &PortSetup) -> Self {
        const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
        const CONNECTION_MANAGEMENT: u32 = 1 << 16;
        const CLIENT_REREGISTRATION: u32 = 1 << 25;
        let infiniband = traits.identity.link_layer == LinkLayer::InfiniBand;
        let migration = u32::from(traits.features.path_migration) << 5;
        let mut port = Self {
            address,
            link_layer: traits.identity.link_layer,
            pkeys: setup.pkeys.clone(),
            state: PortState::Down,
            phys_state: PhysState::Disabled,
            link: setup.link,
            active_mtu: interface.mtu.min(setup.mtu),
            fixed_rate: None,
            is_unplugged: false,
            best_link: setup.link,
            interface,
            mtu_bound: setup.mtu,
            enabled: false,
            gids: if infiniband { vec![GidKind::Guid] } else { traits.identity.gids.clone() },
            settings: PortInfo {
                lid: setup.lid,
                capability_mask: migration
                    | SYSTEM_IMAGE_GUID
                    | CONNECTION_MANAGEMENT
                    | CLIENT_REREGISTRATION,
                link_down_default: PhysState::Polling as u8,
                vl_cap: 1,
                operational_vls: 1,
                mtu_cap: Mtu::Mtu4096.code() as u8,
                guid_cap: 1,
                resp_time: 16,
                ..PortInfo::default()
            },
        };
        port.settings.gid_prefix = if infiniband { gids::LINK_LOCAL } else { port.first_prefix() };
        port.fit(setup.link);
        port
    }

    /// Its PortInfo, but for the fields that depend on the request or on counters.
    pub fn info(&self) -> PortInfo {
        let mut info = PortInfo {
            port_state: self.state as u8,
            phys_state: self.phys_state as u8,
            neighbor_mtu: self.active_mtu.code() as u8,
            ..self.settings
        };
        self.describe_link(&mut info);
        info
    }

    /// The bits that it sends in a second.
    pub fn rate(&self) -> u64 {
        self.fixed_rate.unwrap_or(self.link.1.data_mbps(self.link.0) * 1_000_000)
    }

    /// Its base LID, or 0.
    pub fn lid(&self) -> u16 {
        self.settings.lid
    }

    /// Whether `lid` is one of its own.
    pub fn has_lid(&self, lid: u16) -> bool {
        self.lid() != 0 && lid >> self.settings.lmc == self.lid() >> self.settings.lmc
    }

    /// Whether it takes packets other than subnet management's.
    pub fn receives(&self) -> bool {
        matches!(self.state, PortState::Armed | PortState::Active)
    }

    pub(crate) fn count_m_key_violation(&mut self) {
        self.settings.m_key_violations = self.settings.m_key_violations.saturating_add(1);
    }

    pub(crate) fn drop_m_key_protection(&mut self) {
        self.settings.m_key_protect = 0;
    }
}
