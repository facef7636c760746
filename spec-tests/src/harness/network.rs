//! The network in which one test's commands run.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::lab::SOURCES;

/// Tests that run side by side must not meet at a TCP port or at a host's address.
pub(super) enum Network {
    /// A namespace with only loopback. The process holds it until its input closes.
    Own { holder: Child, is_root: bool },
    /// Where namespaces are refused, tests take turns at the machine's network.
    Machine { _turn: File },
}

impl Network {
    pub fn new(is_root: bool) -> Self {
        let mut unshare = Command::new("unshare");
        if !is_root {
            unshare.args(["--map-current-user", "--keep-caps"]);
        }
        unshare.args(["--net", "sh", "-c", "ip link set lo up && echo && read -r _"]);
        unshare.env("PATH", super::lab::SYSTEM_PATH);
        unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut holder = unshare.spawn().expect("start unshare");
        if holder.stdout.take().expect("a pipe").read_exact(&mut [0]).is_ok() {
            return Self::Own { holder, is_root };
        }
        let _ = holder.wait();
        let turn = File::open(SOURCES).expect("open the spec-tests directory");
        turn.lock().expect("lock the spec-tests directory");
        Self::Machine { _turn: turn }
    }

    /// A command that runs the rest of its arguments in this network, and as this user if there is one.
    pub fn enter(&self, user: Option<u32>) -> Command {
        let mut command = Command::new("/usr/bin/nsenter");
        if let Self::Own { holder, is_root } = self {
            command.args(["--net", "--target", &holder.id().to_string()]);
            if !is_root {
                command.args(["--user", "--preserve-credentials"]);
            }
        }
        if let Some(user) = user {
            command.args([format!("--setuid={user}"), format!("--setgid={user}")]);
        }
        command
    }

    pub fn tables(&self) -> SocketTables {
        SocketTables(match self {
            Self::Own { holder, .. } => format!("/proc/{}/net", holder.id()).into(),
            Self::Machine { .. } => "/proc/net".into(),
        })
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        if let Self::Own { holder, .. } = self {
            // This closes its input first.
            let _ = holder.wait();
        }
    }
}

/// The kernel's lists of one network's sockets.
#[derive(Clone)]
pub struct SocketTables(pub(super) PathBuf);

impl SocketTables {
    /// One such as `unix`. It is empty if the kernel lacks it, as `tcp6` is where IPv6 is switched off.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    /// One of the kernel's counts for UDP over IPv4, such as `OutDatagrams`.
    pub fn udp_count(&self, name: &str) -> u64 {
        let table = self.read("snmp");
        let mut lines =
            table.lines().filter(|line| line.starts_with("Udp:")).map(str::split_whitespace);
        let mut counts = lines.next().into_iter().flatten().zip(lines.next().into_iter().flatten());
        let count = counts.find_map(|(label, count)| count.parse().ok().filter(|_| label == name));
        count.unwrap_or_else(|| panic!("no {name} in {table}"))
    }

    /// Whether anything listens on this TCP port. It never connects: a server would take that for its client.
    pub fn is_listening(&self, port: u16) -> bool {
        const LISTEN: &str = "0A";
        let suffix = format!(":{port:04X}");
        (self.read("tcp") + &self.read("tcp6")).lines().any(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            matches!(fields[..], [_, local, _, LISTEN, ..] if local.ends_with(&suffix))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener};

    use super::*;

    #[test]
    fn a_port_is_listening_only_while_its_listener_lives() {
        let tables = SocketTables("/proc/net".into());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        assert!(tables.is_listening(port));
        drop(listener);
        assert!(!tables.is_listening(port));
    }
}
