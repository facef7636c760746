//! `rdma-emu run`: one command, on one host.

use crate::control::announce_seed;
use crate::library::Library;
use crate::loader;
use crate::message::{Failure, say};
use crate::reach::reach;
use crate::stats::{Following, StatsFile};
use crate::supervise::Supervisor;
use emu_transport::os::ROOT_VARIABLE;
use emu_transport::os::pinning::memlock::{self, Store};
use emu_verbs::{ADDRESS_VARIABLE, Check, FaultRule, Host, HostBuilder, LocalLink, PKey, Profile};
use rustix::process::{self, Resource, Rlimit};
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

/// Open MPI uses UCX only on the devices that this names, and the default is `mlx*` alone.
const MPI_DEVICES: (&str, &str) = ("OMPI_MCA_opal_common_ucx_devices", "mlx*,emu*");

/// gcc's AddressSanitizer insists on being the first library. ThreadSanitizer would end a forked child
/// that opens the device, since the device's threads have made its parent a threaded program.
const SANITIZER_OPTIONS: [(&str, &str); 2] =
    [("ASAN_OPTIONS", "verify_asan_link_order=0"), ("TSAN_OPTIONS", "die_after_fork=0")];

/// The exit code of a run whose command succeeded though a check found a mistake. Clang's and gcc's
/// thread sanitizer has the same.
const FOUND_MISTAKES: i32 = 66;

#[derive(clap::Args)]
pub struct Options {
    /// Describe the host in a TOML file. The other options win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The kind of device: default, ionic, mlx5, rxe or infiniband
    #[arg(long, value_name = "NAME")]
    profile: Option<Profile>,
    /// Run on the host that has this address, and start none
    #[arg(long, value_name = "IP", conflicts_with_all = ["config", "profile", "addresses", "devices", "ports", "pkeys", "link", "socket_buffer", "memlock", "faults", "seed", "pcap", "checks", "spared", "chaos", "timeout_scale"])]
    join: Option<IpAddr>,
    /// The address of the next port, from emu0's first on [default: a free one in 127.0.0.0/8]
    #[arg(long = "addr", value_name = "IP")]
    addresses: Vec<IpAddr>,

    /// How many devices to make [default: as many as --addr needs, or one]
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
    /// Filters, after commas: op, qp, device, port, pipeline, psn, nth, time
    /// and chance.
    #[arg(long = "fault", value_name = "RULE")]
    faults: Vec<FaultRule>,

    /// Do not explain failed verbs, error completions and drops, or warn about the command
    #[arg(long)]
    quiet: bool,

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
    chaos: bool,

    /// Wait N times as long for a peer, which may be under a debugger or valgrind [default: 1]
    #[arg(long, value_name = "N")]
    timeout_scale: Option<u32>,

    /// The seed of random faults and of --chaos [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Write the host's packets to a pcapng file
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    pcap: Option<PathBuf>,

    /// Write the host's counters to a JSON file
    #[arg(long, value_name = "FILE", value_parser = crate::outputs::file_name())]
    stats: Option<PathBuf>,

    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

fn parse_pkey(text: &str) -> Result<PKey, &'static str> {
    let text = text.trim().to_lowercase();
    let value = text
        .strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    value.map(PKey).map_err(|_| "give a P_Key of 16 bits, such as 0x8001")
}

impl Options {
    fn check_usage(&self) -> Result<(), Failure> {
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

    fn checks(&self) -> Vec<Check> {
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

    fn start_host(&self) -> emu_verbs::Result<Host> {
        let mut host = self.config.iter().try_fold(Host::builder(), HostBuilder::config)?;
        host = self.profile.into_iter().fold(host, HostBuilder::profile);
        host = self.addresses.iter().copied().fold(host, HostBuilder::address);
        host = self.devices.into_iter().fold(host, HostBuilder::devices);
        host = self.ports.into_iter().fold(host, HostBuilder::ports);
        host = self.pkeys.as_deref().into_iter().fold(host, HostBuilder::pkeys);
        host = self.socket_buffer.into_iter().fold(host, HostBuilder::socket_buffer);
        host = self.link.into_iter().fold(host, HostBuilder::local_link);
        host = self.memlock.into_iter().fold(host, HostBuilder::memlock);
        host = self.faults.iter().cloned().fold(host, HostBuilder::fault);
        host = self.seed.into_iter().fold(host, HostBuilder::seed);
        host = host.explain(!self.quiet).checks(&self.checks()).chaos(self.chaos);
        host = self.timeout_scale.into_iter().fold(host, HostBuilder::timeout_scale);
        self.pcap.iter().fold(host, HostBuilder::capture).start()
    }
}

/// Runs the command to its end, and cleans up.
pub fn run(options: Options) -> Result<ExitStatus, Failure> {
    options.check_usage()?;
    let stats = options.stats.as_deref().map(StatsFile::open).transpose()?;
    if stats.iter().zip(&options.pcap).any(|(stats, pcap)| stats.is(pcap)) {
        return Err(Failure::Usage("--pcap and --stats name the same file".into()));
    }
    // Signals must still end a wait for a host that is stopped.
    let joined = options.join.map(|address| reach(|| Host::join(address))).transpose()?;
    let supervisor = Supervisor::new();
    // The host keeps a socket for every range that it has leased.
    let files = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let host = joined.map_or_else(|| options.start_host(), Ok)?;
    let library = Library::install()?;
    if options.chaos {
        say(format_args!("chaos; repeat it with --seed {}", host.seed()));
    } else if options.join.is_none() {
        announce_seed(&host, &host.faults());
    }

    if !options.quiet {
        loader::warning(&options.command[0]).into_iter().for_each(say);
    }

    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
        .envs(library.environment())
        .env(ROOT_VARIABLE, library.directory());
    command.env(ADDRESS_VARIABLE, host.address().to_string());
    let variable = OsStr::from_bytes(memlock::VARIABLE.to_bytes());
    match Store::start(host.memlock()) {
        Some(resource) => command.env(variable, resource),
        None => command.env_remove(variable),
    };
    for (name, ours) in SANITIZER_OPTIONS {
        // Of two settings, the later wins.
        let mut options = OsString::from(ours);
        options.extend(std::env::var_os(name).into_iter().flat_map(|own| [":".into(), own]));
        command.env(name, options);
    }
    if std::env::var_os(MPI_DEVICES.0).is_none() {
        command.env(MPI_DEVICES.0, MPI_DEVICES.1);
    }
    let earlier_findings = host.findings();
    let stats = stats.map(|stats| stats.follow(&host)).transpose()?;
    let status = supervisor.run(command);
    let status = status.map(|status| judge(status, host.findings() - earlier_findings));
    let captured = host.shut_down().map_err(Failure::from);
    let written = captured.and(stats.map_or(Ok(()), Following::finish));
    match (status?, written) {
        // The command's own failure matters more.
        (status, Err(failure)) if !status.success() => {
            say(failure);
            Ok(status)
        }
        (status, written) => written.map(|()| status),
    }
}

fn judge(status: ExitStatus, findings: u64) -> ExitStatus {
    if findings == 0 {
        return status;
    }
    say(format_args!(
        "the checks found {findings} mistake{}",
        if findings == 1 { "" } else { "s" }
    ));
    if status.success() { ExitStatus::from_raw(FOUND_MISTAKES << 8) } else { status }
}
