//! The opcode table: what each operation is, and which headers it carries.

use bitflags::bitflags;

/// The transport service, in an opcode's top three bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Service {
    /// Reliable connection.
    Rc = 0x00,
    /// Unreliable connection.
    Uc = 0x20,
    /// Unreliable datagram.
    Ud = 0x60,
    /// Extended reliable connection.
    Xrc = 0xa0,
}

impl std::fmt::Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Rc => "RC",
            Self::Uc => "UC",
            Self::Ud => "UD",
            Self::Xrc => "XRC",
        })
    }
}

impl Service {
    /// Whether it acknowledges and resends.
    pub const fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Xrc)
    }
}

/// The sort of message that a packet belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A SEND.
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ request.
    Read,
    /// A compare-and-swap or fetch-and-add request.
    Atomic,
    /// A FLUSH or an ATOMIC WRITE.
    Placement,
    /// Data answering a READ.
    ReadResponse,
    /// An ACK or NAK.
    Ack,
    /// The answer to an atomic.
    AtomicAck,
    /// A congestion notification.
    Cnp,
}

impl Kind {
    /// Whether it travels from responder to requester.
    pub const fn is_response(self) -> bool {
        matches!(self, Self::ReadResponse | Self::Ack | Self::AtomicAck)
    }

    /// Whether its packets may have a payload.
    pub const fn carries_data(self) -> bool {
        matches!(self, Self::Send | Self::Write | Self::ReadResponse | Self::Placement)
    }
}

/// Where a packet stands in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The first of several.
    First,
    /// Neither first nor last.
    Middle,
    /// The last of several.
    Last,
    /// The whole message.
    Only,
}

impl Position {
    /// The position of a packet that starts a message, ends it, both or neither.
    pub const fn new(starts: bool, ends: bool) -> Self {
        match (starts, ends) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }

    /// FIRST or ONLY.
    pub const fn starts(self) -> bool {
        matches!(self, Self::First | Self::Only)
    }

    /// LAST or ONLY.
    pub const fn ends(self) -> bool {
        matches!(self, Self::Last | Self::Only)
    }
}

bitflags! {
    /// The headers that follow the BTH, in this order but for the last two, which come first.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Headers: u16 {
        /// Datagram extended transport header.
        const DETH = 1;
        /// RDMA extended transport header.
        const RETH = 1 << 1;
        /// Atomic extended transport header.
        const ATOMIC = 1 << 2;
        /// ACK extended transport header.
        const AETH = 1 << 3;
        /// The value that an atomic found.
        const ORIGINAL = 1 << 4;
        /// Immediate data.
        const IMMEDIATE = 1 << 5;
        /// The rkey to invalidate.
        const IETH = 1 << 6;
        /// The 16 zeros of a CNP.
        const RESERVED = 1 << 7;
        /// XRC extended transport header.
        const XRCETH = 1 << 8;
        /// FLUSH extended transport header.
        const FETH = 1 << 9;
    }
}

impl Headers {
    /// The bytes that these headers take.
    pub const fn size(self) -> usize {
        const SIZES: [usize; 10] = [8, 16, 28, 4, 8, 4, 4, 16, 4, 4];
        let (mut bits, mut total) = (self.bits(), 0);
        while bits != 0 {
            total += SIZES[bits.trailing_zeros() as usize];
            bits &= bits - 1;
        }
        total
    }
}

/// "Write Only Immediate"
impl std::fmt::Display for Operation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        format!("{self:?}").char_indices().try_for_each(|(at, letter)| {
            write!(f, "{}{letter}", if at > 0 && letter.is_uppercase() { " " } else { "" })
        })
    }
}

/// What follows from an operation, whatever its service.
#[derive(Clone, Copy)]
struct Layout {
    kind: Kind,
    position: Position,
    headers: Headers,
    headers_size: u8,
}

impl Layout {
    const fn new(kind: Kind, position: Position, headers: Headers) -> Self {
        Self { kind, position, headers, headers_size: headers.size() as u8 }
    }
}

macro_rules! operations {
    ($($code:literal $name:ident $kind:ident $position:ident [$($header:ident)*])*) => {
        /// The operation, in an opcode's low five bits. A CNP has a whole opcode, and counts as RC.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum Operation {
            $(#[doc = concat!("Operation ", stringify!($code), ".")] $name = $code,)*
        }

        impl Operation {
            const fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }
        }

        /// By an operation's code. Every packet asks for these several times, and a `match` would jump.
        static LAYOUTS: [Layout; 256] = {
            let mut layouts = [Layout::new(Kind::Cnp, Position::Only, Headers::empty()); 256];
            $(layouts[$code] = Layout::new(
                Kind::$kind, Position::$position, Headers::empty()$(.union(Headers::$header))*,
            );)*
            layouts
        };
    };
}

operations! {
    0x00 SendFirst           Send         First  []
    0x01 SendMiddle          Send         Middle []
    0x02 SendLast            Send         Last   []
    0x03 SendLastImmediate   Send         Last   [IMMEDIATE]
    0x04 SendOnly            Send         Only   []
    0x05 SendOnlyImmediate   Send         Only   [IMMEDIATE]
    0x06 WriteFirst          Write        First  [RETH]
    0x07 WriteMiddle         Write        Middle []
    0x08 WriteLast           Write        Last   []
    0x09 WriteLastImmediate  Write        Last   [IMMEDIATE]
    0x0a WriteOnly           Write        Only   [RETH]
    0x0b WriteOnlyImmediate  Write        Only   [RETH IMMEDIATE]
    0x0c ReadRequest         Read         Only   [RETH]
    0x0d ReadResponseFirst   ReadResponse First  [AETH]
    0x0e ReadResponseMiddle  ReadResponse Middle []
    0x0f ReadResponseLast    ReadResponse Last   [AETH]
    0x10 ReadResponseOnly    ReadResponse Only   [AETH]
    0x11 Ack                 Ack          Only   [AETH]
    0x12 AtomicAck           AtomicAck    Only   [AETH ORIGINAL]
    0x13 CompareSwap         Atomic       Only   [ATOMIC]
    0x14 FetchAdd            Atomic       Only   [ATOMIC]
    0x16 SendLastInvalidate  Send         Last   [IETH]
    0x17 SendOnlyInvalidate  Send         Only   [IETH]
    0x1c Flush               Placement    Only   [FETH RETH]
    0x1d AtomicWrite         Placement    Only   [RETH]
    0x81 Cnp                 Cnp          Only   [RESERVED]
}

impl Operation {
    /// The sort of message.
    #[doc(hidden)]
    #[inline]
    pub const fn kind(self) -> Kind {
        LAYOUTS[self as usize].kind
    }

    /// The packet's place in the message.
    #[doc(hidden)]
    #[inline]
    pub const fn position(self) -> Position {
        LAYOUTS[self as usize].position
    }

    /// One packet of a SEND. Only the packet that ends it carries the immediate.
    #[doc(hidden)]
    pub const fn send(position: Position, immediate: bool) -> Self {
        match (position, immediate) {
            (Position::First, _) => Self::SendFirst,
            (Position::Middle, _) => Self::SendMiddle,
            (Position::Last, false) => Self::SendLast,
            (Position::Last, true) => Self::SendLastImmediate,
            (Position::Only, false) => Self::SendOnly,
            (Position::Only, true) => Self::SendOnlyImmediate,
        }
    }

    /// One packet of a WRITE. Only the packet that ends it carries the immediate.
    #[doc(hidden)]
    pub const fn write(position: Position, immediate: bool) -> Self {
        match (position, immediate) {
            (Position::First, _) => Self::WriteFirst,
            (Position::Middle, _) => Self::WriteMiddle,
            (Position::Last, false) => Self::WriteLast,
            (Position::Last, true) => Self::WriteLastImmediate,
            (Position::Only, false) => Self::WriteOnly,
            (Position::Only, true) => Self::WriteOnlyImmediate,
        }
    }

    /// One packet of the answer to a READ.
    #[doc(hidden)]
    pub const fn read_response(position: Position) -> Self {
        match position {
            Position::First => Self::ReadResponseFirst,
            Position::Middle => Self::ReadResponseMiddle,
            Position::Last => Self::ReadResponseLast,
            Position::Only => Self::ReadResponseOnly,
        }
    }
}

/// The first byte of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Opcode {
    /// The transport service.
    pub service: Service,
    /// The operation.
    pub operation: Operation,
}

impl Opcode {
    /// The opcode with this value, if its service has that operation.
    pub fn from_byte(byte: u8) -> Option<Self> {
        if byte == Operation::Cnp as u8 {
            return Some(Self { service: Service::Rc, operation: Operation::Cnp });
        }
        let operation = Operation::from_code(byte & 0x1f)?;
        let service = match byte {
            0x00..=0x1f => Service::Rc,
            0x20..=0x2b => Service::Uc,
            0x64 | 0x65 => Service::Ud,
            0xa0..=0xbf => Service::Xrc,
            _ => return None,
        };
        Some(Self { service, operation })
    }

    /// The value on the wire.
    pub const fn byte(self) -> u8 {
        self.service as u8 | self.operation as u8
    }

    /// The header that its service adds to those of its operation.
    #[inline]
    const fn service_header(self) -> Headers {
        match self.service {
            Service::Ud => Headers::DETH,
            Service::Xrc if !self.operation.kind().is_response() => Headers::XRCETH,
            Service::Rc | Service::Uc | Service::Xrc => Headers::empty(),
        }
    }

    /// The headers between the BTH and the payload.
    #[inline]
    pub const fn headers(self) -> Headers {
        LAYOUTS[self.operation as usize].headers.union(self.service_header())
    }

    /// The bytes that those take.
    #[inline]
    pub const fn headers_size(self) -> usize {
        LAYOUTS[self.operation as usize].headers_size as usize + self.service_header().size()
    }
}
