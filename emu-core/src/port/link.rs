//! What a link is like: its layer, width, speed and states.

use crate::types::choices;

choices! {
    /// What a port reports that it is attached to.
    LinkLayer, "a link layer" {
        /// Paths are given by LID.
        InfiniBand = 1 => "InfiniBand",
        /// Paths are given by GID.
        Ethernet = 2 => "Ethernet",
    }
}

choices! {
    /// A port's logical state, with the values of `ibv_port_state`.
    PortState, "a port state" {
        /// There is no link.
        Down = 1 => "DOWN",
        /// The link carries only subnet management.
        Init = 2 => "INIT",
        /// The port receives, and does not yet send.
        Armed = 3 => "ARMED",
        /// The link carries traffic.
        Active = 4 => "ACTIVE",
    }
}

choices! {
    /// A port's physical state, with PortInfo's values.
    PhysState, "a physical state" {
        /// It does not look for a link.
        Sleep = 1 => "Sleep",
        /// It looks for a link.
        Polling = 2 => "Polling",
        /// It is switched off.
        Disabled = 3 => "Disabled",
        /// The link is trained.
        LinkUp = 5 => "LinkUp",
    }
}

choices! {
    /// How many lanes a link has, with the codes of verbs and PortInfo.
    Width, "a width" {
        /// One lane.
        X1 = 1 => "1X",
        /// Two.
        X2 = 16 => "2X",
        /// Four.
        X4 = 2 => "4X",
        /// Eight.
        X8 = 4 => "8X",
        /// Twelve.
        X12 = 8 => "12X",
    }
}

impl Width {
    /// The number of lanes.
    pub const fn lanes(self) -> u32 {
        match self {
            Self::X1 => 1,
            Self::X2 => 2,
            Self::X4 => 4,
            Self::X8 => 8,
            Self::X12 => 12,
        }
    }
}

choices! {
    /// The speed of each lane, with the codes of `active_speed_ex`.
    #[derive(PartialOrd, Ord)]
    Speed, "a speed" {
        /// 2.5 Gb/s.
        Sdr = 1 => "SDR",
        /// 5 Gb/s.
        Ddr = 2 => "DDR",
        /// 10 Gb/s.
        Qdr = 4 => "QDR",
        /// 10 Gb/s, with a leaner encoding.
        Fdr10 = 8 => "FDR10",
        /// 14 Gb/s.
        Fdr = 16 => "FDR",
        /// 25 Gb/s.
        Edr = 32 => "EDR",
        /// 50 Gb/s.
        Hdr = 64 => "HDR",
        /// 100 Gb/s.
        Ndr = 128 => "NDR",
        /// 200 Gb/s.
        Xdr = 256 => "XDR",
    }
}

/// One lane's rates, in Mb/s.
struct LaneRates {
    /// As Linux reports it.
    nominal: u64,
    /// What the encoding leaves for data.
    data: u64,
}

impl Speed {
    const fn rates(self) -> LaneRates {
        let (nominal, data) = match self {
            Self::Sdr => (2_500, 2_000),
            Self::Ddr => (5_000, 4_000),
            Self::Qdr => (10_000, 8_000),
            Self::Fdr10 => (10_000, 10_000),
            Self::Fdr => (14_000, 13_636),
            Self::Edr => (25_000, 25_000),
            Self::Hdr => (50_000, 50_000),
            Self::Ndr => (100_000, 100_000),
            Self::Xdr => (200_000, 200_000),
        };
        LaneRates { nominal, data }
    }

    /// What a link of this speed is said to carry, in Mb/s.
    pub const fn nominal_mbps(self, width: Width) -> u64 {
        self.rates().nominal * width.lanes() as u64
    }

    /// What it does carry, in Mb/s. Up to QDR, a fifth goes to the encoding.
    pub const fn data_mbps(self, width: Width) -> u64 {
        self.rates().data * width.lanes() as u64
    }

    /// Its bit in PortInfo's three sets of speeds: the original, the extended and the second
    /// extended. FDR10 is a vendor's variant of QDR.
    pub(super) const fn bits(self) -> [u8; 3] {
        match self {
            Self::Sdr => [1, 0, 0],
            Self::Ddr => [2, 0, 0],
            Self::Qdr | Self::Fdr10 => [4, 0, 0],
            Self::Fdr => [0, 1, 0],
            Self::Edr => [0, 2, 0],
            Self::Hdr => [0, 4, 0],
            Self::Ndr => [0, 8, 0],
            Self::Xdr => [0, 0, 1],
        }
    }
}
