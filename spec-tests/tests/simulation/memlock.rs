//! The locked-memory limit of a host that a Rust program starts.

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::*;

#[test]
fn a_hosts_limit_holds_over_its_contexts_and_no_other_hosts() {
    const LIMIT: usize = 1 << 20;
    // Capabilities are a thread's own, so this leaves other tests alone.
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();

    let simulation = Simulation::new(1);
    let [host, other] =
        [(); 2].map(|()| Host::builder().memlock(LIMIT as u64).start_in(&simulation).unwrap());
    let register = |host: &Host, length| host.open(0)?.alloc_pd()?.register(length, Access::FULL);

    let first = register(&host, LIMIT / 2).unwrap();
    let _elsewhere = register(&other, LIMIT).unwrap();
    let error = register(&host, LIMIT).unwrap_err();
    assert!(matches!(error, Error::LockedMemory { locked: 0x8_0000, .. }), "{error}");
    drop(first);
    register(&host, LIMIT).unwrap();
}
