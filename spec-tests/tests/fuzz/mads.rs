//! Management datagrams, for a port's agents.

use emu_core::mad::{MAD_LEN, Mad, MadHeader, class, method};
use emu_verbs::*;

use super::*;

fn mad() -> impl Strategy<Value = Mad> {
    let header = (
        select(&[class::SMI, class::DIRECTED, class::PERFORMANCE][..]),
        select(&[method::GET, method::SET][..]),
        select(&[0x01, 0x10, 0x11, 0x12, 0x14, 0x15, 0x15, 0x15, 0x16, 0x1d][..]),
        prop_oneof![3 => select(&[0, 1, 1 << 31][..]), 1 => any::<u32>()],
        0..3u8,
    );
    let body = prop_oneof![
        prop::collection::vec(0..3u8, MAD_LEN),
        prop::collection::vec(any::<u8>(), MAD_LEN)
    ];
    (header, body, damage()).prop_map(
        |((class, method, attribute, modifier, hops), body, damage)| {
            let header = MadHeader {
                base_version: 1,
                class,
                class_version: 1,
                method,
                attribute,
                modifier,
                hop_count: hops / 2,
                transaction: 7,
                ..MadHeader::default()
            };
            let mut mad: Mad = body.try_into().unwrap();
            mad[..24].copy_from_slice(&header.to_bytes());
            // A directed route's permissive LIDs.
            mad[32..36].fill(0xff);
            harm(&mut mad[..40], &damage);
            mad
        },
    )
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn a_mad_is_answered_in_kind_or_not_at_all(
        profile in select(&[Profile::InfiniBand, Profile::Mlx5, Profile::Ionic][..]),
        mads in prop::collection::vec((select(&[0, 0xffff, 1, 2][..]), mad()), 1..40),
    ) {
        let host = Host::builder().profile(profile).ports(2).start_in(&Simulation::new(0)).unwrap();
        let context = host.open(0).unwrap();
        let port = context.device().port(1).unwrap();
        for (lid, mad) in mads {
            if let Some(response) = port.exchange_mad(lid, &mad).unwrap() {
                let [asked, answer] =
                    [mad, response].map(|mad| MadHeader::from_bytes(mad.first_chunk().unwrap()));
                prop_assert_eq!(answer.method, method::GET | method::RESPONSE);
                prop_assert_eq!(
                    (answer.class, answer.attribute, answer.transaction),
                    (asked.class, asked.attribute, asked.transaction)
                );
            }
            let attr = port.attr();
            prop_assert_eq!(attr.port_state == PortState::Down, attr.phys_state != PhysState::LinkUp);
        }
    }
}
