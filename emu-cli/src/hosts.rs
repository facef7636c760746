//! The hosts that a run's results are about.

use std::sync::Arc;

use emu_verbs::{Host, Message};
use parking_lot::Mutex;

/// One host, or every host that the nodes of a cluster have had. Its clones see those that are added.
#[derive(Clone, Default)]
pub struct Hosts(Arc<Mutex<Vec<Host>>>);

impl Hosts {
    pub fn add(&self, host: Host) {
        self.0.lock().push(host);
    }

    /// In the order of their nodes, and then of their starts.
    pub fn all(&self) -> Vec<Host> {
        let mut hosts = self.0.lock().clone();
        hosts.sort_by_key(|host| host.view().info.node);
        hosts
    }

    /// They all have the same seed and the same checks.
    pub fn any(&self) -> Host {
        self.0.lock()[0].clone()
    }

    pub fn sum(&self, count: impl Fn(&Host) -> u64) -> u64 {
        self.0.lock().iter().map(count).sum()
    }

    /// Their messages, and how many they had no room for.
    pub fn messages(&self) -> (Vec<Message>, u64) {
        let (messages, omitted): (Vec<_>, Vec<_>) =
            self.all().iter().map(|host| host.view().messages()).unzip();
        (messages.concat(), omitted.iter().sum())
    }
}
