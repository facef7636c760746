//! What becomes of a path's `dgid` and `hop_limit`. Every host here is on loopback, or in network
//! namespaces that the test makes.

use spec_tests::harness::{Lab, Output};

fn with_program(lab: Lab) -> Lab {
    lab.with_c_flags("addresses", "-DMAX_INLINE=0 -libverbs")
}

/// Asserts that standard output has these lines, in any order, and no others.
#[track_caller]
fn assert_lines(output: &Output, expected: &str) {
    let sorted = |text: &str| {
        let mut lines: Vec<_> = text.lines().map(|line| line.trim().to_owned()).collect();
        lines.retain(|line| !line.is_empty());
        lines.sort();
        lines
    };
    assert_eq!(sorted(&output.stdout), sorted(expected), "{output}");
}

#[test]
fn a_gid_that_cannot_be_right_is_refused_with_its_cause() {
    let lab = with_program(Lab::new()).with_run_flags("--profile rxe");
    for (path, errno, cause) in [
        ("1 ::", "EINVAL", "dgid is zero"),
        ("0 ::", "ENETUNREACH", "dgid is zero"),
        ("1 ::ffff:0.0.0.0", "ENODEV", "dgid is zero"),
        ("1 ::1", "EINVAL", "different IP versions"),
        ("0 ::ffff:127.0.0.1", "EINVAL", "holds its IP address, which is 1"),
        ("0 ::1", "ENETUNREACH", "GID index 0 is link-local"),
        ("2 ::ffff:127.0.0.1", "ENODATA", "the last in use is 1"),
    ] {
        let output = lab.spawn(&format!("addresses {path}")).wait().success();
        output.prints(errno).says(&["ibv_create_ah", errno, cause, "ibv_modify_qp", errno, cause]);
    }
}

/// These need root, to make the namespaces. The runs inside have no privilege.
mod namespaces {
    use super::*;

    const RUN: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups rdma-emu run";

    /// On the machine "left" of `two-machines`, with IPv6 addresses too.
    fn on_left(script: &str) -> Output {
        let lab = Lab::new().with_root().with_file("networks/two-machines");
        let lab = with_program(lab);
        let prelude = "chmod 755 .
            ip address add fd78::1/64 dev wire nodad
            ip -n right address add fd78::2/64 dev wire nodad";
        std::fs::write(lab.path("script"), format!("{prelude}\n{script}\nwait")).unwrap();
        let start = "exec unshare --net --mount --uts two-machines '. ./script'";
        lab.spawn_shell(start).wait().success()
    }

    #[test]
    fn a_unicast_path_takes_the_hop_limit_of_its_route() {
        let output = on_left(&format!(
            "echo 33 >/proc/sys/net/ipv4/ip_default_ttl
             echo 44 >/proc/sys/net/ipv6/conf/wire/hop_limit
             ip route add 10.79.0.0/24 via 10.78.0.2 hoplimit 9
             ip route add fd79::/64 via fd78::2 hoplimit 8
             {RUN} --addr 10.78.0.1 -- addresses 0 ::ffff:10.78.0.1 ::ffff:10.78.0.2 ::ffff:10.79.0.1 ::ffff:239.1.1.1
             {RUN} --addr fd78::1 -- addresses 0 fd78::2 fd79::1 ff0e::1
             {RUN} -- addresses reply"
        ));
        assert_lines(
            &output.clean(),
            "::ffff:10.78.0.1 33 hops
             ::ffff:10.78.0.2 33 hops
             ::ffff:10.79.0.1 9 hops
             ::ffff:239.1.1.1 3 hops
             fd78::2 44 hops
             fd79::1 8 hops
             ff0e::1 3 hops
             datagram 33 hops, reply 33 hops",
        );
    }

    #[test]
    fn a_path_with_no_route_or_a_silent_neighbour_is_refused() {
        let output = on_left(&format!(
            "ip route add 10.79.0.0/24 via 10.78.0.8
             ip route add unreachable fd79::/64
             each='for gid; do addresses 0 $gid & done; wait'
             {RUN} --addr 10.78.0.1 -- sh -c \"$each\" - ::ffff:10.78.0.9 ::ffff:10.79.0.1 ::ffff:10.80.0.1 ::ffff:127.0.0.1 &
             {RUN} --addr fd78::1 -- sh -c \"$each\" - fd78::9 fe80::9 fd79::1 fd80::1"
        ));
        assert_lines(
            &output,
            "::ffff:10.78.0.9 ETIMEDOUT
             ::ffff:10.79.0.1 ETIMEDOUT
             ::ffff:10.80.0.1 ETIMEDOUT
             ::ffff:127.0.0.1 ETIMEDOUT
             fd78::9 ETIMEDOUT
             fe80::9 ETIMEDOUT
             fd79::1 EHOSTUNREACH
             fd80::1 ENETUNREACH",
        );
        output
            .says(&["no machine answers at 10.78.0.9"])
            .says(&["no machine answers at fe80::9"])
            .says(&["the router for 10.79.0.1, at 10.78.0.8, does not answer"])
            .says(&["there is no route from 10.78.0.1 to 10.80.0.1"]);
    }

    #[test]
    fn an_interface_without_arp_has_no_neighbour_to_wait_for() {
        let script = format!(
            "ip link set wire arp off; {RUN} --addr 10.78.0.1 -- addresses 0 ::ffff:10.78.0.9"
        );
        assert_lines(&on_left(&script).clean(), "::ffff:10.78.0.9 64 hops");
    }

    #[test]
    fn a_host_on_loopback_asks_nothing_of_the_network() {
        // Any IPv4 packet would leave a neighbour in the table, as the second run shows.
        let output = on_left(&format!(
            "{RUN} -- addresses 0 ::ffff:10.78.0.2; echo neighbours $(ip -4 neighbour | wc -l)
             {RUN} --addr 10.78.0.1 -- addresses 0 ::ffff:10.78.0.2; echo neighbours $(ip -4 neighbour | wc -l)"
        ));
        output
            .prints("::ffff:10.78.0.2 ETIMEDOUT neighbours 0 ::ffff:10.78.0.2 64 hops neighbours 1")
            .says(&["only one is a loopback address", "--addr"]);
    }

    #[test]
    fn a_pingpong_that_asks_for_one_hop_crosses_a_router() {
        // "right" routes between "left" and "far", whose loopback interface stays down.
        let output = on_left(&format!(
            "ip netns add far
             ip -n right link add onward type veth peer onward netns far
             printf 'link set onward up\\naddress add 10.79.0.1/24 dev onward\\n' | ip -n right -batch -
             printf 'link set onward up\\naddress add 10.79.0.2/24 dev onward\\nroute add default via 10.79.0.1\\n' | ip -n far -batch -
             ip netns exec right sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
             ip route add 10.79.0.0/24 via 10.78.0.2
             {RUN} --addr 10.78.0.1 -- ibv_rc_pingpong -g 0 -n 5 >&2 &
             until ss -Hltn sport = :18515 | grep -q .; do sleep 0.05; done
             ip netns exec far {RUN} --addr 10.79.0.2 -- ibv_rc_pingpong -g 0 -n 5 10.78.0.1"
        ));
        output.clean().prints("5 iters in");
    }
}
