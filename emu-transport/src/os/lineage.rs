//! Which process descends from which, as `/proc` shows it.

use std::collections::BTreeMap;
use std::fs;

use crate::os::scheduling::procfs::read_file;

/// One of the numbers on a line of a process's status.
fn status(pid: u32, name: &str, column: usize) -> Option<u32> {
    let status = read_file(&format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(name))?;
    line.split_whitespace().nth(column)?.parse().ok()
}

/// In a PID namespace that has no `/proc` of its own, the numbers there are those of other processes.
fn numbers_are_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string())
}

/// A process's effective user.
pub(crate) fn user_of(pid: u32) -> Option<u32> {
    status(pid, "Uid:", 1)
}

/// A process, its parent, and so on.
pub(crate) fn ancestry(pid: u32) -> impl Iterator<Item = u32> {
    /// Processes that end and begin meanwhile could make a circle.
    const DEEPEST: usize = 4096;
    let parent = |&pid: &u32| status(pid, "PPid:", 0).filter(|&parent| parent != 0);
    std::iter::successors(numbers_are_ours().then_some(pid), parent).take(DEEPEST)
}

/// The descendants of a process, parents first. Those in `except` are left out, with their own.
pub fn descendants(pid: u32, except: &[u32]) -> Vec<u32> {
    let mut children = BTreeMap::<u32, Vec<u32>>::new();
    let entries = fs::read_dir("/proc").ok().filter(|_| numbers_are_ours()).into_iter().flatten();
    for other in entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        if let Some(parent) = status(other, "PPid:", 0).filter(|_| !except.contains(&other)) {
            children.entry(parent).or_default().push(other);
        }
    }
    let (mut found, mut next) = (children.remove(&pid).unwrap_or_default(), 0);
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// The children of a process's first thread. This is much quicker than [`descendants`].
pub fn children(pid: u32) -> Vec<u32> {
    match read_file(&format!("/proc/{pid}/task/{pid}/children")) {
        Some(list) => list.split_whitespace().filter_map(|child| child.parse().ok()).collect(),
        None => descendants(pid, &[]),
    }
}

/// A process's name, as `ps` shows it.
pub fn name_of(pid: u32) -> String {
    let name = read_file(&format!("/proc/{pid}/comm")).unwrap_or_default();
    emu_core::message::printable(name.strip_suffix('\n').unwrap_or("?"))
}
