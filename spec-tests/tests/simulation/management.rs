//! The subnet management agent, reached from Rust.

use emu_verbs::conformance::take_events;
use proptest::prelude::*;

use super::*;

struct Managed {
    simulation: Simulation,
    context: Context,
    port: Port,
}

impl Managed {
    fn new(host: HostBuilder) -> Self {
        let simulation = Simulation::new(0);
        let context = host.start_in(&simulation).unwrap().open(0).unwrap();
        Self { port: context.device().port(1).unwrap(), simulation, context }
    }

    fn infiniband() -> Self {
        Self::new(Host::builder().profile(Profile::InfiniBand))
    }

    /// Gets PortInfo, changes it and sets it. Returns the status.
    fn set(&self, key: u64, change: impl FnOnce(&mut PortInfo)) -> u16 {
        let mut info = self.port.port_info(key).unwrap();
        (info.port_state, info.phys_state, info.lid, info.sm_lid) =
            (0, 0, info.lid.max(1), info.sm_lid.max(1));
        change(&mut info);
        match self.port.set_port_info(key, &info) {
            Err(Error::MadStatus(status)) => status,
            other => other.map(|_| 0).unwrap(),
        }
    }

    fn states(&self) -> (PortState, PhysState) {
        (self.port.attr().port_state, self.port.attr().phys_state)
    }

    fn events(&self) -> Vec<PortEvent> {
        let on_port = |event| match event {
            AsyncEvent::Port(1, event) => event,
            other => panic!("{other:?}"),
        };
        take_events(&self.context).into_iter().map(on_port).collect()
    }

    /// A raw request. Returns the status and the data.
    fn ask(
        &self,
        lid: u16,
        [class, version, method]: [u8; 3],
        attribute: u8,
        data: &[u8],
    ) -> Option<(u16, Vec<u8>)> {
        let mut mad = [0; 256];
        (mad[0], mad[1], mad[2], mad[3], mad[17]) = (1, class, version, method, attribute);
        mad[64..][..data.len()].copy_from_slice(data);
        let response = self.port.exchange_mad(lid, &mad).unwrap()?;
        assert_eq!(response[3], 0x81);
        Some((u16::from_be_bytes([response[4], response[5]]), response[64..].to_vec()))
    }
}

#[test]
fn with_no_manager_a_link_waits_in_init_to_be_armed_and_then_activated() {
    use PortState::*;
    let port = Managed::new(Host::builder().profile(Profile::InfiniBand).manager(false));
    assert_eq!((port.states(), port.port.attr().lid), ((Init, PhysState::LinkUp), 0));
    for (wanted, status, state) in [
        (4, 0x1c, Init),
        (2, 0x1c, Init),
        (3, 0, Armed),
        (4, 0, Active),
        (3, 0x1c, Active),
        (5, 0x1c, Active),
        (1, 0, Init),
    ] {
        assert_eq!(
            (port.set(0, |info| info.port_state = wanted), port.states().0),
            (status, state),
            "{wanted}"
        );
    }
    assert_eq!(
        port.events(),
        [PortEvent::LidChange, PortEvent::SmChange, PortEvent::Active, PortEvent::Error]
    );
}

#[test]
fn the_physical_state_decides_whether_the_link_trains() {
    use PhysState::*;
    let (port, up) = (Managed::infiniband(), (PortState::Active, LinkUp));
    let down = |state| (PortState::Down, state);
    for (logical, physical, status, states) in [
        (0, 3, 0, down(Disabled)),
        (1, 0, 0, down(Disabled)),
        (0, 2, 0, up),
        (1, 1, 0, down(Sleep)),
        (0, 5, 0x1c, down(Sleep)),
        (1, 2, 0, up),
        (4, 3, 0x1c, up),
    ] {
        let found = port.set(0, |info| (info.port_state, info.phys_state) = (logical, physical));
        assert_eq!((found, port.states()), (status, states), "{logical} {physical}");
    }
    port.set(0, |info| (info.port_state, info.link_down_default) = (1, 1));
    assert_eq!(port.states(), down(Sleep));
}

#[test]
fn what_is_enabled_takes_effect_when_the_link_next_trains() {
    let port = Managed::infiniband();
    let link = || (port.port.attr().active_width, port.port.attr().active_speed);
    port.set(0, |info| {
        (info.link_width_enabled, info.link_speed_enabled, info.link_speed_ext_enabled) =
            (0x11, 3, 30)
    });
    assert_eq!((link(), port.events()), ((Width::X4, Speed::Edr), vec![]));
    port.set(0, |info| info.phys_state = 2);
    assert_eq!(link(), (Width::X2, Speed::Ddr));
    assert_eq!(port.events(), [PortEvent::Error, PortEvent::Active, PortEvent::SpeedChange]);
    port.set(0, |info| {
        (
            info.link_width_enabled,
            info.link_speed_enabled,
            info.link_speed_ext_enabled,
            info.phys_state,
        ) = (0xff, 15, 31, 2)
    });
    assert_eq!(link(), (Width::X4, Speed::Edr));
}

#[test]
fn an_invalid_field_is_refused_and_the_valid_ones_still_apply() {
    let spoilers: [fn(&mut PortInfo); 9] = [
        |info| info.lid = 0,
        |info| info.lid = 0xc000,
        |info| info.sm_lid = 0,
        |info| info.link_width_enabled = 8,
        |info| info.link_speed_enabled = 8,
        |info| info.link_speed_ext_enabled = 4,
        |info| info.link_down_default = 3,
        |info| info.neighbor_mtu = 6,
        |info| info.operational_vls = 2,
    ];
    for (index, spoil) in spoilers.into_iter().enumerate() {
        let port = Managed::infiniband();
        let mut expected = port.port.port_info(0).unwrap();
        expected.subnet_timeout = 9;
        let status = port.set(0, |info| {
            info.subnet_timeout = 9;
            spoil(info);
        });
        assert_eq!((status, port.port.port_info(0).unwrap()), (0x1c, expected), "{index}");
    }
}

#[test]
fn read_only_fields_and_counts_of_violations_ignore_a_set() {
    let port = Managed::infiniband();
    let before = port.port.port_info(0).unwrap();
    let status = port.set(0, |info| {
        (info.capability_mask, info.capability_mask2, info.diag_code, info.local_port) =
            (!0, !0, 1, 9);
        (
            info.link_width_supported,
            info.link_width_active,
            info.link_speed_supported,
            info.link_speed_active,
        ) = (1, 1, 1, 1);
        (info.link_speed_ext_active, info.vl_cap, info.mtu_cap, info.guid_cap, info.resp_time) =
            (1, 4, 1, 8, 1);
        (info.m_key_violations, info.p_key_violations, info.q_key_violations) = (1, 2, 3);
    });
    assert_eq!((status, port.port.port_info(0).unwrap(), port.events()), (0, before, vec![]));
}

#[test]
fn a_set_raises_an_event_for_each_change() {
    let port = Managed::infiniband();
    port.set(0, |info| {
        (info.gid_prefix, info.lmc, info.sm_sl, info.client_reregister) = (7, 2, 1, true)
    });
    assert_eq!(
        port.events(),
        [
            PortEvent::GidChange,
            PortEvent::LidChange,
            PortEvent::SmChange,
            PortEvent::ClientReregister
        ]
    );
    assert_eq!(port.port.gids()[0].gid.0[..8], 7u64.to_be_bytes());
    assert_eq!(port.ask(0, [1, 1, 2], 0x16, &[0x80, 0x05]).unwrap().0, 0);
    assert_eq!(
        (port.port.pkeys(), port.events()),
        (vec![PKey(0x8005)], vec![PortEvent::PKeyChange])
    );
}

#[test]
fn each_protection_level_gives_a_wrong_key_less() {
    for (level, shown) in [(0, Some(7)), (1, Some(0)), (2, None), (3, None)] {
        let port = Managed::infiniband();
        port.set(0, |info| (info.m_key, info.m_key_protect) = (7, level));
        assert_eq!(port.port.port_info(8).ok().map(|info| info.m_key), shown);
        assert!(matches!(port.port.set_port_info(8, &PortInfo::default()), Err(Error::WrongMKey)));
        assert_eq!(
            port.port.port_info(7).unwrap().m_key_violations,
            1 + u16::from(shown.is_none())
        );
        port.set(7, |info| info.m_key_violations = 0);
        assert_eq!(port.port.port_info(7).unwrap().m_key_violations, 0);
    }
}

#[test]
fn a_lease_runs_from_the_first_violation_and_lapses_the_protection_but_not_the_key() {
    let port = Managed::infiniband();
    let answers_after = |seconds| {
        port.simulation.run_for(Duration::from_secs(seconds));
        port.port.port_info(0).ok().map(|info| (info.m_key, info.m_key_protect))
    };
    port.set(0, |info| (info.m_key, info.m_key_protect, info.m_key_lease_period) = (7, 2, 10));
    assert_eq!([answers_after(100), answers_after(9)], [None; 2]);
    // The right key cancels it.
    port.port.port_info(7).unwrap();
    assert_eq!([answers_after(5), answers_after(9), answers_after(1)], [None, None, Some((7, 0))]);

    port.set(7, |info| (info.m_key_protect, info.m_key_lease_period) = (2, 0));
    assert_eq!([answers_after(0), answers_after(1 << 20)], [None; 2]);
}

#[test]
fn a_request_that_no_agent_knows_gets_the_status_that_says_why() {
    let port = Managed::new(Host::builder().profile(Profile::InfiniBand).devices(2));
    let status =
        |lid, kind, attribute| port.ask(lid, kind, attribute, &[0, 1]).map(|response| response.0);
    assert_eq!(
        [status(2, [1, 1, 1], 0x11), status(2, [4, 1, 1], 0x12), status(0, [0x81, 1, 1], 0x11)],
        [Some(0), Some(0), Some(0x8000)]
    );
    assert_eq!([status(0, [1, 2, 1], 0x11), status(0, [1, 1, 9], 0x11)], [Some(0x04), Some(0x08)]);
    assert_eq!(
        [status(0, [1, 1, 2], 0x11), status(0, [1, 1, 1], 0x17), status(0, [3, 1, 1], 0x11)],
        [Some(0x0c); 3]
    );
    assert_eq!([status(3, [1, 1, 1], 0x11), status(0, [1, 1, 0x81], 0x11)], [None; 2]);
    port.port.disable().unwrap();
    assert_eq!([status(2, [1, 1, 1], 0x11), status(1, [1, 1, 1], 0x11)], [None, Some(0)]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(4), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn events_and_both_views_agree_after_any_sets(managed: bool, sets in prop::collection::vec((any::<[u8; 32]>(), any::<[u8; 32]>(), 0..5u8, 0..4u8), 1..20)) {
        let port = Managed::new(Host::builder().profile(Profile::InfiniBand).link(Width::X12, Speed::Xdr).manager(managed));
        let mut active = managed;
        for (front, back, logical, physical) in sets {
            let mut wanted = PortInfo::from_bytes(&[front, back].concat().try_into().unwrap());
            (wanted.m_key, wanted.port_state, wanted.phys_state) = (0, logical, physical);
            port.set(0, |info| *info = wanted);
            for event in port.events().into_iter().filter(|event| matches!(event, PortEvent::Active | PortEvent::Error)) {
                prop_assert_eq!(event == PortEvent::Error, active);
                active = !active;
            }
            let (info, attr) = (port.port.port_info(0).unwrap(), port.port.attr());
            prop_assert_eq!(active, attr.port_state == PortState::Active);
            prop_assert_eq!(attr.port_state == PortState::Down, attr.phys_state != PhysState::LinkUp);
            prop_assert_eq!((info.port_state, info.phys_state, info.lid, info.sm_lid), (attr.port_state as u8, attr.phys_state as u8, attr.lid, attr.sm_lid));
            prop_assert_eq!((info.link_width_active, u32::from(info.neighbor_mtu)), (attr.active_width as u8, attr.active_mtu.code()));
            prop_assert_eq!(info.link_speed_ext2_active == 1, attr.active_speed == Speed::Xdr);
        }
    }
}
