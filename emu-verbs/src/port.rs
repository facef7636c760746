//! Queries of ports and their tables.

use emu_core::device::{MAX_MESSAGE, Port};

use crate::error::in_range;
use crate::{Context, Gid, Mtu, PKey, PortState, Result};

/// What a port is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttr {
    /// Its logical state.
    pub port_state: PortState,
    /// The largest MTU that it could have.
    pub max_mtu: Mtu,
    /// The largest that fits its network interface.
    pub active_mtu: Mtu,
    /// The length of its GID table, empty entries included.
    pub gid_tbl_len: u32,
    /// The length of its P_Key table.
    pub pkey_tbl_len: u16,
    /// The longest message.
    pub max_msg_sz: u32,
    /// The index of the network interface that has its address.
    pub interface: u32,
}

impl Context {
    fn port_model(&self, port: u8) -> Result<&Port> {
        in_range("the port", port, 1, self.device().port_count())?;
        Ok(&self.0.adapter.device().ports[usize::from(port) - 1])
    }

    /// Describes a port.
    pub fn port(&self, port: u8) -> Result<PortAttr> {
        let model = self.port_model(port)?;
        Ok(PortAttr {
            port_state: PortState::Active,
            max_mtu: Mtu::Mtu4096,
            active_mtu: model.active_mtu,
            gid_tbl_len: Port::GID_TABLE_LEN.into(),
            pkey_tbl_len: model.pkeys.len() as u16,
            max_msg_sz: MAX_MESSAGE,
            interface: self.0.adapter.info().ports[usize::from(port) - 1].interface,
        })
    }

    /// An entry of a port's GID table, unless that entry is empty.
    pub fn gid(&self, port: u8, index: u32) -> Result<Option<Gid>> {
        in_range("the GID index", index, 0, Port::GID_TABLE_LEN - 1)?;
        Ok(self.port_model(port)?.gid_at(index as u8))
    }

    /// An entry of a port's P_Key table.
    pub fn pkey(&self, port: u8, index: u32) -> Result<PKey> {
        let pkeys = &self.port_model(port)?.pkeys;
        in_range("the P_Key index", index, 0, pkeys.len() as u64 - 1)?;
        Ok(pkeys[index as usize])
    }
}
