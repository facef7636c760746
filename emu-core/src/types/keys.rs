//! Keys to memory, partitions and datagram queues.

macro_rules! key {
    ($(#[$doc:meta])* $name:ident($bits:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[repr(transparent)]
        pub struct $name(pub $bits);

        super::in_hex!($name);
    };
}

key! {
    /// Names a memory region in its owner's work requests.
    Lkey(u32)
}
key! {
    /// Names a memory region in a peer's requests.
    Rkey(u32)
}
key! {
    /// A partition key: 15 bits of partition, and a top bit for full membership.
    PKey(u16)
}
key! {
    /// The key that a datagram must carry to enter a UD queue pair.
    QKey(u32)
}

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// Whether the two may talk: one valid partition, and at least one full member.
    pub const fn admits(self, other: Self) -> bool {
        let partition = self.0 & 0x7fff;
        partition != 0 && partition == other.0 & 0x7fff && (self.0 | other.0) & 0x8000 != 0
    }
}

impl QKey {
    /// Whether bit 31 is set. Only the kernel may give a QP such a key; in a work request it
    /// stands for the sending QP's own key.
    pub const fn is_controlled(self) -> bool {
        self.0 >> 31 != 0
    }
}
