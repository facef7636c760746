//! Saying which setting of the machine forbids a cluster's namespaces.

use std::io;

use crate::message::Failure;

const DOCKER: &str = "start the container with --security-opt seccomp=unconfined --security-opt \
                      apparmor=unconfined --security-opt systempaths=unconfined";

/// Each has a file, what a line of that says while it forbids them, the cause, and the cure.
const SETTINGS: [(&str, &str, &str, &str); 5] = [
    (
        "/proc/sys/user/max_user_namespaces",
        "0",
        "user.max_user_namespaces is 0",
        "allow them with `sudo sysctl user.max_user_namespaces=15000`",
    ),
    (
        "/proc/sys/kernel/unprivileged_userns_clone",
        "0",
        "kernel.unprivileged_userns_clone is 0",
        "allow them with `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "/proc/self/attr/current",
        "docker-default (enforce)",
        "Docker's default AppArmor profile forbids them",
        DOCKER,
    ),
    (
        "/proc/self/status",
        "Seccomp:\t2",
        "a seccomp filter forbids them, as Docker's default one does",
        DOCKER,
    ),
    (
        "/proc/sys/kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts them, as it does on Ubuntu since 24.04",
        "allow them with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
];

/// The failure of a step in making the namespaces. `step` completes "cannot".
pub fn explain(step: &str, error: io::Error) -> Failure {
    let holds = |file, value| {
        std::fs::read_to_string(file).is_ok_and(|text| text.lines().any(|line| line == value))
    };
    let setting = SETTINGS.iter().find(|(file, value, ..)| holds(file, *value));
    let (cause, cure) = match (error.raw_os_error(), setting) {
        (
            Some(libc::EPERM | libc::EACCES | libc::ENOSPC | libc::ENOSYS),
            Some(&(.., cause, cure)),
        ) => (cause, cure),
        (Some(libc::EPERM | libc::EACCES), None) => (
            "the kernel refuses them here, as it does in a chroot or where parts of /proc and /sys are hidden",
            "under Docker, add --security-opt systempaths=unconfined",
        ),
        (Some(libc::ENOSPC), None) => (
            "the machine allows no more of them",
            "raise the limits that `sysctl user` lists, or start fewer nodes",
        ),
        (Some(libc::EOPNOTSUPP), _) => {
            ("the kernel lacks a part", "run `sudo modprobe -a veth macvlan`")
        }
        _ => return Failure::Setup(format!("cannot {step}: {error}")),
    };
    Failure::Setup(format!(
        "a cluster needs user namespaces, and {cause}\n  {cure}\n  the step that failed was to {step}: {error}"
    ))
}
