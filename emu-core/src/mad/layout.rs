//! Attributes as tables of big-endian bit fields.

use crate::types::Gid;

/// A value that a field can hold. Places and lengths are in bits.
pub(crate) trait Field: Sized {
    const ZERO: Self;
    fn read(bytes: &[u8], at: usize, length: usize) -> Self;
    /// The field must be zero before.
    fn write(&self, bytes: &mut [u8], at: usize, length: usize);
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Field for $type {
            const ZERO: Self = 0;

            fn read(bytes: &[u8], at: usize, length: usize) -> Self {
                let bit = |at: usize| Self::from(bytes[at / 8] >> (7 - at % 8) & 1);
                (at..at + length).fold(0, |value, at| value << 1 | bit(at))
            }

            fn write(&self, bytes: &mut [u8], at: usize, length: usize) {
                for (place, at) in (at..at + length).rev().enumerate() {
                    bytes[at / 8] |= u8::from(self >> place & 1 != 0) << (7 - at % 8);
                }
            }
        }
    )*};
}

integers!(u8 u16 u32 u64);

impl Field for bool {
    const ZERO: Self = false;

    fn read(bytes: &[u8], at: usize, length: usize) -> Self {
        u8::read(bytes, at, length) != 0
    }

    fn write(&self, bytes: &mut [u8], at: usize, length: usize) {
        u8::from(*self).write(bytes, at, length);
    }
}

impl<const N: usize> Field for [u8; N] {
    const ZERO: Self = [0; N];

    fn read(bytes: &[u8], at: usize, _: usize) -> Self {
        std::array::from_fn(|index| bytes[at / 8 + index])
    }

    fn write(&self, bytes: &mut [u8], at: usize, _: usize) {
        bytes[at / 8..][..N].copy_from_slice(self);
    }
}

impl Field for Gid {
    const ZERO: Self = Self([0; 16]);

    fn read(bytes: &[u8], at: usize, length: usize) -> Self {
        Self(Field::read(bytes, at, length))
    }

    fn write(&self, bytes: &mut [u8], at: usize, length: usize) {
        self.0.write(bytes, at, length);
    }
}

/// Declares a struct of so many bytes. Each field is `[byte, bits before it there, bits]`.
macro_rules! layout {
    ($(#[$meta:meta])* $vis:vis struct $name:ident[$size:literal] {
        $($(#[$doc:meta])* [$byte:literal, $bit:literal, $bits:literal] $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $vis struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::mad::Field::ZERO,)* }
            }
        }

        #[allow(dead_code, reason = "some are only read, or only written")]
        impl $name {
            /// Reads it as it is on the wire.
            pub fn from_bytes(bytes: &[u8; $size]) -> Self {
                Self { $($field: $crate::mad::Field::read(bytes, 8 * $byte + $bit, $bits),)* }
            }

            /// Writes it as it is on the wire. Each field keeps as many low bits as it has there.
            pub fn to_bytes(self) -> [u8; $size] {
                let mut bytes = [0; $size];
                $($crate::mad::Field::write(&self.$field, &mut bytes, 8 * $byte + $bit, $bits);)*
                bytes
            }
        }
    };
}

pub(crate) use layout;
