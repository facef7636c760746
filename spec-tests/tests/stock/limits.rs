//! Each figure of `docs/limits.md` works from C or the command line, and one more is refused by name.

use std::fs;

use spec_tests::harness::{Lab, Output};
use spec_tests::manual::{figure, most};

fn lab() -> Lab {
    Lab::new().with_c_program("limits")
}

/// `#` in the message stands for the limit.
#[track_caller]
fn reach(lab: &Lab, case: &str, most: usize, errno: &str, message: &str) {
    let output = lab.spawn(&format!("limits {case} {most}")).wait().success();
    output.prints(errno).says(&[errno, &message.replace('#', &most.to_string())]);
}

#[test]
fn a_size_works_up_to_its_limit() {
    let lab = lab();
    for (name, case, message) in [
        ("Requests in a QP's queue", "send_depth", "max_qp_wr is # "),
        ("Requests in a QP's queue", "receive_depth", "max_qp_wr is # "),
        ("Requests in an SRQ", "srq_depth", "max_srq_wr is # "),
        ("SGEs in a QP's request", "send_sges", "max_sge is # "),
        ("SGEs in a QP's request", "receive_sges", "max_sge is # "),
        ("SGEs in a QP's request", "posted_sges", "created with max_recv_sge #\n"),
        ("SGEs in an SRQ's request", "srq_sges", "max_srq_sge is # "),
        ("Inline bytes", "inline_data", "max_inline_data is # "),
        ("CQ entries", "cq_entries", "max_cqe is # "),
        ("Completion vectors", "vectors", "num_comp_vectors is #\n"),
        ("Entries in a GID table", "gids", "the GID index is #, but must be"),
        ("Device memory", "device_memory", "max_dm_size is # "),
        (
            "READs and atomics outstanding on a QP, each way",
            "fetches",
            "to #, the device's max_qp_rd_atom",
        ),
        ("Private bytes in an RC request", "rc_connect", "at most # bytes of private data"),
        ("Private bytes in an RC acceptance", "rc_accept", "at most # bytes of private data"),
        ("Private bytes in an RC rejection", "rc_reject", "at most # bytes of private data"),
        ("Private bytes in a UD request", "ud_connect", "at most # bytes of private data"),
        ("Private bytes in a UD answer", "ud_accept", "at most # bytes of private data"),
        ("Private bytes in a UD answer", "ud_reject", "at most # bytes of private data"),
    ] {
        reach(&lab, case, most(name), "EINVAL", message);
    }
    let bytes = most("Bytes in a MAD");
    let output = lab.spawn(&format!("limits mad {bytes}")).wait().success();
    output.prints("EINVAL").says(&[&format!("a MAD has at most {bytes} bytes")]);
}

#[test]
fn a_count_works_up_to_its_limit() {
    let lab = lab();
    for (name, case, message) in [
        ("QPs", "qps", "# queue pairs, the device's max_qp"),
        ("CQs", "cqs", "# completion queues, the device's max_cq"),
        ("SRQs", "srqs", "# shared receive queues, the device's max_srq"),
        ("PDs", "domains", "# protection domains, the device's max_pd"),
        ("Multicast groups", "groups", "room for # groups"),
        ("QPs in a multicast group", "group_members", " # QPs in each"),
        ("QPs in all multicast groups", "memberships", " # in all"),
        ("Agents on an open umad file", "agents", "at most # agents"),
    ] {
        reach(&lab, case, most(name), "ENOMEM", message);
    }
    // The depth of the common endpoint.
    reach(&lab, "posted_sends", 64, "ENOMEM", "full, at its max_send_wr of #:");
    reach(&lab, "posted_receives", 64, "ENOMEM", "full: it was made for # requests");
}

/// Making a million of each would take seconds, so the refusal is met at a lower limit.
#[test]
fn the_largest_counts_are_reported_and_enforced() {
    let mut lab = lab();
    let mut described = lab.run("ibv_devinfo -v");
    for (name, case, limit) in [
        ("Memory regions", "regions", "max_mr"),
        ("Memory windows", "windows", "max_mw"),
        ("Address handles", "handles", "max_ah"),
    ] {
        described = described.prints(&format!("{limit}: {} ", most(name)));
        fs::write(lab.path("low.toml"), format!("overrides.{limit} = 300")).unwrap();
        lab = lab.with_run_flags("--config low.toml");
        let message = format!("# {}, the device's {limit}", name.to_lowercase());
        reach(&lab, case, 300, "ENOMEM", &message);
    }
}

#[track_caller]
fn refused(output: Output, message: &str) {
    assert_eq!(output.says(&[message]).status.unwrap().code(), Some(2));
}

#[test]
fn a_flag_works_up_to_its_limit() {
    let lab = Lab::new();
    for (name, arguments, called) in [
        ("Devices", "--devices $n --ports 2 true", "devices"),
        ("Ports on a device", "--ports $n true", "ports"),
        ("P_Keys on a port", "--pkeys $(seq -s, $n) true", "P_Keys"),
        ("Fault rules", "$(seq -f --fault=drop,nth=%g $n) true", "fault rules"),
        ("Fault rules", "--fault drop rdma-emu fault $(seq -f drop,nth=%g 2 $n)", "fault rules"),
        ("`--socket-buffer`", "--socket-buffer $n true", "socket buffer"),
        ("`--timeout-scale`", "--timeout-scale $n true", "timeout scale"),
    ] {
        let run = |n| lab.spawn_shell(&format!("n={n}; rdma-emu run {arguments}")).wait();
        let most = most(name);
        run(most).clean();
        refused(
            run(most + 1).says(&[&format!("{called} is {}", most + 1)]),
            &format!(" to {most}\n"),
        );
    }
}

#[test]
fn a_configuration_is_read_up_to_its_limit() {
    let (lab, name) = (Lab::new().with_run_flags("--config long.toml"), "Configuration file");
    let run = |length| {
        fs::write(lab.path("long.toml"), "#".repeat(length)).unwrap();
        lab.spawn("true").wait()
    };
    run(most(name)).clean();
    refused(run(most(name) + 1), &format!("at most {}", figure(name)));
}

#[test]
fn the_peers_line_is_read_up_to_its_limit() {
    let (lab, name) = (Lab::new(), "The peer's line to `serve`");
    let run = |length: usize| {
        let card = r#"{"address":"127.0.0.3","qps":[{"qpn":17}]}"#;
        fs::write(lab.path("line"), " ".repeat(length - card.len() - 1) + card + "\n").unwrap();
        let serve = "rdma-emu serve lost-packet --addr 127.0.0.2 --wait 1ms <line";
        lab.spawn_shell(&format!("unshare -Urn sh -c 'ip link set lo up && {serve}'")).wait()
    };
    run(most(name)).prints("\"passed\":false");
    refused(run(most(name) + 1), &format!("over the limit of {}", figure(name)));
}

#[test]
fn a_process_that_runs_out_of_files_or_memory_is_told_its_limit() {
    let lab = lab();
    let output = lab.spawn_script("ulimit -n 50; limits contexts").wait().success();
    output.prints("EMFILE").says(&["this process is at its limit of 50 open files"]);
    let output = lab.spawn_script("ulimit -v 4000000; limits largest_cqs").wait().success();
    output.prints("ENOMEM").says(&["no memory for a queue", "`ulimit -v` is 4000000"]);
}

#[test]
fn a_host_that_runs_out_of_files_says_so_and_recovers() {
    let script = "prlimit --pid $PPID --nofile=50; limits contexts; eventually 'limits vectors 2'";
    let lab = lab();
    let output = lab.spawn_script(script).wait().success();
    output.prints("EMFILE").says(&["the host is at its limit of 50 open files"]);
}
