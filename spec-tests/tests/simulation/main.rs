//! Two real ends on the simulated network, under faults.

mod arming;
mod chaos;
mod connections;
mod debugging;
mod faults;
mod limits;
mod management;
mod memlock;
mod network;
mod ports;
mod profiles;
mod routes;
mod schedules;
mod slow_machines;

use std::time::Duration;

use emu_verbs::*;

struct Side {
    qp: QueuePair,
    memory: MemoryRegion,
    sends: CompletionQueue,
    receives: CompletionQueue,
    pd: ProtectionDomain,
    context: Context,
}

impl Side {
    /// `rules` are separated by spaces.
    fn new(simulation: &Simulation, host: HostBuilder, rules: &str, service: Service) -> Self {
        let host = rules
            .split_whitespace()
            .map(|rule| rule.parse().unwrap())
            .fold(host, HostBuilder::fault);
        Self::on(host.start_in(simulation).unwrap().open(0).unwrap(), service)
    }

    fn on(context: Context, service: Service) -> Self {
        let (pd, sends, receives) = (
            context.alloc_pd().unwrap(),
            context.create_cq(128).unwrap(),
            context.create_cq(128).unwrap(),
        );
        let mut init = QpInit::new(service, &sends);
        init.recv_cq = &receives;
        Self {
            qp: pd.create_qp(&init).unwrap(),
            memory: pd.register(1 << 18, Access::FULL).unwrap(),
            sends,
            receives,
            pd,
            context,
        }
    }

    fn count(&self, counter: Counter) -> u64 {
        self.context.device().counters()[counter]
    }
}

fn connect(a: &Side, b: &Side, with: &ConnectOptions) {
    for (side, mut peer) in [(a, b.qp.endpoint()), (b, a.qp.endpoint())] {
        peer.psn = with.sq_psn.unwrap_or(peer.psn);
        side.qp.connect_with(&peer, with).unwrap();
    }
}

/// Two connected hosts, each with its rules.
fn pair(simulation: &Simulation, rules: [&str; 2]) -> (Side, Side) {
    let [a, b] = rules.map(|rules| Side::new(simulation, Host::builder(), rules, Service::Rc));
    connect(&a, &b, &ConnectOptions::default());
    (a, b)
}

fn pattern(seed: u32, length: usize) -> Vec<u8> {
    (0..length as u32)
        .map(|index| (index.wrapping_add(seed << 20).wrapping_mul(0x9e37_79b1) >> 24) as u8)
        .collect()
}

#[test]
fn what_programs_send_each_other_keeps_its_form() {
    let gid: emu_verbs::Gid = "127.0.0.1".parse().unwrap();
    let endpoint = emu_verbs::Endpoint::new(gid, emu_verbs::Qpn::new(17), emu_verbs::Psn::new(5));
    let place = emu_verbs::RemoteAddress { address: 4096, rkey: emu_verbs::Rkey(9) };
    let text = r#"[{"gid":[0,0,0,0,0,0,0,0,0,0,255,255,127,0,0,1],"qpn":17,"psn":5},{"address":4096,"rkey":9}]"#;
    assert_eq!(serde_json::to_string(&(endpoint, place)).unwrap(), text);
    assert_eq!(serde_json::from_str(text).ok(), Some((endpoint, place)));
    assert_eq!(gid.to_string().parse(), Ok(gid));
}

#[test]
fn a_programs_own_io_error_is_not_taken_for_the_devices() {
    let own = std::io::Error::from(std::io::ErrorKind::NotConnected);
    assert!(matches!(own.into(), emu_verbs::Error::Io(_)));
}
