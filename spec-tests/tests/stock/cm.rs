//! What a C program sees of the connection manager. The cases are in `programs/cm`.

use spec_tests::harness::Lab;

c_cases! { "cm" quiet:
    terms_and_private_data_cross,
    a_rejection_has_its_reason_and_data,
    binds_conflict_as_in_linux,
    a_channel_is_readable_exactly_while_it_has_events,
    a_wait_can_be_cancelled,
    a_wait_outlasts_its_channel,
    a_destroy_drops_the_events_of_a_reader_that_has_gone,
    a_destroy_drops_the_events_of_a_reader_that_sleeps,
    an_attached_qp_cannot_be_destroyed,
    a_route_needs_a_timeout,
    an_established_connection_cannot_be_notified,
    a_listener_passes_on_no_options,
    a_late_listener_gets_no_request,
    a_listener_of_the_other_ip_version_rejects,
    a_child_cannot_use_its_parents_channel,
    low_ports_need_privilege,
    localhost_takes_its_port_on_every_address,
    an_absent_neighbour_times_out,
    an_address_with_no_route_fails_at_once,
    a_wildcard_is_no_peer,
    a_listener_can_have_no_qp,
    both_ends_have_the_routes_hop_limit;
    besides only_a_devices_address_leads_to_it,
    a_process_that_ends_disconnects_a_thousand_peers,
    destroy_before_acknowledging,
    leave_before_acknowledging,
    send_to_a_peer_that_allows_one_retry
}

/// A lab whose runs explain their failures.
fn explaining() -> Lab {
    Lab::new().with_c_program("cm")
}

#[test]
fn a_process_that_ends_disconnects_a_thousand_peers() {
    let lab = lab().with_run_flags("--socket-buffer 212992");
    lab.run("cm a_process_that_ends_disconnects_a_thousand_peers").prints("ok ");
}

#[test]
fn a_destroy_before_an_acknowledgement_hangs_and_says_why() {
    let lab = explaining();
    let mut job = lab.spawn("cm destroy_before_acknowledging");
    let output =
        job.wait_until("the message", |output| output.stderr.contains("rdma_ack_cm_event"));
    let message = "rdma_destroy_id blocks on unacknowledged events, 1 in all; \
        the identifier's last was RDMA_CM_EVENT_DISCONNECTED";
    assert!(output.stderr.contains(message) && output.status.is_none(), "{output}");
}

#[test]
fn the_check_ends_such_a_hang() {
    let lab = explaining().with_run_flags("--check=unacked-events");
    let output = lab.spawn("cm leave_before_acknowledging").wait().prints("ok ");
    assert!(
        output.stderr.contains("check unacked-events: rdma_leave_multicast blocks"),
        "{output}"
    );
}

#[test]
fn status_13_names_the_peers_call() {
    let output = explaining().spawn("cm send_to_a_peer_that_allows_one_retry").wait().prints("ok ");
    for words in ["rnr_retry is 1, which the peer gave to rdma_connect", "waited 655 ms"] {
        assert!(output.stderr.contains(words), "{output}");
    }
}

#[test]
fn a_refused_call_names_the_state_and_what_may_follow() {
    let output = explaining().spawn("cm a_late_listener_gets_no_request").wait().prints("ok ");
    let message = "rdma_connect failed with EINVAL
rdma-emu:   the identifier has been rejected, or its peer has given up
rdma-emu:   what may follow is rdma_destroy_id";
    assert!(output.stderr.contains(message), "{output}");
}

mod rdma_core_65 {
    #[test]
    fn a_program_can_write_an_event() {
        let lab = super::Lab::new().with_c_program_for_65("cm-user-event", "-lrdmacm -libverbs");
        lab.run("cm-user-event").prints("1 -5 0x1122334455667788");
    }
}

/// Needs root.
mod soft_roce {
    use std::time::Duration;

    use spec_tests::harness::{AS_NOBODY, CM_LISTENS, Guest};

    /// Cases that need rdma-emu's options or messages. On Linux a waiting thread also keeps its
    /// channel's listener alive.
    const NOT_ON_LINUX: [&str; 4] = [
        "a_wait_outlasts_its_channel",
        "a_process_that_ends_disconnects_a_thousand_peers",
        "destroy_before_acknowledging",
        "leave_before_acknowledging",
    ];
    /// An interface with no RDMA device, and a hop limit that is not the default.
    const SETUP: &str = "ip link set lo up && ip address add 10.78.0.1/32 dev lo \
        && echo 33 >/proc/sys/net/ipv4/ip_default_ttl";

    #[test]
    fn the_cases_hold_on_linux_and_on_a_real_interface() {
        let (mut guest, lab) = Guest::boot(super::lab().with_deadline(Duration::from_secs(400)));
        let lab = lab.with_run_flags("--addr 10.77.0.1");
        let listed = lab.run("cm --list").stdout;
        let cases: Vec<_> = listed.lines().filter(|case| !NOT_ON_LINUX.contains(case)).collect();
        let each = format!("for case in {}; do cm $case || exit; done", cases.join(" "));

        let shown = guest.run(&format!("{SETUP} && {AS_NOBODY} sh -c '{each}'"));
        assert_eq!(shown.matches("ok ").count(), cases.len(), "{shown}");
        lab.spawn_shell(&guest.beside(SETUP)).wait().clean();
        assert_eq!(lab.script(&each).stdout.matches("ok ").count(), cases.len());

        // Neither side rejects a REQ for its MTU. We refuse such a path only for a QP.
        let set_mtu = |guest: &mut Guest, ours: u32, theirs: u32| {
            lab.spawn_shell(&guest.beside(&format!("ip link set tap0 mtu {ours}"))).wait().clean();
            guest.run(&format!("ip link set eth0 mtu {theirs}"));
        };
        set_mtu(&mut guest, 9000, 1500);
        guest.run(
            "rping -s -C 1 & until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done",
        );
        lab.run("rping -c -a 10.77.0.2 -v -C 1").prints("rdma-ping-0");
        set_mtu(&mut guest, 1500, 9000);
        let mut server = lab.spawn_script(&format!(
            "rping -s -C 1 & eventually '{CM_LISTENS}'; echo READY; wait $!"
        ));
        server.wait_until("our server", |output| output.stdout.contains("READY"));
        let shown = guest.run("rping -c -a 10.77.0.1 -C 1 || true");
        assert!(shown.contains("RDMA_CM_EVENT_REJECTED, error 28"), "{shown}");
        assert!(server.wait().stderr.contains("rdma_accept: Invalid argument"));
    }
}
