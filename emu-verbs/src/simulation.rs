//! A network on a virtual clock.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use emu_core::types::Time;
use emu_transport::device::runtime::Settings;
use emu_transport::sim::{Network, NetworkConfig};

use crate::{Error, Host, NodeId, QueueReport, Result, Topology};

/// What a port takes at once in a real run: about 20 µs at 100 Gb/s.
const REAL_BATCH: u64 = 256 << 10;

/// Any number of hosts on a virtual clock, with no threads or sockets.
///
/// A port sends one packet at a time, and its QPs take turns. Each reaches every other port
/// directly, unless the simulation has a [topology](SimulationBuilder::topology).
///
/// The clock moves only when a caller waits, polls in vain, or calls [`Simulation::run_for`].
/// Used from one thread, one seed gives one run, byte for byte.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{ConnectOptions, Host, QpInit, SendRequest, Service, Simulation, Status};
///
/// let simulation = Simulation::new(1);
/// let context = Host::builder().fault("drop".parse()?).start_in(&simulation)?.open(0)?;
/// let cq = context.create_cq(1)?;
/// let qp = context.alloc_pd()?.create_qp(&QpInit::new(Service::Rc, &cq))?;
/// let mut slow = ConnectOptions::default();
/// slow.timeout = 18;
/// qp.connect_with(&qp.endpoint(), &slow)?;
///
/// qp.post_send(&SendRequest::send(1))?;
/// assert_eq!(cq.wait(Duration::MAX)?.status(), Status::RetryExceeded);
/// assert_eq!(simulation.now(), Duration::from_nanos(8 * (4096 << 18)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Simulation(pub(crate) Arc<Network>);

/// Describes a simulation.
#[derive(Clone, Debug)]
#[must_use]
pub struct SimulationBuilder(NetworkConfig);

impl SimulationBuilder {
    /// Seeds the faults of every host that has no seed of its own. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self(NetworkConfig { seed, ..self.0 })
    }

    /// How long a bit takes from one port to another. The default is 1 µs.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.0.delay = delay;
        self
    }

    /// How many bits of UDP payload a port sends in a second, or 0 to send in no time.
    /// The default is each port's own data rate.
    pub fn rate(mut self, bits_per_second: u64) -> Self {
        self.0.rate = Some(bits_per_second);
        self
    }

    /// Puts switches between the hosts. Each port that is added then takes the place of the topology's
    /// next host, and its links' own delays and rates hold.
    ///
    /// ```
    /// use std::time::Duration;
    /// use emu_verbs::{Cable, Pfc, QpInit, SendRequest, Service, Simulation, Status, SwitchSettings, Topology};
    ///
    /// let mut lossless = SwitchSettings::default();
    /// lossless.pfc = Some(Pfc::default());
    /// let star = Topology::star(3, Cable::default(), lossless)?;
    /// let simulation = Simulation::builder().topology(&star)?.start();
    ///
    /// // Two hosts each write 10 MB to a third, with no memory behind either end.
    /// let sink = simulation.add_host()?.open(0)?;
    /// let (sink_pd, sink_cq) = (sink.alloc_pd()?, sink.create_cq(1)?);
    /// let (target, mut flows) = (sink_pd.register_sink()?, Vec::new());
    /// for _ in 0..2 {
    ///     let context = simulation.add_host()?.open(0)?;
    ///     let (pd, cq) = (context.alloc_pd()?, context.create_cq(1)?);
    ///     let near = pd.create_qp(&QpInit::new(Service::Rc, &cq))?;
    ///     let far = sink_pd.create_qp(&QpInit::new(Service::Rc, &sink_cq))?;
    ///     near.connect(&far.endpoint())?;
    ///     far.connect(&near.endpoint())?;
    ///     let zeros = pd.register_null()?;
    ///     near.post_send(&SendRequest::write(1, target.remote(0)).sges(&[zeros.sge(0..10_000_000)]))?;
    ///     flows.push((cq, near, far, zeros));
    /// }
    /// for (cq, ..) in &flows {
    ///     assert_eq!(cq.wait(Duration::MAX)?.status(), Status::Success);
    /// }
    /// let queues = simulation.queues();
    /// assert!(queues.iter().all(|queue| queue.counters.drops == 0));
    /// assert!(queues.iter().any(|queue| star.name(queue.from) == "h2" && queue.counters.pauses > 0));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn topology(self, topology: &Topology) -> Result<Self> {
        topology.check()?;
        Ok(Self(NetworkConfig { topology: Some(topology.clone()), ..self.0 }))
    }

    /// Lets the QPs of one pipeline have only this many packets unacknowledged, as between two real
    /// hosts, whose ports also take packets in batches. By default a link is lossless, and pauses its senders.
    pub fn window(self, packets: u32) -> Self {
        Self(NetworkConfig { window: Some(packets), batch: REAL_BATCH, ..self.0 })
    }

    /// Has its devices save system calls as they do in a real run. A long message then asks for an ACK
    /// every 256 packets, and not every 16. While a program keeps posting or polling, packets wait for
    /// its next poll or for a tick of 1 ms, and posts and ACKs may wait to leave with later packets.
    /// Changing or destroying a QP may take time, and a port takes packets in batches.
    pub fn real_settings(self) -> Self {
        // The thread that watches for lost wake-ups would run on the real clock.
        let settings = Settings { watches_sleepers: false, ..Settings::REAL };
        Self(NetworkConfig { settings, batch: REAL_BATCH, ..self.0 })
    }

    /// Keeps every packet in memory, for [`Simulation::write_capture`].
    pub fn capture(self) -> Self {
        self.capture_first(usize::MAX)
    }

    /// The same, for only this many.
    pub fn capture_first(self, packets: usize) -> Self {
        Self(NetworkConfig { most_records: packets, ..self.0 })
    }

    /// An empty network, at time zero.
    pub fn start(self) -> Simulation {
        Simulation(Network::new(self.0))
    }
}

impl Simulation {
    /// An empty network with the default links.
    pub fn new(seed: u64) -> Self {
        Self::builder().seed(seed).start()
    }

    /// Describes a simulation.
    pub fn builder() -> SimulationBuilder {
        SimulationBuilder(NetworkConfig {
            delay: Duration::from_micros(1),
            rate: None,
            window: None,
            settings: Settings::EXACT,
            seed: 0,
            topology: None,
            batch: 0,
            most_records: 0,
        })
    }

    /// Adds a host with one device. [`HostBuilder::start_in`](crate::HostBuilder::start_in) adds any other.
    pub fn add_host(&self) -> Result<Host> {
        Host::builder().start_in(self)
    }

    /// The virtual time since it started.
    pub fn now(&self) -> Duration {
        self.0.now() - Time(0)
    }

    /// Lets this much time pass.
    pub fn run_for(&self, time: Duration) {
        let deadline = self.0.now() + time;
        while self.0.step(Some(deadline)) {}
    }

    /// Every queue of its topology that has been used or paused, on switches and on hosts.
    pub fn queues(&self) -> Vec<QueueReport> {
        self.0.queues()
    }

    /// The switches of a PFC deadlock, if there is one. Each is paused by the next, and the last by the first.
    pub fn deadlock(&self) -> Option<Vec<NodeId>> {
        self.0.deadlock()
    }

    /// For this project's diagrams, and its tests of slow machines.
    #[doc(hidden)]
    pub fn network(&self) -> &Network {
        &self.0
    }

    /// Writes every packet so far, of all hosts, as pcapng.
    pub fn write_capture(&self, out: impl Write) -> Result<()> {
        self.0
            .write_capture(out)
            .ok_or(Error::Invalid("the simulation was built without `capture`"))?
            .map_err(Error::Io)
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Simulation(at {:?})", self.now())
    }
}
