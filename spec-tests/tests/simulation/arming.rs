//! Arming a CQ that holds a completion already.

use super::*;

/// A QP that is connected to itself, and whose receives complete on a CQ with a channel.
struct Scene {
    simulation: Simulation,
    qp: QueuePair,
    cq: CompletionQueue,
    channel: CompletionChannel,
}

impl Scene {
    fn new(host: HostBuilder) -> Self {
        let simulation = Simulation::new(1);
        let context = host.start_in(&simulation).unwrap().open(0).unwrap();
        let (channel, sends) = (context.create_channel().unwrap(), context.create_cq(8).unwrap());
        let cq = context.create_cq_on(8, &channel).unwrap();
        let mut init = QpInit::new(Service::Rc, &sends);
        init.recv_cq = &cq;
        let qp = context.alloc_pd().unwrap().create_qp(&init).unwrap();
        qp.connect(&qp.endpoint()).unwrap();
        Self { simulation, qp, cq, channel }
    }

    fn complete(&self, send: SendRequest<'_>) {
        self.qp.post_receive(0, &[]).unwrap();
        self.qp.post_send(&send).unwrap();
        self.simulation.run_for(Duration::from_secs(1));
    }

    fn arming_raises_event(&self, arm: Arm) -> bool {
        self.cq.arm(arm).unwrap();
        self.channel.poll_event().is_some()
    }
}

#[test]
fn the_default_device_and_mlx5_raise_the_event_and_rxe_and_chaos_do_not() {
    let on = |profile| Host::builder().profile(profile);
    let hosts = [Host::builder(), on(Profile::Mlx5), on(Profile::Rxe), Host::builder().chaos(true)];
    let raised = hosts.map(|host| {
        let scene = Scene::new(host);
        scene.complete(SendRequest::send(0));
        scene.arming_raises_event(Arm::Any)
    });
    assert_eq!(raised, [true, true, false, false]);
}

#[test]
fn the_event_uses_up_the_arming_and_no_completion_has_a_second() {
    let scene = Scene::new(Host::builder());
    scene.complete(SendRequest::send(0));
    assert!(scene.arming_raises_event(Arm::Any));
    scene.complete(SendRequest::send(1));
    assert_eq!(scene.channel.poll_event(), None);
    assert!(scene.arming_raises_event(Arm::Any));
    assert!(!scene.arming_raises_event(Arm::Any));
}

#[test]
fn a_solicited_only_arming_needs_a_solicited_completion_that_is_unpolled() {
    let scene = Scene::new(Host::builder());
    scene.complete(SendRequest::send(0).solicited());
    scene.complete(SendRequest::send(1));
    scene.cq.poll().unwrap().unwrap();
    assert!(!scene.arming_raises_event(Arm::Solicited));
    assert!(scene.arming_raises_event(Arm::Any));

    scene.complete(SendRequest::send(2).solicited());
    scene.complete(SendRequest::send(3));
    assert!(scene.arming_raises_event(Arm::Solicited));
}
