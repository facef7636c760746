//! The rules on real UDP, through an agent that is started again when it fails.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::time::SystemTime;

use emu_core::wire::UDP_PORT;
use emu_teach::judge::check_peer;

use crate::agent::Agent;
use crate::report::{Report, Subject};
use crate::rig::{Offer, Pace, Rig, UdpWire};
use crate::verdict::{Judgement, Trouble};
use crate::{Known, Rule};

/// How many rules in a row the agent may fail in, before the rest are given up.
const MOST_CRASHES: u32 = 5;

/// How to reach a device.
#[derive(Clone, Debug)]
pub struct Settings {
    /// A line of shell that starts the agent.
    pub agent: String,
    /// The tester's own address. The default is the one that leads to the device.
    pub address: Option<IpAddr>,
    /// Every wait is this many times as long.
    pub timeout_scale: f64,
}

/// A run of the suite. Dropping it ends the agent.
pub struct Suite {
    settings: Settings,
    rig: Option<Rig>,
    crashes: u32,
    report: Report,
}

/// A number that another run is unlikely to have, now or a moment later.
fn arbitrary() -> u32 {
    let time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    time.subsec_nanos() ^ std::process::id().wrapping_mul(0x9e37_79b9)
}

fn bind(wanted: Option<IpAddr>, device: IpAddr) -> Result<UdpWire, String> {
    let address = match (wanted, device) {
        (Some(address), _) => address.to_canonical(),
        (None, IpAddr::V4(device)) if device.is_loopback() => {
            let candidates =
                (0..64).map(|step| arbitrary().wrapping_add(step) & 0xf_ffff | 0x7fc0_0000);
            let mut free = candidates.map(Ipv4Addr::from_bits).filter(|&address| address != device);
            return free.find_map(|address| UdpWire::bind(address.into()).ok()).ok_or_else(|| {
                format!("UDP port {UDP_PORT} is taken on all of loopback; an agent must bind its own address alone")
            });
        }
        // Connecting a UDP socket picks the source address, and sends nothing.
        (None, _) => {
            let any: IpAddr = if device.is_ipv4() { [0u8; 4].into() } else { [0u16; 8].into() };
            let routed = UdpSocket::bind((any, 0)).and_then(|socket| {
                socket.connect((device, UDP_PORT)).and_then(|()| socket.local_addr())
            });
            routed
                .map_err(|error| {
                    format!("no route leads to the device's address, {device}: {error}")
                })?
                .ip()
        }
    };
    check_peer(address, device).map_err(|why| format!("{why}; give --addr another address"))?;
    UdpWire::bind(address).map_err(|error| {
        let hint = match error.kind() {
            std::io::ErrorKind::AddrInUse => "; Soft-RoCE takes it on every address, so run the tester on another machine or in another network namespace",
            std::io::ErrorKind::AddrNotAvailable => "; --addr is the tester's own address, not the device's",
            _ => "",
        };
        format!("cannot take UDP port {UDP_PORT} of {address}: {error}{hint}")
    })
}

impl Suite {
    /// Nothing is started until the first rule needs it.
    pub fn new(settings: Settings) -> Self {
        Self { settings, rig: None, crashes: 0, report: Report::default() }
    }

    fn connect(&mut self) -> Result<Rig, (Trouble, String)> {
        let scale = self.settings.timeout_scale;
        let (agent, offer): (_, Offer) =
            Agent::start(&self.settings.agent, scale).map_err(|why| (Trouble::Agent, why))?;
        let wire =
            bind(self.settings.address, offer.address).map_err(|why| (Trouble::Network, why))?;
        // A CM remembers the peer's QP numbers of an earlier run for a while.
        let first = 0x10_0000 + arbitrary() % 0xe0_0000;
        let mut rig = Rig {
            device: Box::new(agent),
            wire: Box::new(wire),
            offer,
            pace: Pace::new(scale),
            claimed: first..first,
            is_exact: false,
        };
        self.report.subject = Some(Subject::of(&rig));
        rig.measure()?;
        self.report.subject = Some(Subject::of(&rig));
        Ok(rig)
    }

    /// Whether the next rule has to start the agent.
    pub fn needs_start(&self) -> bool {
        self.rig.is_none() && self.report.abandoned.is_none()
    }

    /// Starts the agent if that is needed. It may use the terminal meanwhile, as ssh does for a password.
    pub fn start(&mut self) {
        if self.needs_start() {
            match self.connect() {
                Ok(rig) => self.rig = Some(rig),
                Err(trouble) => self.report.abandoned = Some(trouble),
            }
        }
    }

    fn attempt(&mut self, rule: &'static Rule) -> Judgement {
        self.start();
        if let Some((trouble, _)) = self.report.abandoned {
            return Judgement::untried(rule, trouble);
        }
        let mut rig = self.rig.take().expect("the agent has started");
        let judgement = rig.judge(rule);
        self.crashes = if judgement.trouble == Some(Trouble::Agent) { self.crashes + 1 } else { 0 };
        if let Some(why) = judgement.reason.as_ref().filter(|_| self.crashes == MOST_CRASHES) {
            let why = format!(
                "{MOST_CRASHES} rules in a row could not be judged, the last because {why}"
            );
            self.report.abandoned = Some((Trouble::Agent, why));
        }
        // A fresh start may mend the trouble, and shows whether the device can still be heard.
        self.rig = judgement.trouble.is_none().then_some(rig);
        judgement
    }

    /// Runs one rule.
    pub fn judge(&mut self, rule: &'static Rule, known: &Known) -> &Judgement {
        let judgement = self.attempt(rule);
        // A run that was given up is no accepted failure of each rule's.
        let is_known =
            known.lists(rule) && !(judgement.is_bad() && self.report.abandoned.is_some());
        self.report.judgements.push_mut(Judgement { is_known, ..judgement })
    }

    /// The results so far.
    pub fn report(&self) -> &Report {
        &self.report
    }
}
