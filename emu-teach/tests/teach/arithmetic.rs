//! The simulator agrees with sums that need no simulator.

use crate::{column, results};

/// A packet in the middle of a WRITE at MTU 1024: as a UDP payload, as a frame, and with its preamble and gap.
const PAYLOAD: f64 = 1024.0 + 12.0 + 4.0;
const FRAME: f64 = PAYLOAD + 8.0 + 20.0 + 14.0 + 4.0;
const ON_LINK: f64 = FRAME + 8.0 + 12.0;

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 0.05, "{found} is not within 5% of {expected}");
}

#[test]
fn a_lone_flow_takes_its_bytes_time_and_a_round_trip() {
    for (topology, hosts, links) in [("star", 2, 2.0), ("dumbbell", 2, 3.0), ("fat-tree", 16, 6.0)]
    {
        for (packets, gbps, delay) in
            [(1, 10.0, 1000.0), (100, 100.0, 5000.0), (2000, 25.0, 200.0), (5000, 400.0, 50_000.0)]
        {
            let text = format!(
                "topology = '{topology}'\nhosts = {hosts}\nrate = '{gbps}Gbps'\ndelay = '{delay}ns'\n\
                 flow = [{{ from = 'h1', to = 'h{hosts}', bytes = {} }}]",
                packets * 1024
            );
            // Each switch stores the last packet before it forwards it.
            let expected =
                (f64::from(packets) + links - 1.0) * ON_LINK * 8.0 / gbps + 2.0 * links * delay;
            assert_near(column(&results(&text, &[]), "flows", "completion_ns")[0], expected);
        }
    }
    let direct = results("step = [{ do = 'write', bytes = '1MiB' }]", &["rate=10Gbps"]);
    assert_near(column(&direct, "flows", "completion_ns")[0], 1024.0 * PAYLOAD * 0.8 + 10_000.0);
}

#[test]
fn one_loss_costs_a_round_trip_of_packets() {
    let text = "requester.faults = ['drop,psn=100,nth=1']\nmemory = '4MiB'\nstep = [{ do = 'write', bytes = '4MiB' }]";
    for delay in [1000.0, 5000.0, 20_000.0, 100_000.0] {
        // The lost packet, the one that shows the gap, and those that leave while that and its NAK travel.
        let expected = 2.0 + 2.0 * delay / (PAYLOAD * 8.0 / 100.0);
        assert_near(
            column(&results(text, &[&format!("delay={delay}ns")]), "flows", "resent")[0],
            expected,
        );
    }
}

#[test]
fn flows_share_a_link_evenly() {
    for count in [2, 5, 16] {
        let star = format!("topology = 'star'\nhosts = {}\npfc = true\nxoff = '20kB'\n", count + 1);
        let steps: Vec<_> =
            (1..=count).map(|qp| format!("{{ qp = {qp}, do = 'write', bytes = '1MB' }}")).collect();
        let cases = [
            (format!("{star}flow = [{{ pattern = 'incast', bytes = '2MB' }}]"), ON_LINK),
            (
                format!(
                    "{star}flow = [{{ from = 'h1', to = 'h2..h{}', bytes = '2MB' }}]",
                    count + 1
                ),
                ON_LINK,
            ),
            (
                format!(
                    "delay = '1us'\nqp = [{}]\nstep = [{}]",
                    vec!["{}"; count].join(","),
                    steps.join(",")
                ),
                PAYLOAD,
            ),
        ];
        for (text, bytes) in cases {
            let goodputs = column(&results(&text, &[]), "flows", "goodput_bps");
            assert_eq!(goodputs.len(), count);
            goodputs
                .into_iter()
                .for_each(|goodput| assert_near(goodput, 100e9 * 1024.0 / bytes / count as f64));
        }
    }
}

#[test]
fn pfc_drops_with_less_headroom_than_a_round_trip() {
    // The receiver's link is so slow that nothing drains meanwhile.
    let text = "topology = 'star'\nhosts = 2\npfc = true\nuntil = '500us'\n\
                link = [{ between = ['h2', 's1'], rate = '10Mbps' }]\nflow = [{ from = 'h1', to = 'h2', bytes = '2MB' }]";
    for (gbps, delay) in [(100.0, 2000.0), (100.0, 10_000.0), (400.0, 1000.0)] {
        // What leaves while the pause travels and was on its way by then, and the packet that crossed xoff.
        let needed = (2.0 * delay * gbps / 8.0 / ON_LINK + 1.0) * FRAME;
        let drops = [0.95, 1.05].map(|share| {
            let changes = [
                format!("rate={gbps}Gbps"),
                format!("delay={delay}ns"),
                format!("headroom={:.0}", share * needed),
            ];
            column(&results(text, &changes.each_ref().map(String::as_str)), "queues", "drops")
                .iter()
                .sum::<f64>()
        });
        assert!(drops[0] > 0.0 && drops[1] == 0.0, "{drops:?} at {gbps} Gb/s and {delay} ns");
    }
}
