//! Waiting for a device, which lives in a process and so may itself be without a core.

use super::{Mark, Party, ProcFs, RECHECK_INTERVAL};

/// How often a process may be found to have had its chance, with nothing done. A device whose
/// program is busy elsewhere acts only at its next tick, so once is too few.
const MAX_LAPSES: u32 = 5;

/// A wait on the real clock that lasts while the device makes progress, or its process awaits a core.
#[derive(Default)]
pub(crate) struct DeviceWait {
    mark: Option<Mark>,
    progress: u64,
    lapses: u32,
}

impl DeviceWait {
    /// Sleeps briefly, and returns whether to try again. `pid` is the device's process, if that is
    /// known, and `progress` any number that changes when it gets on with its work.
    pub fn pause(&mut self, pid: Option<u32>, progress: u64) -> bool {
        if progress != self.progress {
            *self = Self { progress, ..Self::default() };
        }
        if self.mark.is_none() {
            self.mark = pid.map(|pid| Mark::new(&ProcFs, Party::ProcessAndDevice(pid)));
        }
        std::thread::sleep(RECHECK_INTERVAL);
        if !self.mark.as_mut().is_some_and(|mark| mark.is_excused(&ProcFs)) {
            (self.mark, self.lapses) = (None, self.lapses + 1);
        }
        self.lapses < MAX_LAPSES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lasts_while_there_is_progress_and_no_longer() {
        let mut wait = DeviceWait::default();
        assert!((0..2 * MAX_LAPSES).all(|step| wait.pause(None, step.into())));
        assert!(!(0..MAX_LAPSES).all(|_| wait.pause(None, 0)));
    }
}
