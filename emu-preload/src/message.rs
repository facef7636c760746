//! What the library tells the user.

use emu_transport::os::log;

/// Says why something failed, unless the run is quiet.
pub fn explain(message: impl FnOnce() -> String) {
    match crate::verbs::joined() {
        Some(host) => host.explain(message),
        None => log::say(message()),
    }
}
