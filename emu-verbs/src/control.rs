//! Watching and changing a running host, from any of its processes.

use std::path::Path;

use emu_core::cm::Id;
use emu_transport::device::host_client::{Answer, Order};
use emu_transport::host::MAX_FAULTS;

use crate::error::{in_range, require};
use crate::{Error, FaultRule, Host, Result, Survey};

/// Checks that a rule can match. `devices` has the name and the number of ports of each device, and
/// `nodes` is 0 outside a cluster.
pub(crate) fn check_place(rule: &FaultRule, devices: &[(&str, usize)], nodes: u8) -> Result<()> {
    let (device, port) = rule.place();
    let named =
        devices.iter().filter(|(name, _)| device.is_none_or(|it| name.eq_ignore_ascii_case(it)));
    let reason = match (named.map(|&(_, ports)| ports).max(), port) {
        _ if rule.peer_node().is_some_and(|peer| peer.number() > nodes) => match nodes {
            0 => "only a cluster has nodes: give the peer's address".into(),
            last => format!("the last node is node{last}"),
        },
        (None, _) => {
            let names: Vec<_> = devices.iter().map(|&(name, _)| name).collect();
            format!("the host has {}", names.join(", "))
        }
        (Some(most), Some(port)) if usize::from(port) > most => format!("the last port is {most}"),
        _ => return Ok(()),
    };
    Err(Error::FaultPlace { rule: rule.to_string(), reason })
}

pub(crate) fn check_count(rules: usize) -> Result<()> {
    in_range("the number of fault rules", rules, 0, MAX_FAULTS as u64)
}

impl Host {
    /// Its fault rules, oldest first.
    pub fn faults(&self) -> Vec<FaultRule> {
        self.0.host_client.view().snapshot().faults.iter().map(|fault| fault.rule.clone()).collect()
    }

    /// Adds fault rules, in every process, or none if one is wrong. A `time` filter counts from now.
    ///
    /// ```
    /// let host = emu_verbs::Host::start()?;
    /// host.add_faults(&["fail=ibv_alloc_pd".parse()?])?;
    /// assert!(host.open(0)?.alloc_pd().is_err());
    /// # Ok::<(), emu_verbs::Error>(())
    /// ```
    pub fn add_faults(&self, rules: &[FaultRule]) -> Result<()> {
        let devices = self.places();
        let ports: Vec<_> =
            devices.iter().map(|device| (device.name(), device.port_count().into())).collect();
        let nodes = self.view().cluster.as_ref().map_or(0, |cluster| cluster.count());
        rules.iter().try_for_each(|rule| check_place(rule, &ports, nodes))?;
        check_count(self.faults().len() + rules.len())?;
        let answer = self.0.host_client.order(Order::AddFaults(rules.into()))?;
        require(
            answer == Answer::Done,
            "another process has just taken the room for these fault rules",
        )
    }

    /// Removes every rule that is written like this one.
    pub fn remove_fault(&self, rule: &FaultRule) -> Result<()> {
        require(
            self.faults().contains(rule),
            "the host has no such fault rule: write it as `rdma-emu fault list` prints it",
        )?;
        Ok(self.0.host_client.order(Order::RemoveFaults(Some(rule.clone()))).map(drop)?)
    }

    /// Removes all its fault rules.
    pub fn clear_faults(&self) -> Result<()> {
        Ok(self.0.host_client.order(Order::RemoveFaults(None)).map(drop)?)
    }

    /// Asks all its processes for their objects. It waits a second for one that is stopped.
    pub fn survey(&self) -> Result<Survey> {
        let mut survey = self.0.host_client.survey()?;
        loop {
            let last = survey.identifiers.last().map_or(Id(0), |status| status.id);
            match self.0.host_client.order(Order::Identifiers(last))? {
                Answer::Identifiers(page) if !page.is_empty() => survey.identifiers.extend(page),
                _ => return Ok(survey),
            }
        }
    }

    /// Has the host serve this process's descendants, whichever user they become, until the result is
    /// dropped. Each such user gets a directory of its own in `directory`.
    #[doc(hidden)]
    pub fn admit_descendants(&self, directory: &Path) -> Result<impl Sized + use<>> {
        Ok(self.0.host_client.admit_descendants(directory)?)
    }

    /// Has it send nothing more, not even for the processes that end.
    #[doc(hidden)]
    pub fn power_off(&self) -> Result<()> {
        Ok(self.0.host_client.order(Order::PowerOff).map(drop)?)
    }

    /// Has the host make that directory for this process's user.
    #[doc(hidden)]
    pub fn make_user_directory(&self) -> Result<()> {
        Ok(self.0.host_client.make_user_directory()?)
    }
}
