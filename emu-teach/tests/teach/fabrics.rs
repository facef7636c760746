//! What holds on any topology, through the Rust API and with real memory.

use std::time::Duration;

use emu_verbs::{
    Access, Cable, ConnectOptions, Counter, Ecn, Mtu, NodeId, Pfc, QpInit, QueueReport,
    SendRequest, Service, Simulation, Status, SwitchSettings, Topology,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const MOST_RATE: u64 = 100_000_000_000;
const MOST_DELAY: u64 = 2000;
/// A round trip of the worst link, and a few packets.
const ENOUGH_HEADROOM: u64 = 2 * MOST_DELAY * MOST_RATE / 8_000_000_000 + 4 * 1200;

#[derive(Clone, Debug)]
struct Plan {
    /// Each switch after the first, with the earlier one that it hangs on.
    tree: Vec<(Index, Cable)>,
    extra_links: Vec<(Index, Index, Cable)>,
    hosts: Vec<(Index, Cable)>,
    /// From, to, bytes, priority, and whether it is a READ.
    flows: Vec<(Index, Index, usize, u8, bool)>,
    is_lossless: bool,
    marks: bool,
    seed: u64,
}

fn plans() -> impl Strategy<Value = Plan> {
    let cable = || {
        let rates = select(&[10_000_000_000, 25_000_000_000, MOST_RATE][..]);
        (rates, 0..=MOST_DELAY)
            .prop_map(|(rate, delay)| Cable::new(rate, Duration::from_nanos(delay)))
    };
    let (list, index) = (prop::collection::vec, any::<Index>);
    let flow = (index(), index(), 1..150_000usize, 0..3u8, prop::bool::weighted(0.2));
    let parts = (
        list((index(), cable()), 0..6),
        prop::collection::vec((index(), index(), cable()), 0..5),
        list((index(), cable()), 2..8),
        prop::collection::vec(flow, 1..12),
        any::<(bool, bool, u64)>(),
    );
    parts.prop_map(|(tree, extra_links, hosts, flows, (is_lossless, marks, seed))| Plan {
        tree,
        extra_links,
        hosts,
        flows,
        is_lossless,
        marks,
        seed,
    })
}

impl Plan {
    fn topology(&self) -> Topology {
        let (mut settings, mut pfc, mut ecn) =
            (SwitchSettings::default(), Pfc::default(), Ecn::default());
        (pfc.xoff, pfc.xon, pfc.headroom, ecn.min, ecn.max) =
            (8000, 4000, ENOUGH_HEADROOM, 2000, 30_000);
        (settings.buffer, settings.pfc, settings.ecn) =
            (40_000, self.is_lossless.then_some(pfc), self.marks.then_some(ecn));
        let mut topology = Topology::default();
        let mut switches = vec![topology.switch("s0", settings)];
        for (parent, cable) in &self.tree {
            let switch = topology.switch(format!("s{}", switches.len()), settings);
            topology.link(*parent.get(&switches), switch, *cable);
            switches.push(switch);
        }
        for (first, second, cable) in self
            .extra_links
            .iter()
            .filter(|(first, second, _)| first.get(&switches) != second.get(&switches))
        {
            topology.link(*first.get(&switches), *second.get(&switches), *cable);
        }
        for (number, (switch, cable)) in self.hosts.iter().enumerate() {
            let host = topology.host(format!("h{number}"));
            topology.link(host, *switch.get(&switches), *cable);
        }
        topology
    }

    /// Runs it until nothing is left to happen, and checks the data and the counts. Returns its capture and queues.
    fn run(&self) -> (Vec<u8>, Vec<QueueReport>) {
        let topology = self.topology();
        let simulation =
            Simulation::builder().seed(self.seed).capture().topology(&topology).unwrap().start();
        let hosts: Vec<_> =
            self.hosts.iter().map(|_| simulation.add_host().unwrap().open(0).unwrap()).collect();
        let mut flows = Vec::new();
        for (number, &(from, to, bytes, priority, is_read)) in self.flows.iter().enumerate() {
            let from = from.index(hosts.len());
            let ends = [from, (from + 1 + to.index(hosts.len() - 1)) % hosts.len()].map(|host| {
                let (pd, cq) = (hosts[host].alloc_pd().unwrap(), hosts[host].create_cq(1).unwrap());
                (
                    pd.create_qp(&QpInit::new(Service::Rc, &cq)).unwrap(),
                    pd.register(bytes, Access::FULL).unwrap(),
                    cq,
                )
            });
            let mut options = ConnectOptions::default().path_mtu(Mtu::Mtu1024).timeout(12);
            options.traffic_class = priority << 5;
            [0, 1].into_iter().for_each(|end| {
                ends[end].0.connect_with(&ends[1 - end].0.endpoint(), &options).unwrap()
            });
            let data: Vec<_> = (0..bytes).map(|at| (at % 251 + number) as u8).collect();
            ends[usize::from(is_read)].1.write(0, &data).unwrap();
            let (far, near) = (ends[1].1.remote(0), [ends[0].1.sge(..)]);
            let request =
                if is_read { SendRequest::read(1, far) } else { SendRequest::write(1, far) };
            ends[0].0.post_send(&request.sges(&near)).unwrap();
            flows.push((ends, data));
        }
        simulation.run_for(Duration::from_secs(60));

        let queues = simulation.queues();
        let sum = |is_meant: &dyn Fn(&QueueReport) -> bool, count: fn(&QueueReport) -> u64| {
            queues.iter().filter(|queue| is_meant(queue)).map(count).sum::<u64>()
        };
        let arrived = |node: NodeId| {
            sum(&|queue| queue.to == node, |queue| queue.counters.packets - queue.counters.waiting)
        };
        for switch in topology.nodes().filter(|&node| topology.settings(node).is_some()) {
            assert_eq!(
                arrived(switch),
                sum(&|queue| queue.from == switch, |queue| queue.counters.packets
                    + queue.counters.drops)
            );
        }
        for (node, host) in topology.hosts().zip(&hosts) {
            let counters = host.device().counters();
            assert_eq!(arrived(node), counters[Counter::PacketsReceived]);
            assert_eq!(
                sum(&|queue| queue.from == node, |queue| queue.counters.packets),
                counters[Counter::PacketsSent]
            );
        }
        assert!(!self.is_lossless || sum(&|_| true, |queue| queue.counters.drops) == 0);
        assert_eq!(
            simulation.deadlock().is_some(),
            sum(&|_| true, |queue| queue.counters.waiting) > 0
        );
        for (ends, data) in flows.iter().filter(|_| simulation.deadlock().is_none()) {
            assert_eq!(ends[0].2.wait(Duration::ZERO).unwrap().status(), Status::Success);
            assert!(ends.iter().all(|end| end.1.to_vec(..).unwrap() == *data));
        }
        let mut capture = Vec::new();
        simulation.write_capture(&mut capture).unwrap();
        (capture, queues)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn packets_are_conserved_data_arrives_whole_and_a_seed_gives_one_run(plan in plans()) {
        prop_assert!(plan.run() == plan.run());
    }
}
