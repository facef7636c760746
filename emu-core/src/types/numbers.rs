//! The three 24-bit numbers of the transport.

const MASK: u32 = 0x00ff_ffff;

macro_rules! number24 {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub struct $name(u32);

        impl $name {
            /// Keeps the low 24 bits of `value`, as Linux does.
            pub const fn new(value: u32) -> Self {
                Self(value & MASK)
            }

            /// The number, below 2^24.
            pub const fn get(self) -> u32 {
                self.0
            }
        }

        super::in_hex!($name);
    };
}

number24! {
    /// A packet sequence number. It wraps, so it has no order: compare with [`Psn::since`].
    Psn
}
number24! {
    /// A queue pair number.
    Qpn
}
number24! {
    /// A message sequence number: how many requests a responder has completed.
    Msn
}

impl Psn {
    /// The PSN `count` packets later.
    #[must_use]
    pub const fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    /// The PSN before this one.
    #[must_use]
    pub const fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }

    /// How far this PSN is ahead of `other`, from -2^23 to 2^23 - 1.
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8) as i32 >> 8
    }
}

impl Qpn {
    /// The number that datagrams to a multicast group are sent to.
    pub const MULTICAST: Self = Self(MASK);
}

impl Msn {
    /// The MSN after one more message.
    #[must_use]
    pub const fn next(self) -> Self {
        Self::new(self.0 + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn psns_wrap_at_24_bits() {
        assert_eq!(Psn::new(0xff_ffff).plus(2), Psn::new(1));
        assert_eq!(Psn::new(0).previous(), Psn::new(0xff_ffff));
        assert_eq!(Psn::new(1).since(Psn::new(0xff_ffff)), 2);
    }

    #[test]
    fn half_of_the_psn_space_lies_behind() {
        let here = Psn::new(0x12_3456);
        assert_eq!(here.plus(0x7f_ffff).since(here), 0x7f_ffff);
        assert_eq!(here.plus(0x80_0000).since(here), -0x80_0000);
    }
}
