//! The host on a real machine: a tokio thread that owns the addresses and sockets, and serves the
//! processes that open its devices.

mod address;
mod admission;
mod cm;
mod cm_channels;
mod cm_machine;
mod connection;
mod gsi_sender;
mod interfaces;
mod leases;
mod neighbours;
mod port;
mod requests;
mod segments;
mod waiting;

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use super::control::Description;
use super::runtime::RealTime;
use super::shm::PacketFile;
use super::udp::can_segment;
use super::{CaptureFile, CaptureOutputs, capture_spool};
use crate::host::{Capture, HostConfig, HostError, Logic, Observer, Platform};
use crate::os::fork::Generation;
use crate::shared::SharedMemory;
use crate::shared::segments::Owner;
use crate::shared::view::{DeviceInfo, HostView};
use cm_machine::RealMachine;

/// A running host. Dropping it ends it, and its devices then fail in every process.
pub struct HostService {
    address: IpAddr,
    /// Dropping the sender stops the thread.
    service: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    capture: Option<CaptureFile>,
    generation: Generation,
}

impl HostService {
    /// Claims the addresses, and serves them on a thread of its own.
    pub fn start(config: &HostConfig, observer: Option<Observer>) -> Result<Self, HostError> {
        // This comes first, so that no change falls between the look at an interface and the watch.
        // Where the kernel refuses it, ports stay as they start.
        let announcements = interfaces::subscribe().ok();
        let mut claims = Vec::new();
        let devices = config.claim(|address| {
            let claim = match address {
                Some(address) => address::claim(address, config),
                None => address::claim_free(config),
            }?;
            let info = claim.info.clone();
            claims.push(claim);
            Ok(info)
        })?;
        let capture = match &config.capture {
            Some(Capture::File(path)) => {
                Some(CaptureFile::create(CaptureOutputs::file(path), &[])?)
            }
            Some(Capture::Cluster) | None => None,
        };
        Self::serve(config, devices, (claims, announcements), capture, observer)
            .map_err(|error| HostError::Io { action: "start the host".into(), error })
    }

    fn serve(
        config: &HostConfig,
        devices: Vec<DeviceInfo>,
        (claims, announcements): (Vec<address::Claim>, Option<OwnedFd>),
        capture: Option<CaptureFile>,
        observer: Option<Observer>,
    ) -> io::Result<Self> {
        let (address, first) = (claims[0].info.address, &claims[0].group);
        // Short enough to copy by eye.
        let seed = config.seed.unwrap_or_else(|| RandomState::new().hash_one(address) % 1_000_000);
        let info = config.describe(crate::os::clock::now(), devices, seed);
        let (shared_memory, file) = SharedMemory::create(claims.len())?;
        let view = HostView::new(info.clone(), shared_memory)?;
        let terms = &view.shared_memory.host_state().credit_terms;
        terms.steering.store(first.steering, Release);
        terms.buffer.store(first.sockets[0].recv_buffer_size()? as u64, Release);
        let packets = PacketFile::create()?;
        let recorder = || capture_spool::recorder(&view, &packets, Owner::HOST, None);
        let recorder = config.capture.is_some().then(recorder).transpose()?;
        capture.iter().try_for_each(|capture| capture.add(&view, packets.clone()))?;
        let mut host = Self { address, service: None, capture, generation: Generation::current() };
        let platform = Platform {
            runtime: Arc::new(RealTime),
            machine: Box::new(RealMachine::new(view.clone())),
            recorder: recorder.clone(),
            fixed_rate: None,
            observer,
        };
        let segmenting = can_segment(first.address());
        let service_config = requests::ServiceConfig {
            description: Description {
                info,
                link: config.link,
                segmenting,
                capturing: recorder.is_some(),
            },
            logic: Logic::new(view.clone(), config, platform)?,
            recorder,
            file,
            packets,
            view,
            claims,
            announcements,
        };
        let (stop, stopped) = oneshot::channel();
        let (report, started) = crossbeam_channel::bounded(1);
        let thread = crate::os::thread::spawn("rdma-emu-serve", move || {
            requests::run(service_config, &report, stopped)
        })?;
        started.recv().map_err(io::Error::other)??;
        host.service = Some((stop, thread));
        Ok(host)
    }

    /// The address by which processes find the host: that of its first port.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Ends the host, and writes its capture.
    pub fn finish(&mut self) -> Result<(), HostError> {
        let parts = (self.service.take(), self.capture.take());
        if self.generation.is_inherited() {
            std::mem::forget(parts);
            return Ok(());
        }
        if let Some((stop, thread)) = parts.0 {
            drop(stop);
            let _ = thread.join();
        }
        parts.1.map_or(Ok(()), |mut capture| capture.finish())
    }
}

impl Drop for HostService {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
