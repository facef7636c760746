//! Waiting for a device, which lives in a process and so may itself be without a core.

use emu_core::types::Time;

use super::{Mark, Party, RECHECK_INTERVAL, Scheduler};

/// How often a process may be found to have had its chance, with nothing done. A device whose
/// program is busy elsewhere acts only at its next tick, so once is too few.
const MAX_LAPSES: u32 = 5;

/// What can be seen of the device that is being waited for.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeviceProgress {
    /// Its process, if that is known.
    pub pid: Option<u32>,
    /// Any number that changes when it gets on with its work.
    pub count: u64,
}

/// A wait that lasts while the device makes progress, or its process awaits a core.
#[derive(Default)]
pub(crate) struct DeviceWait {
    mark: Option<Mark>,
    last_look: Option<Time>,
    progress: u64,
    lapses: u32,
}

impl DeviceWait {
    /// Whether to go on waiting.
    pub fn lasts(&mut self, now: Time, scheduler: &dyn Scheduler, seen: DeviceProgress) -> bool {
        if seen.count != self.progress {
            *self = Self { progress: seen.count, ..Self::default() };
        }
        if now - *self.last_look.get_or_insert(now) >= RECHECK_INTERVAL {
            let mark = || seen.pid.map(|pid| Mark::new(scheduler, Party::ProcessAndDevice(pid)));
            self.mark = self.mark.take().or_else(mark);
            if !self.mark.as_mut().is_some_and(|mark| mark.is_excused(scheduler)) {
                (self.mark, self.lapses) = (None, self.lapses + 1);
            }
            self.last_look = Some(now);
        }
        self.lapses < MAX_LAPSES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::scheduling::ScriptedScheduler;

    #[test]
    fn it_lasts_while_there_is_progress_and_no_longer() {
        let (mut wait, mut now) = (DeviceWait::default(), Time(0));
        let mut lasts = |count: u32| {
            now = now + RECHECK_INTERVAL;
            let seen = DeviceProgress { pid: None, count: count.into() };
            wait.lasts(now, &ScriptedScheduler::default(), seen)
        };
        assert!((0..2 * MAX_LAPSES).all(&mut lasts));
        assert!(!(0..=MAX_LAPSES).all(|_| lasts(0)));
    }
}
