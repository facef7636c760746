//! The five InfiniBand MTUs.

/// The most payload that one packet carries.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub enum Mtu {
    /// 256 bytes.
    #[default]
    Mtu256 = 1,
    /// 512 bytes.
    Mtu512,
    /// 1024 bytes.
    Mtu1024,
    /// 2048 bytes.
    Mtu2048,
    /// 4096 bytes.
    Mtu4096,
}

/// IPv6, UDP, BTH, XRCETH, AtomicETH and ICRC: the room that Linux leaves beside the payload.
const HEADER_ROOM: u32 = 40 + 8 + 12 + 4 + 28 + 4;

impl Mtu {
    /// Every MTU, smallest first.
    pub const ALL: [Self; 5] =
        [Self::Mtu256, Self::Mtu512, Self::Mtu1024, Self::Mtu2048, Self::Mtu4096];

    /// The MTU with this code, 1 to 5.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.code() == code)
    }

    /// The MTU of this many bytes.
    pub fn from_bytes(bytes: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|mtu| mtu.bytes() == bytes)
    }

    /// The largest MTU whose packets fit a network interface's.
    #[doc(hidden)]
    pub fn within(interface_mtu: u32) -> Option<Self> {
        Self::ALL.into_iter().rfind(|mtu| mtu.bytes() + HEADER_ROOM <= interface_mtu)
    }

    /// The code that verbs and management packets use.
    pub const fn code(self) -> u32 {
        self as u32
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }

    /// How many packets, and so PSNs, a message takes. An empty one takes one.
    #[doc(hidden)]
    pub const fn packets(self, length: u32) -> u32 {
        if length == 0 { 1 } else { length.div_ceil(self.bytes()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mtu_follows_the_interface() {
        assert_eq!(Mtu::within(65536), Some(Mtu::Mtu4096));
        assert_eq!(Mtu::within(4096), Some(Mtu::Mtu2048));
        assert_eq!(Mtu::within(1500), Some(Mtu::Mtu1024));
        assert_eq!(Mtu::within(300), None);
    }
}
