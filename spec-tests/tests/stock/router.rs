//! What status 12 is blamed on when a router drops the packets. Needs root, for network namespaces.

use spec_tests::harness::Lab;

#[test]
fn a_router_that_reports_its_drops_is_named() {
    let lab = Lab::new().with_root().with_file("networks/two-machines").with_c_program("survival");
    for (near, far, text) in [
        ("hoplimit 1", "10.99.0.0/24 dev wire", "ICMP time exceeded"),
        ("", "unreachable 10.99.0.0/24", "ICMP unreachable"),
    ] {
        let script = format!(
            "ip route add 10.99.0.0/24 via 10.78.0.2 {near}
             on-right - ip route add {far}
             on-right - tee /proc/sys/net/ipv4/ip_forward <one
             SILENT_PEER=::ffff:10.99.0.2 rdma-emu run --addr 10.78.0.1 -- survival a_peer_never_answers"
        );
        std::fs::write(lab.path("one"), "1").unwrap();
        std::fs::write(lab.path("script"), script).unwrap();
        let mut job = lab.spawn_shell("exec unshare --net --mount --uts two-machines '. ./script'");
        let output = job.wait().prints("ok a_peer_never_answers").says(&["status 12", text]);
        assert!(!output.stderr.contains("dgid"), "{output}");
    }
}
