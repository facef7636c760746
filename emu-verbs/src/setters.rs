//! Chained setters for structs of options, which `#[non_exhaustive]` keeps from being written out.

/// Each entry is `field: type`, with `=> Some` where the field is an option.
macro_rules! setters {
    ($($field:ident: $type:ty $(=> $wrap:ident)?,)*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
        #[must_use]
        pub fn $field(self, value: $type) -> Self {
            $(let value = $wrap(value);)?
            Self { $field: value, ..self }
        }
    )*};
}

pub(crate) use setters;
