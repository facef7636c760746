//! Time without a core does not count, and nothing else is excused. The scheduler is scripted.

use emu_transport::os::scheduling::ThreadState::{self, Runnable, Sleeping, Stopped};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const TID: u32 = 1;

/// A sender and a receiver, whose program has one thread. That is runnable, and gets no core.
struct Scene {
    simulation: Simulation,
    sender: Side,
    receiver: Side,
    address: Option<AddressHandle>,
}

impl Scene {
    fn on_one_host(service: Service) -> Self {
        let simulation = Simulation::new(1);
        let host = simulation.add_host().unwrap();
        let sides = [(); 2].map(|()| Side::on(host.open(0).unwrap(), service));
        Self::new(simulation, sides, service)
    }

    fn on_two_hosts(service: Service) -> Self {
        let simulation = Simulation::new(1);
        let sides = [(); 2].map(|()| Side::new(&simulation, Host::builder(), "", service));
        Self::new(simulation, sides, service)
    }

    fn new(simulation: Simulation, [sender, receiver]: [Side; 2], service: Service) -> Self {
        let address = (service == Service::Ud).then(|| {
            sender.qp.activate(QKey(1)).unwrap();
            receiver.qp.activate(QKey(1)).unwrap();
            sender.pd.create_ah(&AddressVector::new(receiver.qp.endpoint().gid)).unwrap()
        });
        if address.is_none() {
            connect(&sender, &receiver, &ConnectOptions::default());
        }
        let scene = Self { simulation, sender, receiver, address };
        scene.set_state(Runnable);
        scene
    }

    fn set_state(&self, state: ThreadState) {
        self.simulation.network().scripted_scheduler().set_state(std::process::id(), TID, state);
    }

    fn compute(&self, microseconds: u64) {
        let time = Duration::from_micros(microseconds);
        self.simulation.network().scripted_scheduler().use_cpu(std::process::id(), TID, time);
    }

    /// Sends messages that carry their numbers, until one does not complete. Returns how many did.
    fn send_to(&self, qpn: Qpn, count: u32, length: usize) -> u32 {
        let sges = [self.sender.memory.sge(..length)];
        let completes = |&number: &u32| {
            let mut request = SendRequest::send(0).sges(&sges).immediate(number);
            if let Some(address) = &self.address {
                request = request.to(address, qpn, QKey(1));
            }
            self.sender.qp.post_send(&request).unwrap();
            self.sender.sends.wait(SECOND).is_ok()
        };
        let sent = (0..count).take_while(completes).count() as u32;
        self.simulation.run_for(Duration::from_micros(100));
        sent
    }

    fn send(&self, count: u32, length: usize) -> u32 {
        self.send_to(self.receiver.qp.qpn(), count, length)
    }

    fn post_receives(&self, count: u32) {
        for _ in 0..count {
            self.receiver.qp.post_receive(0, &[self.receiver.memory.sge(..)]).unwrap();
        }
    }

    /// The numbers of the messages that have arrived, once the device has had time to look.
    fn arrivals(&self) -> Vec<u32> {
        self.simulation.run_for(Duration::from_millis(5));
        let poll = || self.receiver.receives.wait(Duration::ZERO).ok();
        std::iter::from_fn(poll).map(|completion| completion.immediate.unwrap()).collect()
    }

    fn dropped(&self) -> u64 {
        self.receiver.count(Counter::OutOfBuffer)
    }
}

#[test]
fn messages_wait_in_order_for_a_program_that_has_no_core() {
    for (service, length) in [(Service::Ud, 16), (Service::Uc, 10_000)] {
        let scene = Scene::on_two_hosts(service);
        scene.post_receives(1);
        scene.send(4, length);
        scene.simulation.run_for(SECOND);
        assert_eq!(scene.arrivals(), [0]);
        scene.compute(900);
        scene.post_receives(3);
        assert_eq!((scene.arrivals(), scene.dropped()), (vec![1, 2, 3], 0));
    }
}

#[test]
fn a_program_that_sleeps_or_computes_loses_them_even_if_it_posts_before_the_next_look() {
    let sleep = |scene: &Scene| {
        scene.set_state(Sleeping);
        scene.set_state(Runnable);
    };
    let compute = |scene: &Scene| scene.compute(1000);
    for delay in [sleep, compute] {
        for service in [Service::Ud, Service::Uc] {
            let scene = Scene::on_two_hosts(service);
            scene.send(4, 16);
            assert_eq!(scene.dropped(), 0);
            delay(&scene);
            scene.post_receives(4);
            assert_eq!((scene.arrivals(), scene.dropped()), (vec![], 4));
            scene.send(1, 16);
            assert_eq!(scene.arrivals(), [0]);
        }
    }
}

#[test]
fn a_program_that_is_asleep_loses_them_at_once() {
    let scene = Scene::on_two_hosts(Service::Ud);
    scene.set_state(Sleeping);
    scene.send(4, 16);
    assert_eq!(scene.dropped(), 4);
}

#[test]
fn a_receive_that_was_posted_before_the_sleep_still_counts() {
    let scene = Scene::on_two_hosts(Service::Ud);
    scene.send(4, 16);
    scene.post_receives(2);
    scene.set_state(Sleeping);
    assert_eq!((scene.arrivals(), scene.dropped()), (vec![0, 1], 2));
}

#[test]
fn a_burst_is_kept_for_a_program_that_keeps_pace_and_not_for_a_slow_one() {
    let received = |microseconds_each| {
        let scene = Scene::on_two_hosts(Service::Ud);
        scene.send(100, 16);
        let take_one = |_| {
            scene.compute(microseconds_each);
            scene.post_receives(1);
            scene.arrivals().len()
        };
        (0..100).map(take_one).sum::<usize>()
    };
    assert_eq!((received(20), received(400)), (100, 2));
}

#[test]
fn a_program_that_has_kept_pace_outlasts_a_hiccup_but_not_a_sleep() {
    let interrupt = |scene: &Scene| scene.compute(4000);
    let page_wait = |scene: &Scene| scene.set_state(ThreadState::Uninterruptible);
    let sleep = |scene: &Scene| scene.set_state(Sleeping);
    let dropped = [interrupt, page_wait, sleep].map(|hiccup| {
        let scene = Scene::on_two_hosts(Service::Ud);
        scene.send(50, 16);
        scene.post_receives(40);
        assert_eq!(scene.arrivals().len(), 40);
        hiccup(&scene);
        scene.arrivals();
        scene.set_state(Runnable);
        scene.post_receives(10);
        scene.arrivals();
        scene.dropped()
    });
    assert_eq!(dropped, [0, 0, 10]);
}

#[test]
fn a_wait_for_one_qp_holds_up_no_other() {
    let scene = Scene::on_two_hosts(Service::Ud);
    let Side { pd, receives, memory, qp: starved, .. } = &scene.receiver;
    let [_, fed] = [(); 2].map(|()| pd.create_qp(&QpInit::new(Service::Ud, receives)).unwrap());
    assert_eq!(fed.udma_index(), starved.udma_index());
    fed.activate(QKey(1)).unwrap();
    fed.post_receive(0, &[memory.sge(..)]).unwrap();
    scene.send(10, 16);
    scene.send_to(fed.qpn(), 1, 16);
    assert_eq!(receives.wait(Duration::ZERO).unwrap().qpn, fed.qpn());
    assert_eq!(scene.dropped(), 0);
}

#[test]
fn qps_that_share_an_srq_take_its_late_receives_in_the_order_of_their_packets() {
    let scene = Scene::on_two_hosts(Service::Ud);
    let Side { pd, receives, memory, .. } = &scene.receiver;
    let srq = pd.create_srq(4, 1).unwrap();
    let mut init = QpInit::new(Service::Ud, receives);
    init.srq = Some(&srq);
    let [first, _, second] = [(); 3].map(|()| pd.create_qp(&init).unwrap());
    first.activate(QKey(1)).unwrap();
    second.activate(QKey(1)).unwrap();
    for qpn in [second.qpn(), first.qpn(), second.qpn()] {
        scene.send_to(qpn, 1, 16);
    }
    for qpn in [second.qpn(), first.qpn(), second.qpn()] {
        srq.post_receive(0, &[memory.sge(..)]).unwrap();
        assert_eq!(receives.wait(SECOND).unwrap().qpn, qpn);
    }
}

#[test]
fn a_sender_on_the_host_pauses_at_a_mebibyte_and_one_elsewhere_loses_what_is_over_sixteen() {
    let scene = Scene::on_one_host(Service::Ud);
    let sent = scene.send(5000, 4096);
    // The port had more on their way by then.
    assert!((200..500).contains(&sent) && scene.dropped() == 0, "{sent}");
    scene.set_state(Sleeping);
    scene.sender.sends.wait(SECOND).unwrap();

    let scene = Scene::on_two_hosts(Service::Ud);
    assert_eq!(scene.send(5000, 4096), 5000);
    assert!((3500..4096).contains(&(5000 - scene.dropped())), "{}", scene.dropped());
}

#[test]
fn a_reset_discards_the_packets_that_wait() {
    let scene = Scene::on_two_hosts(Service::Ud);
    scene.send(2, 16);
    scene.receiver.qp.modify(&QpChange::default().state(QpState::Reset)).unwrap();
    scene.receiver.qp.activate(QKey(1)).unwrap();
    scene.post_receives(2);
    assert_eq!((scene.arrivals(), scene.dropped()), (vec![], 2));
}

#[test]
fn no_retry_is_spent_on_a_stopped_peer_until_it_is_killed() {
    let simulation = Simulation::new(1);
    let (a, b) = pair(&simulation, ["", "stall"]);
    simulation.network().scripted_scheduler().set_state(std::process::id(), TID, Stopped);
    a.qp.post_send(&SendRequest::write(1, b.memory.remote(0))).unwrap();
    assert!(matches!(a.sends.wait(60 * SECOND), Err(Error::TimedOut)));
    assert_eq!(a.count(Counter::PacketsSent), 1);

    simulation.network().scripted_scheduler().kill(std::process::id());
    assert_eq!(a.sends.wait(10 * SECOND).unwrap().status(), Status::RetryExceeded);
}
