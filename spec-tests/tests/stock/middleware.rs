//! UCX, fio and Open MPI. libfabric needs real addresses between runs, so it is among the namespace tests.

use spec_tests::harness::{CM_LISTENS, Hosts, Lab, free_port};

/// What makes Debian's Open MPI use UCX, and UCX use nothing but verbs between ranks.
pub const MPIRUN: &str =
    "mpirun --oversubscribe -np 8 --mca pml ucx --mca btl self -x UCX_TLS=rc_verbs,ud_verbs,self";

fn ucx(lab: &Lab, hosts: Hosts, environment: &str, flags: &str, packets: u64) {
    let port = free_port();
    let command = format!("{environment} ucx_perftest -p {port}");
    let output = lab.duet(
        hosts,
        (&command, &format!("listening {port}")),
        &format!("{command} 127.0.0.1 -w 10 {flags}"),
    );
    assert!(lab.counter("port_xmit_packets") >= packets, "{output}");
    assert!(!output.prints("Final:").stdout.contains("ERROR"));
}

#[test]
fn ucx_perftest_over_rc_and_ud() {
    let lab = Lab::new();
    for hosts in [Hosts::One, Hosts::Two] {
        for transport in ["rc_verbs", "ud_verbs"] {
            ucx(&lab, hosts, "", &format!("-t am_lat -x {transport} -d emu0:1 -n 500"), 500);
        }
        ucx(&lab, hosts, "", "-t put_bw -x rc_verbs -d emu0:1 -D zcopy -s 65536 -n 100", 1600);
        for transports in ["UCX_TLS=rc_verbs,ud_verbs", "UCX_TLS=ud_verbs"] {
            ucx(&lab, hosts, transports, "-t tag_bw -s 65536 -n 100", 800);
        }
    }
}

/// It polls, arms and sleeps, and counts on an event for a completion that came in between.
#[test]
fn event_driven_ucx() {
    let flags = "-t tag_lat -n 2000 -E sleep";
    ucx(&Lab::new(), Hosts::One, "UCX_TLS=rc_verbs,ud_verbs", flags, 2000);
}

#[test]
fn fio() {
    let lab = Lab::new().quiet();
    let job = "fio --name=job --ioengine=rdma --port=8998 --bs=64k --size=4m";
    // fio allows no RNR retry, so its server must have every receive posted.
    for (hosts, verb) in [(Hosts::One, "send"), (Hosts::Two, "write"), (Hosts::Two, "read")] {
        let client = format!("{job} --rw=write --hostname=$SERVER --verb={verb}");
        lab.duet(hosts, (&format!("{job} --rw=read --iodepth=64"), CM_LISTENS), &client)
            .prints("err= 0")
            .prints("io=4096KiB");
        assert!(lab.counter("tx_bytes") + lab.counter("rx_bytes") > 4 << 20);
    }
}

#[test]
fn open_mpi_with_eight_ranks() {
    let lab = Lab::new().with_mpi_program("collectives").with_run_flags("--stats run.json");
    lab.run(&format!("{MPIRUN} collectives")).prints("8 ranks verified");
    // The largest alltoall alone moves this much.
    assert!(lab.counter("rx_bytes") > 8 * 7 * (8 << 16));
}

mod ucx_1_22 {
    use super::*;

    /// It asks `NETLINK_RDMA` about each device.
    #[test]
    fn finds_the_device_with_no_error_and_carries_messages() {
        let prefix = std::env::var("UCX_1_22").expect("spec-tests/run sets UCX_1_22");
        let lab = Lab::new();
        let output = lab.run(&format!("{prefix}/bin/ucx_info -d")).prints("Transport: rc_verbs");
        assert!(!format!("{output}").contains("ERROR"), "{output}");
        let environment = format!("PATH={prefix}/bin UCX_TLS=rc_verbs,ud_verbs");
        ucx(&lab, Hosts::One, &environment, "-t tag_bw -s 65536 -n 100", 800);
    }
}
