//! What the library tells the user.

use emu_transport::os::call_site::Site;
use emu_transport::os::log;
use emu_verbs::Topic;

/// Says why a call failed, unless the run is quiet.
pub fn explain(message: impl FnOnce() -> String) {
    match crate::verbs::joined() {
        Some(host) => host.explain(Topic::FailedCall, message),
        None => log::say(&message()),
    }
}

/// The same, for a failure by which libraries find a limit, a feature or a free port. A library's
/// call is left to the run to sum up, and the program's own is explained at once.
pub fn explain_unless_probe(call: &str, message: impl FnOnce() -> String) {
    let Some(host) = crate::verbs::joined().filter(|host| host.view().explains()) else {
        return explain(message);
    };
    let site = Site::here();
    match site.callers().find(|file| !file.starts_with("librdmacm.so")) {
        Some(caller) if caller.contains(".so") => host.view().record_probe(call, site, message()),
        _ => explain(message),
    }
}
