//! Watching and changing a running host, from any of its processes.

use emu_transport::device::host_client::{Answer, Order};
use emu_transport::host::MAX_FAULTS;

use crate::error::{in_range, require};
use crate::{Error, FaultRule, Host, Result, Survey};

/// Checks that a rule can match. `ports` has the number of ports of each device.
pub(crate) fn check_place(rule: &FaultRule, ports: &[usize]) -> Result<()> {
    let (device, port) = rule.place();
    let most = device.map_or(ports.iter().max(), |device| ports.get(device));
    let reason = match (most, port) {
        (None, _) => format!("the last device is emu{}", ports.len() - 1),
        (Some(&most), Some(port)) if usize::from(port) > most => format!("the last port is {most}"),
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
        let ports: Vec<_> = self.0.info().devices.iter().map(|device| device.ports.len()).collect();
        rules.iter().try_for_each(|rule| check_place(rule, &ports))?;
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

    /// Asks all its processes for their QPs. It waits a second for one that is stopped.
    pub fn survey(&self) -> Result<Survey> {
        let mut survey = self.0.host_client.survey()?;
        survey.qps.sort_by_key(|qp| (qp.device, qp.qpn.get()));
        Ok(survey)
    }
}
