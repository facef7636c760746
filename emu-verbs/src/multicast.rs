//! Attaching UD queue pairs to multicast groups.

use emu_core::fault::Verb;
use emu_core::multicast::Member;
use emu_transport::device::host_client::{Answer, Order};

use crate::error::require;
use crate::{Error, Gid, QueuePair, Result, Service};

impl QueuePair {
    /// Has a UD QP receive what any QP of its host sends to a group, with [`Qpn::MULTICAST`](crate::Qpn::MULTICAST).
    /// The group is an IPv6 or a mapped IPv4 multicast address. A QP in RESET joins on port 1.
    pub fn attach_multicast(&self, group: Gid) -> Result<()> {
        self.ticket.context.inject_fault(Verb::AttachMcast, Some(self.qpn))?;
        self.ticket.context.offers(|has| has.multicast, "multicast")?;
        require(self.service == Service::Ud, "only a UD QP can join a multicast group")?;
        require(group.is_multicast(), "the GID is not a multicast address")?;
        let (device, port) = (self.ticket.context.device(), self.attr()?.port.max(1));
        let member = Member {
            group,
            device: device.index,
            address: device.port(port)?.address().into(),
            qpn: self.qpn,
        };
        let mut groups = self.groups.lock();
        if groups.iter().all(|other| other.group != group) {
            let answer = device.host.host_client.order(Order::Attach(member))?;
            (answer == Answer::Done).then(|| groups.push(member)).ok_or(Error::MulticastFull)?;
        }
        Ok(())
    }

    /// Leaves a group. Dropping the QP leaves them all.
    pub fn detach_multicast(&self, group: Gid) -> Result<()> {
        self.pipeline()?;
        self.ticket.context.offers(|has| has.multicast, "multicast")?;
        let mut groups = self.groups.lock();
        let index = groups.iter().position(|member| member.group == group);
        let member =
            groups.remove(index.ok_or(Error::Invalid("the QP is not attached to the group"))?);
        Ok(self.ticket.context.device().host.host_client.order(Order::Detach(member)).map(drop)?)
    }

    /// The groups that it is attached to.
    pub fn multicast_groups(&self) -> Vec<Gid> {
        self.groups.lock().iter().map(|member| member.group).collect()
    }
}
