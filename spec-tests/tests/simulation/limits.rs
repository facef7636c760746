//! The figures of `docs/limits.md` that take too many sockets or calls to reach from C.

use std::iter::repeat_with;

use spec_tests::manual::most;

use super::*;

/// Makes as many as the manual allows, and then one more. `#` in the message stands for the limit.
#[track_caller]
fn exhaust<T>(
    name: &str,
    errno: i32,
    message: &str,
    mut make: impl FnMut() -> Result<T>,
) -> Vec<T> {
    let made: Vec<_> = repeat_with(|| make().unwrap()).take(most(name)).collect();
    let error = make().err().expect("one too many was made");
    assert!(error.to_string().contains(&message.replace('#', &made.len().to_string())), "{error}");
    assert_eq!(error.errno(), errno);
    made
}

fn host() -> (Simulation, Host) {
    let simulation = Simulation::builder().delay(Duration::ZERO).rate(0).start();
    let host = simulation.add_host().unwrap();
    (simulation, host)
}

/// Opens the device, and returns a maker of QPs on its first pipeline.
fn first_pipeline(host: &Host) -> impl Fn() -> Result<QueuePair> + use<> {
    let context = host.open(0).unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(1).unwrap());
    pd.set_udma_mask(1).unwrap();
    move || {
        let mut init = QpInit::new(Service::Rc, &cq);
        (init.capacity.max_send_wr, init.capacity.max_recv_wr) = (1, 1);
        pd.create_qp(&init)
    }
}

#[test]
fn a_pipeline_numbers_only_so_many_qps() {
    let (name, (_, host)) = ("QPs on one [pipeline](profiles.md#udma-pipelines)", host());
    let make = first_pipeline(&host);
    let mut qps = exhaust(name, libc::ENOMEM, "at most # QPs on one pipeline", &make);
    qps.pop();
    make().unwrap();
}

#[test]
fn a_pipeline_serves_only_so_many_contexts() {
    let (name, (_, host)) = ("Contexts on each of a device's two pipelines", host());
    let make = || first_pipeline(&host)();
    let mut qps = exhaust(name, libc::ENOMEM, "at most # contexts", make);
    qps.pop();
    make().unwrap();
}

#[test]
fn a_host_picks_from_only_so_many_port_numbers() {
    let (name, (_, host)) = ("Port numbers that a host picks, in each port space", host());
    let listen = || host.cm_id(Service::Rc).and_then(|id| id.listen(1).map(|()| id));
    // Closing a channel looks at every identifier, so closing them all would take seconds.
    std::mem::forget(exhaust(name, libc::EADDRNOTAVAIL, "all # port numbers", listen));
}

#[test]
fn a_port_reports_the_longest_message() {
    let port = host().1.open(0).unwrap().query_port(1).unwrap();
    assert_eq!(port.max_msg_sz as usize, most("Message"));
}

#[test]
fn the_high_bits_of_a_psn_or_a_qp_number_are_ignored() {
    let largest = (1 << most("Bits in a PSN or a QP number")) - 1;
    assert_eq!([Psn::new(u32::MAX).get(), Qpn::new(u32::MAX).get()], [largest; 2]);
}

#[test]
fn a_backlog_and_retry_counts_are_cut_to_fit() {
    let (backlog, retries) =
        (most("A listener's backlog"), most("rdma_cm's `retry_count` and `rnr_retry_count`"));
    let (simulation, host) = host();
    let (listener, new_qp) = (host.cm_id(Service::Rc).unwrap(), first_pipeline(&host));
    listener.listen(u32::MAX).unwrap();
    let mut params = CmParams::default();
    (params.retry_count, params.rnr_retry_count) = (retries as u8 + 1, retries as u8 + 1);
    let call = || {
        let id = host.cm_id(Service::Rc).unwrap();
        id.resolve((host.address(), listener.local_address().unwrap().port()).into()).unwrap();
        let qp = new_qp().unwrap();
        id.connect(&qp, &params).map(|()| (id, qp)).unwrap()
    };
    let _calls: Vec<_> = repeat_with(call).take(backlog + 1).collect();
    simulation.run_for(Duration::ZERO);

    let requests: Vec<_> = std::iter::from_fn(|| listener.wait(Duration::ZERO).ok()).collect();
    assert_eq!(requests.len(), backlog);
    let CmEvent::Request(_, offer) = &requests[0] else { panic!("no request") };
    assert_eq!([offer.retry_count, offer.rnr_retry_count].map(usize::from), [retries; 2]);
}
