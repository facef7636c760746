//! Memory windows: keys to part of a region, which work requests grant and revoke.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crate::memory::{Access, Key, KeyError, Keys, PdId, RegionTable, Span};
use crate::types::{Lkey, Qpn, Rkey};

/// The kinds of window, with the values of `ibv_mw_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WindowType {
    /// Open to every QP of its domain. It can be bound again at any time, and to no bytes.
    One = 1,
    /// Open only through the QP that bound it. It must be invalidated before it is bound again.
    Two = 2,
}

/// What a window is to open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WindowBind {
    /// The window's next key. Only its low 8 bits differ from the last.
    pub rkey: Rkey,
    /// The region.
    pub lkey: Lkey,
    /// The first byte, as the region names it.
    pub address: u64,
    /// How many bytes.
    pub length: u64,
    /// What peers may do. With `ZERO_BASED` they call the first byte 0.
    pub access: Access,
}

impl WindowBind {
    #[doc(hidden)]
    pub fn new(rkey: Rkey, lkey: Lkey, address: u64, length: u64, access: Access) -> Self {
        Self { rkey, lkey, address, length, access }
    }
}

/// Why a window was not bound, or not invalidated.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub enum WindowError {
    /// The key, or the region, does not allow it.
    #[error("{0}")]
    Key(KeyError),
    /// The key is a region's or a type 1 window's.
    #[error("key {0:#x} is not that of a type 2 window, so it cannot be invalidated")]
    NotInvalidatable(u32),
    /// A type 2 window is bound already, or another QP is changing the window.
    #[error("the window is bound already")]
    Bound,
    /// A type 2 window needs bytes to cover.
    #[error("a type 2 window cannot be bound to no bytes")]
    Empty,
    /// The region is zero-based, or a type 1 window is asked to be.
    #[error("only a type 2 window can be zero-based, and its region cannot")]
    ZeroBased,
}

/// A window, as all the pipelines of its context share it.
#[derive(Debug)]
pub struct Window {
    /// Its place in the key table, and its first key.
    pub keys: Keys,
    /// Its protection domain.
    pub pd: PdId,
    /// Its kind.
    pub kind: WindowType,
    /// Odd while the words change. The key is changing then too, so a reader need not wait.
    version: AtomicU64,
    words: [AtomicU64; 4],
}

/// What a region needs for a window on it to grant these rights. It is checked at each use too,
/// since a re-registration can race a bind.
fn region_rights(granted: Access) -> Access {
    let stores = granted.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC);
    Access::MW_BIND
        | granted & Access::FLUSH
        | if stores { Access::LOCAL_WRITE } else { Access::empty() }
}

/// A window at one moment. It is unbound if its length is 0.
#[derive(Clone, Copy)]
struct State {
    bind: WindowBind,
    qpn: Qpn,
    version: u64,
}

impl Window {
    /// A window that is not bound.
    pub fn new(keys: Keys, pd: PdId, kind: WindowType) -> Self {
        Self {
            keys,
            pd,
            kind,
            version: AtomicU64::new(0),
            words: [keys.rkey().0.into(), 0, 0, 0].map(AtomicU64::new),
        }
    }

    fn read(&self) -> Option<State> {
        let version = self.version.load(Acquire);
        let [keys, address, length, rights] = self.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        let (rkey, lkey, access) = (
            Rkey(keys as u32),
            Lkey((keys >> 32) as u32),
            Access::from_bits_truncate(rights as u32),
        );
        let state = State {
            bind: WindowBind { rkey, lkey, address, length, access },
            qpn: Qpn::new((rights >> 32) as u32),
            version,
        };
        (version.is_multiple_of(2) && self.version.load(Relaxed) == version).then_some(state)
    }

    /// Fails if the window has changed since `state` was read.
    fn write(&self, State { bind, qpn, version }: State) -> Result<(), WindowError> {
        self.version
            .compare_exchange(version, version + 1, Acquire, Relaxed)
            .map_err(|_| WindowError::Bound)?;
        fence(Release);
        let pack = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let words = [
            pack(bind.lkey.0, bind.rkey.0),
            bind.address,
            bind.length,
            pack(qpn.get(), bind.access.bits()),
        ];
        self.words.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.version.store(version + 2, Release);
        Ok(())
    }

    /// Waits for any change that is under way, and so is not for pipelines.
    fn settled(&self) -> State {
        loop {
            match self.read() {
                Some(state) => return state,
                None => std::hint::spin_loop(),
            }
        }
    }

    /// The key that its last bind gave it.
    pub fn rkey(&self) -> Rkey {
        self.settled().bind.rkey
    }

    /// The region that it is bound to.
    pub fn region(&self) -> Option<Lkey> {
        Some(self.settled().bind).filter(|bind| bind.length > 0).map(|bind| bind.lkey)
    }

    /// Whether it is a type 2 window that this QP has bound.
    pub fn is_bound_through(&self, qpn: Qpn) -> bool {
        let state = self.settled();
        self.kind == WindowType::Two && state.bind.length > 0 && state.qpn == qpn
    }

    /// Its state, if `key` is its key and the domain is its own.
    fn state_for(&self, pd: PdId, key: Rkey) -> Result<State, KeyError> {
        let state =
            self.read().filter(|state| state.bind.rkey == key).ok_or(KeyError::Unknown(key.0))?;
        if self.pd == pd { Ok(state) } else { Err(KeyError::Domain(key.0)) }
    }

    pub(crate) fn open(
        &self,
        regions: &RegionTable,
        pd: PdId,
        key: Key,
        (address, length): (u64, u32),
        needed: Access,
    ) -> Result<Span, KeyError> {
        let (rkey, qpn) = match key {
            Key::Local(lkey) => return Err(KeyError::Unknown(lkey.0)),
            Key::Remote(rkey, qpn) => (rkey, qpn),
        };
        let (State { bind, qpn: owner, .. }, key) = (self.state_for(pd, rkey)?, rkey.0);
        let first = if bind.access.contains(Access::ZERO_BASED) { 0 } else { bind.address };
        let offset = address
            .checked_sub(first)
            .filter(|&offset| bind.length.checked_sub(offset) >= Some(length.into()));
        match offset {
            _ if bind.length == 0 => Err(KeyError::Unbound(key)),
            _ if self.kind == WindowType::Two && owner != qpn => Err(KeyError::OtherQp(key)),
            _ if !bind.access.contains(needed) => {
                Err(KeyError::Rights { key, missing: needed - bind.access })
            }
            Some(offset) => regions.open(
                pd,
                Key::Local(bind.lkey),
                bind.address + offset,
                length,
                region_rights(needed),
            ),
            None => Err(KeyError::Bounds { key, address, length }),
        }
    }
}

impl RegionTable {
    /// Binds a window, for a QP of domain `pd`.
    pub(crate) fn bind(&self, (pd, qpn): (PdId, Qpn), bind: WindowBind) -> Result<(), WindowError> {
        let window =
            self.window(bind.rkey).ok_or(WindowError::Key(KeyError::Unknown(bind.rkey.0)))?;
        let (state, is_two) =
            (window.read().ok_or(WindowError::Bound)?, window.kind == WindowType::Two);
        if window.pd != pd {
            return Err(WindowError::Key(KeyError::Domain(bind.rkey.0)));
        } else if is_two && state.bind.length > 0 {
            return Err(WindowError::Bound);
        } else if bind.length == 0 {
            return if is_two {
                Err(WindowError::Empty)
            } else {
                window.write(State { bind, qpn, ..state })
            };
        }
        let needed = region_rights(bind.access);
        let region = self.region(pd, Key::Local(bind.lkey), needed).map_err(WindowError::Key)?;
        if region.access.contains(Access::ZERO_BASED)
            || !is_two && bind.access.contains(Access::ZERO_BASED)
        {
            return Err(WindowError::ZeroBased);
        }
        let outside = KeyError::Bounds {
            key: bind.lkey.0,
            address: bind.address,
            length: bind.length.try_into().unwrap_or(u32::MAX),
        };
        region.offset(bind.address, bind.length).ok_or(WindowError::Key(outside))?;
        window.write(State { bind, qpn, ..state })
    }

    /// Unbinds a type 2 window. `asker` must be of its domain, and if it is a peer, name the QP that bound it.
    pub(crate) fn invalidate(
        &self,
        key: Rkey,
        asker: Option<(PdId, Option<Qpn>)>,
    ) -> Result<(), WindowError> {
        let window = self
            .window(key)
            .filter(|window| window.kind == WindowType::Two)
            .ok_or(WindowError::NotInvalidatable(key.0))?;
        let (pd, through) = asker.unwrap_or((window.pd, None));
        let state = window.state_for(pd, key).map_err(WindowError::Key)?;
        if state.bind.length > 0 && through.is_some_and(|qpn| qpn != state.qpn) {
            return Err(WindowError::Key(KeyError::OtherQp(key.0)));
        }
        window.write(State { bind: WindowBind { length: 0, ..state.bind }, ..state })
    }
}
