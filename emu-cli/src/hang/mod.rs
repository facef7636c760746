//! What a host's processes wait for, and why that may never come.

mod causes;
mod waits;

use std::collections::BTreeSet;
use std::time::Duration;

use emu_transport::os::lineage;
use emu_verbs::{Counter, Host, QpState, QpStatus, Survey};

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

/// "process 12 (server)"
fn process_name(pid: u32) -> String {
    format!("process {pid} ({})", lineage::name_of(pid))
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
        let devices = self.host.devices();
        format!("{} QP {}", devices.get(qp.device).map_or("?", |device| device.name()), qp.qpn)
    }

    /// The causes, with `lead` before the first, and then each process.
    pub fn describe(&self, lead: &str) -> String {
        let causes = self.causes();
        let mut text = String::new();
        for (index, cause) in causes.iter().take(LISTED).enumerate() {
            let start = if index == 0 { lead } else { "also" };
            text += &format!("{start}: {}\n", cause.text.replace('\n', "\n  "));
        }
        text + &self.waits()
    }
}

/// Explains a run whose time is up. `processes` are all its own, with a device or without.
pub fn explain(host: &Host, processes: &[u32]) -> String {
    let picture = match Picture::take(host) {
        Ok(picture) => picture,
        Err(error) => return format!("the host cannot say why: {error}"),
    };
    let mut text = picture.describe("the likeliest cause");
    if picture.causes().is_empty() {
        text.insert_str(0, "the device sees no cause: nothing that it has been given is stuck\n");
    }
    let described = picture.processes();
    let is_described = |pid: &u32| described.contains(pid) || picture.now.silent.contains(pid);
    let others: Vec<_> = processes.iter().filter(|pid| !is_described(pid)).collect();
    for &&pid in others.iter().take(LISTED) {
        text += &format!("{} has no device open\n", process_name(pid));
    }
    if others.len() > LISTED {
        text += &format!("nor have {} more\n", others.len() - LISTED);
    }
    text.trim_end().into()
}
