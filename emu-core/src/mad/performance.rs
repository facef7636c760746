//! The performance management agent. The places are those of Linux's `ib_pma.h`.

use super::{Field, MadHeader, Meters, Refusal, Subnet, method};
use crate::counter::Counter::{self, *};
use crate::counter::Counters;

const CLASS_PORT_INFO: u16 = 0x0001;
const PORT_COUNTERS: u16 = 0x0012;
const PORT_COUNTERS_EXTENDED: u16 = 0x001d;

/// Versions 1 and 1; the extended counters and PortXmitWait; answers within 268 ms.
const CLASS: [u8; 8] = [1, 1, 0x12, 0, 0, 0, 0, 16];

/// A counter's field: its first bit, its length, and the bit of a Set's selection that clears it.
type Place = (usize, usize, u8, Counter);

const COUNTERS: &[Place] = &[
    (56, 8, 2, LinkDowned),
    (64, 16, 3, Malformed),
    (112, 16, 6, TransmitDiscards),
    (136, 8, 8, PKeyViolations),
    (156, 4, 10, Overflows),
    (192, 32, 12, BytesSent),
    (224, 32, 13, BytesReceived),
    (256, 32, 14, PacketsSent),
    (288, 32, 15, PacketsReceived),
    (320, 32, 16, Pauses),
];

const EXTENDED: &[Place] = &[
    (64, 64, 0, BytesSent),
    (128, 64, 1, BytesReceived),
    (192, 64, 2, PacketsSent),
    (256, 64, 3, PacketsReceived),
    (320, 64, 4, UnicastSent),
    (384, 64, 5, UnicastReceived),
    (448, 64, 6, MulticastSent),
    (512, 64, 7, MulticastReceived),
];

/// Data is counted in words, and a counter stops when its field is full.
fn shown(counters: &Counters, &(_, length, _, counter): &Place) -> u64 {
    let unit = if matches!(counter, BytesSent | BytesReceived) { 4 } else { 1 };
    (counters[counter] / unit).min(u64::MAX >> (64 - length))
}

impl Subnet {
    /// Answers a Get or Set in `data`. A Set clears the counters that it selects.
    pub(super) fn measure(
        &self,
        arrival: usize,
        header: &MadHeader,
        data: &mut [u8],
        meters: &impl Meters,
    ) -> Result<(), Refusal> {
        let (sets, request) = (header.method == method::SET, data.to_vec());
        let places = match header.attribute {
            CLASS_PORT_INFO if !sets => &[],
            PORT_COUNTERS => COUNTERS,
            PORT_COUNTERS_EXTENDED => EXTENDED,
            _ => return Err(Refusal::Attribute),
        };
        data.fill(0);
        if places.is_empty() {
            data[..CLASS.len()].copy_from_slice(&CLASS);
            return Ok(());
        }
        data[1..4].copy_from_slice(&request[1..4]);
        let port = usize::from(request[1]).checked_sub(1);
        let port = port.and_then(|port| self.node_of(arrival).ports.clone().nth(port));
        let port = port.filter(|_| header.modifier == 0).ok_or(Refusal::Value)?;
        let selected = u32::from_be_bytes([0, request[18], request[2], request[3]]);
        for &(.., counter) in places.iter().filter(|place| sets && selected >> place.2 & 1 != 0) {
            meters.clear(port, counter);
        }
        let counters = meters.read(port);
        places.iter().for_each(|place| shown(&counters, place).write(data, place.0, place.1));
        Ok(())
    }
}
