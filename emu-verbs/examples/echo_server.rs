//! A server and a client on two hosts, which meet through the connection manager.
//!
//! `cargo run -p emu-verbs --example echo_server`

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use emu_verbs::{
    Access, CmEvent, CmId, CmParams, CompletionQueue, Host, MemoryRegion, QpInit, QueuePair,
    Result, SendRequest, Service,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A QP that has one receive posted, into its region.
fn prepare(host: &Host, id: &CmId) -> Result<(QueuePair, CompletionQueue, MemoryRegion)> {
    let context = host.open(0)?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(4)?);
    let qp = pd.create_qp(&QpInit::new(Service::Rc, &cq))?;
    let memory = pd.register(64, Access::LOCAL_WRITE)?;
    // The receive is posted before the peer can send, which needs the QP in INIT.
    id.prepare(&qp)?;
    qp.post_receive(0, &[memory.sge(..)])?;
    Ok((qp, cq, memory))
}

fn serve(host: &Host, listener: &CmId) -> Result<()> {
    let CmEvent::Request(connection, _) = listener.wait(TIMEOUT)? else {
        panic!("no request came")
    };
    let (qp, cq, memory) = prepare(host, &connection)?;
    connection.accept(&qp, &CmParams::default())?;

    let length = cq.wait(TIMEOUT)?.check()?.byte_len as usize;
    qp.post_send(&SendRequest::send(1).sges(&[memory.sge(..length)]))?;
    cq.wait(TIMEOUT)?.check()?;
    Ok(())
}

fn ask(host: &Host, server: SocketAddr, message: &[u8]) -> Result<Vec<u8>> {
    let connection = host.cm_id(Service::Rc)?;
    connection.resolve(server)?;
    let (qp, cq, memory) = prepare(host, &connection)?;
    connection.connect(&qp, &CmParams::default())?;
    let CmEvent::Accepted(_) = connection.wait(TIMEOUT)? else { panic!("the server refused") };
    connection.establish(&qp)?;

    qp.post_send(&SendRequest::send(1).inline(message).unsignaled())?;
    let length = cq.wait(TIMEOUT)?.check()?.byte_len as usize;
    memory.to_vec(..length)
}

fn main() -> Result<()> {
    let (server, client) = (Host::start()?, Host::start()?);
    let address = SocketAddr::new(server.address(), 7471);
    let listener = server.cm_id(Service::Rc)?;
    listener.bind(address)?;
    listener.listen(1)?;

    thread::scope(|scope| {
        let serving = scope.spawn(|| serve(&server, &listener));
        let echo = ask(&client, address, b"hello")?;
        println!("{address} answered {:?}", String::from_utf8_lossy(&echo));
        assert_eq!(echo, b"hello");
        serving.join().expect("the server panicked")
    })
}

#[test]
fn it_runs() {
    main().unwrap();
}
