//! Paths are resolved when they are given, on the virtual clock.

use super::*;

fn side(simulation: &Simulation) -> Side {
    Side::new(simulation, Host::builder(), "", Service::Rc)
}

#[test]
fn an_address_that_nothing_has_times_out_after_one_second() {
    let simulation = Simulation::new(1);
    let a = side(&simulation);
    let absent = Endpoint::new("10.9.9.9".parse().unwrap(), Qpn::new(2), Psn::new(0));

    let start = simulation.now();
    let error = a.qp.connect(&absent).unwrap_err();
    assert!(matches!(error, Error::Route(RouteError::NoAnswer { .. })), "{error}");
    assert_eq!((simulation.now() - start, a.qp.state()), (Duration::from_secs(1), QpState::Init));

    let error = a.pd.create_ah(&AddressVector::new(absent.gid)).unwrap_err();
    assert_eq!(
        std::io::Error::from_raw_os_error(error.errno()).kind(),
        std::io::ErrorKind::TimedOut
    );
    assert_eq!(simulation.now() - start, Duration::from_secs(2));
}

#[test]
fn a_neighbour_that_is_there_takes_no_time() {
    let simulation = Simulation::new(1);
    let (a, b) = (side(&simulation), side(&simulation));
    let start = simulation.now();
    a.qp.connect(&b.qp.endpoint()).unwrap();
    assert_eq!(simulation.now(), start);
}

#[test]
fn infiniband_and_link_local_roce_v1_are_not_routed() {
    let simulation = Simulation::new(1);
    for profile in [Profile::InfiniBand, Profile::Mlx5] {
        let a = Side::new(&simulation, Host::builder().profile(profile), "", Service::Rc);
        let mut path = AddressVector::new("fe80::9".parse().unwrap());
        path.hop_limit = 3;
        a.qp.modify(&QpChange::to(QpState::Init).port(1).pkey_index(0).access(Access::FULL))
            .unwrap();
        let rtr = QpChange::to(QpState::Rtr).path(path).path_mtu(Mtu::Mtu1024);
        let rtr = rtr.dest_qpn(Qpn::new(2)).rq_psn(Psn::new(0));
        a.qp.modify(&rtr.max_dest_rd_atomic(1).min_rnr_timer(1)).unwrap();
        assert_eq!(a.qp.query().unwrap().path.hop_limit, 3, "{profile}");
    }
}
