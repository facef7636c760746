//! Addresses, steering, and the end of a host.

use std::net::{Ipv4Addr, UdpSocket};

use super::*;

#[test]
fn a_taken_or_foreign_address_is_refused_by_name() {
    let host = Host::start().unwrap();
    let address = host.address();
    let start = |address| Host::builder().address(address).start().unwrap_err();
    assert!(matches!(start(address), Error::Host(HostError::Claimed(taken)) if taken == address));

    drop(host);
    let _squatter = UdpSocket::bind((address, 4791)).unwrap();
    assert!(matches!(start(address), Error::Host(HostError::PortBusy(_))));
    assert!(matches!(start(Ipv4Addr::UNSPECIFIED.into()), Error::Host(HostError::NotLocal(_))));
}

#[test]
fn the_devices_of_a_host_reach_each_other_and_count_apart() {
    let host = Host::builder().devices(2).start().unwrap();
    let a = Side::new(&host, Service::Rc);
    let context = host.open(1).unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(1).unwrap());
    let b = pd.create_qp(&QpInit::new(Service::Rc, &cq)).unwrap();
    a.qp.connect(&b.endpoint()).unwrap();
    b.connect(&a.qp.endpoint()).unwrap();

    let (source, target) = (a.region(&pattern(10_000)), pd.register(10_000, Access::FULL).unwrap());
    a.perform(SendRequest::write(1, target.remote(0)).sges(&[source.sge(..)]));
    let received =
        host.devices().into_iter().map(|device| device.counters()[Counter::PacketsReceived]);
    assert_eq!(received.collect::<Vec<_>>(), [1, 3]);
}

#[test]
fn packets_find_their_context_among_many_that_come_and_go() {
    let host = Host::start().unwrap();
    let pairs: Vec<_> = (0..10).map(|_| connected(&host, &host, Service::Rc)).collect();
    for round in 0..100u64 {
        let fresh = connected(&host, &host, Service::Rc);
        for (a, b) in [&fresh, &pairs[round as usize % pairs.len()]] {
            b.qp.post_receive(round, &[]).unwrap();
            a.perform(SendRequest::send(round));
            assert_eq!(b.completion().wr_id, round);
        }
    }
    assert_eq!(pairs[0].0.count(Counter::ReceiveDiscards), 0);
}

#[test]
fn the_end_of_the_host_flushes_work_and_raises_device_fatal() {
    let host = Host::start().unwrap();
    let (a, _b) = connected(&host, &host, Service::Rc);
    a.qp.post_receive(5, &[]).unwrap();
    host.shut_down().unwrap();

    assert_eq!(a.completion().status(), Status::Flushed);
    eventually(|| a.context.poll_event() == Some(AsyncEvent::DeviceFatal));
    assert!(matches!(a.pd.create_qp(&QpInit::new(Service::Rc, &a.cq)), Err(Error::DeviceFatal)));
    assert!(matches!(host.open(0), Err(Error::DeviceFatal)));
    // No socket is left on the address.
    eventually(|| UdpSocket::bind((host.address(), 4791)).is_ok());
}
