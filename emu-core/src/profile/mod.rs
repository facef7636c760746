//! Profiles: how one vendor's device differs from another's, as data.
//!
//! The default's values are in `traits.rs`. Each other profile is a file in `profiles/` that
//! overrides some of them, as a user's configuration can.

mod traits;

pub use traits::{Bounded, Features, Identity, Limits, Overrides, Quirks, Traits};

use crate::types::choices;

choices! {
    /// The kind of device to be.
    #[derive(Default)]
    Profile, "a profile" {
        /// Everything that rdma-emu can do.
        #[default]
        Default => "default",
        /// AMD Pensando.
        Ionic => "ionic",
        /// NVIDIA ConnectX, on Ethernet.
        Mlx5 => "mlx5",
        /// Linux's Soft-RoCE.
        Rxe => "rxe",
        /// The default, with InfiniBand's link layer and addressing by LID.
        InfiniBand => "infiniband",
    }
}

impl Profile {
    const fn text(self) -> &'static str {
        match self {
            Self::Default => "",
            Self::Ionic => include_str!("../../profiles/ionic.toml"),
            Self::Mlx5 => include_str!("../../profiles/mlx5.toml"),
            Self::Rxe => include_str!("../../profiles/rxe.toml"),
            Self::InfiniBand => include_str!("../../profiles/infiniband.toml"),
        }
    }
}

impl From<Profile> for Traits {
    fn from(profile: Profile) -> Self {
        Self::default().with(&toml::from_str(profile.text()).expect("a test reads each profile"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_reads_and_gives_each_value_a_source() {
        for &profile in Profile::ALL {
            assert_eq!(Traits::from(profile) == Traits::default(), profile == Profile::Default);
            for line in profile.text().lines().filter(|line| line.contains(" = ")) {
                assert!(line.contains(" # ["), "{profile}: {line}");
            }
        }
    }
}
