//! Whether a run has passed, and the last lines that say so.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use emu_transport::os::log;
use emu_verbs::{Counter, Host, Message, MessageKind};

use super::{Options, Outcome};
use crate::hosts::Hosts;
use crate::message::{counted, say};
use crate::report::{Ending, Reason};
use crate::stats;

/// The exit code of a run whose command succeeded though a check found a mistake. Clang's and gcc's
/// thread sanitizer has the same.
const FOUND_MISTAKES: i32 = 66;
const TOO_LITTLE_TRAFFIC: i32 = 67;
/// As timeout(1) has it.
const TIMED_OUT: i32 = 124;

const NO_DEVICE_OPENED: &str = "\
the command failed, and none of its processes opened a device; if one should have:
  a step may have cleared LD_PRELOAD and RDMA_EMU_*, as sudo, env -i and tox do
  it may look for a device by name: give --name, as in --name rxe0
  it may be linked statically, or look for the kernel's modules before it tries libibverbs";

/// What the hosts have counted.
pub struct Tally {
    pub findings: u64,
    openings: u64,
    packets: u64,
}

impl Tally {
    pub fn of(hosts: &Hosts) -> Self {
        Self {
            findings: hosts.sum(Host::findings),
            openings: hosts.sum(|host| host.view().openings()),
            packets: hosts.sum(|host| stats::total(host, Counter::PacketsSent)),
        }
    }

    pub fn since(&self, before: &Self) -> Self {
        Self {
            findings: self.findings.saturating_sub(before.findings),
            openings: self.openings.saturating_sub(before.openings),
            packets: self.packets.saturating_sub(before.packets),
        }
    }
}

pub fn judge(options: &Options, outcome: &Outcome, tally: &Tally) -> Ending {
    let (status, hang) = (outcome.status, outcome.hang.clone());
    let exit = |code| ExitStatus::from_raw(code << 8);
    let mut ending = Ending { status, failures: Vec::new(), notes: Vec::new() };
    if let Some(hang) = hang {
        ending.status = exit(TIMED_OUT);
        ending.failures.push((Reason::Timeout, hang));
    } else if !status.success() {
        ending.failures.push((Reason::Command, format!("the command ended with {status}")));
        if tally.openings == 0 && !options.quiet && status.code().is_some() && !outcome.has_crashed
        {
            ending.notes.push(NO_DEVICE_OPENED.into());
        }
    }
    let mut fail = |code, reason, text| {
        ending.status = if ending.status.success() { exit(code) } else { ending.status };
        ending.failures.push((reason, text));
    };
    if tally.findings > 0 {
        fail(
            FOUND_MISTAKES,
            Reason::Findings,
            format!("the checks found {}", counted(tally.findings, "mistake")),
        );
    }
    if let Some(least) = options.expect_traffic.filter(|&least| tally.packets < least) {
        let cause = match tally.openings {
            0 => "no process opened one of this run's devices",
            _ => {
                "a library may have chosen shared memory or TCP: for UCX, set UCX_TLS=rc_verbs,ud_verbs,self"
            }
        };
        let text = format!(
            "the devices sent {}, and --expect-traffic asks for {least}\n  {cause}",
            counted(tally.packets, "packet")
        );
        fail(TOO_LITTLE_TRAFFIC, Reason::Traffic, text);
    }
    ending
}

/// Says what has not reached our standard error yet, and then the verdict. What was written to the
/// files in `relayed` has reached it.
pub fn sum_up(options: &Options, messages: &[Message], ending: &Ending, relayed: &[(u64, u64)]) {
    let (suppressed, messages): (Vec<_>, Vec<_>) =
        messages.iter().partition(|message| message.suppressed);
    let has_failed = !ending.status.success();
    let is_due = |message: &&&Message| match (message.kind, message.written_to) {
        (MessageKind::Probe, _) => has_failed && !options.quiet,
        (_, None) => false,
        (kind, Some(file)) => {
            file != log::destination()
                && !relayed.contains(&file)
                && (has_failed || kind != MessageKind::Explanation)
        }
    };
    // Every process of a job may have said the same.
    let mut said = BTreeSet::new();
    for message in messages.iter().filter(is_due).filter(|message| said.insert(message.to_string()))
    {
        let why = if message.kind == MessageKind::Probe {
            "perhaps as a library's probe"
        } else {
            "whose standard error went elsewhere"
        };
        log::write(&format!("{message}\nin process {} ({}), {why}", message.pid, message.program));
    }
    let probes: Vec<_> =
        messages.iter().filter(|message| message.kind == MessageKind::Probe).collect();
    if !probes.is_empty() && !has_failed && !options.quiet {
        let calls: BTreeSet<_> = probes.iter().filter_map(|probe| probe.call.as_deref()).collect();
        let count = counted(probes.iter().map(|probe| probe.count).sum(), "call");
        say(format_args!(
            "libraries probed the device with {count} of {}",
            Vec::from_iter(calls).join(", ")
        ));
    }
    if !suppressed.is_empty() {
        let count = |is_finding: bool| {
            let of_kind = suppressed
                .iter()
                .filter(|message| (message.kind == MessageKind::Finding) == is_finding);
            of_kind.map(|message| message.count).sum()
        };
        say(format_args!(
            "suppressed {} and {}",
            counted(count(true), "finding"),
            counted(count(false), "other message")
        ));
    }
    ending.notes.iter().for_each(say);
    // The command has spoken for itself, and a hang was explained while it could still be seen.
    let unsaid = ending
        .failures
        .iter()
        .filter(|(reason, _)| !matches!(reason, Reason::Command | Reason::Timeout));
    unsaid.for_each(|(_, text)| say(text));
}
