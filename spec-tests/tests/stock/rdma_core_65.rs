//! Programs built for rdma-core 65, which has the port's speed and libionic.

use emu_verbs::PortInfo;
use spec_tests::harness::{Hosts, Lab, rdma_core_65};

fn tool(path: &str) -> String {
    format!("{}/{path}", rdma_core_65())
}

#[test]
fn ibv_devinfo_and_ibstat_show_the_effective_speed() {
    let (lab, devinfo, ibstat) = (Lab::new(), tool("bin/ibv_devinfo -v"), tool("sbin/ibstat"));
    lab.run(&format!("sh -c '{devinfo}; {ibstat}'"))
        .prints("effective_speed: 100.0 Gbps")
        .prints("Effective speed: 100 ");
    lab.run(&format!("sh -c 'rdma-emu port emu0 speed 8x xdr; {devinfo}; {ibstat}'"))
        .prints("active_width: 8X (4) active_speed: 200.0 Gbps (256) effective_speed: 1600.0 Gbps")
        .prints("Rate: 1600 Effective speed: 1600 ");
}

#[test]
fn smpquery_reaches_each_port_under_the_infiniband_profile() {
    let (lab, smpquery) =
        (Lab::new().with_run_flags("--profile infiniband --devices 2"), tool("sbin/smpquery"));
    lab.script(&format!("rdma-emu port emu1 speed xdr; lid=$(($(cat /sys/class/infiniband/emu1/ports/1/lid)))
         {smpquery} -x portinfo $lid | sed s/[.]$lid$/.OWN/; {smpquery} nodedesc $lid; {smpquery} -D nodedesc 0"))
        .prints("Lid:.............................OWN SMLid:")
        .prints("LinkSpeedExtActive2:.............212.5 Gbps")
        .prints("emu1 Node Description")
        .prints("emu0");
}

#[test]
fn a_program_linked_with_libionic_steers_its_qps() {
    let mut lab = Lab::new().quiet().with_c_program_for_65("ionic", "-libverbs -lionic");
    for profile in ["default", "infiniband", "ionic"] {
        lab = lab.with_run_flags(&format!("--profile {profile}"));
        lab.run("ionic parent_domains_bind_cqs").prints("ok ");
    }
    lab = lab.with_run_flags("");
    lab.run("ionic steers_qps").prints("ok ");
    for profile in ["mlx5", "rxe"] {
        lab = lab.with_run_flags(&format!("--profile {profile}"));
        lab.run("ionic other_vendors_refuse").prints("ok ");
    }
}

macro_rules! fields {
    ($info:ident: $($ours:ident $theirs:literal)*) => { [$(($theirs, u64::from($info.$ours)),)*] };
}

#[test]
fn every_bit_of_port_info_is_where_libibmad_has_it() {
    let lab = Lab::new().with_c_program_for_65("port-info-bits", "-libmad");
    let theirs = lab.spawn_shell("port-info-bits").wait().success().stdout;
    assert_eq!(theirs.lines().count(), 512);
    for (bit, expected) in theirs.lines().enumerate() {
        let mut bytes = [0; 64];
        bytes[bit / 8] = 0x80 >> (bit % 8);
        let info = PortInfo::from_bytes(&bytes);
        let fields = fields! { info:
            m_key "Mkey" gid_prefix "GidPrefix" lid "Lid" sm_lid "SMLid" capability_mask "CapMask"
            diag_code "DiagCode" m_key_lease_period "MkeyLeasePeriod" local_port "LocalPort"
            link_width_enabled "LinkWidthEnabled" link_width_supported "LinkWidthSupported"
            link_width_active "LinkWidthActive" link_speed_supported "LinkSpeedSupported"
            port_state "LinkState" phys_state "PhysLinkState" link_down_default "LinkDownDefState"
            m_key_protect "ProtectBits" lmc "LMC" link_speed_active "LinkSpeedActive"
            link_speed_enabled "LinkSpeedEnabled" neighbor_mtu "NeighborMTU" sm_sl "SMSL"
            vl_cap "VLCap" init_type "InitType" vl_high_limit "VLHighLimit"
            vl_arbitration_high_cap "VLArbHighCap" vl_arbitration_low_cap "VLArbLowCap"
            init_type_reply "InitReply" mtu_cap "MtuCap" vl_stall_count "VLStallCount"
            hoq_life "HoqLife" operational_vls "OperVLs"
            partition_enforcement_inbound "PartEnforceInb"
            partition_enforcement_outbound "PartEnforceOutb" filter_raw_inbound "FilterRawInb"
            filter_raw_outbound "FilterRawOutb" m_key_violations "MkeyViolations"
            p_key_violations "PkeyViolations" q_key_violations "QkeyViolations" guid_cap "GuidCap"
            client_reregister "ClientReregister"
            multicast_p_key_trap_suppression "McastPkeyTrapSuppressionEnabled"
            subnet_timeout "SubnetTimeout" resp_time "RespTimeVal" local_phy_errors "LocalPhysErr"
            overrun_errors "OverrunErr" max_credit_hint "MaxCreditHint"
            link_round_trip_latency "RoundTrip" capability_mask2 "CapabilityMask2"
            link_speed_ext_active "LinkSpeedExtActive"
            link_speed_ext_supported "LinkSpeedExtSupported"
            link_speed_ext_enabled "LinkSpeedExtEnabled"
            link_speed_ext2_active "LinkSpeedExtActive2"
            link_speed_ext2_supported "LinkSpeedExtSupported2"
            link_speed_ext2_enabled "LinkSpeedExtEnabled2"
        };
        let set = fields.iter().filter(|field| field.1 != 0);
        assert_eq!(
            set.map(|(name, value)| format!("{name} {value}")).collect::<String>(),
            expected,
            "bit {bit}"
        );
        assert_eq!(info.to_bytes(), if expected.is_empty() { [0; 64] } else { bytes });
    }
}

#[test]
fn the_library_allocates_and_registers_buffers() {
    let lab = Lab::new().quiet().with_c_program_for_65("buffers", "-libverbs");
    lab.run("buffers").prints("ok any_struct_has_its_name");
}

#[test]
fn every_pingpong_passes() {
    let lab = Lab::new();
    for hosts in [Hosts::One, Hosts::Two] {
        for kind in ["rc", "uc", "ud", "srq"] {
            let command = tool(&format!("bin/ibv_{kind}_pingpong -g 0 -c"));
            let output = lab.pair(hosts, &command).prints("1000 iters in");
            assert!(
                !output.stdout.contains("invalid data") && !output.stderr.contains("invalid data")
            );
        }
        lab.pair(hosts, &tool("bin/ibv_xsrq_pingpong -g 0 -n 200")).prints("success");
    }
    for flags in ["-e", "-N", "-o", "-O", "-j", "-t"] {
        let command = tool(&format!("bin/ibv_rc_pingpong -g 0 {flags}"));
        lab.pair(Hosts::One, &command).prints("1000 iters in");
    }
}
