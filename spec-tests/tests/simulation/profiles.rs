//! Where the profiles differ, and ionic's rules for pipelines.

use emu_verbs::conformance::take_events;

use super::*;

fn pair_under(simulation: &Simulation, profile: Profile, rules: &str) -> (Side, Side) {
    let [a, b] = [rules, ""]
        .map(|rules| Side::new(simulation, Host::builder().profile(profile), rules, Service::Rc));
    connect(&a, &b, &ConnectOptions::default());
    (a, b)
}

fn side(profile: Profile, service: Service) -> Side {
    Side::new(&Simulation::new(0), Host::builder().profile(profile), "", service)
}

fn status(cq: &CompletionQueue) -> Option<Status> {
    cq.wait(Duration::from_secs(60)).ok().map(|completion| completion.status())
}

#[test]
fn a_limit_is_reached_and_then_named() {
    for (profile, inline) in
        [(Profile::Default, 1024), (Profile::Ionic, 224), (Profile::Mlx5, 988), (Profile::Rxe, 512)]
    {
        let side = side(profile, Service::Rc);
        let mut init = QpInit::new(Service::Rc, &side.sends);
        init.capacity.max_inline_data = inline;
        side.pd.create_qp(&init).unwrap();
        init.capacity.max_inline_data += 1;
        let error = side.pd.create_qp(&init).unwrap_err();
        assert_eq!(error.errno(), libc::EINVAL);
        assert!(
            error
                .to_string()
                .ends_with(&format!("max_inline_data is {inline} under the {profile} profile")),
            "{error}"
        );
    }
}

#[test]
fn ionics_responder_resources_are_shared_by_contexts_and_given_back() {
    let host = Host::builder().profile(Profile::Ionic).start_in(&Simulation::new(0)).unwrap();
    let [a, b] = [0; 2].map(|_| Side::on(host.open(0).unwrap(), Service::Rc));
    let connect = |own: &Side, peer: &Side| {
        own.qp.connect_with(&peer.qp.endpoint(), &ConnectOptions::default().max_dest_rd_atomic(16))
    };
    connect(&a, &b).unwrap();
    let error = connect(&b, &a).unwrap_err();
    assert_eq!(
        error.to_string(),
        "max_dest_rd_atomic is 16, but only 0 of the device's max_res_rd_atomic, 16, are left"
    );
    assert_eq!((error.errno(), b.qp.state()), (libc::EINVAL, QpState::Init));
    a.qp.modify(&QpChange::to(QpState::Reset)).unwrap();
    connect(&b, &a).unwrap();
    b.context.close();
    connect(&a, &b).unwrap();
}

#[test]
fn the_default_options_connect_a_pair_under_every_profile() {
    for &profile in Profile::ALL {
        let host = Host::builder().profile(profile).start_in(&Simulation::new(0)).unwrap();
        let [a, b] = [0; 2].map(|_| Side::on(host.open(0).unwrap(), Service::Rc));
        a.qp.connect(&b.qp.endpoint()).unwrap();
        b.qp.connect(&a.qp.endpoint()).unwrap();
        assert_eq!(
            a.qp.query().unwrap().max_rd_atomic,
            if profile == Profile::Ionic { 1 } else { 16 }
        );
    }
}

#[test]
fn a_feature_that_a_vendor_lacks_is_refused() {
    let ionic = side(Profile::Ionic, Service::Rc);
    let mut uc = QpInit::new(Service::Uc, &ionic.sends);
    uc.capacity.max_inline_data = 0;
    let errors = [
        ionic.pd.create_qp(&uc).err(),
        ionic.pd.create_srq(1, 1).err(),
        ionic.context.port_speed(1).err(),
    ];
    assert_eq!(errors.map(|error| error.unwrap().errno()), [libc::EOPNOTSUPP; 3]);
    let (mlx5, _peer) = pair_under(&Simulation::new(0), Profile::Mlx5, "");
    assert_eq!(mlx5.qp.modify(&QpChange::to(QpState::Sqd)).unwrap_err().errno(), libc::EINVAL);
}

#[test]
fn each_profile_has_only_what_its_driver_has() {
    use Profile::{Default, Ionic, Mlx5, Rxe};
    type Try = fn(&mut Side) -> Result<()>;
    let features: [(&str, Try, &[Profile]); 7] = [
        ("resizing a CQ", |side| side.sends.resize(200), &[Default, Mlx5, Rxe]),
        (
            "resizing an SRQ",
            |side| side.pd.create_srq(1, 1)?.modify(Some(9), None),
            &[Default, Rxe],
        ),
        (
            "re-registration",
            |side| side.memory.reregister(&side.pd, Access::FULL),
            &[Default, Mlx5],
        ),
        ("null regions", |side| side.pd.register_null().map(drop), &[Default, Mlx5]),
        (
            "parent domains",
            |side| side.pd.alloc_parent_domain(None).map(drop),
            &[Default, Ionic, Mlx5],
        ),
        (
            "multicast",
            |side| {
                let qp = side.pd.create_qp(&QpInit::new(Service::Ud, &side.sends))?;
                qp.attach_multicast("239.1.2.3".parse().unwrap())
            },
            &[Default, Mlx5, Rxe],
        ),
        (
            "an alternate path",
            |side| {
                side.qp.connect(&side.qp.endpoint())?;
                let alternate = AlternatePath::new(side.qp.query()?.path, 9);
                side.qp.modify(&QpChange::to(QpState::Rts).alternate(alternate))
            },
            &[Default],
        ),
    ];
    for (name, attempt, expected) in features {
        let mut profiles = vec![Default, Ionic, Mlx5, Rxe];
        profiles.retain(|&profile| attempt(&mut side(profile, Service::Rc)).is_ok());
        assert_eq!(profiles, expected, "{name}");
    }
}

#[test]
fn mlx5_accepts_early_posts_and_never_completes_them() {
    let side = side(Profile::Mlx5, Service::Rc);
    side.qp.post_receive(1, &[]).unwrap();
    side.qp.post_send(&SendRequest::send(2)).unwrap();
    side.qp.connect(&side.qp.endpoint()).unwrap();
    side.qp.modify(&QpChange::to(QpState::Error)).unwrap();
    assert_eq!([status(&side.sends), status(&side.receives)], [None; 2]);
}

#[test]
fn retries_end_sooner_by_default_than_on_mlx5_and_never_on_rxe() {
    for (profile, millis) in
        [(Profile::Default, 536), (Profile::Mlx5, 2147), (Profile::Rxe, 60_000)]
    {
        let simulation = Simulation::new(0);
        let (a, _b) = pair_under(&simulation, profile, "drop");
        a.qp.post_send(&SendRequest::send(1)).unwrap();
        assert_eq!(status(&a.sends).is_none(), profile == Profile::Rxe);
        assert_eq!(simulation.now().as_millis(), millis);
    }
}

#[test]
fn rxe_reports_a_responders_errors_in_its_own_way() {
    let simulation = Simulation::new(0);
    let (a, b) = pair_under(&simulation, Profile::Rxe, "");
    b.qp.post_receive(1, &[b.memory.sge(..1)]).unwrap();
    a.qp.post_send(&SendRequest::send(2).inline(b"hi")).unwrap();
    assert_eq!(
        [status(&a.sends), status(&b.receives)],
        [Some(Status::RemoteOperation), Some(Status::LocalQpOperation)]
    );

    let (a, b) = pair_under(&simulation, Profile::Rxe, "");
    a.qp.post_send(&SendRequest::write(1, b.memory.remote(1 << 18)).inline(b"hi")).unwrap();
    assert_eq!((status(&a.sends), take_events(&b.context)), (Some(Status::RemoteAccess), vec![]));
}

#[test]
fn rxe_swallows_a_long_datagram_and_has_no_sqe() {
    let side = side(Profile::Rxe, Service::Ud);
    side.qp.activate(QKey(1)).unwrap();
    let handle =
        side.pd.create_ah(&side.context.path_to(1, side.qp.endpoint().gid).unwrap()).unwrap();
    let send = |sge| {
        side.qp
            .post_send(&SendRequest::send(1).sges(&[sge]).to(&handle, side.qp.qpn(), QKey(1)))
            .unwrap();
        (status(&side.sends).unwrap(), side.count(Counter::PacketsSent), side.qp.state())
    };
    assert_eq!(send(side.memory.sge(..4097)), (Status::Success, 0, QpState::Rts));
    assert_eq!(send(side.memory.sge(..4096)), (Status::Success, 1, QpState::Rts));
    assert_eq!(
        send(Sge { lkey: Lkey(1), ..side.memory.sge(..1) }),
        (Status::Flushed, 1, QpState::Error)
    );
}

#[test]
fn an_lkey_serves_as_an_rkey_only_where_keys_are_equal() {
    for (profile, expected) in
        [(Profile::Default, Status::RemoteAccess), (Profile::Mlx5, Status::Success)]
    {
        let (a, b) = pair_under(&Simulation::new(0), profile, "");
        let target = RemoteAddress { rkey: Rkey(b.memory.lkey().0), ..b.memory.remote(0) };
        a.qp.post_send(&SendRequest::write(1, target).inline(b"hi")).unwrap();
        assert_eq!(status(&a.sends), Some(expected));
    }
}

#[test]
fn qps_take_the_pipelines_in_turn_within_their_masks() {
    let host = Simulation::new(0).add_host().unwrap();
    let contexts = [0; 2].map(|_| host.open(0).unwrap());
    let place = |context: &Context, mask| {
        let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(1).unwrap());
        pd.set_udma_mask(mask).unwrap();
        let qp = pd.create_qp(&QpInit::new(Service::Rc, &cq)).unwrap();
        assert_eq!(qp.qpn().get() >> 14 & 1, u32::from(qp.udma_index()));
        qp.udma_index()
    };
    let placed = [(0, 3), (1, 3), (1, 0), (0, 0), (0, 2), (0, 2), (0, 1), (0, 1), (1, 3)]
        .map(|(context, mask)| place(&contexts[context], mask));
    assert_eq!(placed, [0, 1, 0, 1, 1, 1, 0, 0, 0]);
}

#[test]
fn a_parent_domain_copies_its_settings_and_binds_its_cqs() {
    let side = side(Profile::Default, Service::Rc);
    let (plain, wanted) = (
        Cmb { enable: true, express: false, require: false },
        Cmb { enable: true, express: true, require: false },
    );
    side.pd.set_udma_mask(0b10).unwrap();
    side.pd.set_send_cmb(Cmb { enable: false, express: true, require: true }).unwrap();
    side.pd.set_receive_cmb(wanted).unwrap();
    assert!(side.pd.set_receive_cmb(Cmb { require: true, ..wanted }).is_err());
    let parent = side.pd.alloc_parent_domain(None).unwrap();
    side.pd.set_udma_mask(0b01).unwrap();
    assert_eq!(
        (parent.udma_mask().unwrap(), [parent.send_cmb().unwrap(), parent.receive_cmb().unwrap()]),
        (0b10, [Cmb::default(), plain])
    );

    let mut bound = CqInit::new(1);
    bound.parent_domain = Some(&parent);
    let cq = side.context.create_cq_with(&bound).unwrap();
    parent.set_udma_mask(0).unwrap();
    assert_eq!(side.context.create_cq_with(&bound).unwrap_err().errno(), libc::EINVAL);
    let mut init = QpInit::new(Service::Rc, &side.sends);
    init.recv_cq = &cq;
    assert_eq!(side.pd.create_qp(&init).unwrap_err().errno(), libc::EINVAL);
    assert_eq!([0; 2].map(|_| parent.create_qp(&init).unwrap().udma_index()), [1; 2]);
}
