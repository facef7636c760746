//! Where calls and requests meet the fault rules that fail them.

use emu_core::fault::{Deed, Sabotage, Verb, Victim};
use emu_transport::sabotage::judge;

use crate::{CompletionKind, Context, Error, Host, Qpn, Result, Status, context, host};

impl host::Shared {
    /// Fails if a fault rule wants this call to.
    pub fn trip(&self, verb: Verb, place: (Option<usize>, Option<Qpn>)) -> Result<()> {
        let sabotaged = self.fabric.view().is_sabotaged();
        match sabotaged.then(|| judge(&*self.fabric, Deed::Call(verb), place)).flatten() {
            Some((Sabotage::Errno(errno), rule)) => {
                Err(Error::Injected { errno, rule: rule.to_string() })
            }
            _ => Ok(()),
        }
    }
}

impl context::Shared {
    /// Fails if a fault rule wants this call to.
    #[inline]
    pub fn trip(&self, verb: Verb, qpn: Option<Qpn>) -> Result<()> {
        match self.adapter.view().is_sabotaged() {
            true => self.device().host.trip(verb, (Some(self.device().index), qpn)),
            false => Ok(()),
        }
    }

    /// The status that a fault rule gives a request that is being posted. A rule may instead fail
    /// its QP or its device, at once.
    pub fn doom(&self, kind: CompletionKind, qpn: Option<Qpn>) -> Option<Status> {
        let device = self.adapter.view().is_sabotaged().then(|| self.device())?;
        match judge(&*device.host.fabric, Deed::Post(kind), (Some(device.index), qpn))?.0 {
            Sabotage::Status(status) => return Some(status),
            // A receive on an SRQ has no QP to fail.
            Sabotage::Fatal(Victim::Qp) if qpn.is_none() => {}
            Sabotage::Fatal(victim) => self.adapter.strike(victim, qpn),
            Sabotage::Errno(_) => {}
        }
        None
    }
}

impl Host {
    /// For a verb that only C has.
    #[doc(hidden)]
    pub fn trip(&self, verb: Verb) -> Result<()> {
        self.0.trip(verb, (None, None))
    }
}

impl Context {
    /// For a verb that can fail only in C.
    #[doc(hidden)]
    pub fn trip(&self, verb: Verb, qpn: Option<Qpn>) -> Result<()> {
        self.0.trip(verb, qpn)
    }
}
