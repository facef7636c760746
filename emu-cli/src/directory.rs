//! A run's private directory. One whose run was killed is removed by the next.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use tempfile::{NamedTempFile, TempDir};

pub const PREFIX: &str = "rdma-emu-lib.";
/// Locked for as long as the run lives.
const LOCK: &str = "lock";

/// A directory that is removed on drop. It is made so that only our user can enter it.
pub struct Directory {
    directory: TempDir,
    _lock: Option<File>,
}

impl Directory {
    pub fn new(place: &Path) -> io::Result<Self> {
        remove_abandoned(place);
        let directory = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(place)?;
        // It gets its name once it is locked. Where locks do not work, the directory has none.
        let lock = NamedTempFile::new_in(&directory)?;
        let locked = lock.as_file().try_lock().ok();
        let lock = locked.map(|()| lock.persist(directory.path().join(LOCK))).transpose()?;
        Ok(Self { directory, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

fn remove_abandoned(place: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(place).into_iter().flatten().flatten() {
        let is_abandoned = entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == user)
            && File::options()
                .write(true)
                .open(entry.path().join(LOCK))
                .is_ok_and(|lock| lock.try_lock().is_ok());
        if is_abandoned {
            // Another run may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_directory_whose_lock_is_free_is_removed() {
        let place = tempfile::tempdir().unwrap();
        let living = Directory::new(place.path()).unwrap();
        let [killed, starting, foreign] =
            [PREFIX.to_owned() + "a", PREFIX.to_owned() + "b", "c".into()]
                .map(|name| place.path().join(name));
        for directory in [&killed, &starting, &foreign] {
            fs::create_dir(directory).unwrap();
        }
        for directory in [&killed, &foreign] {
            File::create(directory.join(LOCK)).unwrap();
        }
        let _next = Directory::new(place.path()).unwrap();
        assert_eq!(
            [living.path(), &killed, &starting, &foreign].map(Path::exists),
            [true, false, true, true]
        );
    }
}
