//! Who may use a channel. Linux lets only the credentials that opened it write to it, and a process
//! gets new ones when it is forked or changes its user or groups.

use emu_core::cm::{ChannelId, CmError};
use emu_transport::os::fork::Lock;
use rustix::process::{Gid, Pid, Uid, getegid, geteuid, getgid, getpid, getuid};

use crate::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Credentials {
    process: Pid,
    users: [Uid; 2],
    groups: [Gid; 2],
}

impl Credentials {
    fn current() -> Self {
        Self { process: getpid(), users: [getuid(), geteuid()], groups: [getgid(), getegid()] }
    }
}

/// The credentials under which a channel was last opened, and the first channel that was opened under them.
/// Channels are numbered in order, so any with a lower number was opened under other credentials.
#[derive(Default)]
pub(crate) struct Opener(Lock<Option<(Credentials, ChannelId)>>);

impl Opener {
    pub fn note(&self, channel: ChannelId) {
        let (now, mut opener) = (Credentials::current(), self.0.lock());
        let earlier = opener.filter(|(then, _)| *then == now).map(|(_, first)| first);
        *opener = Some((now, earlier.map_or(channel, |first| first.min(channel))));
    }

    pub fn check(&self, channel: ChannelId) -> Result<()> {
        match *self.0.lock() {
            Some((then, first)) if then == Credentials::current() && channel >= first => Ok(()),
            _ => Err(CmError::Inherited.into()),
        }
    }
}
