//! What status 12 is blamed on, between two hosts of one machine.

use emu_verbs::diagnosis::{Cause, Diagnosis};

use super::*;

/// WRITEs so many bytes, which must fail.
fn failure_of_write(a: &Side, b: &Side, length: usize) -> Diagnosis {
    let (source, target) = (a.region(&pattern(length)), b.region(&pattern(length)));
    a.qp.post_send(&SendRequest::write(1, target.remote(0)).sges(&[source.sge(..)])).unwrap();
    let completion = a.completion();
    assert_eq!(completion.status(), Status::RetryExceeded);
    completion.diagnosis.unwrap()
}

fn advises_on_dgid(diagnosis: Diagnosis) -> bool {
    diagnosis.advice().unwrap().contains("dgid")
}

#[test]
fn a_stalled_peer_is_named_and_so_is_its_overflowing_socket() {
    let near = Host::start().unwrap();
    let far = Host::builder().socket_buffer(65536).fault("stall".parse().unwrap()).start().unwrap();
    let (a, b) = connected(&near, &far, Service::Rc);
    let stall = failure_of_write(&a, &b, 8);
    assert_eq!(stall.cause, Cause::PeerNotReading);

    let (a, b) = connected(&near, &far, Service::Rc);
    let overflow = failure_of_write(&a, &b, 1 << 20);
    assert!(
        matches!(overflow.cause, Cause::SocketOverflow { .. }) && overflow.at_peer,
        "{overflow}"
    );
    assert!(!advises_on_dgid(stall) && !advises_on_dgid(overflow));
}

#[test]
fn dgid_is_suspected_only_if_the_peer_has_never_answered() {
    let (near, far) = (Host::start().unwrap(), Host::start().unwrap());
    for answers_first in [false, true] {
        let (a, b) = connected(&near, &far, Service::Rc);
        if answers_first {
            a.perform(SendRequest::write(0, RemoteAddress::default()));
        }
        b.qp.modify(&QpChange::default().state(QpState::Error)).unwrap();
        assert_eq!(advises_on_dgid(failure_of_write(&a, &b, 8)), !answers_first);
    }
}
