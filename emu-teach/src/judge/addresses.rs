//! Which addresses the two ends may have.

use std::net::IpAddr;

/// Refuses an address that does not name one port.
pub fn check_address(address: IpAddr) -> Result<(), String> {
    let is_broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    if address.is_unspecified() || address.is_multicast() || is_broadcast {
        return Err(format!("address is {address}, which is not that of one port"));
    }
    Ok(())
}

/// Refuses a peer that a socket at our address cannot send to.
pub fn check_peer(ours: IpAddr, theirs: IpAddr) -> Result<(), String> {
    let why = if theirs == ours {
        "each needs an address of its own"
    } else if theirs.is_ipv4() != ours.is_ipv4() {
        "both need the same IP version"
    } else if ours.is_loopback() && !theirs.is_loopback() {
        "an address on loopback reaches only others there"
    } else {
        return Ok(());
    };
    Err(format!("{theirs} cannot be the peer of {ours}: {why}"))
}
