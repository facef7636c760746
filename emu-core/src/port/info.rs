//! The PortInfo attribute. The places are those of libibmad's `fields.c`.

use crate::mad::layout;

layout! {
    /// The subnet management attribute 0x0015, with the codes that it has on the wire.
    #[derive(serde::Serialize, serde::Deserialize)]
    #[non_exhaustive]
    pub struct PortInfo[64] {
        /// The key that a manager must show, or 0 for none.
        [0, 0, 64] m_key: u64,
        /// The first half of an InfiniBand port's GID.
        [8, 0, 64] gid_prefix: u64,
        /// The base LID.
        [16, 0, 16] lid: u16,
        /// The manager's LID.
        [18, 0, 16] sm_lid: u16,
        /// What the port can do.
        [20, 0, 32] capability_mask: u32,
        /// Zero while all is well.
        [24, 0, 16] diag_code: u16,
        /// The seconds from a violation until protection lapses, or 0 for never.
        [26, 0, 16] m_key_lease_period: u16,
        /// The port by which the request came in.
        [28, 0, 8] local_port: u8,
        /// The widths to train for. In a Set, 0 changes nothing and 0xff enables all.
        [29, 0, 8] link_width_enabled: u8,
        /// The widths that it has.
        [30, 0, 8] link_width_supported: u8,
        /// The width that it trained to.
        [31, 0, 8] link_width_active: u8,
        /// The speeds that it has: 1 is SDR, 2 DDR and 4 QDR.
        [32, 0, 4] link_speed_supported: u8,
        /// The logical state. In a Set, 0 changes nothing.
        [32, 4, 4] port_state: u8,
        /// The physical state. In a Set, 0 changes nothing.
        [33, 0, 4] phys_state: u8,
        /// The physical state to take when the link goes down: 1 is Sleep and 2 Polling.
        [33, 4, 4] link_down_default: u8,
        /// What a Get with a wrong key is given: 0 all, 1 all but the key, 2 and 3 nothing.
        [34, 0, 2] m_key_protect: u8,
        /// The port has two to this power LIDs.
        [34, 5, 3] lmc: u8,
        /// The speed that it trained to, or QDR for a faster one.
        [35, 0, 4] link_speed_active: u8,
        /// The speeds to train for. In a Set, 0 changes nothing and 15 enables all.
        [35, 4, 4] link_speed_enabled: u8,
        /// The active MTU.
        [36, 0, 4] neighbor_mtu: u8,
        /// The service level that leads to the manager.
        [36, 4, 4] sm_sl: u8,
        /// The virtual lanes that it has.
        [37, 0, 4] vl_cap: u8,
        /// How it asks to be initialised.
        [37, 4, 4] init_type: u8,
        /// The share of high-priority lanes.
        [38, 0, 8] vl_high_limit: u8,
        /// The length of the high-priority arbitration table.
        [39, 0, 8] vl_arbitration_high_cap: u8,
        /// The length of the low-priority one.
        [40, 0, 8] vl_arbitration_low_cap: u8,
        /// How the manager initialised it.
        [41, 0, 4] init_type_reply: u8,
        /// The largest MTU.
        [41, 4, 4] mtu_cap: u8,
        /// For switches.
        [42, 0, 3] vl_stall_count: u8,
        /// For switches.
        [42, 3, 5] hoq_life: u8,
        /// The virtual lanes in use. In a Set, 0 changes nothing.
        [43, 0, 4] operational_vls: u8,
        /// For switches.
        [43, 4, 1] partition_enforcement_inbound: bool,
        /// For switches.
        [43, 5, 1] partition_enforcement_outbound: bool,
        /// For switches.
        [43, 6, 1] filter_raw_inbound: bool,
        /// For switches.
        [43, 7, 1] filter_raw_outbound: bool,
        /// Requests refused for their key. A Set can only clear this and the next two.
        [44, 0, 16] m_key_violations: u16,
        /// Packets of another partition.
        [46, 0, 16] p_key_violations: u16,
        /// Datagrams with a wrong Q_Key.
        [48, 0, 16] q_key_violations: u16,
        /// The length of GUIDInfo.
        [50, 0, 8] guid_cap: u8,
        /// In a Set, asks programs to register with the subnet again.
        [51, 0, 1] client_reregister: bool,
        /// Which traps about multicast partitions to leave out.
        [51, 1, 2] multicast_p_key_trap_suppression: u8,
        /// How long a packet may take: 4.096 µs times 2 to this power.
        [51, 3, 5] subnet_timeout: u8,
        /// How long the agent may take, in the same form.
        [52, 3, 5] resp_time: u8,
        /// The threshold for physical errors.
        [53, 0, 4] local_phy_errors: u8,
        /// The threshold for overruns.
        [53, 4, 4] overrun_errors: u8,
        /// For long links.
        [54, 0, 16] max_credit_hint: u16,
        /// 1 if it trained to XDR.
        [56, 1, 2] link_speed_ext2_active: u8,
        /// 1 if it has XDR.
        [56, 3, 2] link_speed_ext2_supported: u8,
        /// 1 to train for XDR. In a Set, 0 changes nothing, 6 disables it and 7 enables all.
        [56, 5, 3] link_speed_ext2_enabled: u8,
        /// For long links.
        [57, 0, 24] link_round_trip_latency: u32,
        /// What else the port can do.
        [60, 0, 16] capability_mask2: u16,
        /// The extended speed that it trained to, or NDR for a faster one.
        [62, 0, 4] link_speed_ext_active: u8,
        /// The extended speeds that it has: 1 is FDR, 2 EDR, 4 HDR and 8 NDR.
        [62, 4, 4] link_speed_ext_supported: u8,
        /// Those to train for. In a Set, 0 changes nothing, 30 disables them and 31 enables all.
        [63, 3, 5] link_speed_ext_enabled: u8,
    }
}

impl PortInfo {
    /// As a manager sees it that does not know of extended speeds.
    pub(crate) fn without_extended_speeds(self) -> Self {
        Self {
            link_speed_ext_active: 0,
            link_speed_ext_supported: 0,
            link_speed_ext_enabled: 0,
            link_speed_ext2_active: 0,
            link_speed_ext2_supported: 0,
            link_speed_ext2_enabled: 0,
            ..self
        }
    }
}
