//! The device as ibverbs-utils shows it.

use std::net::Ipv4Addr;

use spec_tests::harness::{Lab, Output};

fn device_names(output: &Output) -> Vec<&str> {
    output.stdout.lines().skip(2).filter_map(|line| line.split_whitespace().next()).collect()
}

#[test]
fn commands_run_without_root() {
    let output = Lab::new().run("id -u");
    assert_ne!(output.stdout.trim().parse::<u32>().expect("a user ID"), 0);
}

#[test]
fn ibv_devices_lists_emu0_alone() {
    let output = Lab::new().run("ibv_devices");
    assert_eq!(device_names(&output), ["emu0"], "{output}");
    assert_eq!(output.stderr, "");
}

#[test]
fn more_devices_are_numbered_in_order() {
    let output = Lab::new().with_run_flags("--devices 3").run("ibv_devices");
    assert_eq!(device_names(&output), ["emu0", "emu1", "emu2"], "{output}");
}

#[test]
fn ibv_devinfo_shows_an_active_ethernet_port() {
    let output = Lab::new()
        .run("ibv_devinfo -v")
        .prints("hca_id: emu0 ")
        .prints("phys_port_cnt: 1 ")
        .prints("max_sge: 32 ")
        .prints("max_qp_rd_atom: 128 ")
        .prints("port: 1 state: PORT_ACTIVE")
        .prints("active_mtu: 4096")
        .prints("link_layer: Ethernet");
    assert_eq!(output.stderr, "");
}

#[test]
fn the_first_four_gids_hold_the_hosts_address() {
    let mut output = Lab::new().run("sh -c 'echo $RDMA_EMU_ADDR; ibv_devinfo -v'");
    let address: Option<Ipv4Addr> = output.stdout.lines().next().and_then(|line| line.parse().ok());
    let address = address.unwrap_or_else(|| panic!("RDMA_EMU_ADDR holds no address\n{output}"));
    assert!(address.is_loopback(), "{output}");
    for index in 0..4 {
        output = output.prints(&format!("GID[ {index}]: ::ffff:{address}, RoCE v2"));
    }
    assert_eq!(output.stdout.matches("GID[").count(), 4, "{output}");
}

#[test]
fn iproute2_lists_the_devices_and_their_ports() {
    let lab = Lab::new().with_run_flags("--devices 64 --ports 2");
    lab.script("rdma-emu port emu1:2 down; rdma dev; rdma link; rdma -j link show emu63/1")
        .prints("1: emu1: node_type ca fw")
        .prints("link emu1/1 state ACTIVE physical_state LINK_UP netdev lo link emu1/2 state DOWN")
        .prints(r#""ifname":"emu63","port":1,"state":"ACTIVE","physical_state":"LINK_UP","netdev":"lo""#);

    let script =
        "rdma link | sed \"s/ lid $(($(cat /sys/class/infiniband/emu0/ports/1/lid))) / lid OWN /\"";
    let lab = lab.with_run_flags("--profile infiniband");
    lab.script(script).prints("subnet_prefix fe80:0000:0000:0000 lid OWN");
}

#[test]
fn devices_take_the_names_that_they_are_given() {
    let lab = Lab::new();
    std::fs::write(
        lab.path("host.toml"),
        "[[device]]\nname = 'first'\n[[DEVICE]]\nNAME = \"rocep1S0\"\n[[device]]",
    )
    .unwrap();
    let lab = lab.with_run_flags(
        "--config host.toml --name rxe0 --fault fail=ibv_open_device,device=rocep1s0",
    );
    assert_eq!(device_names(&lab.run("ibv_devices")), ["rxe0", "rocep1S0", "emu2"]);
    lab.script(
        "rdma-emu port rocep1s0 down; rdma link; ls /sys/class/infiniband; ibv_devinfo -d rxe0",
    )
    .prints("link rxe0/1 state ACTIVE")
    .prints("link rocep1S0/1 state DOWN")
    .prints("emu2 rocep1S0 rxe0 hca_id: rxe0");
    lab.spawn("ibv_devinfo -d rocep1S0").wait().says(&["ibv_open_device failed"]);
}

#[test]
fn a_wrong_name_is_refused_with_its_cause() {
    let lab = Lab::new();
    std::fs::write(lab.path("host.toml"), "[[device]]\n[[device]]\nname = '../up'").unwrap();
    for (flags, cause) in [
        ("--name a/b", "use only those and _ - ."),
        ("--name ''", "start with a letter"),
        (&format!("--name {}", "x".repeat(64)), "at most 63"),
        ("--name a --name A", "another device has that name"),
        ("--name emu1 --devices 2", "another device has that name"),
        ("--name a --name b --devices 1", "more names than devices"),
        ("--name rxe0 --fault drop,device=emu0", "the host has rxe0"),
        ("--config host.toml", "3: \"../up\" cannot name a device"),
    ] {
        lab.spawn_shell(&format!("rdma-emu run {flags} -- true")).wait().exits(2).says(&[cause]);
    }
}
