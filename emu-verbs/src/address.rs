//! Address handles: where datagrams go.

use std::fmt;
use std::sync::Arc;

use emu_core::qp::check_path;
use emu_core::wire::IpHeader;

use crate::context::{Object, Ticket};
use crate::{AddressVector, Context, Error, GRH_LEN, ProtectionDomain, Result, pd};

/// A checked path to a port, for UD sends.
pub struct AddressHandle {
    pub(crate) path: AddressVector,
    pub(crate) ticket: Ticket,
    _pd: Arc<pd::Shared>,
}

impl ProtectionDomain {
    /// Makes an address handle.
    pub fn create_ah(&self, path: &AddressVector) -> Result<AddressHandle> {
        check_path(self.context().adapter.device(), path)?;
        Ok(AddressHandle {
            path: *path,
            ticket: self.context().admit(Object::Ah)?,
            _pd: self.0.clone(),
        })
    }
}

impl Context {
    /// The path back to the sender of a datagram, given the first bytes of its receive buffer.
    pub fn reply_path(&self, port: u8, grh: &[u8; GRH_LEN]) -> Result<AddressVector> {
        let own = self.gid(port, 0)?;
        let ip = IpHeader::from_grh(grh).filter(|ip| own == Some(ip.destination.into()));
        let ip =
            ip.ok_or(Error::Invalid("the bytes are not the header of a datagram to this port"))?;
        let mut path = AddressVector::new(ip.source.into());
        (path.port, path.traffic_class, path.hop_limit) = (port, ip.traffic_class, u8::MAX);
        Ok(path)
    }
}

impl fmt::Debug for AddressHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressHandle({})", self.path.dgid)
    }
}
