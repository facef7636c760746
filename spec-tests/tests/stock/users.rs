//! A process keeps the device when it changes its user or its environment. These need root.

use spec_tests::harness::{AS_NOBODY, CM_LISTENS, Lab};

use crate::confinement::lab;

const MANUAL: &str = include_str!("../../../docs/ci.md");

/// The line of the manual that starts like this, with a program in place of its own.
fn manual_line(start: &str) -> String {
    let line = MANUAL.lines().find(|line| line.starts_with(start));
    line.unwrap_or_else(|| panic!("no line starts with {start}")).replace("./server", "ibv_devinfo")
}

#[test]
fn a_daemon_opens_the_device_after_setuid() {
    lab()
        .with_c_program("drop-privileges")
        .script("drop-privileges 65534 | cat")
        .prints("the daemon works as 65534");
}

#[test]
fn its_children_serve_a_client_of_another_user() {
    let lab = lab().with_launcher(
        "sh -c 'umask 077; mkdir private; XDG_RUNTIME_DIR=$PWD/private exec \"$@\"' -",
    );
    let rping = "/usr/bin/rdma_server";
    lab.script(&format!(
        "{AS_NOBODY} sh -ec 'cat /sys/class/infiniband/emu0/ports/1/state; exec {rping}' & eventually '{CM_LISTENS}'
         rdma_client -s $RDMA_EMU_ADDR; wait $!"
    ))
    .prints("4: ACTIVE")
    .prints("rdma_client: end 0")
    .prints("rdma_server: end 0");
}

#[test]
fn an_outsider_gets_nothing_from_a_copy_of_the_runs_environment() {
    let lab = lab();
    // The outsider is a child of the run's own process, from before that became the run.
    let outsider = format!(
        r#"until [ -s variables ]; do sleep 0.02; done; set -a; . ./variables
        {AS_NOBODY} sh -c 'rdma-emu status; ibv_devinfo; ls $RDMA_EMU_ROOT; touch $RDMA_EMU_ROOT/libc.so.7; ls $RDMA_EMU_ROOT/user-0'
        touch tried"#
    );
    lab.install("outsider", outsider.as_bytes());
    let inside = format!(
        "{AS_NOBODY} ibv_devinfo; env | grep -E '^(RDMA|LD)_' >draft; mv draft variables; until [ -e tried ]; do sleep 0.02; done"
    );
    let denied = "Permission denied";
    lab.spawn_shell(&format!("sh outsider & exec rdma-emu run -- sh -c \"{inside}\""))
        .wait()
        .prints("PORT_ACTIVE")
        .says(&[
            "belongs to another user, 0",
            "no devices",
            "belongs to another user, 0",
            denied,
            denied,
            denied,
        ]);
}

#[test]
fn the_manuals_line_for_sudo_works() {
    let lab = lab().with_launcher(&format!(
        "unshare --mount sh -c 'mount --bind sudoers /etc/sudoers && exec {AS_NOBODY} \"$@\"' -"
    ));
    let rules = "Defaults !fqdn, !syslog, secure_path=/usr/bin\nnobody ALL=(ALL) NOPASSWD: ALL\n";
    std::fs::write(lab.path("sudoers"), rules).unwrap();
    lab.spawn("sudo ibv_devinfo").wait().says(&["none of its processes opened a device", "sudo"]);
    lab.script(&manual_line("sudo \"")).prints("PORT_ACTIVE");
}

#[test]
fn the_manuals_line_for_an_empty_environment_works() {
    let lab = Lab::new();
    lab.spawn("env -i /usr/bin/ibv_devinfo")
        .wait()
        .says(&["none of its processes opened a device", "env -i"]);
    lab.script(&manual_line("env -i")).prints("PORT_ACTIVE");
}

#[test]
fn the_manuals_lines_for_tox_work() {
    let lab = Lab::new();
    let project = "[tox]\nskipsdist = true\n[testenv]\nlist_dependencies_command = python -c pass\nallowlist_externals = ibv_devinfo\ncommands = ibv_devinfo\n";
    let tox = "env VIRTUALENV_NO_SEED=1 VIRTUALENV_NO_PERIODIC_UPDATE=1 tox";
    std::fs::write(lab.path("tox.ini"), project).unwrap();
    lab.spawn(tox).wait().says(&["none of its processes opened a device", "tox"]);
    let lines = MANUAL.split("```ini\n").nth(1).unwrap().split("```").next().unwrap();
    std::fs::write(lab.path("tox.ini"), project.to_owned() + lines).unwrap();
    lab.run(tox).prints("PORT_ACTIVE");
}
