//! A program built on the `sideway` crate, whose getters panic on a value that they do not know.
//!
//! It prints port 1 of the first device. If that is active, it sends itself a message.

use std::error::Error;
use std::sync::Arc;

use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::address::AddressHandleAttribute;
use sideway::ibverbs::completion::{GenericCompletionQueue, WorkCompletionStatus};
use sideway::ibverbs::device::DeviceList;
use sideway::ibverbs::device_context::{DeviceContext, PortAttr, PortState};
use sideway::ibverbs::queue_pair::{
    PostSendGuard, QueuePair, QueuePairAttribute, QueuePairState, SetInlineData,
    SetScatterGatherEntry, WorkRequestFlags,
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const MESSAGE: &[u8] = b"hello from sideway";

fn connect(
    qp: &mut impl QueuePair,
    peer: u32,
    context: &DeviceContext,
    port: &PortAttr,
) -> Outcome {
    let mut path = AddressHandleAttribute::new();
    path.setup_port(1).setup_dest_lid(port.lid()).setup_grh_dest_gid(&context.query_gid(1, 0)?);
    let mut steps: [_; 3] = std::array::from_fn(|_| QueuePairAttribute::new());
    steps[0]
        .setup_state(QueuePairState::Init)
        .setup_pkey_index(0)
        .setup_port(1)
        .setup_access_flags(AccessFlags::LocalWrite);
    steps[1]
        .setup_state(QueuePairState::ReadyToReceive)
        .setup_path_mtu(port.active_mtu())
        .setup_dest_qp_num(peer);
    steps[1]
        .setup_rq_psn(1)
        .setup_max_dest_read_atomic(0)
        .setup_min_rnr_timer(12)
        .setup_address_vector(&path);
    steps[2].setup_state(QueuePairState::ReadyToSend).setup_sq_psn(1).setup_timeout(14);
    steps[2].setup_retry_cnt(7).setup_rnr_retry(7).setup_max_read_atomic(0);
    Ok(steps.iter().try_for_each(|step| qp.modify(step))?)
}

#[allow(unsafe_code, reason = "sideway registers and names memory by its address")]
fn exchange(context: &Arc<DeviceContext>, port: &PortAttr) -> Outcome<String> {
    let (pd, mut buffer) = (context.alloc_pd()?, vec![0u8; MESSAGE.len()]);
    let cq = GenericCompletionQueue::from(context.create_cq_builder().setup_cqe(4).build_ex()?);
    let mut builder = pd.create_qp_builder();
    builder.setup_max_inline_data(64).setup_send_cq(cq.clone()).setup_recv_cq(cq.clone());
    let (mut sender, mut receiver) = (builder.build_ex()?, builder.build()?);
    connect(&mut sender, receiver.qp_number(), context, port)?;
    connect(&mut receiver, sender.qp_number(), context, port)?;

    let (address, mut receives) = (buffer.as_mut_ptr() as usize, receiver.start_post_recv());
    // SAFETY: the buffer outlives the region, and is not touched until the receive completes.
    let _region = unsafe {
        let region = pd.reg_mr(address, buffer.len(), AccessFlags::LocalWrite)?;
        receives.construct_wr(1).setup_sge(region.lkey(), address as u64, buffer.len() as u32);
        region
    };
    receives.post()?;
    let mut sends = sender.start_post_send();
    sends
        .construct_wr(2, WorkRequestFlags::Signaled | WorkRequestFlags::Inline)
        .setup_send()
        .setup_inline_data(MESSAGE);
    sends.post()?;

    let mut statuses = Vec::new();
    while statuses.len() < 2 {
        statuses
            .extend(cq.start_poll().into_iter().flatten().map(|completion| completion.status()));
    }
    assert_eq!(statuses, [WorkCompletionStatus::Success as u32; 2]);
    Ok(String::from_utf8(buffer)?)
}

fn main() -> Outcome {
    let context = DeviceList::new()?.get(0).ok_or("there is no device")?.open()?;
    let port = context.query_port(1)?;
    println!(
        "{:?} {:?} {} {:?}",
        port.max_mtu(),
        port.active_mtu(),
        port.gid_tbl_len(),
        port.link_layer()
    );
    println!("{} {} {:?} {:?}", port.lid(), port.sm_lid(), port.port_state(), port.phys_state());
    println!("{:?} {:?}", port.active_width(), port.active_speed());
    if port.port_state() == PortState::Active {
        println!("received {}", exchange(&context, &port)?);
    }
    Ok(())
}
