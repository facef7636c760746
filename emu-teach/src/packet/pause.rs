//! Ethernet's pause frames: IEEE 802.3x's PAUSE, and 802.1Qbb's PFC.

use super::frame::{Foreign, word};

const PAUSE: u16 = 0x0001;
const PFC: u16 = 0x0101;

#[derive(Clone, Debug)]
pub(crate) struct Pause {
    pub sender: [u8; 6],
    /// Each priority that it names, and the quanta to wait, of which 0 ends a pause. PAUSE names none.
    pub quanta: Vec<(Option<u8>, u16)>,
}

impl Pause {
    /// Reads what follows the EtherType of a MAC control frame.
    pub(super) fn of(sender: [u8; 6], bytes: &[u8]) -> Result<Self, Foreign> {
        // One that is cut short is no RDMA either.
        let field = |index: usize| word(bytes, 2 * index).map_err(|_| Foreign::Traffic);
        let quanta = match field(0)? {
            PAUSE => vec![(None, field(1)?)],
            PFC => {
                let enabled = field(1)?;
                let named = (0..8u8).filter(|priority| enabled >> priority & 1 != 0);
                let quanta = |priority| Ok((Some(priority), field(2 + usize::from(priority))?));
                named.map(quanta).collect::<Result<_, _>>()?
            }
            _ => Vec::new(),
        };
        if quanta.is_empty() { Err(Foreign::Traffic) } else { Ok(Self { sender, quanta }) }
    }
}
