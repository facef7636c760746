//! Why a verb failed.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use emu_core::multicast::{MAX_GROUP_MEMBERS, MAX_GROUPS, MAX_MEMBERS};
use emu_transport::os::refusal;

use crate::{
    BadPage, ChoiceError, CmError, FaultRuleError, HostError, KeyError, ModifyError, Profile,
    QpState, RouteError, WorkError,
};

/// The result of a verb.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a verb failed. A verb that fails changes nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A host could not start.
    #[error(transparent)]
    Host(#[from] HostError),
    /// A running host could not be joined.
    #[error("cannot reach the host at {address}: {}", refusal::reason(.error))]
    #[non_exhaustive]
    Unreachable {
        /// Its address.
        address: IpAddr,
        /// What went wrong.
        error: io::Error,
    },
    /// A number is outside its range.
    #[error("{name} is {value}, but must be from {min} to {max}")]
    #[non_exhaustive]
    Range {
        /// The argument.
        name: &'static str,
        /// Its value.
        value: u64,
        /// The least that is allowed.
        min: u64,
        /// The most that is allowed.
        max: u64,
    },
    /// A size is over one of the device's limits.
    #[error("{name} is {value}, but the device's {limit} is {max} under the {profile} profile")]
    #[non_exhaustive]
    Limit {
        /// The argument.
        name: &'static str,
        /// Its value.
        value: u32,
        /// The field of [`Limits`](crate::Limits) that it is over.
        limit: &'static str,
        /// That field's value.
        max: u32,
        /// The device's profile.
        profile: Profile,
    },
    /// A work request is larger than its queue was made for.
    #[error("{name} is {value}, but the queue was created with {limit} {max}")]
    #[non_exhaustive]
    Capacity {
        /// What is too large.
        name: &'static str,
        /// Its value.
        value: u64,
        /// The field of [`Capacity`](crate::Capacity) that it is over, or an SRQ's `max_sge`.
        limit: &'static str,
        /// That field's value.
        max: u32,
    },
    /// The device's profile lacks this.
    #[error("the device's profile has no {0}")]
    Unsupported(&'static str),
    /// UDMA pipelines cannot be chosen under the device's profile.
    #[error("the device is not an ionic: its profile has no UDMA masks")]
    NoUdma,
    /// A configuration file is wrong, or cannot be read.
    #[error("{}{}: {reason}", .file.display(), .line.map(|line| format!(":{line}")).unwrap_or_default())]
    #[non_exhaustive]
    Config {
        /// The file.
        file: PathBuf,
        /// The line, counted from 1.
        line: Option<usize>,
        /// What is wrong there, and what would be right.
        reason: String,
    },
    /// A port did not answer, because its M_Key is another.
    #[error("the port did not answer: its M_Key is another")]
    WrongMKey,
    /// A management agent answered with this status.
    #[error("the agent answered with status {0:#06x}{hint}", hint = if *.0 == 0x1c { ": a field is invalid" } else { "" })]
    MadStatus(u16),
    /// The arguments break a rule, which this states.
    #[error("{0}")]
    Invalid(&'static str),
    /// A change to a QP, or a path, was refused.
    #[error(transparent)]
    Modify(#[from] ModifyError),
    /// A path leads nowhere.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// A text is not a fault rule.
    #[error(transparent)]
    FaultRule(#[from] FaultRuleError),
    /// A word is not one of the choices.
    #[error(transparent)]
    Choice(#[from] ChoiceError),
    /// The context has as many objects of a kind as the device allows.
    #[error("a context can have at most {max} {objects}, the device's {limit}")]
    #[non_exhaustive]
    TooMany {
        /// The kind.
        objects: &'static str,
        /// The field of [`Limits`](crate::Limits) that counts them.
        limit: &'static str,
        /// That field's value.
        max: u32,
    },
    /// A region would take the process over its locked-memory limit.
    #[error(
        "{} more would make {} of registered memory in this process, over its locked-memory limit of {}: \
         deregister what is no longer used, or raise `ulimit -l` or --memlock",
        size(*.wanted), size(.locked.saturating_add(*.wanted)), size(*.limit)
    )]
    #[non_exhaustive]
    LockedMemory {
        /// The limit, in bytes.
        limit: u64,
        /// The bytes of the pages that its other regions touch.
        locked: u64,
        /// The bytes of those that this one would.
        wanted: u64,
    },
    /// Memory cannot be registered, because of one of its pages.
    #[error(transparent)]
    BadPage(#[from] BadPage),
    /// A region that was registered only for reading was to be made writable in place.
    #[error("the region's pages were pinned for reading: to allow writing, give the memory again")]
    PinnedReadOnly,
    /// The host has as many multicast groups or members as it can.
    #[error(
        "a host has room for {MAX_GROUPS} groups, {MAX_GROUP_MEMBERS} QPs in each, and {MAX_MEMBERS} in all"
    )]
    MulticastFull,
    /// No process has the XRC domain of the file open.
    #[error("no process has the file's XRC domain open")]
    NoXrcDomain,
    /// A key does not open the memory that it is given with.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The connection manager refused.
    #[error(transparent)]
    Cm(#[from] CmError),
    /// The QP does not take this work in its state.
    #[error("a QP in {0} does not take this work: receives need INIT, and sends need RTS")]
    NotReady(QpState),
    /// Every slot of the send queue is in use.
    #[error(
        "the send queue is full, at its max_send_wr of {depth}: a slot is freed when its completion, or a later one, is polled"
    )]
    #[non_exhaustive]
    SendQueueFull {
        /// How many it has.
        depth: u32,
    },
    /// Every slot of the receive queue is in use.
    #[error(
        "the receive queue is full: it was made for {depth} requests, and a slot is freed when its completion is polled"
    )]
    #[non_exhaustive]
    ReceiveQueueFull {
        /// How many it has.
        depth: u32,
    },
    /// The completion queue has lost a completion, and those before it have all been polled.
    #[error("the completion queue overran, and takes no more completions")]
    Overrun,
    /// A work request failed. `?` turns the result of [`Completion::check`](crate::Completion::check) into this.
    #[error(transparent)]
    Completion(#[from] WorkError),
    /// An object cannot be destroyed, because its events will never be acknowledged.
    #[error("some of its events are not acknowledged")]
    Unacknowledged,
    /// Nothing came in time.
    #[error("nothing came in time")]
    TimedOut,
    /// A wait with no timeout, in a simulation, would never end, since no event is to come.
    #[error("the wait would never end: the simulation has no packet or timer left")]
    Stalled,
    /// A device cannot have this name.
    #[error("{name:?} cannot name a device: {reason}")]
    #[non_exhaustive]
    DeviceName {
        /// The name.
        name: String,
        /// The rule that it breaks.
        reason: &'static str,
    },
    /// A fault rule names a device or port that the host lacks.
    #[error("the fault rule {rule} can match nothing: {reason}")]
    #[non_exhaustive]
    FaultPlace {
        /// The rule.
        rule: String,
        /// What the host has.
        reason: String,
    },
    /// A fault rule failed the call.
    #[error("the fault rule {rule} asked for this")]
    #[non_exhaustive]
    Injected {
        /// The code that it gives.
        errno: i32,
        /// The rule.
        rule: String,
    },
    /// The queue was made before a fork, and this is the child.
    #[error("the queue belongs to the parent process: make new ones after a fork")]
    Inherited,
    /// The device has failed or been closed.
    #[error("the device is gone: it was closed, its host ended, or it broke down")]
    DeviceFatal,
    /// A topology cannot be simulated.
    #[error(transparent)]
    Topology(#[from] crate::TopologyError),
    /// The device has been unplugged.
    #[error("the device has been unplugged")]
    Unplugged,
    /// No device can be plugged in there.
    #[error(
        "{name} cannot be plugged in: {interface} has its devices, or another device has that name"
    )]
    #[non_exhaustive]
    NoPlace {
        /// The name that it was to have.
        name: String,
        /// The network interface.
        interface: String,
    },
    /// The host has no address on the network interface.
    #[error(
        "no port has an address on {0}: a device can only take the place of one that was unplugged"
    )]
    NoInterface(String),
    /// A system call failed.
    #[error("{}", refusal::reason(.0))]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if refusal::is_host_gone(&error) { Self::DeviceFatal } else { Self::Io(error) }
    }
}

impl Error {
    /// The code that libibverbs gives for it.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Modify(ModifyError::ControlledQKey(_)) | Self::NoUdma => libc::EPERM,
            Self::Unsupported(_) => libc::EOPNOTSUPP,
            Self::Range { .. }
            | Self::Limit { .. }
            | Self::Capacity { .. }
            | Self::Config { .. }
            | Self::MadStatus(_)
            | Self::Invalid(_)
            | Self::Modify(_)
            | Self::FaultRule(_)
            | Self::Choice(_)
            | Self::NotReady(_)
            | Self::DeviceName { .. }
            | Self::FaultPlace { .. } => libc::EINVAL,
            Self::LockedMemory { limit: 0, .. } => libc::EPERM,
            Self::PinnedReadOnly => libc::EACCES,
            Self::BadPage(_) => libc::EFAULT,
            Self::TooMany { .. }
            | Self::LockedMemory { .. }
            | Self::MulticastFull
            | Self::SendQueueFull { .. }
            | Self::ReceiveQueueFull { .. } => libc::ENOMEM,
            Self::Host(_) | Self::Unreachable { .. } => libc::ENODEV,
            Self::Cm(error) => error.errno(),
            Self::Route(error) => error.errno(),
            Self::NoXrcDomain => libc::EAGAIN,
            Self::Key(KeyError::Unknown(_) | KeyError::Swapped(_)) => libc::ENOENT,
            Self::Key(KeyError::Rights { missing, .. })
                if missing.contains(crate::Access::ON_DEMAND) =>
            {
                libc::EINVAL
            }
            Self::Key(KeyError::Rights { .. } | KeyError::Domain(_)) => libc::EPERM,
            Self::Key(_) => libc::EFAULT,
            Self::Injected { errno, .. } => *errno,
            Self::Unacknowledged => libc::EBUSY,
            Self::Overrun => libc::EOVERFLOW,
            Self::TimedOut | Self::WrongMKey => libc::ETIMEDOUT,
            Self::Stalled => libc::EDEADLK,
            Self::Inherited => libc::EBADF,
            Self::Completion(_) | Self::DeviceFatal | Self::Unplugged => libc::EIO,
            Self::NoPlace { .. } => libc::EEXIST,
            Self::NoInterface(_) => libc::ENODEV,
            Self::Topology(_) => libc::EINVAL,
            Self::Io(error) => refusal::errno(error).unwrap_or(libc::EIO),
        }
    }
}

/// In KiB where that is exact, as `ulimit -l` gives it.
fn size(bytes: u64) -> String {
    if bytes.is_multiple_of(1024) {
        format!("{} KiB", bytes / 1024)
    } else {
        format!("{bytes} bytes")
    }
}

/// Checks that `value` is from `min` to `max`.
pub(crate) fn in_range(
    name: &'static str,
    value: impl TryInto<u64>,
    min: u64,
    max: impl Into<u64>,
) -> Result<()> {
    let (value, max) = (value.try_into().unwrap_or(u64::MAX), max.into());
    if (min..=max).contains(&value) { Ok(()) } else { Err(Error::Range { name, value, min, max }) }
}

/// Checks a work request against the size of its queue that has this name and value.
#[inline]
pub(crate) fn fits(
    name: &'static str,
    value: usize,
    (limit, max): (&'static str, u32),
) -> Result<()> {
    let value = value as u64;
    if value <= max.into() { Ok(()) } else { Err(Error::Capacity { name, value, limit, max }) }
}

/// Checks that a rule holds.
pub(crate) fn require(holds: bool, rule: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(rule)) }
}
