//! Judges a change before any of it is applied.

use super::transition::{ignored, rule};
use super::{
    AddressVector, AlternatePath, AttrMask, MigrationState, QpAttr, QpChange, QpSetup, QpState,
};
use crate::device::Device;
use crate::memory::Access;
use crate::port::{LinkLayer, Port};
use crate::types::QKey;
use crate::wire::Service;

/// Why a change to a QP, or a path, was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModifyError {
    /// The state machine has no such move.
    #[error("a QP cannot go from {from} to {to}")]
    #[non_exhaustive]
    Transition {
        /// The QP's state.
        from: QpState,
        /// The state asked for.
        to: QpState,
    },
    /// The move needs more attributes.
    #[error("{from} to {to} needs {missing}")]
    #[non_exhaustive]
    Missing {
        /// The QP's state.
        from: QpState,
        /// The state asked for.
        to: QpState,
        /// What the change lacks.
        missing: AttrMask,
    },
    /// The move does not allow some of the attributes.
    #[error("{from} to {to} does not take {forbidden}")]
    #[non_exhaustive]
    Forbidden {
        /// The QP's state.
        from: QpState,
        /// The state asked for.
        to: QpState,
        /// What the change must leave out.
        forbidden: AttrMask,
    },
    /// `CUR_STATE` names another state than the QP's.
    #[error("CUR_STATE is wrong: the QP is in {0}")]
    CurrentState(QpState),
    /// Attributes cannot change until the send queue has drained.
    #[error("the send queue is still draining")]
    Draining,
    /// A value is outside its range.
    #[error("{name} is {value}, but must be from {min} to {max}{}", match *.name { "max_rd_atomic" => ", the device's max_qp_init_rd_atom", "max_dest_rd_atomic" => ", the device's max_qp_rd_atom", _ => "" })]
    #[non_exhaustive]
    Range {
        /// The attribute.
        name: &'static str,
        /// Its value.
        value: u32,
        /// The least that is allowed.
        min: u32,
        /// The most that is allowed.
        max: u32,
    },
    /// The Q_Key has bit 31 set.
    #[error("Q_Key {0} has bit 31 set, which only the kernel may do")]
    ControlledQKey(QKey),
    /// The path starts at another port than the QP's.
    #[error("the path starts at port {path}, but the QP is on port {qp}")]
    #[non_exhaustive]
    PortMismatch {
        /// The path's port.
        path: u8,
        /// The QP's.
        qp: u8,
    },
    /// A path on Ethernet has no GID.
    #[error("a path on RoCE needs a GID: set is_global, or use the infiniband profile")]
    NeedsGid,
    /// The device's profile lacks this.
    #[error("the device's profile has no {0}")]
    Lacks(&'static str),
    /// The QPs of the device would have more responder resources than it has.
    #[error(
        "max_dest_rd_atomic is {wanted}, but only {left} of the device's max_res_rd_atomic, {budget}, are left"
    )]
    #[non_exhaustive]
    Resources {
        /// What the change asks for.
        wanted: u8,
        /// What other QPs have left.
        left: u32,
        /// What the device has.
        budget: u32,
    },
    /// The path migration state cannot change so. This says why.
    #[error("{0}")]
    Migration(&'static str),
}

impl ModifyError {
    /// An error for a change that asks for more responder resources than are `left`.
    #[doc(hidden)]
    pub fn resources(wanted: u8, left: u32, budget: u32) -> Self {
        Self::Resources { wanted, left, budget }
    }
}

fn range(name: &'static str, value: u32, min: u32, max: u32) -> Result<(), ModifyError> {
    match (min..=max).contains(&value) {
        true => Ok(()),
        false => Err(ModifyError::Range { name, value, min, max }),
    }
}

fn port(device: &Device, number: u8) -> Result<&Port, ModifyError> {
    let max = device.ports().len() as u32;
    device.port(number).ok_or(ModifyError::Range {
        name: "port",
        value: number.into(),
        min: 1,
        max,
    })
}

/// Checks that a path starts at a port and GID that the device has.
pub fn check_path(device: &Device, path: &AddressVector) -> Result<(), ModifyError> {
    let port = port(device, path.port)?;
    if !path.global && port.link_layer == LinkLayer::Ethernet {
        return Err(ModifyError::NeedsGid);
    }
    range("sgid_index", path.sgid_index.into(), 0, port.gid_kinds().len() as u32 - 1)?;
    range("service_level", path.service_level.into(), 0, 15)
}

/// The attributes that `change` would leave.
pub(super) fn changed(
    device: &Device,
    setup: &QpSetup,
    before: &QpAttr,
    change: &QpChange,
) -> Result<QpAttr, ModifyError> {
    let (mut after, change) = (*before, QpChange { mask: change.mask - ignored(setup), ..*change });
    change.apply(&mut after);
    // Programs pass their regions' flags here too, and drivers ignore the extra ones.
    after.access &= Access::FULL | Access::FLUSH;
    let (mask, from, to) = (change.mask, before.state, after.state);

    // Linux's core refuses this before any driver looks at the change.
    if mask.contains(AttrMask::QKEY) && after.qkey.is_controlled() {
        return Err(ModifyError::ControlledQKey(after.qkey));
    }
    let rule = rule(setup.service, from, to).ok_or(ModifyError::Transition { from, to })?;
    let missing = rule.required - mask - ignored(setup);
    if !missing.is_empty() {
        return Err(ModifyError::Missing { from, to, missing });
    }
    // Linux takes a new path, outside the move to RTR, for a new port too.
    let implied = if mask.contains(AttrMask::AV) && to != QpState::Rtr {
        AttrMask::PORT
    } else {
        AttrMask::empty()
    };
    let forbidden = (mask | implied) - rule.required - rule.optional - AttrMask::STATE;
    if !forbidden.is_empty() {
        return Err(ModifyError::Forbidden { from, to, forbidden });
    }
    if mask.contains(AttrMask::CUR_STATE) && change.current_state != from {
        return Err(ModifyError::CurrentState(from));
    }
    if before.sq_draining && to == QpState::Sqd {
        return Err(ModifyError::Draining);
    }
    if to == QpState::Reset {
        return Ok(QpAttr::default());
    }
    let features = device.traits.features;
    if to == QpState::Sqd && !features.sqd {
        return Err(ModifyError::Lacks("SQD state"));
    }
    if mask.contains(AttrMask::ALT_PATH) {
        if !features.path_migration {
            return Err(ModifyError::Lacks("alternate paths"));
        }
        let AlternatePath { path, pkey_index, timeout } = after.alternate;
        check_path(device, &path)?;
        check_values(device, &QpAttr { port: path.port, pkey_index, timeout, ..after })?;
    }
    if mask.contains(AttrMask::PATH_MIG_STATE) {
        check_migration(before.path_mig_state, &after).map_err(ModifyError::Migration)?;
    }
    if mask.contains(AttrMask::AV) {
        check_path(device, &after.path)?;
    }
    let port = check_values(device, &after)?;
    // The port's MTU may since have been lowered, which must not stop other changes.
    if mask.contains(AttrMask::PATH_MTU) {
        range("path_mtu", after.path_mtu.bytes(), 256, port.active_mtu.bytes())?;
    }
    if setup.service != Service::Ud && to.takes_packets() && after.path.port != after.port {
        return Err(ModifyError::PortMismatch { path: after.path.port, qp: after.port });
    }
    Ok(after)
}

fn check_migration(before: MigrationState, after: &QpAttr) -> Result<(), &'static str> {
    use MigrationState::{Armed, Migrated, Rearm};
    match (before, after.path_mig_state) {
        (_, Armed) => Err("only the peer's packets arm a QP: ask for REARM"),
        (Armed, Rearm) => Err("the QP is already armed"),
        (_, Rearm) if after.state != QpState::Rts => Err("REARM needs a QP in RTS"),
        (_, Rearm) if after.alternate.path.port == 0 => Err("REARM needs an alternate path"),
        (Rearm, Migrated) => Err("the QP cannot migrate before it is armed"),
        _ => Ok(()),
    }
}

fn check_values<'a>(device: &'a Device, attr: &QpAttr) -> Result<&'a Port, ModifyError> {
    let port = port(device, attr.port)?;
    let fetches = device.traits.limits.max_rd_atomic.into();
    range("pkey_index", attr.pkey_index.into(), 0, port.pkeys.len() as u32 - 1)?;
    range("timeout", attr.timeout.into(), 0, 31)?;
    range("retry_cnt", attr.retry_cnt.into(), 0, 7)?;
    range("rnr_retry", attr.rnr_retry.into(), 0, 7)?;
    range("min_rnr_timer", attr.min_rnr_timer.into(), 0, 31)?;
    range("max_rd_atomic", attr.max_rd_atomic.into(), 0, fetches)?;
    range("max_dest_rd_atomic", attr.max_dest_rd_atomic.into(), 0, fetches)?;
    Ok(port)
}
