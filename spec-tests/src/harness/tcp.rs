//! The TCP ports on which verbs programs exchange their addresses.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;

/// A port that nothing is bound to at the moment, and that no other caller may be about to bind.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| listener.local_addr())
            .expect("find a free TCP port")
            .port();
        if GIVEN.lock().unwrap().insert(port) {
            return port;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_port_is_given_twice() {
        assert_eq!((0..500).map(|_| free_port()).collect::<BTreeSet<_>>().len(), 500);
    }
}
