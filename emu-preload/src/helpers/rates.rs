//! Conversions between rate codes, megabits a second and multiples of 2.5 Gb/s.

use crate::abi::*;
use std::ffi::c_int;

struct Rate {
    code: u32,
    /// The signalling rate, which for the faster links is above the nominal one.
    mbps: c_int,
    /// The stock library gives some rates no multiple, even where one would be exact.
    multiple: Option<c_int>,
}

const RATES: &[Rate] = &[
    Rate { code: IBV_RATE_2_5_GBPS, mbps: 2_500, multiple: Some(1) },
    Rate { code: IBV_RATE_5_GBPS, mbps: 5_000, multiple: Some(2) },
    Rate { code: IBV_RATE_10_GBPS, mbps: 10_000, multiple: Some(4) },
    Rate { code: IBV_RATE_14_GBPS, mbps: 14_062, multiple: None },
    Rate { code: IBV_RATE_20_GBPS, mbps: 20_000, multiple: Some(8) },
    Rate { code: IBV_RATE_25_GBPS, mbps: 25_781, multiple: None },
    Rate { code: IBV_RATE_28_GBPS, mbps: 28_125, multiple: Some(11) },
    Rate { code: IBV_RATE_30_GBPS, mbps: 30_000, multiple: Some(12) },
    Rate { code: IBV_RATE_40_GBPS, mbps: 40_000, multiple: Some(16) },
    Rate { code: IBV_RATE_50_GBPS, mbps: 53_125, multiple: Some(20) },
    Rate { code: IBV_RATE_56_GBPS, mbps: 56_250, multiple: None },
    Rate { code: IBV_RATE_60_GBPS, mbps: 60_000, multiple: Some(24) },
    Rate { code: IBV_RATE_80_GBPS, mbps: 80_000, multiple: Some(32) },
    Rate { code: IBV_RATE_100_GBPS, mbps: 103_125, multiple: None },
    Rate { code: IBV_RATE_112_GBPS, mbps: 112_500, multiple: None },
    Rate { code: IBV_RATE_120_GBPS, mbps: 120_000, multiple: Some(48) },
    Rate { code: IBV_RATE_168_GBPS, mbps: 168_750, multiple: None },
    Rate { code: IBV_RATE_200_GBPS, mbps: 206_250, multiple: None },
    Rate { code: IBV_RATE_300_GBPS, mbps: 309_375, multiple: None },
    Rate { code: IBV_RATE_400_GBPS, mbps: 425_000, multiple: Some(160) },
    Rate { code: IBV_RATE_600_GBPS, mbps: 637_500, multiple: Some(240) },
    Rate { code: IBV_RATE_800_GBPS, mbps: 850_000, multiple: Some(320) },
    Rate { code: IBV_RATE_1200_GBPS, mbps: 1_275_000, multiple: Some(480) },
];

#[unsafe(no_mangle)]
pub extern "C" fn ibv_rate_to_mult(code: u32) -> c_int {
    RATES.iter().find(|rate| rate.code == code).and_then(|rate| rate.multiple).unwrap_or(-1)
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_rate_to_mbps(code: u32) -> c_int {
    RATES.iter().find(|rate| rate.code == code).map_or(-1, |rate| rate.mbps)
}

#[unsafe(no_mangle)]
pub extern "C" fn mult_to_ibv_rate(multiple: c_int) -> u32 {
    RATES.iter().find(|rate| rate.multiple == Some(multiple)).map_or(IBV_RATE_MAX, |rate| rate.code)
}

#[unsafe(no_mangle)]
pub extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> u32 {
    RATES.iter().find(|rate| rate.mbps == mbps).map_or(IBV_RATE_MAX, |rate| rate.code)
}
