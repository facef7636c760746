//! `rdma-emu run`: one command, on one host.

use crate::library::Library;
use crate::message::{Failure, say};
use crate::supervise::Supervisor;
use clap::value_parser;
use emu_verbs::{ADDRESS_VARIABLE, Counter, Host};
use rustix::process::{self, Resource, Rlimit};
use std::ffi::OsString;
use std::net::IpAddr;
use std::process::{Command, ExitStatus};

#[derive(clap::Args)]
pub struct Options {
    /// The address of the next device, from emu0 on [default: a free one in 127.0.0.0/8]
    #[arg(long = "addr", value_name = "IP")]
    addresses: Vec<IpAddr>,

    /// How many devices to make [default: one for each --addr, or one]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..))]
    devices: Option<u8>,

    /// The receive buffer to ask the kernel for, on each UDP socket
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    socket_buffer: Option<u32>,

    /// The program to run, and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Options {
    fn start_host(&self) -> Result<Host, Failure> {
        let addresses = self.addresses.len();
        let mut host =
            self.addresses.iter().fold(Host::builder(), |host, &address| host.address(address));
        if let Some(devices) = self.devices.map(usize::from) {
            if devices < addresses {
                return Err(Failure::Usage(format!(
                    "--devices {devices} is too few for {addresses} addresses: each device has one"
                )));
            }
            host = host.devices(devices);
        }
        if let Some(bytes) = self.socket_buffer {
            host = host.socket_buffer(bytes as usize);
        }
        Ok(host.start()?)
    }
}

/// Runs the command to its end, and cleans up.
pub fn run(options: Options) -> Result<ExitStatus, Failure> {
    let supervisor = Supervisor::new();
    // The host keeps a socket for every range that it has leased.
    let files = process::getrlimit(Resource::Nofile);
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let host = options.start_host()?;
    let library = Library::install()?;

    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]).envs(library.environment());
    command.env(ADDRESS_VARIABLE, host.address().to_string());
    let status = supervisor.run(command);
    host.shut_down();
    report_overflows(&host);
    status
}

fn report_overflows(host: &Host) {
    for device in host.devices() {
        let lost = device.counters()[Counter::Overflows];
        if lost > 0 {
            say(format_args!(
                "{} lost {lost} datagrams from other hosts to a full socket buffer; RC resends them, but UC and UD do not",
                device.name()
            ));
        }
    }
}
