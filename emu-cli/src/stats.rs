//! `--stats`: the host's counters as JSON, laid out as sysfs has them.

use emu_verbs::{Counter, Host, Port};
use serde_json::{Value, json};

/// Raised only for a change that an older reader would misread.
const FORMAT: u32 = 1;

/// Each port's counters, beside what `describe` says of it.
pub fn counters(host: &Host, describe: impl Fn(&Port) -> Value) -> Value {
    let mut stats = json!({ "format": FORMAT, "seed": host.seed() });
    for device in host.devices() {
        for port in device.ports() {
            let entry = &mut stats["devices"][device.name()]["ports"][port.number().to_string()];
            *entry = describe(&port);
            for (directory, name, value) in port.counters().files() {
                entry[directory][name] = value.into();
            }
        }
    }
    stats
}

pub fn text(host: &Host) -> String {
    format!("{:#}\n", counters(host, |_| json!({})))
}

/// A counter's sum over all the host's devices.
pub fn total(host: &Host, counter: Counter) -> u64 {
    host.devices().iter().map(|device| device.counters()[counter]).sum()
}
