//! What the library tells the user.

use emu_transport::log;

/// Says why something failed, unless the run is quiet.
pub fn explain(message: impl FnOnce() -> String) {
    match crate::verbs::joined() {
        Some(host) => host.host_client().view().explain(message),
        None => log::say(message()),
    }
}
