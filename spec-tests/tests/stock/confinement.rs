//! What a run needs from its surroundings, and what it keeps from other users. These need root.

use spec_tests::harness::perftest::rows;
use spec_tests::harness::{AS_NOBODY, Hosts, Lab};

const AS_STRANGER: &str = "setpriv --reuid 65533 --regid 65533 --clear-groups";

/// Root's commands, in a directory that others can enter.
pub fn lab() -> Lab {
    let lab = Lab::new().with_root();
    lab.spawn_shell("chmod 755 .").wait().success();
    lab
}

#[test]
fn perftest_runs_with_no_home_environment_capability_or_executable_directory() {
    // Every mount becomes read-only, and then /dev/shm is all that can be written.
    let jail = format!(
        r#"for mount in $(findmnt -rno TARGET); do mount -o remount,bind,ro "$mount" 2>/dev/null; done
        mount -t tmpfs -o noexec none /dev/shm && test ! -w . && test ! -w /tmp && shift &&
        exec {AS_NOBODY} --bounding-set -all --inh-caps -all --no-new-privs env -i ./rdma-emu "$@""#
    );
    let lab = lab().with_launcher("unshare --mount sh jail");
    std::fs::write(lab.path("jail"), jail).unwrap();
    lab.run("cat /proc/self/status /proc/self/maps")
        .prints("CapEff: 0000000000000000 CapBnd: 0000000000000000")
        .prints("/memfd:libibverbs.so.1");
    assert_eq!(rows(&lab.pair(Hosts::Two, "ib_write_bw -F -n 100"))[0].size(), 65536);
    lab.run("/usr/sbin/ibstat").prints("State: Active");
}

#[test]
fn a_command_is_warned_about_exactly_when_its_privilege_keeps_the_library_out() {
    let lab = lab();
    for (change, launcher, warning) in [
        ("chown 65533 copy; chmod u+s copy", "", Some("is setuid")),
        ("chown 65533 copy; chmod 4711 copy", "", Some("is setuid")),
        ("chgrp 65533 copy; chmod g+s copy", "", Some("is setgid")),
        ("setcap cap_ipc_lock=ep copy", "", Some("has file capabilities")),
        ("chown 65534 copy; chmod u+s copy", "", None),
        ("chown 65533 copy; chmod u+s copy", "--no-new-privs", None),
    ] {
        // The copy prints LD_PRELOAD, which the loader removes when it ignores it.
        let script = format!(
            "set -e; rm -f copy; cp /usr/bin/printenv copy; {change}
            {AS_NOBODY} {launcher} rdma-emu run -- copy LD_PRELOAD"
        );
        let output = lab.spawn_shell(&script).wait();
        assert_eq!(output.stdout.contains("libibverbs"), warning.is_none(), "{output}");
        match warning {
            Some(text) => assert!(output.stderr.contains(&format!("copy {text}")), "{output}"),
            None => assert_eq!(output.stderr, ""),
        }
    }
}

/// Greets the host, and fails unless it answers.
const GREET: &str = r#"
import socket, sys
host = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
host.connect("\0rdma-emu/" + sys.argv[1])
try:
    host.send(b'{"Hello":{"version":0}}')
    reply = host.recv(4096)
except ConnectionError:
    reply = b""
sys.exit(0 if reply else "hung up")
"#;

#[test]
fn another_user_reaches_neither_the_host_nor_its_memory_nor_its_library() {
    let lab = lab().with_launcher(AS_NOBODY);
    std::fs::write(lab.path("greet.py"), GREET).unwrap();
    let mut run = lab.spawn("sh -c 'echo $RDMA_EMU_ADDR $RDMA_EMU_ROOT $PPID; read -r _'");
    let said = run.wait_until("the host's address", |output| output.stdout.ends_with('\n')).stdout;
    let [address, directory, host] = said.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{said}");
    };
    let shared_memory =
        format!("$(find /proc/{host}/fd -lname '/memfd:rdma-emu-shared*' | head -1)");
    for (attempt, refusal) in [
        (format!("rdma-emu status --addr {address}"), "belongs to another user"),
        // This skips the check that our own client makes.
        (format!("/usr/bin/python3 greet.py {address}"), "hung up"),
        (format!("head -c 0 {shared_memory}"), "Permission denied"),
        (format!("head -c 0 {directory}/libibverbs.so.1"), "Permission denied"),
        (format!("touch {directory}/libc.so.7"), "Permission denied"),
    ] {
        let by = |user| lab.spawn_shell(&format!("{user} {attempt}")).wait();
        let refused = by(AS_STRANGER);
        assert!(refused.stderr.contains(refusal), "{refused}");
        by(AS_NOBODY).success();
    }
    run.send_line("");
    run.wait().clean();
}
