//! `--stats`: the hosts' counters as JSON, laid out as sysfs has them.

use emu_verbs::{Counter, Device, Host};
use serde_json::{Value, json};

use crate::hosts::Hosts;

/// Raised only for a change that an older reader would misread.
const FORMAT: u32 = 1;

/// What every counter file starts with.
pub fn header(host: &Host) -> Value {
    json!({ "format": FORMAT, "seed": host.seed() })
}

/// Adds each port's counters to those that a host's entry has.
pub fn add_counters(host: &mut Value, devices: &[Device]) {
    for device in devices {
        for port in device.ports() {
            let entry = &mut host["devices"][device.name()]["ports"][port.number().to_string()];
            for (directory, name, value) in port.counters().files() {
                let sum = &mut entry[directory][name];
                *sum = (sum.as_u64().unwrap_or(0) + value).into();
            }
        }
    }
}

/// A node that has been started again has the sums over all its hosts.
pub fn text(hosts: &Hosts) -> String {
    let mut stats = header(&hosts.any());
    for host in hosts.all() {
        let entry = match host.view().info.node {
            Some(node) => &mut stats["nodes"][node.to_string()],
            None => &mut stats,
        };
        add_counters(entry, &host.places());
    }
    format!("{stats:#}\n")
}

/// A counter's sum over all the devices that the host has had.
pub fn total(host: &Host, counter: Counter) -> u64 {
    host.view().total(counter)
}
