//! Address handles: where datagrams go.

use std::fmt;
use std::sync::Arc;

use emu_core::fault::Verb;
use emu_core::qp::check_path;
use emu_core::wire::IpHeader;

use crate::context::{Object, Ticket};
use crate::{AddressVector, Context, Error, GRH_LEN, Gid, ProtectionDomain, Result, pd};

/// A checked path to a port, for UD sends.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{Access, GRH_LEN, QKey, QpInit, SendRequest, Service};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
/// let qp = pd.create_qp(&QpInit::new(Service::Ud, &cq))?;
/// qp.activate(QKey(1))?;
/// let inbox = pd.register(GRH_LEN + 2, Access::LOCAL_WRITE)?;
/// qp.post_receive(1, &[inbox.sge(..)])?;
///
/// let itself = pd.create_ah(&context.path_to(1, qp.endpoint().gid)?)?;
/// qp.post_send(&SendRequest::send(2).inline(b"hi").to(&itself, qp.qpn(), QKey(1)).unsignaled())?;
/// cq.wait(Duration::from_secs(60))?.check()?;
/// assert_eq!(inbox.to_vec(GRH_LEN..)?, b"hi");
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct AddressHandle {
    pub(crate) path: AddressVector,
    pub(crate) ticket: Ticket,
    pub(crate) pd: Arc<pd::PdInner>,
}

impl ProtectionDomain {
    /// Makes an address handle. On RoCE a unicast path takes the route's hop limit, and the call
    /// waits up to a second for the next hop to answer.
    pub fn create_ah(&self, path: &AddressVector) -> Result<AddressHandle> {
        self.context().inject_fault(Verb::CreateAh, None)?;
        let path = self.context().resolve(path)?;
        check_path(&self.context().transport.device(), &path)?;
        Ok(AddressHandle { path, ticket: self.context().admit(Object::Ah)?, pd: self.0.clone() })
    }
}

impl Context {
    /// The path from a port to a GID: from the GID index that reaches furthest, and on InfiniBand with
    /// the far port's LID.
    pub fn path_to(&self, port: u8, gid: Gid) -> Result<AddressVector> {
        self.0
            .transport
            .device()
            .path_to(port, gid)
            .ok_or(Error::Invalid("the device has no such port"))
    }

    /// The path back to the sender of a datagram, given the first bytes of its receive buffer.
    pub fn reply_path(&self, port: u8, grh: &[u8; GRH_LEN]) -> Result<AddressVector> {
        let own = self.device().port(port)?.gids();
        let ip = IpHeader::from_grh(grh)
            .filter(|ip| own.iter().any(|own| own.gid == ip.destination))
            .ok_or(Error::Invalid("the bytes are not the header of a datagram to this port"))?;
        let mut path = self.path_to(port, ip.source)?;
        (path.traffic_class, path.hop_limit) = (ip.traffic_class, ip.hop_limit);
        Ok(path)
    }
}

impl fmt::Debug for AddressHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressHandle({})", self.path.dgid)
    }
}
