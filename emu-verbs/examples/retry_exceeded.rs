//! A network that loses everything, on the virtual clock. Half a minute of retries takes no time, and the
//! failed completion says why it failed.
//!
//! `cargo run -p emu-verbs --example retry_exceeded`

use std::time::Duration;

use emu_verbs::{ConnectOptions, Host, QpInit, SendRequest, Service, Simulation, Status};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let simulation = Simulation::new(1);
    let context = Host::builder().fault("drop".parse()?).start_in(&simulation)?.open(0)?;
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(4)?);
    let init = QpInit::new(Service::Rc, &cq);
    let (sender, receiver) = (pd.create_qp(&init)?, pd.create_qp(&init)?);

    // The ACK timeout is 4.096 µs times two to this power, which makes 4.3 s.
    let mut options = ConnectOptions::default();
    options.timeout = 20;
    sender.connect_with(&receiver.endpoint(), &options)?;
    receiver.connect_with(&sender.endpoint(), &options)?;

    sender.post_send(&SendRequest::send(1))?;
    let completion = cq.wait(Duration::MAX)?;
    assert_eq!((completion.status(), simulation.now().as_secs()), (Status::RetryExceeded, 34));
    println!("after {:.1?}: {}", simulation.now(), completion.check().unwrap_err());
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
