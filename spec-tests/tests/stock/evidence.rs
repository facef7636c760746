//! Captures and counters of runs that end badly.

use std::fs;

use spec_tests::harness::Lab;

fn lab() -> Lab {
    Lab::new().with_c_program("runtime")
}

/// The count of packets that tshark reads, with no complaint.
fn packets(lab: &Lab, file: &str) -> u64 {
    let output = lab.spawn_shell(&format!("tshark -n -r {file}")).wait().success();
    output.stdout.lines().count() as u64
}

#[test]
fn a_hung_run_that_is_killed_leaves_its_capture_and_its_counters() {
    let lab = lab().with_run_flags("--pcap out/run.pcapng --stats run.json");
    lab.spawn_shell("mkdir out").wait().success();
    let mut job = lab.spawn_script("runtime what_a_program_finds_by_name_works; sleep 1000");
    job.wait_until("the traffic", |output| output.stdout.contains("ok "));
    let stats = || fs::read_to_string(lab.path("run.json")).unwrap();
    let sent = || {
        serde_json::from_str::<serde_json::Value>(&stats())
            .map(|_| lab.counter("port_xmit_packets"))
    };
    job.wait_until("both files", |_| {
        sent().is_ok_and(|sent| sent > 0 && sent == packets(&lab, "out/run.pcapng"))
    });
    // This kills its whole process group.
    drop(job);
    assert_eq!(packets(&lab, "out/run.pcapng"), lab.counter("port_xmit_packets"));
    assert_eq!(fs::read_dir(lab.path("out")).unwrap().count(), 1);
}

#[test]
fn a_full_disk_keeps_the_packets_that_fitted() {
    let lab = lab();
    let script = "mkdir disk; mount -t tmpfs -o size=64k none disk
                  rdma-emu run --pcap disk/run.pcapng -- runtime threads_hand_work_over_through_completions
                  echo exit $?; cp disk/run.pcapng .";
    let output = lab.spawn_shell(&format!("unshare -Urm sh -c '{script}'")).wait();
    output.prints("ok threads").prints("exit 125").says(&["run.pcapng", "No space left"]);
    assert!(fs::metadata(lab.path("run.pcapng")).unwrap().len() > (64 - 5) << 10);
    assert!(packets(&lab, "run.pcapng") > 12);
}

#[test]
fn counters_follow_the_output_in_a_file_that_both_go_to() {
    let lab = Lab::new();
    lab.spawn_shell("rdma-emu run --stats /dev/stdout -- echo first > both").wait().success();
    let both = fs::read_to_string(lab.path("both")).unwrap();
    let stats: serde_json::Value = both.strip_prefix("first\n").expect(&both).parse().unwrap();
    assert_eq!(stats["format"], 1);
}
