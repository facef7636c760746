//! Changing and querying a queue pair.

use std::ffi::c_int;
use std::mem::offset_of;

use emu_verbs::{
    Access, AlternatePath, AttrMask, MigrationState, Mtu, Psn, QKey, QpAttr, QpChange, QpState, Qpn,
};

use super::address::{path_from_c, path_to_c};
use super::qp::Qp;
use crate::abi::*;
use crate::boundary::*;

/// The part of the struct that every release has.
const ORIGINAL_SIZE: usize = offset_of!(ibv_qp_attr, rate_limit);

fn pick<T: Copy>(name: &str, choices: &[T], index: u32) -> Outcome<T> {
    let wrong = || {
        Errno::new(
            libc::EINVAL,
            format!("{name} is {index}, but must be from 0 to {}", choices.len() - 1),
        )
    };
    choices.get(index as usize).copied().ok_or_else(wrong)
}

fn alternate_from_c(attr: &ibv_qp_attr) -> Outcome<AlternatePath> {
    ensure(
        attr.alt_port_num == attr.alt_ah_attr.port_num,
        invalid("alt_port_num and alt_ah_attr.port_num differ"),
    )?;
    let mut alternate = AlternatePath::new(path_from_c(&attr.alt_ah_attr), attr.alt_timeout);
    alternate.pkey_index = attr.alt_pkey_index;
    Ok(alternate)
}

/// Only the fields that the mask names are looked at: programs leave the others uninitialised.
fn change_from_c(attr: &ibv_qp_attr, mask: u32) -> Outcome<QpChange> {
    use AttrMask as M;
    ensure(
        mask & IBV_QP_RATE_LIMIT == 0,
        unsupported("the device has no packet pacing, which IBV_QP_RATE_LIMIT needs"),
    )?;
    let mask =
        M::from_bits(mask).ok_or(invalid("attr_mask has a bit that is no IBV_QP attribute"))?;
    let migration_states = [MigrationState::Migrated, MigrationState::Rearm, MigrationState::Armed];
    mask.iter().try_fold(QpChange::default(), |change, bit| {
        Ok(match bit {
            M::STATE => change.state(pick("qp_state", &QpState::ALL, attr.qp_state)?),
            M::CUR_STATE => change.current_state(pick("cur_qp_state", &QpState::ALL, attr.cur_qp_state)?),
            M::EN_SQD_ASYNC_NOTIFY => change.en_sqd_async_notify(attr.en_sqd_async_notify != 0),
            M::ACCESS_FLAGS => change.access(Access::from_bits_truncate(attr.qp_access_flags)),
            M::PKEY_INDEX => change.pkey_index(attr.pkey_index),
            M::PORT => change.port(attr.port_num),
            M::QKEY => change.qkey(QKey(attr.qkey)),
            M::AV => change.path(path_from_c(&attr.ah_attr)),
            M::ALT_PATH => change.alternate(alternate_from_c(attr)?),
            M::PATH_MTU => change.path_mtu(Mtu::from_code(attr.path_mtu).ok_or(invalid("path_mtu is not from IBV_MTU_256 to IBV_MTU_4096: it is a code, and not a count of bytes"))?),
            M::TIMEOUT => change.timeout(attr.timeout),
            M::RETRY_CNT => change.retry_cnt(attr.retry_cnt),
            M::RNR_RETRY => change.rnr_retry(attr.rnr_retry),
            M::RQ_PSN => change.rq_psn(Psn::new(attr.rq_psn)),
            M::MAX_QP_RD_ATOMIC => change.max_rd_atomic(attr.max_rd_atomic),
            M::MIN_RNR_TIMER => change.min_rnr_timer(attr.min_rnr_timer),
            M::SQ_PSN => change.sq_psn(Psn::new(attr.sq_psn)),
            M::MAX_DEST_RD_ATOMIC => change.max_dest_rd_atomic(attr.max_dest_rd_atomic),
            M::PATH_MIG_STATE => {
                change.path_mig_state(pick("path_mig_state", &migration_states, attr.path_mig_state)?)
            }
            M::DEST_QPN => change.dest_qpn(Qpn::new(attr.dest_qp_num)),
            other => change.with_mask(other),
        })
    })
}

fn attr_to_c(attr: &QpAttr, cap: ibv_qp_cap) -> ibv_qp_attr {
    ibv_qp_attr {
        qp_state: attr.state as u32,
        cur_qp_state: attr.state as u32,
        path_mtu: attr.path_mtu.code(),
        path_mig_state: attr.path_mig_state as u32,
        qkey: attr.qkey.0,
        rq_psn: attr.rq_psn.get(),
        sq_psn: attr.sq_psn.get(),
        dest_qp_num: attr.dest_qpn.get(),
        qp_access_flags: attr.access.bits(),
        cap,
        ah_attr: path_to_c(&attr.path),
        pkey_index: attr.pkey_index,
        alt_ah_attr: path_to_c(&attr.alternate.path),
        alt_pkey_index: attr.alternate.pkey_index,
        alt_port_num: attr.alternate.path.port,
        alt_timeout: attr.alternate.timeout,
        en_sqd_async_notify: attr.en_sqd_async_notify.into(),
        sq_draining: attr.sq_draining.into(),
        max_rd_atomic: attr.max_rd_atomic,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
        port_num: attr.port,
        timeout: attr.timeout,
        retry_cnt: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: u32) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live, and `attr` to be valid during the call. The
    // struct has had the same size since before `rate_limit`, which took its padding.
    status(control("ibv_modify_qp", || unsafe {
        let attr = argument(attr)?;
        let pair = &Qp::get(qp)?.pair;
        let changed = change_from_c(attr, mask)
            .map(crate::cm::terms::with_source)
            .and_then(|change| Ok(pair.modify(&change)?));
        changed.map_err(|error| error.on(pair.qpn()))?;
        if mask & AttrMask::DEST_QPN.bits() != 0 {
            super::ordering::connected(pair.qpn(), Qpn::new(attr.dest_qp_num));
        }
        if mask & IBV_QP_STATE != 0 {
            (*qp).state = attr.qp_state;
        }
        Ok(())
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_qp(
    qp: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    mask: u32,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: libibverbs requires `qp` to be live, and `attr` and `init` to be valid during the
    // call.
    status(control("ibv_query_qp", || unsafe {
        let object = Qp::get(qp)?;
        let current = attr_to_c(&object.pair.query()?, object.init.cap);
        let size =
            if mask & IBV_QP_RATE_LIMIT != 0 { size_of::<ibv_qp_attr>() } else { ORIGINAL_SIZE };
        answer(init, ibv_qp_init_attr { qp_context: (*qp).qp_context, ..object.init })?;
        answer_sized(attr, size, current)?;
        if mask & IBV_QP_STATE != 0 {
            (*qp).state = current.qp_state;
        }
        Ok(())
    }))
}
