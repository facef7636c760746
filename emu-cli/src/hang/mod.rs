//! What a host's processes wait for, and why that may never come.

mod causes;
mod waits;

use std::collections::BTreeSet;
use std::time::Duration;

use emu_transport::os::{cluster, lineage};
use emu_verbs::{Counter, Host, QpState, QpStatus, Survey};
use serde::{Deserialize, Serialize};

use crate::stats;

pub use causes::Cause;

/// Whatever has moved in this time is not stuck. A slow machine can leave a process without a core for less.
const PAUSE: Duration = Duration::from_millis(200);
/// The most causes, and the most objects of one kind in a process, that the text lists.
const LISTED: usize = 8;

/// Two looks at a host.
pub struct Picture<'a> {
    host: &'a Host,
    before: Survey,
    pub now: Survey,
    /// Whether packets have been sent in between.
    has_traffic: bool,
    /// The processes that have a QP beyond INIT.
    connected: BTreeSet<u32>,
}

/// "process 12 (server)", and in a cluster "process 12 (server) of node2"
fn process_name(pid: u32) -> String {
    let node = cluster::own_node().map(|node| format!(" of {node}")).unwrap_or_default();
    format!("process {pid} ({}){node}", lineage::name_of(pid))
}

impl<'a> Picture<'a> {
    pub fn take(host: &'a Host) -> emu_verbs::Result<Self> {
        let sent = || stats::total(host, Counter::PacketsSent);
        let (before, sent_before) = (host.survey()?, sent());
        // With no process, or with one that does not answer, a second look could change nothing.
        let now = if before.processes.is_empty() || !before.silent.is_empty() {
            before.clone()
        } else {
            std::thread::sleep(PAUSE);
            host.survey()?
        };
        let qps =
            now.qps.iter().filter(|qp| ![QpState::Reset, QpState::Init].contains(&qp.attr.state));
        let connected = qps.map(|qp| qp.process).collect();
        Ok(Self { host, before, now, connected, has_traffic: sent() != sent_before })
    }

    /// "emu0 QP 0x8001"
    fn qp_name(&self, qp: &QpStatus) -> String {
        let devices = self.host.places();
        format!("{} QP {}", devices.get(qp.device).map_or("?", |device| device.name()), qp.qpn)
    }

    /// What it shows, in words.
    pub fn examination(&self) -> Examination {
        Examination { causes: self.causes(), waits: self.host.view().name_nodes(self.waits()) }
    }
}

/// What one host can say of a hang.
#[derive(Serialize, Deserialize)]
pub struct Examination {
    causes: Vec<Cause>,
    /// A few lines for each process.
    waits: String,
}

/// The causes of all these hosts, with `lead` before the likeliest, and then each process.
pub fn describe(lead: &str, hosts: Vec<Examination>) -> String {
    let (causes, waits): (Vec<_>, String) =
        hosts.into_iter().map(|it| (it.causes, it.waits)).unzip();
    let mut text = String::new();
    for (index, cause) in causes::rank(causes.concat()).iter().take(LISTED).enumerate() {
        let start = if index == 0 { lead } else { "also" };
        text += &format!("{start}: {}\n", cause.text.replace('\n', "\n  "));
    }
    text + &waits
}

/// Looks at a host whose time is up. `processes` are all its own, with a device or without.
pub fn examine(host: &Host, processes: &[u32]) -> Examination {
    let picture = match Picture::take(host) {
        Ok(picture) => picture,
        Err(error) => {
            return Examination {
                causes: Vec::new(),
                waits: format!("the host cannot say why: {error}\n"),
            };
        }
    };
    let (mut examination, described) = (picture.examination(), picture.processes());
    let is_described = |pid: &u32| described.contains(pid) || picture.now.silent.contains(pid);
    let others: Vec<_> = processes.iter().filter(|pid| !is_described(pid)).collect();
    for &&pid in others.iter().take(LISTED) {
        examination.waits += &format!("{} has no device open\n", process_name(pid));
    }
    if others.len() > LISTED {
        examination.waits += &format!("nor have {} more\n", others.len() - LISTED);
    }
    examination
}

/// Explains a run whose time is up.
pub fn explain(timeout: Duration, hosts: Vec<Examination>) -> String {
    let mut text = format!("the command was still running after {timeout:?}\n");
    if hosts.iter().all(|host| host.causes.is_empty()) {
        text += "the device sees no cause: nothing that it has been given is stuck\n";
    }
    (text + &describe("the likeliest cause", hosts)).trim_end().into()
}
