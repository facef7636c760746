//! Correct programs pass under `--check` and under `--chaos`.

use spec_tests::harness::{CM_LISTENS, Hosts, Lab};

use crate::middleware::MPIRUN;

const MODES: [&str; 3] = ["--check", "--chaos", "--check --chaos"];

#[test]
fn the_pingpongs() {
    let mut lab = Lab::new();
    for mode in MODES {
        lab = lab.with_run_flags(mode);
        for program in
            ["rc_pingpong", "rc_pingpong -e", "uc_pingpong", "ud_pingpong", "srq_pingpong"]
        {
            lab.pair(Hosts::One, &format!("ibv_{program} -g 0")).prints("1000 iters in");
        }
    }
}

#[test]
fn rping_and_rstream() {
    let mut lab = Lab::new();
    for mode in MODES {
        lab = lab.with_run_flags(mode);
        // rping's client takes a reply to free its send slot. Its 16 slots outlast 7 pings of 2 sends.
        lab.duet(Hosts::One, ("rping -s -V -C 7", CM_LISTENS), "rping -c -a $SERVER -V -v -C 7")
            .prints("rdma-ping-6");
        let rstream = "rstream -T verify -S 65536 -C 20 -I 3";
        lab.duet(Hosts::One, (rstream, CM_LISTENS), &format!("{rstream} -s $SERVER"))
            .prints("custom");
    }
}

#[test]
fn open_mpi() {
    let mut lab = Lab::new().with_mpi_program("collectives");
    for mode in MODES {
        lab = lab.with_run_flags(mode);
        lab.run(&format!("{MPIRUN} collectives")).prints("8 ranks verified");
    }
}

/// UCX's UD transport reuses a buffer once its peer has acknowledged it, whatever it has polled.
#[test]
fn ucx_over_ud() {
    let lab = Lab::new().with_mpi_program("collectives").with_run_flags("--check --no-check leaks");
    let mpirun = MPIRUN.replace("rc_verbs,", "");
    lab.run(&format!("{mpirun} collectives")).prints("8 ranks verified");
}

/// It posts a buffer again while it is in flight, but the bytes stay as they are.
#[test]
fn perftest() {
    let lab = Lab::new().with_run_flags("--check --no-check leaks");
    for program in ["ib_write_lat -I 0", "ib_send_bw -b", "ib_read_bw"] {
        lab.pair(Hosts::One, &format!("{program} -n 200")).prints("#iterations");
    }
}
