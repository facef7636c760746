//! Stock programs under each profile.

use spec_tests::harness::{Hosts, Lab, free_port};

fn lab(profile: &str) -> Lab {
    Lab::new().with_run_flags(&format!("--profile {profile}"))
}

#[test]
fn programs_with_no_gid_pass_under_infiniband() {
    let lab = lab("infiniband");
    for service in ["rc", "uc", "ud", "srq"] {
        lab.pair(Hosts::One, &format!("ibv_{service}_pingpong")).prints("1000 iters in");
    }
    lab.pair(Hosts::One, "ibv_ud_pingpong -g 0").prints("1000 iters in");
    lab.pair(Hosts::One, "ib_send_lat -c UD -n 100").prints("Link type : IB");
}

#[test]
fn each_vendors_own_gid_index_reaches_another_host() {
    for (profile, index) in [("ionic", 1), ("mlx5", 3), ("rxe", 1)] {
        let lab = lab(profile);
        lab.pair(Hosts::Two, &format!("ibv_rc_pingpong -g {index}")).prints("1000 iters in");
        lab.pair(Hosts::One, "ibv_rc_pingpong -g 0").prints("GID fe80::").prints("1000 iters in");
        lab.pair(Hosts::Two, "ib_read_bw -n 100");
    }
}

#[test]
fn mlx5_offers_no_vendor_id_to_act_on() {
    lab("mlx5")
        .run("ibv_devinfo -v")
        .prints("hca_id: emu0")
        .prints("vendor_id: 0x2454d")
        .prints("max_sge: 30 ");
}

#[test]
fn each_vendor_advertises_its_own_atomics_and_capabilities() {
    for (profile, atomics, flags) in [
        ("default", "ATOMIC_GLOB", "0x01323c96"),
        ("ionic", "ATOMIC_GLOB", "0x01220000"),
        ("mlx5", "ATOMIC_HCA", "0x01321c26"),
        ("rxe", "ATOMIC_HCA", "0x01223c76"),
    ] {
        let shown = lab(profile).run("ibv_devinfo -v").prints(&format!("atomic_cap: {atomics}"));
        shown.prints(&format!("device_cap_flags: {flags}"));
    }
}

/// Runs a perftest pair that must fail, and returns what it says on standard error.
fn refused(profile: &str, command: &str) -> String {
    let port = free_port();
    let script = format!("{command} -p {port} & listening {port}; {command} -p {port} 127.0.0.1");
    let output = lab(profile).spawn_script(&script).wait();
    assert!(!output.status.unwrap().success(), "{output}");
    output.stderr
}

#[test]
fn an_inline_size_that_passes_by_default_is_refused_by_name_under_a_vendor() {
    lab("default").with_c_program("ports").run("ports a_short_flap_loses_nothing");
    let said =
        lab("rxe").with_c_program("ports").spawn("ports a_short_flap_loses_nothing").wait().stderr;
    let limit =
        "max_inline_data is 1024, but the device's max_inline_data is 512 under the rxe profile";
    assert!(said.contains(limit), "{said}");
}

#[test]
fn ionics_read_budget_is_shared_by_processes() {
    lab("ionic").pair(Hosts::One, "ib_read_lat -o 8 -n 10");
    let said = refused("ionic", "ib_read_bw -o 9 -n 10");
    assert!(said.contains("of the device's max_res_rd_atomic, 16, are left"), "{said}");
}
