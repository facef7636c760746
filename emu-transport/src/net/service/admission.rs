//! Whom a host serves: its own user, and the descendants of a run, whichever user they have become.
//!
//! The kernel keeps the parent of a process, so no one can claim a descent as they could copy a secret.

use std::cell::RefCell;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::PathBuf;
use std::rc::{Rc, Weak};

use super::connection::Connection;
use crate::net::control::Peer;
use crate::os::{lineage, user_directory};

struct Run {
    /// The run ends with it, and so before its process ID can become another's.
    connection: Weak<Connection>,
    pid: u32,
    /// The children that it had before its command, as from a shell that it replaced.
    outsiders: Vec<u32>,
    directory: PathBuf,
}

#[derive(Default)]
pub(super) struct Admission(RefCell<Vec<Run>>);

impl Admission {
    /// Only the host's own user can add a run, since the host will write in its directory.
    pub fn add_run(&self, connection: &Rc<Connection>, directory: PathBuf) {
        let mut runs = self.0.borrow_mut();
        runs.retain(|run| run.connection.strong_count() > 0);
        if let Some(pid) = connection.peer.number().filter(|_| connection.peer.is_our_user()) {
            let outsiders = lineage::children(pid);
            runs.push(Run { connection: Rc::downgrade(connection), pid, outsiders, directory });
        }
    }

    /// The directory of the nearest run that a process descends from.
    fn run_of(&self, peer: Peer) -> Option<PathBuf> {
        let (runs, pid) = (self.0.borrow(), peer.number()?);
        let ancestry: Vec<_> = lineage::ancestry(pid).collect();
        let started = |pair: &[u32]| {
            let is_parent = |run: &&Run| run.pid == pair[1] && !run.outsiders.contains(&pair[0]);
            runs.iter().filter(|run| run.connection.strong_count() > 0).find(is_parent)
        };
        // The caller may have ended, and left its socket to another and its ID to one of ours.
        let is_same = lineage::user_of(pid) == Some(peer.user);
        Some(ancestry.windows(2).find_map(started).filter(|_| is_same)?.directory.clone())
    }

    pub fn admits(&self, peer: Peer) -> bool {
        peer.is_our_user() || self.run_of(peer).is_some()
    }

    /// Makes a directory that only the peer's user can enter.
    pub fn make_user_directory(&self, peer: Peer) -> io::Result<()> {
        let path = user_directory(&self.run_of(peer).ok_or(io::ErrorKind::NotFound)?, peer.user);
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| lchown(&path, Some(peer.user), None)),
        }
    }
}
