//! Within a host, a sender pauses before its receiver's socket is full.

use super::*;

fn small_sockets() -> Host {
    Host::builder().local_link(LocalLink::Udp).socket_buffer(65536).start().unwrap()
}

#[test]
fn bursts_from_many_senders_lose_nothing_in_a_small_buffer() {
    const EACH: u64 = 1000;
    let host = small_sockets();
    let receiver = Side::new(&host, Service::Ud);
    receiver.qp.activate(QKey(1)).unwrap();
    let inbox = receiver.region(&[0; GRH_LEN + 4096]);
    (0..4 * EACH).for_each(|id| receiver.qp.post_receive(id, &[inbox.sge(..)]).unwrap());

    let Endpoint { gid, qpn, .. } = receiver.qp.endpoint();
    std::thread::scope(|scope| {
        for length in [1, 700, 2000, 4096] {
            let sender = Side::new(&host, Service::Ud);
            scope.spawn(move || {
                sender.qp.activate(QKey(1)).unwrap();
                let (address, data) = (
                    sender.pd.create_ah(&AddressVector::new(gid)).unwrap(),
                    sender.region(&pattern(length)),
                );
                for id in 0..EACH {
                    sender.perform(SendRequest::send(id).sges(&[data.sge(..)]).to(
                        &address,
                        qpn,
                        QKey(1),
                    ));
                }
            });
        }
    });
    (0..4 * EACH).for_each(|id| assert_eq!(receiver.completion().check().unwrap().wr_id, id));
    host.shut_down().unwrap();
    assert_eq!(receiver.count(Counter::Overflows), 0);
}

#[test]
fn a_receiver_that_closes_frees_the_senders_that_wait_for_it() {
    let host = small_sockets();
    let (a, b) = connected(&host, &host, Service::Uc);
    let (source, target) = (a.region(&pattern(16 << 20)), b.region(&vec![0; 16 << 20]));
    a.qp.post_send(&SendRequest::write(1, target.remote(0)).sges(&[source.sge(..)])).unwrap();
    drop((target, b));
    assert_eq!(a.completion().status(), Status::Success);
}

#[test]
fn destroying_a_ud_qp_first_sends_what_waits_for_room() {
    let host = small_sockets();
    let (sender, receiver) = (Side::new(&host, Service::Ud), Side::new(&host, Service::Ud));
    let (data, inbox) = (sender.region(&pattern(4096)), receiver.region(&[0; GRH_LEN + 4096]));
    let Endpoint { gid, qpn, .. } = receiver.qp.endpoint();
    let address = sender.pd.create_ah(&AddressVector::new(gid)).unwrap();
    sender.qp.activate(QKey(1)).unwrap();
    receiver.qp.activate(QKey(1)).unwrap();
    let mut batch = sender.qp.batch();
    for id in 0..128 {
        receiver.qp.post_receive(id, &[inbox.sge(..)]).unwrap();
        batch
            .push(&SendRequest::send(id).sges(&[data.sge(..)]).to(&address, qpn, QKey(1)))
            .unwrap();
    }
    batch.post();
    drop(sender.qp);
    (0..128).for_each(|id| assert_eq!(receiver.completion().check().unwrap().wr_id, id));
}
