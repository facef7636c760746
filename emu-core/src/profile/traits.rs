//! Everything that a profile can set, with the default device's values.

use serde::{Deserialize, Serialize};

use crate::port::{GidKind, LinkLayer, Speed, Width};
use crate::types::Word;

/// A number in a configuration, and its range.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Word")]
pub struct Bounded<const MIN: i64, const MAX: i64>(pub u64);

impl<const MIN: i64, const MAX: i64> TryFrom<Word> for Bounded<MIN, MAX> {
    type Error = String;

    fn try_from(word: Word) -> Result<Self, String> {
        let value = word.to_string().trim().parse();
        let value: i64 = value.map_err(|_| {
            format!("{:?} is not a whole number from {MIN} to {MAX}", word.to_string())
        })?;
        match (MIN..=MAX).contains(&value) {
            true => Ok(Self(value as u64)),
            false => Err(format!("{value} is out of range: give a number from {MIN} to {MAX}")),
        }
    }
}

/// The entries of a GID table that are in use.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<GidKind>")]
struct Gids(Vec<GidKind>);

impl TryFrom<Vec<GidKind>> for Gids {
    type Error = &'static str;

    fn try_from(kinds: Vec<GidKind>) -> Result<Self, Self::Error> {
        if kinds.contains(&GidKind::Guid) {
            return Err("only an InfiniBand port has a \"guid\": set link_layer instead");
        }
        let usable = kinds.len() <= 16 && kinds.contains(&GidKind::Address);
        usable
            .then_some(Self(kinds))
            .ok_or("give up to 16 kinds of GID, with \"address\" among them")
    }
}

/// Each entry is `name: type = default`, with `as Reader` where the reader checks more.
macro_rules! traits {
    (@reader $type:ty) => { $type };
    (@reader $type:ty, $reader:ty) => { $reader };
    (@value $value:ident) => { $value };
    (@value $value:ident, $reader:ty) => { $value.0.try_into().expect("its reader bounds it") };
    ($($(#[$meta:meta])* $group:ident: $name:ident {
        $($(#[$doc:meta])* $field:ident: $type:ty $([as $reader:ty])? = $default:expr,)*
    })*) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
            #[non_exhaustive]
            pub struct $name {
                $($(#[$doc])* pub $field: $type,)*
            }

            impl Default for $name {
                fn default() -> Self {
                    Self { $($field: $default,)* }
                }
            }
        )*

        /// What a device is like.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub struct Traits {
            $(#[doc = concat!("Its [`", stringify!($name), "`].")] pub $group: $name,)*
        }

        /// Some traits, as a profile or a configuration gives them.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Overrides {
            $($($field: Option<traits!(@reader $type $(, $reader)?)>,)*)*
        }

        impl Traits {
            /// The name of each trait.
            pub const NAMES: &[&str] = &[$($(stringify!($field),)*)*];

            /// These traits, but for those that are overridden.
            #[must_use]
            pub fn with(mut self, overrides: &Overrides) -> Self {
                $($(if let Some(value) = overrides.$field.clone() {
                    self.$group.$field = traits!(@value value $(, $reader)?);
                })*)*
                self
            }
        }
    };
}

traits! {
    /// The most that a device allows of each thing. Counts of objects are per open context.
    #[derive(Copy)]
    limits: Limits {
        /// Queue pairs.
        max_qp: u32 [as Bounded<1, 32_000>] = 32_000,
        /// Work requests in one send or receive queue.
        max_qp_wr: u32 [as Bounded<1, 1_048_576>] = 32_768,
        /// Scatter/gather entries in one work request.
        max_sge: u32 [as Bounded<1, 256>] = 32,
        /// Bytes of inline data in one work request.
        max_inline_data: u32 [as Bounded<0, 4096>] = 1024,
        /// Completion queues.
        max_cq: u32 [as Bounded<1, 16_777_216>] = 65_536,
        /// Entries in one completion queue.
        max_cqe: u32 [as Bounded<1, 4_194_303>] = (1 << 22) - 1,
        /// Memory regions.
        max_mr: u32 [as Bounded<1, 4_194_304>] = 1 << 20,
        /// Protection domains.
        max_pd: u32 [as Bounded<1, 16_777_216>] = 65_536,
        /// Address handles.
        max_ah: u32 [as Bounded<1, 2_147_483_647>] = 1 << 20,
        /// Shared receive queues. With none, the device does not offer them.
        max_srq: u32 [as Bounded<0, 16_777_215>] = 65_536,
        /// Work requests in one shared receive queue.
        max_srq_wr: u32 [as Bounded<0, 1_048_576>] = 32_768,
        /// Scatter/gather entries in one of those.
        max_srq_sge: u32 [as Bounded<0, 256>] = 32,
        /// Memory windows. With none, the device does not offer them.
        max_mw: u32 [as Bounded<0, 2_097_152>] = 1 << 20,
        /// Bytes of device memory. With none, the device does not offer it.
        max_dm_size: u32 [as Bounded<0, 1_073_741_824>] = 1 << 18,
        /// READs and atomics outstanding on one QP, in each direction.
        max_rd_atomic: u8 [as Bounded<1, 255>] = 128,
        /// The sum of `max_dest_rd_atomic` over the QPs of all processes.
        max_res_rd_atomic: u32 [as Bounded<1, 2_147_483_647>] = i32::MAX as u32,
    }

    /// What a device offers beyond RC and UD.
    #[derive(Copy)]
    features: Features {
        /// The UC service.
        uc: bool = true,
        /// The XRC service.
        xrc: bool = true,
        /// On-demand paging.
        on_demand_paging: bool = true,
        /// FLUSH and ATOMIC WRITE.
        flush: bool = true,
        /// Timestamps in C's extended completions.
        timestamps: bool = true,
        /// The SQD state.
        sqd: bool = true,
        /// Alternate paths.
        path_migration: bool = true,
        /// Resizing a CQ.
        cq_resize: bool = true,
        /// Resizing an SRQ.
        srq_resize: bool = true,
        /// Re-registering a region.
        rereg_mr: bool = true,
        /// Null regions.
        null_mr: bool = true,
        /// Zero-based regions.
        zero_based_mr: bool = true,
        /// Parent domains and thread domains.
        parent_domains: bool = true,
        /// `ibv_query_rt_values_ex`, which reads the clock of the timestamps.
        clock_query: bool = true,
        /// The VLAN and the flow tag in C's extended completions.
        wc_tags: bool = true,
        /// Multicast groups.
        multicast: bool = true,
        /// The `ibv_wr_*` calls on a UD QP.
        ud_send_ops: bool = true,
        /// Atomics are atomic against the CPU too: `IBV_ATOMIC_GLOB`, and not `IBV_ATOMIC_HCA`.
        global_atomics: bool = true,
        /// `ibv_query_port_speed`, and its event.
        port_speed: bool = true,
        /// Placing queues on UDMA pipelines, as ionic does.
        udma: bool = true,
        /// Whether ionic's express doorbells can be asked for.
        express_doorbells: bool = false,
    }

    /// Where devices behave differently.
    #[derive(Copy)]
    quirks: Quirks {
        /// A region's lkey and rkey are the same number.
        equal_keys: bool = false,
        /// A send before RTS, or a receive in RESET, is accepted and never completes.
        accepts_early_posts: bool = false,
        /// A responder that refuses a request raises an event.
        responder_events: bool = true,
        /// The first packet in RTR raises an event.
        established_event: bool = true,
        /// Arming a CQ raises the event if an unpolled completion has come since the last one.
        event_on_arming: bool = true,
        /// A receive that is too short is the responder's own failure, and not an invalid request.
        short_receive_is_operation_error: bool = false,
        /// Mistakes are reported at the moments, and with the codes, that Soft-RoCE chooses.
        soft_roce_errors: bool = false,
        /// Queues grow to one less than a power of two, and the limits on READs and atomics to a power of two.
        rounds_sizes_up: bool = false,
        /// A request's slot is free as soon as it has finished, with no poll.
        frees_slots_unpolled: bool = false,
        /// Resetting or destroying a QP takes its completions out of their CQs.
        purges_completions: bool = true,
        /// More READs and atomics at once than `max_dest_rd_atomic` are refused. Otherwise only 0 refuses any.
        counts_responder_resources: bool = true,
        /// With a `max_rd_atomic` of 0 a READ or atomic never starts. Otherwise 0 acts as 1.
        zero_rd_atomic_stalls: bool = false,
        /// The end of draining raises an event, even if none was asked for.
        always_reports_draining: bool = false,
        /// A failed completion raises the event of a CQ that is armed for solicited ones.
        failures_are_solicited: bool = true,
        /// The keys of an SRQ's receives belong to the SRQ's protection domain, and not to the QP's.
        uses_srq_domain: bool = true,
        /// A datagram that is given a Q_Key with bit 31 set carries its QP's own.
        replaces_controlled_qkey: bool = true,
        /// A window is invalidated only from its own protection domain, and by a peer only through the QP that bound it.
        guards_invalidation: bool = true,
        /// On RoCE, a datagram's completion has the packet's type in `sl`: 2 for IPv4, and 1 for IPv6.
        packet_type_in_sl: bool = true,
        /// The completion of a send with immediate data has `IBV_WC_WITH_IMM`.
        immediate_flag_on_sends: bool = true,
        /// The completion of every receive has `IBV_WC_GRH`, and not only a datagram's.
        grh_flag_on_all_receives: bool = false,
        /// A datagram over the MTU succeeds, and is not sent.
        drops_long_datagrams: bool = false,
        /// A `retry_cnt` of 7 means no limit.
        retries_for_ever: bool = false,
        /// A failed UC or UD send leads to SQE, and not to ERR.
        sqe: bool = true,
        /// ACKs say how many receives are posted.
        credits: bool = true,
        /// A lower ACK timeout, other than 0, acts as this.
        min_ack_timeout: u8 [as Bounded<0, 31>] = 0,
        /// In a run on loopback, the connection manager takes `localhost` for the first port's address.
        takes_localhost: bool = true,
        /// A link that goes down or comes up raises the speed event too.
        speed_event_on_flap: bool = false,
        /// Unplugging takes the device from its open contexts. Otherwise it waits for them to be closed.
        disassociates: bool = true,
    }

    /// What a device says that it is.
    identity: Identity {
        /// Its maker. The default is a locally administered OUI, and so no one's.
        vendor_id: u32 [as Bounded<0, 0xff_ffff>] = 0x02_454d,
        /// Its model.
        vendor_part_id: u16 [as Bounded<0, 0xffff>] = 0,
        /// The bits of `device_cap_flags` that no other trait sets.
        device_cap_flags: u32 [as Bounded<0, 0xffff_ffff>] = 0x1c86,
        /// What its ports are attached to.
        link_layer: LinkLayer = LinkLayer::Ethernet,
        /// Its ports' width.
        width: Width = Width::X4,
        /// Its ports' speed.
        speed: Speed = Speed::Edr,
        /// An Ethernet port's GIDs. Programs hard-code any of the first four indexes.
        gids: Vec<GidKind> [as Gids] = vec![GidKind::Address; 4],
        /// The length of the GID table, empty entries included.
        gid_tbl_len: u32 [as Bounded<16, 1024>] = 16,
    }
}
