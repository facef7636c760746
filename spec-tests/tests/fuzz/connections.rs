//! A connection manager, between a program that gives any command and a peer that sends any message.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use emu_core::cm::{
    Action, AddressQuery, Command, EventKind, GSI_QKEY, GSI_QPN, Id, Offer, Outcome, PortSpace,
};
use emu_verbs::conformance::{Packet, Peer};
use emu_verbs::*;

use super::*;

const PORT: u16 = 7471;
/// Where a message's body starts, and its first attribute.
const BODY: usize = 24;
const REQUEST: u8 = 0x10;
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
enum Step {
    /// Makes an identifier that listens, or that connects to the host or to the peer.
    Start {
        datagram: bool,
        to_peer: Option<bool>,
    },
    /// `kind` picks an action, and the rest are its arguments.
    Act {
        id: Index,
        kind: Index,
        address: Index,
        number: u8,
    },
    /// Sends one of the host's messages back, as another kind.
    Reflect {
        message: Index,
        attribute: Option<u8>,
        damage: Damage,
    },
    Wait(Duration),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        2 => any::<(bool, Option<bool>)>().prop_map(|(datagram, to_peer)| Step::Start { datagram, to_peer }),
        4 => any::<([Index; 3], u8)>().prop_map(|([id, kind, address], number)| Step::Act { id, kind, address, number }),
        4 => (any::<Index>(), prop::option::of(REQUEST..0x1a), damage())
            .prop_map(|(message, attribute, damage)| Step::Reflect { message, attribute, damage }),
        1 => (0..20_000u64).prop_map(|time| Step::Wait(Duration::from_millis(time))),
    ]
}

fn resolve(source: Option<SocketAddr>, destination: SocketAddr) -> Action {
    Action::ResolveAddress(AddressQuery {
        source,
        destination,
        timeout: TIMEOUT,
        privileged: false,
    })
}

fn actions(address: SocketAddr, number: u8) -> Vec<Action> {
    let mut offer =
        Offer { params: CmParams::with_data(&vec![7; number.into()]), ..Offer::default() };
    (offer.params.retry_count, offer.params.responder_resources) = (number, number);
    vec![
        Action::Destroy,
        Action::DestroyUnlessUnread,
        Action::Query,
        Action::Set(CmOption::AckTimeout(number)),
        Action::Set(CmOption::ReuseAddress(number > 127)),
        Action::Bind { address, privileged: false },
        Action::Listen(number.into()),
        resolve(None, address),
        resolve(Some(address), address),
        Action::ResolveRoute(TIMEOUT),
        Action::Connect(offer.clone()),
        Action::Accept(0, Offer::default()),
        Action::Accept(0, offer),
        Action::Establish,
        Action::Reject(28, vec![7; number.into()]),
        Action::Disconnect,
        Action::Notify,
        Action::Join(address.ip(), 0),
    ]
}

/// Makes a message that the host sent into one for it, by swapping what names the two ends.
fn reflect(mut mad: Vec<u8>, attribute: Option<u8>) -> Vec<u8> {
    let was_request = mad[17] == REQUEST;
    mad[17] = attribute.unwrap_or(mad[17]);
    match (was_request, mad[17]) {
        (true, REQUEST) => [56, 144].iter().for_each(|at| mad[BODY + at..][..32].rotate_left(16)),
        (false, 0x17) => mad[BODY + 20..][..32].rotate_left(16),
        (_, 0x18) => {}
        _ => mad[BODY..][..8].rotate_left(4),
    }
    mad
}

/// An `obliging` program also accepts each request and reply, so that connections come up.
fn play(obliging: bool, steps: &[Step]) -> Result<()> {
    let simulation = Simulation::builder().delay(Duration::ZERO).rate(0).start();
    let host = simulation.add_host()?;
    let peer = Peer::new(&simulation, Service::Ud, host.address().into(), GSI_QPN)?;
    let addresses: [IpAddr; _] = [
        host.address(),
        peer.gid().ip(),
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv4Addr::new(239, 0, 0, 1).into(),
        Ipv6Addr::UNSPECIFIED.into(),
        Ipv4Addr::new(10, 9, 9, 9).into(),
    ];
    let channel = host.cm_channel()?;
    let command = |command| match channel.ucma().command(command) {
        Err(Error::Cm(error)) => Err(error),
        outcome => Ok(outcome.unwrap()),
    };
    let (mut ids, mut heard) = (vec![Id(0)], Vec::<Vec<u8>>::new());

    for step in steps {
        match *step {
            Step::Start { datagram, to_peer } => {
                let space = if datagram { PortSpace::Udp } else { PortSpace::Tcp };
                let created = command(Command::Create { space, datagram, tag: 0 });
                let Ok(Outcome::Created(id)) = created else { panic!("{created:?}") };
                let address = (addresses[usize::from(to_peer == Some(true))], PORT).into();
                let connect = Action::Connect(Offer::default());
                let actions = match to_peer {
                    None => vec![Action::Bind { address, privileged: false }, Action::Listen(2)],
                    Some(_) => {
                        vec![resolve(None, address), Action::ResolveRoute(TIMEOUT), connect]
                    }
                };
                actions.into_iter().for_each(|action| _ = command(Command::On(id, action)));
                ids.push(id);
            }
            Step::Act { id, kind, address, number } => {
                let actions = actions((*address.get(&addresses), PORT).into(), number);
                let recent = &ids[ids.len().saturating_sub(3)..];
                let _ = command(Command::On(*id.get(recent), kind.get(&actions).clone()));
            }
            Step::Reflect { message, attribute, ref damage } if !heard.is_empty() => {
                let recent = &heard[heard.len().saturating_sub(3)..];
                let mut mad = reflect(message.get(recent).clone(), attribute);
                harm(&mut mad, damage);
                peer.send(
                    Packet::new(Operation::SendOnly, 0).deth((GSI_QKEY, GSI_QPN)).payload(&mad),
                );
            }
            Step::Reflect { .. } => {}
            Step::Wait(time) => simulation.run_for(time),
        }
        heard.extend(std::iter::from_fn(|| peer.receive(Duration::ZERO)?.1.payload));
        while let Ok(Outcome::Event(Some(event))) = command(Command::Take) {
            ids.extend((!ids.contains(&event.id)).then_some(event.id));
            let action = match event.kind {
                EventKind::Request if obliging => Action::Accept(0, Offer::default()),
                EventKind::Response if obliging => Action::Establish,
                _ => continue,
            };
            let _ = command(Command::On(event.id, action));
        }
    }

    // Once every identifier has gone, nothing is left of them.
    ids.into_iter().for_each(|id| _ = command(Command::On(id, Action::Destroy)));
    simulation.run_for(Duration::from_secs(1 << 20));
    assert_eq!(host.listeners()?, []);
    for service in [Service::Rc, Service::Ud] {
        let id = host.cm_id(service)?;
        id.bind((Ipv4Addr::UNSPECIFIED, PORT).into())?;
        assert!(matches!(id.wait(Duration::MAX), Err(Error::Stalled)));
    }
    Ok(())
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn no_command_or_message_breaks_the_manager_or_outlasts_its_identifier(
        obliging: bool,
        steps in prop::collection::vec(step(), 1..60),
    ) {
        play(obliging, &steps).unwrap();
    }
}
