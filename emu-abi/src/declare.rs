//! Macros that declare C items and record them for the header check, so that it misses none.

/// Declares `#[repr(C)]` structs and unions with public fields. Use it once in each topic.
///
/// A type that has no name in C says where it is found: `struct ours in struct theirs.member`.
macro_rules! c_types {
    ($(
        $(#[$doc:meta])*
        $kind:ident $name:ident $(in $outer_kind:ident $outer:ident $(. $member:ident)+)? {
            $($field:ident: $type:ty,)*
        }
    )*) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub $kind $name {
                $(pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the compiler rejects this constant if zero is invalid for any field.
                    const ZEROED: $name = unsafe { std::mem::zeroed() };
                    ZEROED
                }
            }
        )*

        #[cfg(all(test, feature = "stock"))]
        pub(super) const LAYOUTS: &[header_check::Layout] = &[$(header_check::Layout {
            name: stringify!($kind $name),
            within: &[$(stringify!($outer_kind $outer), $(stringify!($member)),+)?],
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$(header_check::Field {
                name: stringify!($field),
                offset: std::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            }),*],
        }),*];
    };
}

/// Declares constants, in groups of one type. Use it once in each topic.
macro_rules! c_constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(#[allow(dead_code, reason = "each group is given whole")] pub const $name: $type = $value;)*)*

        #[cfg(all(test, feature = "stock"))]
        pub(super) const CONSTANTS: &[(&str, i64)] =
            &[$($((stringify!($name), $name as i64),)*)*];
    };
}

/// Declares the modules that hold C items, and gathers their items into one namespace.
macro_rules! topics {
    ($($topic:ident,)*) => {
        $(
            mod $topic;
            pub use $topic::*;
        )*

        #[cfg(all(test, feature = "stock"))]
        const TOPICS: &[header_check::Topic] = &[$(header_check::Topic {
            name: stringify!($topic),
            layouts: $topic::LAYOUTS,
            constants: $topic::CONSTANTS,
        }),*];
    };
}

pub(super) use {c_constants, c_types, topics};
