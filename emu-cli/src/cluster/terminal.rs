//! The terminal's foreground group. A node cannot name the cluster's own group, whose ID is from outside.

use std::ffi::OsString;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{getpgrp, test_kill_process_group};
use rustix::stdio::stdin;
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use crate::signals::SignalSet;

const SHELLS: [&str; 8] = ["sh", "ash", "bash", "dash", "ksh", "zsh", "tcsh", "fish"];

/// Whether our input is a terminal that we may read.
pub fn is_ours() -> bool {
    tcgetpgrp(stdin()).is_ok() && !is_anothers()
}

/// Whether our input is a terminal at which another group is in the foreground.
#[allow(unsafe_code, reason = "rustix has no value for a group outside the PID namespace")]
pub fn is_anothers() -> bool {
    // SAFETY: neither call takes a pointer.
    let (foreground, own) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
    foreground >= 0 && foreground != own
}

/// Whether no process is left of the foreground group.
pub fn is_abandoned() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|group| test_kill_process_group(group) == Err(Errno::SRCH))
}

/// Puts our group in the foreground. It may be used between `fork` and `exec`.
pub fn take() {
    let before = SignalSet::of([libc::SIGTTOU]).block();
    let _ = tcsetpgrp(stdin(), getpgrp());
    before.set_as_mask();
}

/// Whether a command is a shell with no script. As it ends, one gives the terminal back to its first group.
pub fn is_interactive_shell(command: &[OsString]) -> bool {
    SHELLS.iter().any(|shell| Path::new(&command[0]).ends_with(shell))
        && command[1..].iter().all(|word| word.as_encoded_bytes().starts_with(b"-"))
}
