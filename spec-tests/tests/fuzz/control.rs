//! Messages on the control socket of a host that the test has started.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use emu_verbs::*;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::*;

use super::*;

/// `#` stands for a number and `@` for a GID. None makes the host send a packet.
const REQUESTS: &[&str] = &[
    r#"{"Hello":{"version":#}}"#,
    r#"{"For":{"host":#,"request":"Survey"}}"#,
    r#"{"Attach":{"device":#}}"#,
    r#"{"Lease":{"lane":#}}"#,
    r#"{"Order":{"Mad":[#,#,[#,#]]}}"#,
    r#"{"Order":{"Switch":[#,false]}}"#,
    r#"{"Order":{"Switch":[#,true]}}"#,
    r#"{"Order":{"Link":[#,"1x","sdr"]}}"#,
    r#"{"Order":{"AddFaults":["drop,device=emu#,port=#,nth=#"]}}"#,
    r#"{"Order":{"AddFaults":["fatal=qp,qp=#,time=#s.."]}}"#,
    r#"{"Order":{"RemoveFaults":null}}"#,
    r#"{"Order":{"Attach":{"group":@,"device":#,"address":@,"qpn":#}}}"#,
    r#"{"Order":{"Detach":{"group":@,"device":#,"address":@,"qpn":#}}}"#,
    r#"{"Order":"Listeners"}"#,
    r#"{"Order":{"Identifiers":#}}"#,
    r#"{"Order":{"Follow":[#,{"link":"Up","mtu":"Mtu4096","has_address":true}]}}"#,
    r#""UserDirectory""#,
    r#""Survey""#,
    r#""Channel""#,
    r#"{"Manage":{"Create":{"space":"Tcp","datagram":true,"tag":#}}}"#,
    r#"{"Manage":"Take"}"#,
    r#"{"Manage":{"Adopt":#}}"#,
    r#"{"Manage":{"On":[#,{"Listen":#}]}}"#,
    r#"{"Listener":["Tcp",#]}"#,
];

fn fill(request: &str, numbers: &[&str]) -> Vec<u8> {
    let text = request.replace('@', &format!("{:?}", [0; 16]));
    numbers.iter().fold(text, |text, number| text.replacen('#', number, 1)).into()
}

fn connect_to(host: &Host) -> OwnedFd {
    let socket =
        socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
            .unwrap();
    let name = format!("rdma-emu/{}", host.address());
    connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap()).unwrap();
    set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_secs(60))).unwrap();
    socket
}

/// Sends a message, and returns the descriptors of the next to come, or none if the host hung up.
fn exchange(socket: &OwnedFd, message: &[u8], file: Option<&OwnedFd>) -> Option<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(8))];
    let files = Vec::from_iter(file.map(AsFd::as_fd));
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL).ok()?;

    let (mut control, mut text) = (RecvAncillaryBuffer::new(&mut space), [0; 64]);
    let reply =
        recvmsg(socket, &mut [IoSliceMut::new(&mut text)], &mut control, RecvFlags::CMSG_CLOEXEC);
    match reply.map(|reply| reply.bytes).map_err(|error| io::Error::from(error).kind()) {
        Ok(0) | Err(io::ErrorKind::ConnectionReset) => return None,
        reply => reply.expect("the host neither answered nor hung up"),
    };
    let files = control.drain().filter_map(|message| match message {
        RecvAncillaryMessage::ScmRights(files) => Some(files),
        _ => None,
    });
    Some(files.flatten().collect())
}

#[test]
fn the_requests_are_ones_that_the_host_knows() {
    let host = Host::start().unwrap();
    for request in REQUESTS {
        let message = fill(request, &["1"; 4]);
        assert!(exchange(&connect_to(&host), &message, None).is_some(), "{request}");
    }
}

#[test]
fn a_message_that_is_too_long_or_too_deep_ends_only_its_connection() {
    let host = Host::start().unwrap();
    for depth in [1000, 5000] {
        let message = r#"{"For":{"started":0,"request":"#.repeat(depth);
        assert!(exchange(&connect_to(&host), message.as_bytes(), None).is_none());
    }
    host.survey().unwrap();
}

#[test]
fn a_process_that_reads_nothing_for_long_misses_no_event() {
    let host = Host::start().unwrap();
    let (socket, port) = (connect_to(&host), host.devices()[0].port(1).unwrap());
    exchange(&socket, br#"{"Attach":{"device":0}}"#, None).unwrap();
    let flaps = 400;
    (0..flaps).for_each(|_| port.disable().and_then(|()| port.enable()).unwrap());

    let mut text = [0; 64];
    let mut notices = std::iter::repeat_with(|| {
        let length = recv(&socket, &mut text, RecvFlags::empty()).expect("a notice was lost").0;
        String::from_utf8_lossy(&text[..length]).into_owned()
    });
    for event in ["Error", "Active"].repeat(flaps) {
        let notice = notices.next().unwrap();
        assert!(notice.contains(event), "{notice} came in place of {event}");
    }
}

fn number() -> impl Strategy<Value = &'static str> {
    let wild = &["255", "65535", "16777216", "4294967295", "18446744073709551615", "-1", "[]"][..];
    prop_oneof![3 => select(&["0", "1", "2"][..]), 1 => select(wild)]
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn a_host_answers_or_hangs_up_and_goes_on_serving(
        messages in prop::collection::vec(
            (select(REQUESTS), prop::array::uniform4(number()), any::<Option<Index>>(), damage()),
            1..60,
        ),
    ) {
        let host = Host::builder().devices(2).start().unwrap();
        let (mut socket, mut files) = (connect_to(&host), Vec::new());
        for (request, numbers, file, damage) in messages {
            let mut message = fill(request, &numbers);
            harm(&mut message, &damage);
            let file = file.filter(|_| !files.is_empty()).map(|file| file.get(&files));
            match exchange(&socket, &message, file) {
                Some(more) if request == r#""Channel""# || files.len() < 2 => files.extend(more),
                Some(_) => {}
                None => socket = connect_to(&host),
            }
        }
        drop((socket, files));

        host.clear_faults().unwrap();
        let context = Host::join(host.address()).unwrap().open(0).unwrap();
        let (pd, cq) = (context.alloc_pd().unwrap(), context.create_cq(1).unwrap());
        context.device().port(1).unwrap().enable().unwrap();
        let qp = pd.create_qp(&QpInit::new(Service::Rc, &cq)).unwrap();
        qp.connect(&qp.endpoint()).unwrap();
        qp.post_send(&SendRequest::write(0, RemoteAddress::default())).unwrap();
        cq.wait(Duration::from_secs(60)).unwrap().check().unwrap();
    }
}
