//! Safe Rust verbs on a software RoCEv2 device. No NIC, root or kernel module is needed.
//!
//! ```
//! use emu_verbs::{Access, Context, QpInit, SendRequest, Service};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> emu_verbs::Result<()> {
//! let context = Context::open_default()?;
//! let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
//! let init = QpInit::new(Service::Rc, &cq);
//! let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
//! a.connect(&b.endpoint())?;
//! b.connect(&a.endpoint())?;
//!
//! let memory = pd.register(64, Access::LOCAL_WRITE)?;
//! b.post_receive(1, &[memory.sge(..)])?;
//! a.post_send(&SendRequest::send(2).inline(b"hello").unsignaled())?;
//!
//! let received = cq.next().await?.check()?;
//! assert_eq!(memory.to_vec(..received.byte_len as usize)?, b"hello");
//! # Ok(())
//! # }
//! ```
//!
//! Every type may be shared between threads. An object keeps alive the objects that it was made
//! from, so they may be dropped in any order.
//!
//! What is hidden from these pages is for rdma-emu's own crates, and may change. So may the form that serde
//! gives a type, except for [`Endpoint`] and [`RemoteAddress`], which programs send to each other.

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;

mod acks;
mod address;
mod cm;
mod completion;
mod config;
pub mod conformance;
mod connect;
mod context;
mod control;
pub mod diagnosis;
mod error;
mod host;
mod host_builder;
mod hotplug;
mod leaks;
mod management;
mod memory;
mod multicast;
mod pd;
mod port;
mod post;
mod post_checks;
mod qp;
mod request;
mod route;
mod setters;
mod simulation;
mod srq;
mod suppressions;
#[doc(hidden)]
pub mod sysfs;
pub mod ucma;
mod udma;
mod verb_faults;
mod wait;
mod window;
mod xrc;

pub use address::AddressHandle;
pub use cm::{CmChannel, CmEvent, CmId, CmKey, DatagramPeer, RejectReason};
pub use completion::{CompletionChannel, CompletionQueue, CqInit};
pub use connect::{ConnectOptions, Endpoint};
pub use context::Context;
pub use error::{Error, Result};
pub use host::{ADDRESS_VARIABLE, Device, Host};
pub use host_builder::HostBuilder;
pub use management::MadAgent;
pub use memory::{Advice, DeviceMemory, MemoryRegion};
pub use pd::{ProtectionDomain, ThreadDomain};
pub use port::{GidEntry, Port, PortAttr};
pub use post::SendBatch;
pub use qp::{Capacity, QpInit, QueuePair};
pub use request::SendRequest;
pub use simulation::{Simulation, SimulationBuilder};
pub use srq::SharedReceiveQueue;
pub use udma::Cmb;
pub use window::MemoryWindow;
pub use xrc::{SharedQp, XrcDomain, XrcOpen};

pub use emu_core::cm::{CmError, CmOption, CmParams, CmState, CmStatus};
pub use emu_core::congestion::Dcqcn;
pub use emu_core::counter::{Counter, Counters};
pub use emu_core::debugging::{Check, Topic};
pub use emu_core::device::{LocalLink, RouteError};
pub use emu_core::message::{Frame, Message, MessageKind, Stack};
pub use emu_core::reason::Retry;
pub use emu_core::switch::{
    Cable, Ecn, Link, NodeId, Pfc, QueueCounters, SwitchSettings, Topology, TopologyError,
};
pub use emu_transport::sim::QueueReport;

pub use emu_core::fault::{Rule as FaultRule, RuleError as FaultRuleError};
pub use emu_core::memory::{Access, KeyError};
pub use emu_core::port::{
    GidType, LinkLayer, PhysState, PortEvent, PortInfo, PortState, Speed, Width,
};
pub use emu_core::profile::{Features, Limits, Profile, Quirks};
pub use emu_core::qp::{
    AddressVector, AlternatePath, AttrMask, MigrationState, ModifyError, OldestRequest, QpAttr,
    QpChange, QpEvent, QpState,
};

pub use emu_core::types::{ChoiceError, Gid, Lkey, Mtu, PKey, Psn, QKey, Qpn, Rkey};
pub use emu_core::window::{WindowBind, WindowError, WindowType};
pub use emu_core::wire::{GRH_LEN, Operation, Service};
pub use emu_core::work::{
    Completion, CompletionKind, RemoteAddress, Sender, Sge, Status, WorkError,
};
pub use emu_transport::device::queues::{Arm, AsyncEvent, CqId, QueueAllocator, QueueKind, SrqId};
pub use emu_transport::device::survey::{
    CqStatus, ProcessStatus, QpParts, QpStatus, Resource, ResourceKind, Survey, Unacknowledged,
};
pub use emu_transport::host::HostError;
pub use emu_transport::os::pinning::{BadPage, PageFault};
