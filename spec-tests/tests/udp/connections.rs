//! The connection manager's Rust form, on real sockets.

use emu_verbs::{CmEvent, CmParams, Error, Host, QpInit, Service};
use spec_tests::manual::{figure, most};

#[test]
fn a_request_that_is_too_long_for_the_host_is_refused() {
    let name = "A request to the host, or its answer";
    let id = Host::start().unwrap().cm_id(Service::Rc).unwrap();
    // Each byte takes two on the way.
    let error = id.reject(&vec![0; most(name) / 2]).unwrap_err();
    assert!(error.to_string().contains(&format!("at most {}", figure(name))), "{error}");
    assert_eq!(error.errno(), libc::EMSGSIZE);
    assert!(matches!(id.reject(&vec![0; most(name) / 2 - 100]), Err(Error::Cm(_))));
}

#[tokio::test]
async fn two_hosts_connect_and_a_dropped_end_disconnects() {
    let hosts = [Host::start().unwrap(), Host::start().unwrap()];
    let qps = hosts.each_ref().map(|host| {
        let context = host.open(0).unwrap();
        context
            .alloc_pd()
            .unwrap()
            .create_qp(&QpInit::new(Service::Rc, &context.create_cq(1).unwrap()))
            .unwrap()
    });
    let [listener, active] = hosts.each_ref().map(|host| host.cm_id(Service::Rc).unwrap());
    listener.listen(1).unwrap();
    let local = listener.local_address().unwrap();
    assert_eq!(hosts[0].listeners().unwrap(), [(Service::Rc, local)]);

    let serve = async {
        let CmEvent::Request(passive, _) = listener.next().await.unwrap() else { panic!() };
        passive.accept(&qps[0], &CmParams::default()).unwrap();
        [passive.next().await.unwrap(), passive.next().await.unwrap()]
    };
    let call = async {
        active.resolve((hosts[0].address(), local.port()).into()).unwrap();
        active.connect(&qps[1], &CmParams::default()).unwrap();
        assert!(matches!(active.next().await.unwrap(), CmEvent::Accepted(_)));
        active.establish(&qps[1]).unwrap();
        drop(active);
    };
    assert!(matches!(
        tokio::join!(serve, call).0,
        [CmEvent::Established, CmEvent::Disconnected { answered: true, .. }]
    ));
}
