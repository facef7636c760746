//! The command line of `rdma-emu run`.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use emu_core::types::parse_duration;
use emu_transport::os::pinning::memlock;
use emu_verbs::{Check, FaultRule, Host, HostBuilder, LocalLink, PKey, Profile};

use super::seeds::{self, Seeds};
use crate::message::Failure;

#[derive(clap::Args)]
pub struct Options {
    /// Describe the host in a TOML file. The other options win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The kind of device: default, ionic, mlx5, rxe or infiniband
    #[arg(long, value_name = "NAME")]
    profile: Option<Profile>,
    /// Run on the host that has this address, and start none
    #[arg(long, value_name = "IP", conflicts_with_all = ["config", "profile", "addresses", "names", "devices", "ports", "pkeys", "link", "socket_buffer", "memlock", "faults", "seed", "seeds", "suppressions", "pcap", "html", "checks", "spared", "chaos", "timeout_scale"])]
    pub join: Option<IpAddr>,
    /// The address of the next port, from the first device's on [default: a free one in 127.0.0.0/8]
    #[arg(long = "addr", value_name = "IP")]
    pub addresses: Vec<IpAddr>,

    /// The name of the next device, such as rxe0; may be repeated [default: emu0, emu1 and so on]
    #[arg(long = "name", value_name = "NAME")]
    names: Vec<String>,

    /// How many devices to make [default: as many as --name and --addr need, or one]
    #[arg(long, value_name = "N")]
    devices: Option<usize>,

    /// How many ports each device has, 1 or 2 [default: 1]
    #[arg(long, value_name = "N")]
    ports: Option<u8>,

    /// Each port's P_Key table [default: 0xffff]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',', value_parser = parse_pkey)]
    pkeys: Option<Vec<PKey>>,

    /// What carries packets within the run: shm, which is shared memory, or udp [default: shm]
    #[arg(long, value_name = "LINK")]
    link: Option<LocalLink>,

    /// The receive buffer to ask the kernel for, on each UDP socket [default: 4194304]
    #[arg(long, value_name = "BYTES")]
    socket_buffer: Option<usize>,

    /// The locked-memory limit (ulimit -l) of every process, in bytes or as in 64K [default: unlimited]
    #[arg(long, value_name = "SIZE", value_parser = memlock::parse_size)]
    memlock: Option<u64>,

    /// Harm packets or fail calls, as in drop=1% or fail=ibv_create_cq,nth=3; may be repeated
    ///
    /// Actions: drop, duplicate, reorder, corrupt and ecn, each with an optional percentage, and
    /// delay=TIME, stall, fail=VERB (with errno=NAME), status=STATUS and fatal=qp|device.
    /// Filters, after commas: op, qp, device, port, pipeline, peer, psn, nth, time
    /// and chance.
    #[arg(long = "fault", value_name = "RULE")]
    faults: Vec<FaultRule>,

    /// Do not explain failed verbs, error completions and drops, or warn about the command
    #[arg(long)]
    pub quiet: bool,

    /// Look for mistakes that hardware lets pass, and exit with 66 if there are any [default: all]
    ///
    /// The checks are buffer-reuse, early-dereg, stale-memory, unsignaled, cq-overrun, lost-wakeup,
    /// and unacked-events. Two more only warn: leaks and localhost.
    #[arg(long = "check", value_name = "NAME,...", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    checks: Option<Vec<Check>>,

    /// Leave these checks out
    #[arg(long = "no-check", value_name = "NAME,...", value_delimiter = ',')]
    spared: Vec<Check>,

    /// Make the device as awkward as the specification allows. This turns on --check=lost-wakeup
    #[arg(long)]
    pub chaos: bool,

    /// Wait N times as long for a peer, which may be under a debugger or valgrind [default: 1]
    #[arg(long, value_name = "N")]
    timeout_scale: Option<u32>,

    /// The seed of random faults and of --chaos [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    /// Run the command once with each seed, as in 1..20, and stop at the first failure
    #[arg(long, value_name = "FIRST..LAST", value_parser = seeds::parse, conflicts_with = "seed")]
    pub seeds: Option<Seeds>,

    /// After this long, as in 90s or 10m, say what each process waits for, end them, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,

    /// Exit with 67 if the devices sent fewer than N packets
    #[arg(long, value_name = "N")]
    pub expect_traffic: Option<u64>,

    /// Silence the findings and explanations that this file lists; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,

    /// Write the findings and explanations to a JSON file
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    pub report: Option<PathBuf>,

    /// Write them to a JUnit XML file
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    pub junit: Option<PathBuf>,

    /// Write the host's packets to a pcapng file
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    pub pcap: Option<PathBuf>,

    /// Draw the program's posts, completions, states and timers beside its packets, as a page for a browser
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    pub html: Option<PathBuf>,

    /// Write the host's counters to a JSON file
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    pub stats: Option<PathBuf>,

    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

fn parse_pkey(text: &str) -> Result<PKey, &'static str> {
    let text = text.trim().to_lowercase();
    let value = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    value.map(PKey).map_err(|_| "give a P_Key of 16 bits, such as 0x8001")
}

/// Also takes what timeout(1) does: minutes, hours, and a bare number of seconds.
fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_lowercase();
    let in_units =
        [("", 1), ("m", 60), ("min", 60), ("h", 3600)].into_iter().find_map(|(unit, seconds)| {
            let number: f64 = text.strip_suffix(unit)?.trim().parse().ok()?;
            Some(format!("{}s", number * f64::from(seconds)))
        });
    let time = parse_duration(&in_units.unwrap_or(text)).ok().filter(|time| !time.is_zero());
    time.ok_or("give a time above zero, such as 90s, 10m or 1.5h")
}

impl Options {
    /// The files that it reads, which no output may replace.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.config.iter().chain(&self.suppressions)
    }

    pub fn check_usage(&self) -> Result<(), Failure> {
        let first = self.command[0].to_string_lossy();
        let names_checks = first.split(',').all(|name| name.parse::<Check>().is_ok())
            && self.command.iter().any(|word| word == "--");
        match &self.checks {
            None if !self.spared.is_empty() && !self.chaos => {
                Err(Failure::Usage("--no-check takes checks out of --check: give that too".into()))
            }
            Some(named) if named.is_empty() && names_checks => {
                Err(Failure::Usage(format!("to name checks, write --check={first}")))
            }
            _ => Ok(()),
        }
    }

    pub fn checks(&self) -> Vec<Check> {
        let wanted = |check: &Check| {
            let is_named = |named: &Vec<Check>| named.is_empty() || named.contains(check);
            // Chaos provokes a stall that would otherwise be a hang.
            self.checks.as_ref().is_some_and(is_named) || self.chaos && *check == Check::LostWakeup
        };
        Check::ALL
            .iter()
            .copied()
            .filter(|check| wanted(check) && !self.spared.contains(check))
            .collect()
    }

    /// This reads its files, which may be pipes.
    pub fn describe_host(&self) -> emu_verbs::Result<HostBuilder> {
        let mut host = self.config.iter().try_fold(Host::builder(), HostBuilder::config)?;
        host = self.profile.into_iter().fold(host, HostBuilder::profile);
        host = self.addresses.iter().copied().fold(host, HostBuilder::address);
        host = self.names.iter().fold(host, HostBuilder::name);
        host = self.devices.into_iter().fold(host, HostBuilder::devices);
        host = self.ports.into_iter().fold(host, HostBuilder::ports);
        host = self.pkeys.as_deref().into_iter().fold(host, HostBuilder::pkeys);
        host = self.socket_buffer.into_iter().fold(host, HostBuilder::socket_buffer);
        host = self.link.into_iter().fold(host, HostBuilder::local_link);
        host = self.memlock.into_iter().fold(host, HostBuilder::memlock);
        host = self.faults.iter().cloned().fold(host, HostBuilder::fault);
        host = self.seed.into_iter().fold(host, HostBuilder::seed);
        host = host.explain(!self.quiet).checks(&self.checks()).chaos(self.chaos);
        host = host.stacks(self.report.is_some() || self.junit.is_some());
        host = host.tracing(self.html.is_some());
        host = self.suppressions.iter().try_fold(host, HostBuilder::suppressions)?;
        host = self.timeout_scale.into_iter().fold(host, HostBuilder::timeout_scale);
        Ok(self.pcap.iter().fold(host, HostBuilder::capture))
    }
}
