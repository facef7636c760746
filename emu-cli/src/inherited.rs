//! What we were started with and then change, so that a child can be given it back.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use libc::{SIGCHLD, SIGPIPE};
use rustix::process::{self, Resource, Rlimit};

use crate::message::Failure;
use crate::signals::{self, SignalSet};

#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SignalSet,
    sigchld_ignored: bool,
    open_files: Rlimit,
}

impl Inherited {
    /// Blocks these signals, and raises the limit on open files: a host keeps a socket for every
    /// range that it has leased. Call it before starting a thread.
    pub fn take(blocked: SignalSet) -> Self {
        let open_files = process::getrlimit(Resource::Nofile);
        let raised = Rlimit { current: open_files.maximum, ..open_files };
        let _ = process::setrlimit(Resource::Nofile, raised);
        // While SIGCHLD is ignored, the kernel throws exit statuses away.
        let sigchld_ignored = signals::set_ignored(SIGCHLD, false);
        Self { mask: blocked.block(), sigchld_ignored, open_files }
    }

    /// Starts a child. It first calls `prepare`, with our signals still blocked.
    ///
    /// # Safety
    /// `prepare` must only make system calls: it may take no lock and allocate nothing.
    #[allow(unsafe_code, reason = "only `pre_exec` can set these for the child alone")]
    pub unsafe fn spawn(
        self,
        command: &mut Command,
        prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Child, Failure> {
        let restore = move || {
            signals::set_ignored(SIGCHLD, self.sigchld_ignored);
            signals::set_ignored(SIGPIPE, signals::sigpipe_was_ignored());
            process::setrlimit(Resource::Nofile, self.open_files)?;
            prepare()?;
            self.mask.set_as_mask();
            Ok(())
        };
        // SAFETY: the closure only makes system calls. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(restore) };
        command.spawn().map_err(|error| {
            let program = command.get_program().to_owned();
            match error.kind() {
                io::ErrorKind::NotFound => Failure::CommandNotFound(program),
                _ => Failure::CannotExecute(program, error),
            }
        })
    }
}
