//! The addresses and partition that a packet must have to belong to a QP.

use super::AddressVector;
use crate::device::Port;
use crate::reason::Dropped;
use crate::types::{Gid, PKey};
use crate::wire::{Header, IpHeader, Service};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    local: Gid,
    peer: Gid,
    pub pkey: PKey,
}

impl Route {
    pub fn new(port: &Port, pkey_index: u16, path: &AddressVector) -> Self {
        Self { local: port.gid, peer: path.dgid, pkey: port.pkeys[usize::from(pkey_index)] }
    }

    pub fn admits(&self, ip: &IpHeader, header: &Header) -> Result<(), Dropped> {
        let source = Gid::from(ip.source);
        if Gid::from(ip.destination) != self.local {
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
