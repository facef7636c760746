//! `rdma-emu port` and `rdma-emu fault`: changing a host that is running.

use std::net::IpAddr;

use emu_core::cluster::Node;
use emu_transport::os::cluster;
use emu_verbs::{FaultRule, Host, Port, Speed, Width};

use crate::message::{Failure, print, say};
use crate::reach::reach;

/// Names a running host.
#[derive(clap::Args)]
pub struct Target {
    /// The address of one of the host's ports [default: the surrounding run's]
    #[arg(long = "addr", value_name = "IP", global = true)]
    address: Option<IpAddr>,
    /// In a cluster, the node [default: this one, and for status all of them]
    #[arg(long, value_name = "NODE", global = true, conflicts_with = "address")]
    node: Option<Node>,
}

impl Target {
    /// Whether the command line names no host.
    pub fn is_implied(&self) -> bool {
        self.address.is_none() && self.node.is_none()
    }

    /// The node that it names, unless that is ours. Only a process there can reach its host.
    pub fn other_node(&self) -> Option<Node> {
        let own = cluster::own_node();
        let by_address = || Some(Node::at(self.address.filter(|_| own.is_some())?.into())?.0);
        self.node.or_else(by_address).filter(|&node| Some(node) != own)
    }

    pub fn host(&self) -> Result<Host, Failure> {
        let address = self.address.or(self.node.map(|node| node.address(0).into()));
        let host =
            reach(|| address.map_or_else(Host::from_env, |address| Host::join(address).map(Some)))?;
        host.ok_or(Failure::Usage(
            "this is not inside `rdma-emu run`: give the host's address with --addr".into(),
        ))
    }
}

#[derive(clap::Args)]
pub struct PortOptions {
    #[command(flatten)]
    pub target: Target,
    /// The port, as emu0:2, or a device for its first
    #[arg(value_name = "DEVICE[:PORT]")]
    port: String,
    #[command(subcommand)]
    change: PortChange,
}

#[derive(clap::Subcommand)]
enum PortChange {
    /// Disable the port
    Down,
    /// Enable it
    Up,
    /// Change its width, its speed or both, without taking it down
    Speed {
        /// A width from 1x to 12x, or a speed from sdr to xdr
        #[arg(value_name = "WIDTH|SPEED", required = true, num_args = 1..=2)]
        words: Vec<String>,
    },
}

fn find_port(host: &Host, name: &str) -> Result<Port, Failure> {
    let devices = host.devices();
    let ports = devices.iter().flat_map(|device| {
        device
            .ports()
            .into_iter()
            .map(move |port| (format!("{}:{}", device.name(), port.number()), port))
    });
    let (mut ports, wanted): (Vec<_>, _) = (ports.collect(), name.trim().to_lowercase());
    let found = ports.iter().position(|(name, _)| {
        [wanted.clone(), format!("{wanted}:1")].contains(&name.to_lowercase())
    });
    let names = ports.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
    let names =
        if names.is_empty() { "none, since every device is unplugged".into() } else { names };
    let missing = Failure::Usage(format!("{name:?} is not a port: the choices are {names}"));
    found.map(|index| ports.swap_remove(index).1).ok_or(missing)
}

/// Reads "4x hdr", "4xhdr", "hdr" or "4x". What is left out stays as it is.
fn parse_link(words: &[String], link: (Width, Speed)) -> Result<(Width, Speed), Failure> {
    let is_width = |word: &str| word.starts_with(|first: char| first.is_ascii_digit());
    let words = words.iter().flat_map(|word| word.split_whitespace()).flat_map(|word| {
        let end = word.find(['x', 'X']).filter(|_| is_width(word)).map_or(word.len(), |x| x + 1);
        [&word[..end], &word[end..]]
    });
    let (mut width, mut speed) = (None, None);
    for word in words.filter(|word| !word.is_empty()) {
        let repeats = match (word.parse(), word.parse()) {
            (Ok(new), _) => width.replace(new).is_some(),
            (_, Ok(new)) => speed.replace(new).is_some(),
            (Err(no_width), Err(no_speed)) => {
                return Err(Failure::Usage(format!("{no_width}; {no_speed}")));
            }
        };
        if repeats {
            return Err(Failure::Usage(format!("{word:?} is a second width or speed")));
        }
    }
    match (width, speed) {
        (None, None) => Err(Failure::Usage("give a width, a speed or both".into())),
        _ => Ok((width.unwrap_or(link.0), speed.unwrap_or(link.1))),
    }
}

pub fn port(options: PortOptions) -> Result<(), Failure> {
    let port = find_port(&options.target.host()?, &options.port)?;
    Ok(match options.change {
        PortChange::Down => port.disable(),
        PortChange::Up => port.enable(),
        PortChange::Speed { words } => {
            let attr = port.attr();
            let (width, speed) = parse_link(&words, (attr.active_width, attr.active_speed))?;
            port.set_link(width, speed)
        }
    }?)
}

#[derive(clap::Args)]
#[command(subcommand_precedence_over_arg = true)]
pub struct FaultOptions {
    #[command(flatten)]
    pub target: Target,
    /// Rules to add, as for `run --fault`
    #[arg(value_name = "RULE")]
    rules: Vec<FaultRule>,
    #[command(subcommand)]
    change: Option<FaultChange>,
}

#[derive(clap::Subcommand)]
enum FaultChange {
    /// Add rules. A time filter counts from now
    Add {
        #[arg(value_name = "RULE", required = true)]
        rules: Vec<FaultRule>,
    },
    /// Remove each rule that `list` prints like this
    Remove { rule: FaultRule },
    /// Remove every rule
    Clear,
    /// Print the rules, as when given nothing
    List,
}

pub fn announce_seed(host: &Host, rules: &[FaultRule]) {
    if rules.iter().any(FaultRule::is_random) {
        say(format_args!("random faults; repeat them with --seed {}", host.seed()));
    }
}

pub fn fault(options: FaultOptions) -> Result<(), Failure> {
    let host = options.target.host()?;
    let rules = match (options.change, options.rules.is_empty()) {
        (Some(_), false) => {
            return Err(Failure::Usage(
                "a rule cannot come before `add`, `remove`, `clear` or `list`".into(),
            ));
        }
        (Some(FaultChange::Add { rules }), _) => rules,
        (None, false) => options.rules,
        (Some(FaultChange::Remove { rule }), _) => return Ok(host.remove_fault(&rule)?),
        (Some(FaultChange::Clear), _) => return Ok(host.clear_faults()?),
        (Some(FaultChange::List) | None, _) => {
            return print(
                &host.faults().iter().map(|rule| format!("{rule}\n")).collect::<String>(),
            );
        }
    };
    host.add_faults(&rules)?;
    announce_seed(&host, &rules);
    Ok(())
}
