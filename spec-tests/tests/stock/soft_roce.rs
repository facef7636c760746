//! Linux's Soft-RoCE as the peer, in QEMU. Needs root.

use std::time::Duration;

use spec_tests::harness::{AS_NOBODY, CM_LISTENS, Guest, Lab};

use crate::conform::ids;

/// The addresses of both sides, and the guest's GID index for its own.
#[derive(Clone, Copy)]
struct Network {
    ours: &'static str,
    theirs: &'static str,
    gid: u8,
}

const IPV4: Network = Network { ours: "10.77.0.1", theirs: "10.77.0.2", gid: 1 };
const IPV6: Network = Network { ours: "fd77::1", theirs: "fd77::2", gid: 2 };

/// Each of its commands may have `$GID`, `$OWN` and `$SERVER`.
struct Pair {
    server: String,
    client: String,
    /// Shell conditions for the server to be ready: here, and in the guest.
    ready: [&'static str; 2],
    /// What the client must print.
    proof: &'static str,
}

impl Pair {
    fn over_tcp(command: &str, proof: &'static str) -> Self {
        let ready = ["ss -Hltn | grep -q ."; 2];
        Self { server: command.into(), client: format!("{command} $SERVER"), ready, proof }
    }

    fn over_cm(server: &str, client: &str, proof: &'static str) -> Self {
        let ready = [CM_LISTENS, "rdma resource show cm_id | grep -q LISTEN"];
        Self { server: server.into(), client: client.into(), ready, proof }
    }

    fn rping() -> Self {
        Self::over_cm(
            "rping -s -a $OWN -V -S 3000 -C 20",
            "rping -c -a $SERVER -V -v -S 3000 -C 20",
            "rdma-ping-19",
        )
    }
}

struct Bench {
    guest: Guest,
    lab: Option<Lab>,
}

impl Bench {
    fn boot() -> Self {
        let (guest, lab) = Guest::boot(Lab::new().with_deadline(Duration::from_secs(400)));
        Self { guest, lab: Some(lab.with_deadline(Duration::from_secs(90))) }
    }

    /// Runs a pair with each side as the server in turn. Linux does not resend the DREQ of a
    /// program that has ended, so under `faults` a server may never end.
    fn each_way(&mut self, network: Network, faults: &str, pair: &Pair) {
        let Network { ours, theirs, gid } = network;
        let lab = self.lab.take().unwrap().with_run_flags(&format!("--addr {ours} {faults}"));
        let (here, there) = (
            format!("GID=0 OWN={ours} SERVER={theirs}"),
            format!("GID={gid} OWN={theirs} SERVER={ours}"),
        );
        let check_counters = || {
            assert!(
                lab.counter("port_rcv_packets") >= 10 && lab.counter("port_xmit_packets") >= 10
            );
            assert_eq!(lab.counter("rx_icrc_encapsulated") + lab.counter("port_rcv_errors"), 0);
            assert_eq!(lab.counter("injected_faults") > 0, !faults.is_empty());
        };
        let (report, end) = (
            "rdma-emu status --json >run.json",
            if faults.is_empty() { "wait $!" } else { "kill $! 2>/dev/null || true" },
        );

        self.guest.run(&format!(
            "{there}; {} & until {}; do sleep 0.1; done",
            pair.server, pair.ready[1]
        ));
        lab.script(&format!("{here}; {}; {report}", pair.client)).prints(pair.proof);
        self.guest.run(end);
        check_counters();

        let mut server = lab.spawn_script(&format!(
            "{here}; {} & eventually '{}'; echo READY; read -r _; {end}; {report}",
            pair.server, pair.ready[0]
        ));
        server.wait_until("our server", |output| output.stdout.contains("READY"));
        assert!(self.guest.run(&format!("timeout 80 {}", pair.client)).contains(pair.proof));
        server.send_line("");
        server.wait().clean();
        check_counters();
        self.lab = Some(lab);
    }
}

#[test]
fn pingpongs_and_perftest() {
    let mut bench = Bench::boot();
    for service in ["rc", "uc", "ud -s 1000"] {
        let (name, flags) = service.split_at(2);
        bench.each_way(
            IPV4,
            "",
            &Pair::over_tcp(&format!("ibv_{name}_pingpong{flags} -g $GID -n 50 -c"), "50 iters in"),
        );
    }
    for operation in ["send", "write", "read", "atomic"] {
        bench.each_way(
            IPV4,
            "",
            &Pair::over_tcp(&format!("ib_{operation}_bw -F -x $GID -n 20 -t 4"), "BW average"),
        );
    }
}

/// Each failure is one of Soft-RoCE's, which `docs/conform.md` explains in its table.
#[test]
fn the_conformance_suite_finds_just_the_failures_that_the_manual_lists() {
    let (mut guest, lab) = Guest::boot(Lab::new().with_deadline(Duration::from_secs(400)));
    guest.run("busybox nc -ll -p 7000 -e rdma-emu agent --device rxe0 --gid 1 & until ss -Hltn | grep -q .; do sleep 0.1; done");
    let conform = format!(
        "{AS_NOBODY} rdma-emu conform --json report.json --timeout-scale 1.5 --agent \"busybox nc 10.77.0.2 7000\""
    );
    let output = lab.spawn_shell(&guest.beside(&conform)).wait().exits(1);
    let report = lab.json("report.json");

    let page = include_str!("../../../docs/conform.md");
    let table =
        page.split("## Soft-RoCE").nth(1).unwrap().lines().filter(|line| line.starts_with("| `"));
    let mut listed: Vec<_> = table
        .flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2))
        .collect();
    let mut found = [ids(&report, "fail"), ids(&report, "advice")].concat();
    listed.sort_unstable();
    found.sort_unstable();
    assert!(found == listed && ids(&report, "not-judged").is_empty(), "{output}");
    let [passed, failed] = ["pass", "fail"].map(|result| ids(&report, result).len());
    assert!(page.contains(&format!("passes {passed} rules. It fails {failed},")), "{output}");
}

#[test]
fn connection_managers() {
    let mut bench = Bench::boot();
    bench.each_way(IPV4, "", &Pair::rping());
    bench.each_way(IPV6, "", &Pair::rping());
    bench.each_way(IPV4, "", &Pair::over_cm("udaddy", "udaddy -s $SERVER", "return status 0"));
    bench.guest.run("tc qdisc add dev eth0 root netem loss 5%");
    bench.each_way(IPV4, "--fault drop=5% --fault drop,op=cm,nth=1 --seed 1", &Pair::rping());
}
