//! Where calls and requests meet the fault rules that fail them.

use emu_core::fault::{Verb, VerbFault, VerbUse, Victim};
use emu_transport::device::verb_faults::find_fault;

use crate::{CompletionKind, Context, Error, Host, Qpn, Result, Status, context, host};

impl host::HostInner {
    /// Fails if a fault rule wants this call to.
    pub fn inject_fault(&self, verb: Verb, place: (Option<usize>, Option<Qpn>)) -> Result<()> {
        let has_verb_faults = self.host_client.view().has_verb_faults();
        match has_verb_faults
            .then(|| find_fault(&*self.host_client, VerbUse::Call(verb), place))
            .flatten()
        {
            Some((VerbFault::Errno(errno), rule)) => {
                Err(Error::Injected { errno, rule: rule.to_string() })
            }
            _ => Ok(()),
        }
    }
}

impl context::ContextInner {
    /// Fails if a fault rule wants this call to, or if it needs a device that has been unplugged.
    #[inline]
    pub fn inject_fault(&self, verb: Verb, qpn: Option<Qpn>) -> Result<()> {
        match self.transport.view().has_verb_faults() {
            _ if verb.needs_device() && self.transport.is_disassociated() => Err(Error::Unplugged),
            true => self.device().host.inject_fault(verb, (Some(self.device().index), qpn)),
            false => Ok(()),
        }
    }

    /// The status that a fault rule gives a request that is being posted. A rule may instead fail
    /// its QP or its device, at once.
    pub fn injected_status(&self, kind: CompletionKind, qpn: Option<Qpn>) -> Option<Status> {
        let device = self.transport.view().has_verb_faults().then(|| self.device())?;
        match find_fault(&*device.host.host_client, VerbUse::Post(kind), (Some(device.index), qpn))?
            .0
        {
            VerbFault::Status(status) => return Some(status),
            // A receive on an SRQ has no QP to fail.
            VerbFault::Fatal(Victim::Qp) if qpn.is_none() => {}
            VerbFault::Fatal(victim) => self.transport.inject_fatal(victim, qpn),
            VerbFault::Errno(_) => {}
        }
        None
    }
}

impl Host {
    /// For a verb that only C has.
    #[doc(hidden)]
    pub fn inject_fault(&self, verb: Verb) -> Result<()> {
        self.0.inject_fault(verb, (None, None))
    }
}

impl Context {
    /// For a verb that can fail only in C.
    #[doc(hidden)]
    pub fn inject_fault(&self, verb: Verb, qpn: Option<Qpn>) -> Result<()> {
        self.0.inject_fault(verb, qpn)
    }
}
