//! A port follows its network interface. The values are those of Linux 6.12's Soft-RoCE. These need root.

use spec_tests::harness::{Lab, Output};

/// Runs a script on a port of `wire`, whose other end is `far`. `events N` waits for that many.
fn on_a_wire(script: &str) -> Output {
    let setup = "ip link add wire mtu 1500 type veth peer far; ip link set wire up; ip link set far up
        ip address add 10.79.0.1/24 dev wire; until ip link show wire | grep -q 'state UP'; do sleep 0.02; done";
    let lab = Lab::new().with_root().with_run_flags("--addr 10.79.0.1 --profile rxe").quiet();
    lab.spawn_shell(&format!("set -e; {setup}")).wait().success();
    lab.script(&format!(
        r#"port=/sys/class/infiniband/emu0/ports/1
        events() {{ eventually "[ \$(grep -c event_type events) -ge $1 ]"; }}
        ibv_asyncwatch >events & eventually 'grep -q "async event FD" events'
        {script}
        kill $!; grep -o 'IBV_EVENT_[A-Z_]*' events || true; echo end"#
    ))
}

#[test]
fn down_and_up() {
    on_a_wire(
        "ip link set wire down; events 1; cat $port/state $port/phys_state
         ip link set wire up; events 2; cat $port/state
         ip link set far down; events 3; cat $port/state $port/phys_state
         ip link set far up; events 4",
    )
    .prints("1: DOWN 3: Disabled 4: ACTIVE 1: DOWN 2: Polling")
    .prints(&format!("Polling {}end", "IBV_EVENT_PORT_ERR IBV_EVENT_PORT_ACTIVE ".repeat(2)));
}

#[test]
fn a_flap_that_is_over_before_the_host_looks_still_raises_its_events() {
    on_a_wire(
        "freeze $PPID; ip link set wire down; ip link set wire up; kill -CONT $PPID; events 2",
    )
    .prints("IBV_EVENT_PORT_ERR IBV_EVENT_PORT_ACTIVE end");
}

#[test]
fn a_port_that_was_disabled_stays_so() {
    on_a_wire(
        "rdma-emu port emu0 down; ip link set wire down; ip link set wire up mtu 9000
         eventually 'ibv_devinfo | grep -q \"active_mtu.*4096\"'; cat $port/phys_state; events 1",
    )
    .prints("3: Disabled IBV_EVENT_PORT_ERR end");
}

#[test]
fn the_mtu_changes_with_no_event() {
    let output = on_a_wire(
        r#"for pair in 1000:512 9000:4096 1500:1024; do
             ip link set wire mtu ${pair%:*}; eventually "ibv_devinfo | grep -q 'active_mtu.*${pair#*:}'"
           done"#,
    );
    assert_eq!(output.stdout, "end\n");
}

#[test]
fn a_lost_address_leaves_the_gid_table_and_comes_back() {
    on_a_wire(
        "ip address del 10.79.0.1/24 dev wire; events 1; cat $port/state $port/gids/1; ibv_devinfo -v | grep -c 'GID\\['
         rping -s -a 10.79.0.1 2>&1 || true
         ip address add 10.79.0.1/24 dev wire; events 2; cat $port/gids/1",
    )
    .prints("4: ACTIVE 0000:0000:0000:0000:0000:0000:0000:0000 1 rdma_bind_addr: Cannot assign requested address")
    .prints("0000:0000:0000:0000:0000:ffff:0a4f:0001 IBV_EVENT_GID_CHANGE IBV_EVENT_GID_CHANGE end");
}
