//! `rdma-emu run`: one command, on one host.

use crate::control::announce_seed;
use crate::library::Library;
use crate::message::{Failure, say};
use crate::stats::StatsFile;
use crate::supervise::Supervisor;
use emu_transport::ROOT_VARIABLE;
use emu_verbs::{ADDRESS_VARIABLE, Counter, FaultRule, Host, HostBuilder, PKey, Profile};
use rustix::process::{self, Resource, Rlimit};
use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

/// Open MPI uses UCX only on the devices that this names, and the default is `mlx*` alone.
const MPI_DEVICES: (&str, &str) = ("OMPI_MCA_opal_common_ucx_devices", "mlx*,emu*");

#[derive(clap::Args)]
pub struct Options {
    /// Describe the host in a TOML file. The other options win over it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The kind of device: default, ionic, mlx5, rxe or infiniband
    #[arg(long, value_name = "NAME")]
    profile: Option<Profile>,
    /// Run on the host that has this address, and start none
    #[arg(long, value_name = "IP", conflicts_with_all = ["config", "profile", "addresses", "devices", "ports", "pkeys", "socket_buffer", "faults", "seed", "pcap"])]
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

    /// The receive buffer to ask the kernel for, on each UDP socket [default: 4194304]
    #[arg(long, value_name = "BYTES")]
    socket_buffer: Option<usize>,

    /// Harm the packets that this host sends, as in drop=1% or drop,op=ack,nth=3; may be repeated
    ///
    /// Actions: drop, duplicate, reorder, corrupt and ecn, each with an optional percentage, and
    /// delay=TIME and stall. Filters, after commas: op, qp, device, port, pipeline, psn, nth, time
    /// and chance.
    #[arg(long = "fault", value_name = "RULE")]
    faults: Vec<FaultRule>,

    /// The seed of random faults [default: a new one, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Write the host's packets to a pcapng file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,

    /// Write the host's counters to a JSON file
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,

    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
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
    fn host(&self) -> emu_verbs::Result<Host> {
        if let Some(address) = self.join {
            return Host::join(address);
        }
        let mut host = self.config.iter().try_fold(Host::builder(), HostBuilder::config)?;
        host = self.profile.into_iter().fold(host, HostBuilder::profile);
        host = self.addresses.iter().copied().fold(host, HostBuilder::address);
        host = self.devices.into_iter().fold(host, HostBuilder::devices);
        host = self.ports.into_iter().fold(host, HostBuilder::ports);
        host = self.pkeys.as_deref().into_iter().fold(host, HostBuilder::pkeys);
        host = self.socket_buffer.into_iter().fold(host, HostBuilder::socket_buffer);
        host = self.faults.iter().cloned().fold(host, HostBuilder::fault);
        host = self.seed.into_iter().fold(host, HostBuilder::seed);
        self.pcap.iter().fold(host, HostBuilder::capture).start()
    }
}

/// Runs the command to its end, and cleans up.
pub fn run(options: Options) -> Result<ExitStatus, Failure> {
    let stats = options.stats.as_deref().map(StatsFile::open).transpose()?;
    if stats.iter().zip(&options.pcap).any(|(stats, pcap)| stats.is(pcap)) {
        return Err(Failure::Usage("--pcap and --stats name the same file".into()));
    }
    let supervisor = Supervisor::new();
    // The host keeps a socket for every range that it has leased.
    let files = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let host = options.host()?;
    let library = Library::install()?;
    if options.join.is_none() {
        announce_seed(&host, &host.faults());
    }

    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
        .envs(library.environment())
        .env(ROOT_VARIABLE, library.directory());
    command.env(ADDRESS_VARIABLE, host.address().to_string());
    if std::env::var_os(MPI_DEVICES.0).is_none() {
        command.env(MPI_DEVICES.0, MPI_DEVICES.1);
    }
    let status = supervisor.run(command);
    let captured = host.shut_down().map_err(Failure::from);
    if options.join.is_none() {
        report_overflows(&host);
    }
    let written = captured.and(stats.map_or(Ok(()), |stats| stats.write(&host)));
    match (status?, written) {
        // The command's own failure matters more.
        (status, Err(failure)) if !status.success() => {
            say(failure);
            Ok(status)
        }
        (status, written) => written.map(|()| status),
    }
}

fn report_overflows(host: &Host) {
    for device in host.devices() {
        let lost = device.counters()[Counter::Overflows];
        if lost > 0 {
            say(format_args!(
                "{} lost {lost} datagrams from other hosts to a full socket buffer; \
                 RC resends them, but UC and UD do not",
                device.name()
            ));
        }
    }
}
