//! The addresses and partition that a packet must have to belong to a QP.

use super::AddressVector;
use crate::device::Device;
use crate::reason::Dropped;
use crate::types::{Gid, PKey};
use crate::wire::{Header, IpHeader, Service};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    pub local: Gid,
    pub peer: Gid,
    pub pkey: PKey,
}

impl Route {
    /// With no such port, it admits nothing.
    pub fn new(device: &Device, port: u8, pkey_index: u16, path: &AddressVector) -> Self {
        let Some(port) = device.port(port) else { return Self::default() };
        let peer = device.resolve(path).map_or(path.dgid, |hop| hop.address);
        Self { local: port.address, peer, pkey: port.pkeys[usize::from(pkey_index)] }
    }

    #[inline]
    pub fn admits(&self, ip: &IpHeader, header: &Header) -> Result<(), Dropped> {
        let source = ip.source;
        if ip.destination != self.local && !ip.destination.is_multicast() {
            Err(Dropped::OtherPort)
        } else if !self.pkey.admits(header.bth.pkey) {
            Err(Dropped::PKey(header.bth.pkey))
        } else if header.bth.opcode.service != Service::Ud && source != self.peer {
            Err(Dropped::Stranger(source))
        } else {
            Ok(())
        }
    }
}
