//! What the library tells the user.

use emu_transport::narrator;

/// Says why something failed, unless the run is quiet.
pub fn explain(message: impl FnOnce() -> String) {
    match crate::verbs::joined() {
        Some(host) => host.fabric().view().explain(message),
        None => narrator::say(message()),
    }
}
