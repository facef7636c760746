//! Keeping a node's real `/sys/class/infiniband` current, for programs that do not use the C library.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use emu_transport::host::Observer;
use emu_transport::os::thread;
use emu_verbs::sysfs::Tree;
use emu_verbs::{Counters, Device, Host};
use parking_lot::Mutex;

use super::mounts;

/// Counters change with no word to the host, so they are looked at this often.
const COUNTER_INTERVAL: Duration = Duration::from_millis(100);

/// It has no host until that has started.
#[derive(Clone, Default)]
pub struct Mirror(Arc<Mutex<Option<Host>>>);

impl Mirror {
    /// Has every other change show before the call that made it returns.
    pub fn observer(&self) -> Observer {
        let mirror = self.clone();
        Box::new(move || _ = mirror.update())
    }

    /// Writes the host's files, and starts the thread that follows its counters.
    pub fn follow(self, host: Host) -> io::Result<()> {
        Tree(&mounts::tree()).follow_devices(self.0.lock().insert(host.clone()))?;
        let counters =
            move || host.devices().iter().map(Device::counters).collect::<Vec<Counters>>();
        let mut seen = counters();
        let watch = move || loop {
            std::thread::sleep(COUNTER_INTERVAL);
            if std::mem::replace(&mut seen, counters()) != seen {
                // The next change tries again.
                let _ = self.update();
            }
        };
        thread::spawn::<()>("rdma-emu-sysfs", watch).map(drop)
    }

    fn update(&self) -> io::Result<()> {
        let Some(host) = &*self.0.lock() else { return Ok(()) };
        let root = mounts::tree();
        Tree(&root).follow_devices(host)?;
        for port in host.devices().iter().flat_map(Device::ports) {
            Tree(&root).refresh(&port, |_| true);
        }
        Ok(())
    }
}
