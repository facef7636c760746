//! One-sided operations between two QPs: a WRITE, an atomic addition and a READ.
//!
//! `cargo run -p emu-verbs --example write_and_read`

use std::time::Duration;

use emu_verbs::{Access, Context, QpInit, SendRequest, Service};

fn main() -> emu_verbs::Result<()> {
    // This joins a surrounding `rdma-emu run`, or else starts a host of its own.
    let context = Context::open_default()?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
    let init = QpInit::new(Service::Rc, &cq);
    let (requester, responder) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
    requester.connect(&responder.endpoint())?;
    responder.connect(&requester.endpoint())?;

    let (local, remote) = (pd.register(8, Access::LOCAL_WRITE)?, pd.register(8, Access::FULL)?);
    let (counter, buffer, forty) = (remote.remote(0), [local.sge(..)], 40u64.to_ne_bytes());
    for request in [
        SendRequest::write(1, counter).inline(&forty),
        SendRequest::fetch_add(2, counter, 2).sges(&buffer),
        SendRequest::read(3, counter).sges(&buffer),
    ] {
        requester.post_send(&request)?;
        let completion = cq.wait(Duration::from_secs(30))?.check()?;
        println!("request {} completed: {:?}", completion.wr_id, completion.kind);
    }
    assert_eq!(local.to_vec(..)?, 42u64.to_ne_bytes());
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
