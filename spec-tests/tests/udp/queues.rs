//! The rules of send slots, completion queues and their events.

use super::*;
use emu_verbs::diagnosis::Refusal;

fn looped(context: &Context, cq: &CompletionQueue, depth: u32) -> QueuePair {
    let mut init = QpInit::new(Service::Rc, cq);
    init.capacity.max_send_wr = depth;
    let qp = context.alloc_pd().unwrap().create_qp(&init).unwrap();
    qp.connect(&qp.endpoint()).unwrap();
    qp
}

/// A WRITE of no bytes needs no key and no receive.
fn nothing(wr_id: u64) -> SendRequest<'static> {
    SendRequest::write(wr_id, RemoteAddress::default())
}

#[test]
fn a_send_slot_is_freed_only_when_its_completion_or_a_later_one_is_polled() {
    let context = Host::start().unwrap().open(0).unwrap();
    let channel = context.create_channel().unwrap();
    let cq = context.create_cq_on(8, &channel).unwrap();
    let qp = looped(&context, &cq, 3);
    cq.arm(Arm::Any).unwrap();
    for request in [nothing(0).unsignaled(), nothing(1), nothing(2).unsignaled()] {
        qp.post_send(&request).unwrap();
    }
    eventually(|| channel.poll_event() == Some(cq.id()));
    assert!(matches!(qp.post_send(&nothing(3)), Err(Error::SendQueueFull { depth: 3, .. })));

    assert_eq!(cq.poll().unwrap().unwrap().wr_id, 1);
    let posted = [3, 4, 5].map(|id| qp.post_send(&nothing(id)).is_ok());
    assert_eq!(posted, [true, true, false]);
}

#[test]
fn a_batch_that_is_dropped_posts_nothing_and_keeps_no_slot() {
    let context = Host::start().unwrap().open(0).unwrap();
    let cq = context.create_cq(8).unwrap();
    let qp = looped(&context, &cq, 1);
    qp.batch().push(&nothing(1)).unwrap();
    qp.post_send(&nothing(2)).unwrap();
    assert_eq!(cq.wait(HANG_TIMEOUT).unwrap().wr_id, 2);
}

#[test]
fn an_overrun_fails_the_cq_and_its_qp_but_keeps_what_it_held() {
    let context = Host::start().unwrap().open(0).unwrap();
    let cq = context.create_cq(2).unwrap();
    let qp = looped(&context, &cq, 8);
    (0..3).for_each(|id| qp.post_send(&nothing(id)).unwrap());

    eventually(|| context.poll_event() == Some(AsyncEvent::CqOverrun(cq.id())));
    eventually(|| context.poll_event() == Some(AsyncEvent::Qp(qp.qpn(), QpEvent::Fatal)));
    assert_eq!(qp.state(), QpState::Error);
    assert_eq!([(); 2].map(|()| cq.poll().unwrap().unwrap().wr_id), [0, 1]);
    assert!(matches!(cq.poll(), Err(Error::Overrun)));
}

#[test]
fn arming_never_narrows_and_fires_once() {
    let context = Host::start().unwrap().open(0).unwrap();
    let channel = context.create_channel().unwrap();
    let cq = context.create_cq_on(8, &channel).unwrap();
    let qp = looped(&context, &cq, 8);
    cq.arm(Arm::Any).unwrap();
    cq.arm(Arm::Solicited).unwrap();
    for id in 0..2 {
        qp.post_send(&nothing(id)).unwrap();
        cq.wait(HANG_TIMEOUT).unwrap();
    }
    // A command runs after the turn that published the last completion.
    qp.query().unwrap();
    assert_eq!([channel.poll_event(), channel.poll_event()], [Some(cq.id()), None]);
}

#[tokio::test]
async fn an_asynchronous_event_can_be_awaited() {
    let host = Host::start().unwrap();
    let (a, b) = connected(&host, &host, Service::Rc);
    let memory = b.region(&[0; 8]);
    a.qp.post_send(&SendRequest::write(1, memory.remote(1)).inline(&[1; 8])).unwrap();
    let event = b.context.next_event().await.unwrap();
    assert!(
        matches!(
            event,
            AsyncEvent::Qp(_, QpEvent::AccessError(Refusal::Key(KeyError::Bounds { .. })))
        ),
        "{event:?}"
    );
    assert_eq!(memory.to_vec(..).unwrap(), [0; 8]);
}

#[test]
fn every_qp_that_the_device_advertises_can_be_made_and_no_more() {
    let context = Host::start().unwrap().open(0).unwrap();
    let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(1).unwrap());
    let mut init = QpInit::new(Service::Rc, &cq);
    (init.capacity.max_send_wr, init.capacity.max_recv_wr) = (1, 1);
    let qps: Vec<_> = (0..context.limits().max_qp).map(|_| pd.create_qp(&init).unwrap()).collect();
    assert_eq!(
        qps.iter().map(QueuePair::qpn).collect::<std::collections::HashSet<_>>().len(),
        qps.len()
    );
    assert_eq!(pd.create_qp(&init).unwrap_err().errno(), libc::ENOMEM);
}
