//! Ports as infiniband-diags and other outside programs see and change them.

use std::fs;

use spec_tests::harness::{Lab, Output, free_port};

c_cases! { "ports":
    a_flap_raises_both_events,
    a_short_flap_loses_nothing,
    a_mad_is_sent_though_its_sender_leaves_at_once,
    extended_speeds_follow_the_modifier;
    besides all_views_agree
}

/// The rest of the first line that starts with `name`, without the dots and blanks that lead to it.
#[track_caller]
fn field<'a>(output: &'a Output, name: &str) -> &'a str {
    let found = output.stdout.lines().find_map(|line| line.trim().strip_prefix(name));
    found.unwrap_or_else(|| panic!("no {name}\n{output}")).trim_start_matches(['.', ' ', '\t'])
}

#[test]
fn all_views_agree_after_any_series_of_changes() {
    let lab = Lab::new().with_c_program("ports").with_run_flags("--config host.toml");
    fs::write(lab.path("host.toml"), "manager = false").unwrap();
    lab.run("ports all_views_agree").prints("ok all_views_agree");
}

#[test]
fn the_diagnostic_tools_agree_with_ibv_devinfo() {
    let mut lab = Lab::new();
    for (profile, layer) in [("default", "Ethernet"), ("infiniband", "InfiniBand")] {
        lab = lab.with_run_flags(&format!("--profile {profile} --pkeys 0xffff,0x8002"));
        let output = lab.script(
            "ibv_devinfo -v; ibstat; ibstatus; smpquery -x -D portinfo 0 1
             for query in nodeinfo nodedesc pkeys guidinfo; do smpquery -D $query 0 1; done",
        );
        let node = format!("0x{}", field(&output, "node_guid:").replace(':', ""));
        assert_eq!([field(&output, "Node GUID:"), field(&output, "Guid:")], [&node, &node]);
        let (port, gid) = (field(&output, "Port GUID:").to_owned(), field(&output, "default gid:"));
        assert_eq!(field(&output, "PortGuid:"), port);
        assert_eq!(
            gid.replace(':', ""),
            format!("{}{}", &field(&output, "GidPrefix:")[2..], &port[2..])
        );
        assert_eq!(
            field(&output, "GID[  0]:").split(',').next().unwrap().parse::<std::net::Ipv6Addr>(),
            gid.parse()
        );
        let lid = field(&output, "port_lid:");
        assert_eq!(lid == "0", layer == "Ethernet");
        for name in ["Base lid:", "Lid:", "sm_lid:", "SM lid:", "SMLid:"] {
            assert_eq!(field(&output, name), lid, "{name}");
        }
        let expected = [
            ("state:", "PORT_ACTIVE (4)"),
            ("State:", "Active"),
            ("LinkState:", "Active"),
            ("phys_state:", "LINK_UP (5)"),
            ("Physical state:", "LinkUp"),
            ("phys state:", "5: LinkUp"),
            ("PhysLinkState:", "LinkUp"),
            ("active_width:", "4X (2)"),
            ("LinkWidthActive:", "4X"),
            ("active_speed:", "25.0 Gbps (32)"),
            ("LinkSpeedExtActive:", "25.78125 Gbps"),
            ("Rate:", "100"),
            ("rate:", "100 Gb/sec (4X EDR)"),
            ("active_mtu:", "4096 (5)"),
            ("NeighborMTU:", "4096"),
            ("link_layer:", layer),
            ("Link layer:", layer),
            ("pkey_tbl_len:", "2"),
            ("PartCap:", "2"),
        ];
        expected
            .into_iter()
            .for_each(|(name, value)| assert_eq!(field(&output, name), value, "{name}"));
        output.prints(" emu0 0: 0xffff 0x8002 ").prints(&format!("0: {port} "));
    }
}

#[test]
fn perfquery_counts_the_traffic_and_clears_it() {
    let (lab, port) = (Lab::new(), free_port());
    let output = lab.script(&format!(
        "ibv_ud_pingpong -g 0 -s 1000 -n 50 -p {port} & listening {port}; ibv_ud_pingpong -g 0 -s 1000 -n 50 -p {port} 127.0.0.1; wait
         perfquery; perfquery -x; perfquery -R; perfquery | sed 's/^/Then/'"
    ));
    // Each has a BTH, a DETH and an ICRC.
    let words = (100 * (1000 + 12 + 8 + 4) / 4).to_string();
    for (name, value) in [
        ("PortXmitPkts:", "100"),
        ("PortRcvPkts:", "100"),
        ("PortUnicastRcvPkts:", "100"),
        ("PortXmitData:", &words),
        ("PortRcvData:", &words),
        ("ThenPortXmitPkts:", "0"),
    ] {
        assert_eq!(field(&output, name), value, "{name}");
    }
}

#[test]
fn ibportstate_fails_a_running_pingpong_and_new_traffic_passes_after_it() {
    let (lab, ports) = (Lab::new().quiet(), [free_port(), free_port()]);
    let [endless, short] = [(ports[0], 1_000_000_000), (ports[1], 100)]
        .map(|(port, count)| format!("ibv_rc_pingpong -g 0 -p {port} -n {count}"));
    lab.script(&format!(
        "stdbuf -oL ibv_asyncwatch >events & watcher=$!
         {endless} >log 2>&1 & server=$!
         listening {}; {endless} 127.0.0.1 >>log 2>&1 & client=$!
         eventually 'grep -q async events && [ $(cat /sys/class/infiniband/emu0/ports/1/counters/port_rcv_packets) -gt 100 ]'
         ibportstate -D 0 1 disable
         eventually 'grep -q PORT_ERR events && grep -q \"retry counter exceeded (12)\" log'
         ibportstate -C emu0 -P 1 -D 0 1 enable
         eventually 'grep -q PORT_ACTIVE events'
         kill $watcher $server $client 2>/dev/null || true
         {short} & listening {}; {short} 127.0.0.1",
        ports[0], ports[1]
    ))
    .prints("100 iters in");
}

#[test]
fn a_wrong_m_key_is_not_answered() {
    let output = Lab::new()
        .script(
            "ibportstate -D 0 1 mkey 7 mkeyprot 2 >/dev/null
             smpquery -e -t 5 -D portinfo 0 1 2>&1 || echo refused
             smpquery -y 7 -D portinfo 0 1",
        )
        .prints("refused");
    // It asks again if the device reports the timeout before its own wait, which is as long, ends.
    let requests = 1 + output.stdout.matches(": retry ").count();
    assert_eq!(field(&output, "MkeyViolations:"), requests.to_string(), "{output}");
}

#[test]
fn sideway_reads_every_getter_and_exchanges_a_message() {
    let lab = Lab::new().with_example("sideway-user");
    lab.script("sideway-user; rdma-emu port emu0 down; sideway-user; rdma-emu port emu0 speed 2x xdr; rdma-emu port emu0 up; sideway-user")
        .prints("Mtu4096 Mtu4096 16 Ethernet 0 0 Active LinkUp Width4X EnhancedDataRate received hello from sideway")
        .prints("0 0 Down Disabled Width4X EnhancedDataRate Mtu4096")
        .prints("Active LinkUp Width2X ExtendedDataRate received hello from sideway");
}

#[test]
fn a_port_is_set_only_through_itself() {
    Lab::new().with_run_flags("--ports 2").script("ibportstate -D 0 2 disable >/dev/null 2>&1 || echo refused
             ibportstate -C emu0 -P 2 -D 0 2 disable >/dev/null; cat /sys/class/infiniband/emu0/ports/*/state").prints("refused 4: ACTIVE 1: DOWN");
}

#[test]
fn a_file_that_has_changed_can_be_copied() {
    Lab::new().script("cd /sys/class/infiniband/emu0/ports/1; cat state; rdma-emu port emu0 down; cp state ~; cat ~/state").prints("4: ACTIVE 1: DOWN");
}
