//! Making the tree, and bringing a file in it up to date as it is opened.

use std::ffi::{CStr, OsStr, c_int};
use std::fs;
use std::io::{self, Cursor, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use emu_verbs::Host;

use super::attributes::{self, File};
use super::{CM, DEVICES, MAD, NODES, VERBS, root};
use crate::boundary::quietly;
use crate::verbs::host;

/// The end of the tree's root, and the start of a device's directory.
const MARK: &[u8] = b"/tree/sys/class/infiniband";

fn write_all(directory: &Path, files: impl IntoIterator<Item = File>) -> io::Result<()> {
    let mut made = PathBuf::new();
    for (name, text) in files {
        let path = directory.join(name);
        if let Some(parent) = path.parent().filter(|&parent| parent != made) {
            fs::create_dir_all(parent)?;
            made = parent.to_owned();
        }
        fs::write(path, text + "\n")?;
    }
    Ok(())
}

fn build(root: &Path, host: &Host) -> io::Result<()> {
    let [devices, verbs, mad, cm, nodes] =
        [DEVICES, VERBS, MAD, CM, NODES].map(|top| root.join(&top[1..]));
    let file = |name: &str, text: &str| (name.to_owned(), text.to_owned());
    // Programs look for character devices. Opening one that we emulate never gets this far.
    let node = |name: &str| symlink("/dev/null", nodes.join(name));
    fs::create_dir_all(&nodes)?;
    write_all(&verbs, [file("abi_version", "6")])?;
    write_all(&mad, [file("abi_version", "5")])?;
    write_all(&cm, [file("abi_version", "4")])?;
    node("rdma_cm")?;
    let mut umads = (0..).map(|index| format!("umad{index}"));
    for (index, device) in host.devices().iter().enumerate() {
        let (place, uverbs) = (devices.join(device.name()), format!("uverbs{index}"));
        write_all(&place, attributes::of_device(device))?;
        write_all(&verbs.join(&uverbs), [file("ibdev", device.name()), file("abi_version", "1")])?;
        symlink(
            format!("../../infiniband/{}/device", device.name()),
            verbs.join(&uverbs).join("device"),
        )?;
        node(&uverbs)?;
        for (port, umad) in device.ports().iter().zip(&mut umads) {
            let files = attributes::changing(port).into_iter().chain(attributes::fixed(port));
            write_all(&place.join(format!("ports/{}", port.number())), files)?;
            write_all(
                &mad.join(&umad),
                [file("ibdev", device.name()), file("port", &port.number().to_string())],
            )?;
            node(&umad)?;
        }
    }
    Ok(())
}

/// Makes the tree, unless it exists. It appears whole, whichever process wins a race.
pub fn ensure(root: &Path) -> Option<()> {
    if !root.exists() {
        let (host, own) = (host().ok()?, root.parent()?);
        if !own.exists() {
            host.make_user_directory().ok()?;
        }
        let draft = tempfile::tempdir_in(own).ok()?;
        build(draft.path(), &host).and_then(|()| fs::rename(&draft, root)).ok()?;
    }
    Some(())
}

/// The directory that a relative path starts from, if that is near the start of a run's tree.
#[inline(never)]
fn start_in_tree(directory: c_int) -> Option<PathBuf> {
    let (mut link, mut start) = (Cursor::new([0; 32]), [0; 512]);
    match directory {
        libc::AT_FDCWD => write!(link, "/proc/self/cwd").ok()?,
        _ => write!(link, "/proc/self/fd/{directory}").ok()?,
    }
    let link = CStr::from_bytes_until_nul(link.get_ref()).ok()?;
    let length = rustix::fs::readlinkat_raw(rustix::fs::CWD, link, &mut start[..]).ok()?;
    let start = &start[..length];
    start.windows(MARK.len()).any(|window| window == MARK).then(|| OsStr::from_bytes(start).into())
}

/// If `path`, taken from `directory`, is a file of the tree that can change, gives it its value.
/// It may be a bare name, as under `grep -r` or after `cd`. Returns whether the file is a new one.
pub fn refresh(directory: c_int, path: &CStr) -> bool {
    let path = path.to_bytes();
    let rewritten = || {
        let start = if path.starts_with(b"/") { PathBuf::new() } else { start_in_tree(directory)? };
        rewrite(&fs::canonicalize(start.join(OsStr::from_bytes(path))).ok()?)
    };
    attributes::may_change(path.rsplit(|&byte| byte == b'/').next().unwrap_or_default())
        && quietly(rewritten).is_some()
}

fn rewrite(path: &Path) -> Option<()> {
    let root = root()?;
    let (device, rest) =
        path.strip_prefix(root.join(&DEVICES[1..])).ok()?.to_str()?.split_once("/ports/")?;
    let (port, name) = rest.split_once('/')?;
    let device = host().ok()?.devices().into_iter().find(|other| other.name() == device)?;
    let files = attributes::changing(&device.port(port.parse().ok()?).ok()?);
    let text = files.into_iter().find(|file| file.0 == name)?.1 + "\n";
    (fs::read(path).ok()? != text.as_bytes()).then_some(())?;
    // A new file takes its place, so that a reader that has it open sees one whole value.
    let mut fresh = tempfile::NamedTempFile::new_in(root.parent()?).ok()?;
    fresh.write_all(text.as_bytes()).ok()?;
    fresh.persist(path).ok()?;
    Some(())
}
