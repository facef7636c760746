//! `rdma link del` and `rdma link add`.

use spec_tests::harness::{Guest, Lab};

/// What `programs/unplug` prints on Soft-RoCE.
const ON_LINUX: &str = include_str!("../../transcripts/unplug.txt");

fn transcript(profile: &str) -> String {
    let lab =
        Lab::new().with_c_program("unplug").quiet().with_run_flags(&format!("--profile {profile}"));
    lab.script("unplug $RDMA_EMU_ADDR lo").stdout
}

#[test]
fn the_rxe_profile_does_what_soft_roce_did() {
    assert_eq!(transcript("rxe"), ON_LINUX);
}

/// A NIC's driver lets Linux take the device from its contexts, where Soft-RoCE's waits for them.
#[test]
fn a_nic_differs_only_in_its_fatal_event_and_in_failing_verbs() {
    let of_a_nic = |line: &str| match line {
        "verbs events:" => format!("{line} local catastrophic error\n"),
        _ if line.starts_with("verbs ") && !line.contains("destroy") => {
            line.replace(": ok", ": EIO\n")
        }
        _ => format!("{line}\n"),
    };
    for profile in ["default", "mlx5"] {
        assert_eq!(transcript(profile), ON_LINUX.lines().map(of_a_nic).collect::<String>());
    }
}

#[test]
fn sysfs_and_the_tools_follow() {
    let script = "list() { echo $(for folder in /sys/class/infiniband /sys/class/infiniband_verbs /sys/class/infiniband_mad /dev/infiniband; do ls $folder; done) $(rdma dev | cut -d' ' -f1,2); }
                  list >/dev/null; rdma link del emu0; list; rdma-emu status | grep unplugged
                  rdma link add fresh type rxe netdev lo; list; ibv_devinfo -d fresh | grep PORT_";
    Lab::new()
        .with_run_flags("--devices 2")
        .script(script)
        .prints("emu1 abi_version uverbs1 abi_version umad1 rdma_cm umad1 uverbs1 1: emu1: emu0: unplugged")
        .prints("emu1 fresh abi_version uverbs0 uverbs1 abi_version umad0 umad1")
        .prints("2: fresh:")
        .prints("PORT_ACTIVE");
}

#[test]
fn work_is_not_flushed_and_a_sleeper_on_a_channel_is_woken() {
    let lab = Lab::new();
    let pair = |flags: &str| {
        format!(
            "ibv_rc_pingpong -g 0 -d emu0 -n 100000000 {flags} & listening 18515
             ibv_rc_pingpong -g 0 -d emu1 -n 100000000 -e localhost >/dev/null &
             eventually 'test $(rdma-emu status | grep -c \" RTS \") = 2'; rdma link del emu0; wait"
        )
    };
    let lab = lab.with_run_flags("--devices 2");
    // Its peer may have been waiting to receive, and then waits for ever.
    let mut sleeper = lab.spawn_script(&pair("-e"));
    sleeper
        .wait_until("the sleeper", |output| output.stderr.contains("Failed to get cq_event"))
        .says(&["emu0: the device was unplugged", "ibv_get_cq_event failed with EIO"]);

    drop(sleeper);

    // A poller that saw a flush would end at once.
    let poller = pair("").replace("wait", "rdma-emu status");
    lab.spawn_script(&poller).wait().success().prints("will complete nothing more");
}

/// `spec-tests/run` leaves it out by this name, where there can be no guest.
mod soft_roce {
    use super::*;

    #[test]
    fn still_prints_the_transcript() {
        let (mut guest, _lab) = Guest::boot(Lab::new().with_c_program("unplug"));
        let shown = guest
            .run("dmesg -n 1; unplug 10.77.0.2 eth0 >/mnt/shown; cat /mnt/shown")
            .replace('\r', "");
        assert!(shown.contains(ON_LINUX), "{shown}");
    }
}
