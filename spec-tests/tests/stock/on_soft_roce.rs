//! Runs the project's C programs on Linux's Soft-RoCE, to show that what they expect of the device is
//! what Linux does. Needs root.
//!
//! `programs/not-on-soft-roce.tsv` has the cases that cannot run there, each with its reason. The other
//! programs are about the emulator itself: its ports' controls, its limits, and its processes.

use std::time::Duration;

use spec_tests::harness::{AS_NOBODY, Guest, Lab};

const LEFT_OUT: &str = include_str!("../../programs/not-on-soft-roce.tsv");
/// rxe's provider in rdma-core 44 mishandles SGE lists and fences under `ibv_wr_*`, so these use release 65.
const FLAGS: &str = "-DON_SOFT_ROCE=1 -DGID_INDEX=1 -DMAX_INLINE=512 -libverbs -lrdmacm";
/// Each program, with the arguments that come before a case.
const PROGRAMS: [(&str, &str); 6] = [
    ("buffers", ""),
    ("bytes", ""),
    ("errors", ""),
    ("mistakes", "--fixed"),
    ("objects", ""),
    ("pinning", ""),
];

/// Paths from the guest's link-local, IPv4 and IPv6 GIDs, and what the tests in `addresses` expect of their kind.
const PATHS: [(&str, &str); 12] = [
    ("0 ::", "ENETUNREACH"),
    ("0 ::ffff:10.77.0.2", "EINVAL"),
    ("1 ::", "EINVAL"),
    ("1 ::ffff:0.0.0.0", "ENODEV"),
    ("1 fd77::2", "EINVAL"),
    ("1 ::ffff:10.77.0.2", "64 hops"),
    ("1 ::ffff:239.1.1.1", "3 hops"),
    ("1 ::ffff:10.77.0.9", "ETIMEDOUT"),
    ("1 ::ffff:10.80.0.1", "ETIMEDOUT"),
    ("2 fd80::1", "ENETUNREACH"),
    ("3 ::ffff:10.77.0.2", "ENODATA"),
    ("reply", "datagram 64 hops, reply 64 hops"),
];

fn left_out(program: &str) -> Vec<&'static str> {
    let rows = LEFT_OUT.lines().map(|line| match *line.split('\t').collect::<Vec<_>>() {
        [program, case, reason] if !reason.is_empty() => (program, case),
        _ => panic!("give a program, a case and a reason: {line}"),
    });
    rows.filter(|row| row.0 == program).map(|row| row.1).collect()
}

/// `spec-tests/run` leaves it out by this name, where that release cannot be had.
mod with_rdma_core_65 {
    use super::*;

    #[test]
    fn every_case_passes_but_for_those_listed() {
        let mut lab = Lab::new().with_deadline(Duration::from_secs(600));
        for program in PROGRAMS.map(|(program, _)| program).into_iter().chain(["addresses"]) {
            lab = lab.with_c_program_for_65(program, FLAGS);
        }
        let cases = PROGRAMS.map(|(program, _)| {
            let listed = lab.spawn_shell(&format!("{program} --list")).wait().success().stdout;
            let (left_out, all) = (left_out(program), listed.lines().collect::<Vec<_>>());
            for case in &left_out {
                assert!(all.contains(case), "{program} has no case {case}");
            }
            all.into_iter().filter(|case| !left_out.contains(case)).collect::<Vec<_>>().join(" ")
        });

        lab.spawn_shell("chmod 755 .").wait().success();
        let (mut guest, _lab) = Guest::boot(lab);
        // The cases send datagrams of 4,096 bytes, and rxe logs each refusal on the console.
        guest.run("ip link set eth0 mtu 9000 && dmesg -n 1");
        for ((program, arguments), cases) in PROGRAMS.into_iter().zip(cases) {
            let command = match program {
                // Its cases lower limits for good, so each needs a process.
                "pinning" => format!("xargs -n 1 {program} <<<'{cases}'"),
                _ => format!("{program} {arguments} {cases}"),
            };
            let shown = guest.run(&format!("{AS_NOBODY} {command}"));
            assert_eq!(shown.matches("ok ").count(), cases.split(' ').count(), "{shown}");
        }
        for (path, result) in PATHS {
            let shown = guest.run(&format!("addresses {path}"));
            assert!(shown.contains(result), "{path}: {shown}");
        }
    }
}
