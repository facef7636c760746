//! What a node has of its own, `rdma-emu on`, and how a cluster starts and ends.

use std::fs;

use spec_tests::harness::Lab;
use spec_tests::manual::most;

use super::{PINGPONG, script};

#[test]
fn each_node_is_a_machine_of_its_own_with_no_privilege_and_no_way_out() {
    let lab = Lab::new();
    let own = r#"
        test "$(hostname) $(cat /etc/hostname)" = "$RDMA_EMU_NODE $RDMA_EMU_NODE"
        test "$(hostname -i)" = $RDMA_EMU_ADDR && test $PWD = $HOME
        test -z "$(ls /dev/shm)$(ipcs -m | grep 0x)"
        touch /dev/shm/taken; ipcmk -M 1 >/dev/null
        test -z "$(grep -E 'Cap(Prm|Eff|Amb)' /proc/self/status | grep -v 0000000000000000)"
        fails 'ip route get 192.0.2.1 2>/dev/null'
        cat /proc/sys/kernel/random/boot_id >>boots; echo $$ >>boots
        echo $RDMA_EMU_RANK of $RDMA_EMU_NODES as $(id -u) on $(ls /sys/class/net) sees $(getent hosts node3)
        printf 'no end' >&2
    "#;
    let user = lab.spawn_shell("id -u").wait().stdout;
    let mut output = script(&lab, "--nodes 3 --each", own);
    for rank in 0..3 {
        let (node, user) = (rank + 1, user.trim());
        output = output.says(&[&format!("node{node}: no end\n")]).prints(&format!(
            "node{node}: {rank} of node1 node2 node3 as {user} on eth0 lo sees 10.42.0.3 node3"
        ));
    }
    lab.spawn_shell("sort -u boots | wc -l").wait().prints("6");
}

#[test]
fn each_fails_if_any_node_does() {
    let lab = Lab::new();
    let output = lab.spawn_cluster("--nodes 3 --each", "test $RDMA_EMU_RANK != 1 || exit 7").wait();
    output.exits(7).says(&["node2: the command ended with exit status: 7"]);
    lab.spawn_shell("rdma-emu cluster --nodes 2 --each -- absent").wait().exits(127);
}

#[test]
fn on_passes_input_output_signals_and_the_exit_code() {
    let checks = r#"
        mkdir 'a b'; cd 'a b'; umask 027
        test "$(echo in | WORD='$x' rdma-emu on node2 -- sh -c 'echo $(cat) $WORD $PWD $(umask) $(hostname)')" = "in \$x $PWD 0027 node2"
        rdma-emu on node2 -- sh -c 'exit 9' || test $? = 9
        rdma-emu on node2 -- absent 2>/dev/null || test $? = 127
        test "$(rdma-emu-on -x -o BatchMode=yes user@10.42.0.2 echo '$RDMA_EMU_NODE' '|' tr o 0)" = n0de2
        test "$(env -i $(which rdma-emu) on 2 -- /usr/bin/ibv_devices | grep -c emu0)" = 1

        rdma-emu on node2 -- sh -c 'trap "exit 5" TERM; sleep 100 & wait' &
        eventually 'rdma-emu on node2 -- pgrep -x sleep >/dev/null'
        fails 'pgrep -x sleep'
        kill $!; wait $! || echo trapped $?
        rdma-emu on node2 -- sleep 200 &
        eventually 'rdma-emu on node2 -- pgrep -xf "sleep 200" >/dev/null'
        kill -KILL $!
        eventually '! rdma-emu on node2 -- pgrep -xf "sleep 200" >/dev/null'
    "#;
    script(&Lab::new(), "--nodes 2", checks).prints("trapped 5");
}

#[test]
fn a_signal_reaches_the_command() {
    let waits = "trap 'echo got it; exit 3' TERM; echo ready; while :; do sleep 0.05; done";
    let lab = Lab::new();
    lab.install("waits", format!("#!/bin/sh\n{waits}").as_bytes());
    let line = "rdma-emu cluster --nodes 2 --each -- waits >out &
                until test $(grep -c ready out) = 2; do sleep 0.05; done; kill $!; wait $!; echo $?; grep -c got out";
    lab.spawn_shell(line).wait().prints("3 2");
}

#[test]
fn no_process_and_no_file_outlasts_a_cluster_however_it_ends() {
    let lab = Lab::new();
    // Each holds the pipe open, so `cat` ends only once all have.
    let daemons = "rdma-emu on node2 'setsid sleep 300 & touch /dev/shm/of-node2'; setsid sleep 300 & echo up";
    lab.spawn_shell(&format!("rdma-emu cluster --nodes 2 -- sh -c \"{daemons}\" | cat"))
        .wait()
        .success();
    let killed = format!(
        "mkfifo pipe; rdma-emu cluster --nodes 2 -- sh -c \"{daemons}; sleep 300\" >pipe &
         {{ read -r _; kill -KILL $!; cat; }} <pipe; rm pipe; ls -A . /dev/shm"
    );
    let output = lab.spawn_shell(&killed).wait().success();
    assert!(!output.stdout.contains("of-node2"), "{output}");
    assert_eq!(fs::read_dir(lab.path("")).unwrap().count(), 1, "{output}");
}

#[test]
fn two_clusters_with_the_same_addresses_never_meet() {
    let lab = Lab::new();
    let first = "rdma-emu on node2 -- rping -s & rdma-emu partition node1; touch cut; eventually 'test -e done'";
    let mut first = lab.spawn_cluster("--nodes 2", first);
    let second = format!(
        "{PINGPONG} eventually 'test -e cut'; pingpong node2 node1
         fails 'rping -c -a node2 -C 1'; fails 'rdma-emu status | grep -e partition -e listening'; touch done"
    );
    script(&lab, "--nodes 2", &second).says(&["RDMA_CM_EVENT_REJECTED"]);
    first.wait().success();
}

#[test]
fn the_most_nodes_start_and_one_more_is_refused() {
    let (lab, nodes, ports) = (Lab::new(), most("Nodes"), most("Ports of all nodes"));
    let flags = format!("--nodes {nodes} --devices {}", ports / nodes);
    script(&lab, &flags, &format!("{PINGPONG} pingpong node{nodes} node2 -d emu3")).clean();
    let refused = |flags: &str, limit: usize| {
        lab.spawn_cluster(flags, "true").wait().exits(2).says(&[&limit.to_string()]);
    };
    refused(&format!("--nodes {}", nodes + 1), nodes);
    refused(&format!("--nodes 143 --devices {}", (ports + 1) / 143), ports);
}

#[test]
fn the_file_sets_nodes_apart() {
    let lab = Lab::new();
    let config = "faults = ['ecn']\n[node.node2]\nprofile = 'rxe'\nfaults = ['drop,peer=node3']\n\
                  [[node.node3.device]]\nname = 'Left'\n[[node.node3.device]]\n";
    fs::write(lab.path("nodes.toml"), config).unwrap();
    let show = "echo $(rdma-emu fault) $(rdma-emu status --node $RDMA_EMU_NODE | grep profile)";
    script(&lab, "--nodes 3 --each --config nodes.toml --profile mlx5", show)
        .prints("node1: ecn emu0: mlx5 profile")
        .prints("node2: ecn drop,peer=node3 emu0: rxe profile")
        .prints("node3: ecn Left: mlx5 profile emu1: mlx5 profile");
    for (command, complaint) in [
        ("cluster --nodes 2 --config nodes.toml", "nodes.toml:5: the last node is node2"),
        ("run --config nodes.toml", "nodes.toml:2: only `rdma-emu cluster` has nodes"),
        ("run --fault drop,peer=node2", "only a cluster has nodes"),
        ("cluster --nodes 2 --fault drop,peer=node3", "the last node is node2"),
        ("cluster --nodes 2 --addr 10.0.0.1", "gives its nodes their addresses"),
        ("cluster --nodes 2 --profile infiniband", "choose a RoCE profile"),
    ] {
        lab.spawn_shell(&format!("rdma-emu {command} -- true")).wait().exits(2).says(&[complaint]);
    }
}

#[test]
fn a_wrong_order_is_refused_with_its_reason() {
    let lab = Lab::new();
    for outside in ["on node1 true", "heal", "node 1 crash", "status --node node1"] {
        let output = lab.spawn_shell(&format!("rdma-emu {outside}")).wait();
        output.exits(2).says(&["not inside `rdma-emu cluster`"]);
    }
    for (order, code, complaint) in [
        ("on node3 true", 2, "there is no node3: the last is node2"),
        ("partition nod1", 2, "\"nod1\" is not a node"),
        ("partition node1,node2", 2, "that is every node"),
        ("node node2 start", 2, "node2 is running already"),
        ("node node2 crash; rdma-emu node node2 crash", 2, "node2 has crashed already"),
        ("node node2 crash; rdma-emu port --node node2 emu0 up", 255, "node2 has crashed"),
        ("node node1 crash", 255, "node1 has crashed, and its command with it"),
        ("cluster --nodes 1 -- true", 2, "cannot hold another"),
    ] {
        lab.spawn_cluster("--nodes 2", &format!("rdma-emu {order}"))
            .wait()
            .exits(code)
            .says(&[complaint]);
    }
}

#[test]
fn one_message_says_what_forbids_user_namespaces() {
    let lab = Lab::new().with_c_program("refuse-option");
    let cluster = "rdma-emu cluster --nodes 2 -- true";
    // The cluster's own user namespace cannot undo what is set up in the one around it.
    let within =
        |setup: &str, launcher: &str| format!("unshare -rm sh -ec '{setup}; {launcher} {cluster}'");
    let ubuntu = "mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
    for (line, cause, cure) in [
        (format!("refuse-option unshare -- {cluster}"), "a seccomp filter", "seccomp=unconfined"),
        (
            within("echo 0 >/proc/sys/user/max_user_namespaces", ""),
            "max_user_namespaces is 0",
            "sysctl",
        ),
        (
            within("mount -t tmpfs none /sys/firmware", ""),
            "/sys are hidden",
            "systempaths=unconfined",
        ),
        (
            within(ubuntu, "strace -o /dev/null -e inject=mount:error=EACCES"),
            "AppArmor restricts them",
            "kernel.apparmor_restrict_unprivileged_userns=0",
        ),
    ] {
        let output =
            lab.spawn_shell(&line).wait().exits(125).says(&["needs user namespaces", cause, cure]);
        assert_eq!(output.stderr.lines().count(), 3, "{output}");
    }
}

#[test]
fn stopping_or_ending_on_does_the_same_to_all_that_it_started() {
    let lines = r#"
        sleepers() { rdma-emu on node2 -- ps -C sleep -o state= | tr -d '\n'; }
        rdma-emu on node2 'sleep 300 | sleep 301' &
        eventually 'test "$(sleepers)" = SS'
        kill -TSTP $!; eventually 'test "$(sleepers)" = TT'
        kill -CONT $!; eventually 'test "$(sleepers)" = SS'
        kill $!; eventually 'test -z "$(sleepers)"'"#;
    script(&Lab::new(), "--nodes 2", lines);
}

#[test]
fn a_timeout_ends_a_cluster_whose_output_no_one_reads() {
    let lines = "mkfifo full; exec 3<>full
        rdma-emu cluster --nodes 2 --each --timeout 200ms -- yes >full || echo ended with $?";
    Lab::new().spawn_shell(lines).wait().success().prints("ended with 124");
}

#[test]
fn an_interactive_shell_gives_the_terminal_back() {
    let lines = r#"printf 'exit 7\nmore\n' |
        script -qec 'rdma-emu cluster --nodes 1 -- dash; echo ended with $?; read word; echo read $word' /dev/null"#;
    Lab::new().spawn_shell(lines).wait().success().prints("ended with 7").prints("read more");
}
