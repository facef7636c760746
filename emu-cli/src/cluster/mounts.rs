//! The hub's namespaces, and the files that differ from the machine's in a cluster and in each node.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use emu_core::cluster::Node;
use emu_transport::host::HostConfig;
use emu_transport::os::cluster::{self, DIRECTORY};
use emu_transport::os::user_directory;
use emu_verbs::sysfs::{DEVICES, MAD, Tree, VERBS};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::UnshareFlags;

use super::hub::addresses;
use super::{on, refusal};
use crate::message::Failure;
use crate::run::CHECKS_MARK;

const CLASSES: &str = "/sys/class";
/// The classes of which each node has its own.
const OWN_CLASSES: [&str; 4] = [DEVICES, VERBS, MAD, "/sys/class/net"];
/// UCX and NCCL tell machines apart by it.
const BOOT_ID: &std::ffi::CStr = c"/proc/sys/kernel/random/boot_id";
const LAST_PID: &std::ffi::CStr = c"/proc/sys/kernel/ns_last_pid";
/// For the kernel's own file systems.
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// This program, by a path that works in every node.
pub fn program() -> PathBuf {
    cluster::path("bin/rdma-emu")
}

/// What `RDMA_EMU_ROOT` names. Each node has its own directory there.
pub fn run_directory() -> PathBuf {
    cluster::path("self/run")
}

/// What stands for `/` in the tree whose classes are mounted in a node's `/sys`.
pub fn tree() -> PathBuf {
    cluster::path("self/tree")
}

/// Gives the calling thread new namespaces.
#[allow(unsafe_code, reason = "rustix allows for flags that these are not")]
pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: the thread keeps the table of descriptors that it shares.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

fn tmpfs(place: impl AsRef<Path>, options: &std::ffi::CStr) -> io::Result<()> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount::mount("rdma-emu", place.as_ref(), "tmpfs", flags, options)?)
}

fn bind(source: impl AsRef<Path>, place: impl AsRef<Path>) -> io::Result<()> {
    Ok(mount::mount_bind_recursive(source.as_ref(), place.as_ref())?)
}

/// Makes this process the hub. It must have only one thread.
pub fn enter(hosts: &[HostConfig]) -> Result<(), Failure> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let own_namespaces = || {
        unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        Ok(mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
    };
    own_namespaces().map_err(|error| refusal::explain("make a user namespace", error))?;
    replace_classes().map_err(|error| refusal::explain("mount the cluster's /sys/class", error))?;
    fill_directory().map_err(|error| refusal::explain("mount the cluster's own files", error))?;
    name_nodes(hosts).map_err(|error| refusal::explain("mount the cluster's /etc/hosts", error))
}

/// No directory can be made in sysfs. So a tmpfs goes over the classes, and those are bound back in.
fn replace_classes() -> io::Result<()> {
    let machines = File::open(CLASSES)?;
    let machines = PathBuf::from(format!("/proc/self/fd/{}", machines.as_raw_fd()));
    tmpfs(CLASSES, c"mode=755")?;
    OWN_CLASSES.iter().chain([&DIRECTORY]).try_for_each(fs::create_dir)?;
    for class in fs::read_dir(&machines)? {
        let (source, place) =
            class.map(|it| (it.path(), Path::new(CLASSES).join(it.file_name())))?;
        if source.is_dir() && fs::create_dir(&place).is_ok() {
            bind(source, place)?;
        }
    }
    Ok(())
}

fn fill_directory() -> io::Result<()> {
    ["bin", "proc", "self"].map(cluster::path).iter().try_for_each(fs::create_dir)?;
    bind("/proc", cluster::path("proc"))?;
    File::create(program())?;
    bind(std::env::current_exe()?, program())?;
    symlink(program(), on::as_ssh())
}

fn name_nodes(hosts: &[HostConfig]) -> io::Result<()> {
    let lines = addresses(hosts).into_iter().map(|(address, name)| format!("{address} {name}\n"));
    // Ours come first, and so win over a machine that is itself named node1.
    let text = [lines.collect::<String>().into_bytes(), fs::read("/etc/hosts")?].concat();
    fs::write(cluster::path("hosts"), text)?;
    bind(cluster::path("hosts"), "/etc/hosts")
}

/// Mounts a node's own files, in the namespaces of the calling thread.
pub fn furnish(node: Node, host: &HostConfig) -> io::Result<()> {
    tmpfs(cluster::path("self"), c"mode=755")?;
    fs::write(cluster::own_name(), format!("{node}\n"))?;
    if Path::new("/etc/hostname").exists() {
        bind(cluster::own_name(), "/etc/hostname")?;
    }
    fs::write(cluster::path("self/boot_id"), fs::read("/proc/sys/kernel/random/uuid")?)?;
    fs::create_dir_all(user_directory(&run_directory(), geteuid().as_raw()))?;
    if !host.debugging.checks.is_empty() {
        File::create(run_directory().join(CHECKS_MARK))?;
    }
    tmpfs("/dev/shm", c"mode=1777")?;
    if Path::new("/dev/mqueue").exists() {
        mount::mount("mqueue", "/dev/mqueue", "mqueue", INERT, None)?;
    }

    let root = tree();
    Tree(&root).create()?;
    [DEVICES, VERBS, MAD].iter().try_for_each(|class| bind(Tree(&root).path(class), class))?;
    // A sysfs shows the interfaces of the network that it was mounted in.
    let sysfs = cluster::path("self/sysfs");
    fs::create_dir(&sysfs)?;
    mount::mount("sysfs", &sysfs, "sysfs", INERT | MountFlags::RDONLY, None)?;
    for interfaces in ["class/net", "devices/virtual/net"] {
        bind(sysfs.join(interfaces), Path::new("/sys").join(interfaces))?;
    }
    Ok(mount::unmount(&sysfs, UnmountFlags::DETACH)?)
}

/// What mounts a node's `/proc`, which only a process of the node can do, and has the node number its
/// processes from `first_pid` on. It only makes system calls.
pub fn proc_mounter(
    first_pid: u32,
) -> io::Result<impl Fn() -> io::Result<()> + Send + Sync + 'static> {
    let boot_id = CString::new(cluster::path("self/boot_id").into_os_string().into_vec())?;
    let last_pid = (first_pid - 1).to_string();
    Ok(move || {
        mount::mount(c"proc", c"/proc", c"proc", INERT, None)?;
        // A kernel may lack this file.
        let _ = rustix::fs::open(LAST_PID, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| rustix::io::write(file, last_pid.as_bytes()));
        Ok(mount::mount_bind(&*boot_id, BOOT_ID)?)
    })
}
