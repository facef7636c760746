//! Waiting for a device, which lives in a process and so may itself be without a core.

use std::time::Instant;

use super::{Mark, Party, ProcFs, RECHECK_INTERVAL};

/// How often a process may be found to have had its chance, with nothing done. A device whose
/// program is busy elsewhere acts only at its next tick, so once is too few.
const MAX_LAPSES: u32 = 5;

/// A wait on the real clock that lasts while the device makes progress, or its process awaits a core.
#[derive(Default)]
pub(crate) struct DeviceWait {
    mark: Option<Mark>,
    last_look: Option<Instant>,
    progress: u64,
    lapses: u32,
}

impl DeviceWait {
    /// Whether to go on waiting. `pid` is the device's process, if that is known, and `progress` any
    /// number that changes when it gets on with its work.
    pub fn lasts(&mut self, pid: Option<u32>, progress: u64) -> bool {
        if progress != self.progress {
            *self = Self { progress, ..Self::default() };
        }
        if self.last_look.get_or_insert_with(Instant::now).elapsed() >= RECHECK_INTERVAL {
            let mark = || pid.map(|pid| Mark::new(&ProcFs, Party::ProcessAndDevice(pid)));
            self.mark = self.mark.take().or_else(mark);
            if !self.mark.as_mut().is_some_and(|mark| mark.is_excused(&ProcFs)) {
                (self.mark, self.lapses) = (None, self.lapses + 1);
            }
            self.last_look = Some(Instant::now());
        }
        self.lapses < MAX_LAPSES
    }

    /// The same, with a brief sleep.
    pub fn pause(&mut self, pid: Option<u32>, progress: u64) -> bool {
        let lasts = self.lasts(pid, progress);
        std::thread::sleep(RECHECK_INTERVAL);
        lasts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lasts_while_there_is_progress_and_no_longer() {
        let mut wait = DeviceWait::default();
        assert!((0..2 * MAX_LAPSES).all(|step| wait.pause(None, step.into())));
        assert!(!(0..=MAX_LAPSES).all(|_| wait.pause(None, 0)));
    }
}
