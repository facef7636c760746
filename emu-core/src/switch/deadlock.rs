//! Finding paused queues that wait for each other.

use std::collections::{BTreeMap, BTreeSet};

use super::{PRIORITIES, Queued, Switch};

/// One queue among several switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId {
    /// Its switch.
    pub switch: usize,
    /// Its port there.
    pub port: usize,
    /// Its priority.
    pub priority: u8,
}

/// A cycle of queues, each paused until the next has drained, that will never move again. `neighbour`
/// gives the switch and the port at the other end of a switch's port.
pub fn find_deadlock<F>(
    switches: &[Switch<F>],
    neighbour: impl Fn(usize, usize) -> Option<(usize, usize)>,
) -> Option<Vec<QueueId>> {
    // For each paused queue: the bytes that would lift its pause, and where its packets wait now.
    let mut waits = BTreeMap::<QueueId, (u64, BTreeMap<QueueId, u64>)>::new();
    let ports = switches
        .iter()
        .enumerate()
        .flat_map(|(switch, it)| (0..it.ports.len()).map(move |port| (switch, port)));
    for (switch, port) in ports {
        for priority in (0..PRIORITIES as u8)
            .filter(|&priority| switches[switch].ports[port].egress.is_paused(priority))
        {
            let Some((next, ingress)) = neighbour(switch, port) else { continue };
            let Switch { settings, ports, .. } = &switches[next];
            let is_pausing = ports[ingress].ingress[usize::from(priority)].is_pausing;
            let Some(pfc) = settings.pfc.filter(|_| is_pausing) else { continue };
            let mut held = BTreeMap::new();
            for (onward, far) in
                ports.iter().enumerate().filter(|(_, far)| far.egress.is_paused(priority))
            {
                let ours = far
                    .egress
                    .packets(priority)
                    .filter(|(_, Queued(_, from))| usize::from(*from) == ingress);
                let bytes: u64 = ours.map(|(length, _)| u64::from(*length)).sum();
                held.extend(
                    (bytes > 0)
                        .then_some((QueueId { switch: next, port: onward, priority }, bytes)),
                );
            }
            waits.insert(QueueId { switch, port, priority }, (pfc.xon, held));
        }
    }
    // A queue is stuck if too many of its packets are in queues that are stuck.
    let mut stuck: BTreeSet<_> = waits.keys().copied().collect();
    loop {
        let stays = |queue: &QueueId| {
            let (xon, held) = &waits[queue];
            held.iter()
                .filter(|(onward, _)| stuck.contains(onward))
                .map(|(_, bytes)| bytes)
                .sum::<u64>()
                > *xon
        };
        let fewer: BTreeSet<_> = stuck.iter().copied().filter(stays).collect();
        if std::mem::replace(&mut stuck, fewer).len() == stuck.len() {
            break;
        }
    }
    // Each of those waits for another, so a walk among them comes back to itself.
    let mut walk = vec![*stuck.first()?];
    loop {
        let onward = *waits[walk.last()?].1.keys().find(|onward| stuck.contains(onward))?;
        match walk.iter().position(|&earlier| earlier == onward) {
            Some(start) => return Some(walk.split_off(start)),
            None => walk.push(onward),
        }
    }
}
