//! What the library tells the user.

use std::fmt::Display;
use std::io::Write;

use emu_transport::fork::Lock;
use emu_verbs::{Error, ModifyError, Profile};

pub fn say(message: impl Display) {
    // One write keeps the program's output out of our line. If it fails there is no one to tell.
    let _ = std::io::stderr().write_all(format!("rdma-emu: {message}\n").as_bytes());
}

/// For what a program that retries would have us say over and over.
pub fn say_once(message: impl Display) {
    static SAID: Lock<Vec<String>> = Lock::new(Vec::new());
    let (message, mut said) = (message.to_string(), SAID.lock());
    if !said.contains(&message) {
        say(&message);
        said.push(message);
    }
}

/// Names the limit that a verb ran into, where `EINVAL` alone would leave the user to guess which
/// of a vendor's it was. Programs probe for limits, so each is named once.
pub fn explain(error: &Error) {
    static NAMED: Lock<Vec<&str>> = Lock::new(Vec::new());
    let limit = match error {
        Error::Limit { limit, profile, .. } if *profile != Profile::Default => limit,
        Error::Unsupported(feature) | Error::Modify(ModifyError::Lacks(feature)) => feature,
        Error::Modify(ModifyError::Resources { .. }) => "max_res_rd_atomic",
        _ => return,
    };
    let mut named = NAMED.lock();
    if !named.contains(&limit) {
        named.push(limit);
        say(error);
    }
}
