//! The files that Linux has in `/sys` and `/dev` for a host's devices, under a directory that stands for `/`.

mod attributes;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use attributes::File;
pub use attributes::may_change;

use crate::{Device, Host, Port};

pub const DEVICES: &str = "/sys/class/infiniband";
pub const VERBS: &str = "/sys/class/infiniband_verbs";
pub const MAD: &str = "/sys/class/infiniband_mad";
pub const CM: &str = "/sys/class/misc/rdma_cm";
pub const NODES: &str = "/dev/infiniband";

/// The file that lists the devices which a tree has, one on each line.
const LISTING: &str = "/listing";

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

fn file(name: &str, text: &str) -> File {
    (name.into(), text.into())
}

/// A device's line in the listing: its serial number, and then all that it has made.
fn line_of(device: &Device) -> String {
    let (name, uverbs) = (device.name(), format!("uverbs{}", device.index));
    let umads =
        device.info().port_numbers().map(|port| format!(" {MAD}/umad{port} {NODES}/umad{port}"));
    let (serial, umads) = (device.serial(), umads.collect::<String>());
    format!("{serial} {DEVICES}/{name} {VERBS}/{uverbs} {NODES}/{uverbs}{umads}")
}

/// Such a directory.
pub struct Tree<'a>(pub &'a Path);

impl Tree<'_> {
    /// Where the tree has one of Linux's paths.
    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join(path.trim_start_matches('/'))
    }

    /// Programs look for character devices. Opening one that we emulate never gets this far.
    fn add_node(&self, name: &str) -> io::Result<()> {
        symlink("/dev/null", self.path(NODES).join(name))
    }

    /// Makes the files that there are even with no device.
    pub fn create(&self) -> io::Result<()> {
        for (class, version) in [(VERBS, "6"), (MAD, "5"), (CM, "4")] {
            write_all(&self.path(class), [file("abi_version", version)])?;
        }
        [DEVICES, NODES].iter().try_for_each(|top| fs::create_dir_all(self.path(top)))?;
        self.add_node("rdma_cm")?;
        fs::write(self.path(LISTING), "")
    }

    fn add(&self, device: &Device) -> io::Result<()> {
        let (place, uverbs) =
            (self.path(DEVICES).join(device.name()), format!("uverbs{}", device.index));
        write_all(&place, attributes::of_device(device))?;
        let verbs = self.path(VERBS).join(&uverbs);
        write_all(&verbs, [file("ibdev", device.name()), file("abi_version", "1")])?;
        symlink(format!("../../infiniband/{}/device", device.name()), verbs.join("device"))?;
        self.add_node(&uverbs)?;
        for port in device.ports() {
            let (number, umad) = (port.number().to_string(), format!("umad{}", port.index()));
            let files = attributes::changing(&port).into_iter().chain(attributes::fixed(&port));
            write_all(&place.join("ports").join(&number), files)?;
            let about = [file("ibdev", device.name()), file("port", &number)];
            write_all(&self.path(MAD).join(&umad), about)?;
            self.add_node(&umad)?;
        }
        Ok(())
    }

    fn remove(&self, line: &str) {
        for path in line.split(' ').skip(1) {
            // This takes a link away too. A process that was killed may have done some of it.
            let _ = fs::remove_dir_all(self.path(path));
        }
    }

    /// Takes out the devices that have been unplugged, and puts in those that it lacks.
    pub fn follow_devices(&self, host: &Host) -> io::Result<()> {
        let listing =
            |devices: &[Device]| devices.iter().map(line_of).collect::<Vec<_>>().join("\n");
        if fs::read_to_string(self.path(LISTING))? == listing(&host.devices()) {
            return Ok(());
        }
        let lock = fs::File::open(self.0)?;
        lock.lock()?;
        let (old, devices) = (fs::read_to_string(self.path(LISTING))?, host.devices());
        let new = listing(&devices);
        old.lines()
            .filter(|line| !new.lines().any(|kept| kept == *line))
            .for_each(|line| self.remove(line));
        for (device, line) in devices.iter().zip(new.lines()) {
            if !old.lines().any(|there| there == line) {
                self.remove(line);
                self.add(device)?;
            }
        }
        self.replace(&self.path(LISTING), &new)
    }

    /// A new file takes the old one's place, so that a reader that has it open sees one whole value.
    fn replace(&self, path: &Path, text: &str) -> io::Result<()> {
        let mut fresh = tempfile::NamedTempFile::new_in(self.0)?;
        fresh.write_all(text.as_bytes())?;
        fresh.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
        Ok(fresh.persist(path).map(drop)?)
    }

    /// Gives those of a port's files that `is_wanted` picks their values. Returns whether any is a new one.
    pub fn refresh(&self, port: &Port, is_wanted: impl Fn(&str) -> bool) -> bool {
        let directory = format!("{DEVICES}/{}/ports/{}", port.device.name(), port.number());
        let wanted = attributes::changing(port).into_iter().filter(|(name, _)| is_wanted(name));
        let rewrite = |(name, text): &File| {
            let (path, text) = (self.path(&directory).join(name), format!("{text}\n"));
            fs::read(&path).is_ok_and(|old| old != text.as_bytes())
                && self.replace(&path, &text).is_ok()
        };
        wanted.filter(rewrite).count() > 0
    }
}
