//! Automatic path migration. The rules are those of Linux's hfi1 and rdmavt drivers.
//!
//! A QP clears the BTH's MigReq bit once it has an alternate path, and is armed when its peer has
//! done so too. Setting the bit again tells the peer to follow it to the other path.

use super::{Context, MigrationState, QpEvent, QueuePair, Route};
use crate::nic::Nic;
use crate::reason::Dropped;
use crate::wire::{Header, IpHeader};

impl Context {
    pub fn is_armed(&self) -> bool {
        self.attr.path_mig_state == MigrationState::Armed
    }
}

impl QueuePair {
    /// Makes the alternate path the primary one, and resends what was on its way.
    pub(super) fn migrate(&mut self, nic: &mut impl Nic) {
        let Context { attr, route, alternate, .. } = &mut self.context;
        *route = *alternate;
        (attr.path, attr.port) = (attr.alternate.path, attr.alternate.path.port);
        (attr.pkey_index, attr.timeout) = (attr.alternate.pkey_index, attr.alternate.timeout);
        attr.path_mig_state = MigrationState::Migrated;
        self.requester.start_over();
        nic.raise(QpEvent::PathMigrated);
    }

    /// Follows a peer that has migrated. This comes before the packet is checked against a path.
    pub(super) fn follow_peer(
        &mut self,
        ip: &IpHeader,
        header: &Header,
        nic: &mut impl Nic,
    ) -> Result<(), Dropped> {
        if !(self.context.is_armed() && header.bth.migrated) {
            return Ok(());
        }
        let alternate: Route = self.context.alternate;
        alternate.admits(ip, header).inspect_err(|_| nic.raise(QpEvent::PathMigrationFailed))?;
        self.migrate(nic);
        Ok(())
    }

    /// Acts on a packet that came by the primary path.
    pub(super) fn arm(&mut self, header: &Header) {
        let state = &mut self.context.attr.path_mig_state;
        if *state == MigrationState::Rearm && !header.bth.migrated {
            *state = MigrationState::Armed;
        }
    }
}
