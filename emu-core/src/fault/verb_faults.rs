//! The rules that fail calls, work requests, QPs and devices.

use std::time::Duration;

use super::{Action, Class, Installed, Rule};
use crate::chance::{happens, mix};
use crate::types::{Qpn, choices};
use crate::wire::Kind;
use crate::work::{CompletionKind, Status};

macro_rules! verbs {
    ($($variant:ident $name:literal)*) => {
        choices! {
            /// A call that a rule can fail. Each stands for its extended forms too.
            Verb, "a verb that can be failed" {
                $(#[doc = $name] $variant => $name,)*
            }
        }
    };
}

verbs! {
    GetDeviceList "ibv_get_device_list" OpenDevice "ibv_open_device" QueryDevice "ibv_query_device"
    QueryPort "ibv_query_port" QueryGid "ibv_query_gid"
    AllocPd "ibv_alloc_pd" DeallocPd "ibv_dealloc_pd"
    RegMr "ibv_reg_mr" ReregMr "ibv_rereg_mr" DeregMr "ibv_dereg_mr" AllocMw "ibv_alloc_mw" AllocDm "ibv_alloc_dm"
    CreateChannel "ibv_create_comp_channel" DestroyChannel "ibv_destroy_comp_channel"
    CreateCq "ibv_create_cq" ResizeCq "ibv_resize_cq" DestroyCq "ibv_destroy_cq"
    PollCq "ibv_poll_cq" ReqNotifyCq "ibv_req_notify_cq"
    CreateQp "ibv_create_qp" ModifyQp "ibv_modify_qp" QueryQp "ibv_query_qp" DestroyQp "ibv_destroy_qp"
    CreateSrq "ibv_create_srq" ModifySrq "ibv_modify_srq" DestroySrq "ibv_destroy_srq"
    CreateAh "ibv_create_ah" DestroyAh "ibv_destroy_ah" AttachMcast "ibv_attach_mcast"
    PostSend "ibv_post_send" PostRecv "ibv_post_recv" PostSrqRecv "ibv_post_srq_recv"
}

impl Verb {
    /// Whether it fails on a context whose device has been unplugged. The data path never enters the
    /// kernel, and Linux still lets a program destroy what it has.
    #[inline]
    pub fn needs_device(self) -> bool {
        use Verb::*;
        let is_data_path = matches!(self, PollCq | ReqNotifyCq | PostSend | PostRecv | PostSrqRecv);
        let destroys = matches!(
            self,
            DeallocPd | DeregMr | DestroyChannel | DestroyCq | DestroyQp | DestroySrq | DestroyAh
        );
        !is_data_path && !destroys
    }
}

choices! {
    /// The object that a fatal event fails.
    Victim, "something that can fail" {
        /// One QP.
        Qp => "qp",
        /// A device.
        Device => "device",
    }
}

/// Something that a program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerbUse {
    /// It calls a verb.
    Call(Verb),
    /// It posts a request of this kind.
    Post(CompletionKind),
}

/// The fault that a rule injects into a call or a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerbFault {
    /// The call fails with this number.
    Errno(i32),
    /// The request completes with this status.
    Status(Status),
    /// The request's QP or device fails.
    Fatal(Victim),
}

fn class_of(kind: CompletionKind) -> Option<Class> {
    Some(Class::Kind(match kind {
        CompletionKind::Send => Kind::Send,
        CompletionKind::Write => Kind::Write,
        CompletionKind::Read => Kind::Read,
        CompletionKind::CompareSwap | CompletionKind::FetchAdd => Kind::Atomic,
        CompletionKind::Flush | CompletionKind::AtomicWrite => Kind::Placement,
        CompletionKind::Receive | CompletionKind::ReceiveWriteImmediate => {
            return Some(Class::Receive);
        }
        CompletionKind::Bind | CompletionKind::Invalidate => return None,
    }))
}

impl Rule {
    /// For a fatal rule that acts at a set time and not at a post: the delay after it is added, and what fails.
    #[doc(hidden)]
    pub fn timed_fatal(&self) -> Option<(Duration, Victim, Option<Qpn>)> {
        let counts = self.nth != (1..=u64::MAX) || self.class.is_some() || self.chance < 1.0;
        match self.action {
            Action::Fatal(victim) if !counts => Some((*self.time.start(), victim, self.qp)),
            _ => None,
        }
    }
}

impl Installed {
    /// Whether it acts on what programs do.
    pub fn touches_verbs(&self) -> bool {
        !self.touches_packets()
            && self.rule.action != Action::Stall
            && self.rule.timed_fatal().is_none()
    }

    /// The fault to inject into a call or post on a device and QP, at a time since the host started.
    /// `matches` counts the calls and posts that this rule has matched.
    pub fn verb_fault(
        &self,
        verb_use: VerbUse,
        (device, qpn): (Option<usize>, Option<Qpn>),
        (seed, time): (u64, Duration),
        matches: &mut u64,
    ) -> Option<VerbFault> {
        let rule = &self.rule;
        let takes = |kind| match rule.class {
            None => class_of(kind) != Some(Class::Receive),
            class => class == class_of(kind),
        };
        let fault = match (rule.action, verb_use) {
            (Action::Fail(verb), VerbUse::Call(called)) if verb == called => {
                VerbFault::Errno(rule.errno)
            }
            (Action::Status(status), VerbUse::Post(kind)) if takes(kind) => {
                VerbFault::Status(status)
            }
            (Action::Fatal(victim), VerbUse::Post(kind)) if takes(kind) && self.touches_verbs() => {
                VerbFault::Fatal(victim)
            }
            _ => return None,
        };
        let covered = self.covers((device.or(self.device).unwrap_or(0), None), time);
        if !covered || rule.qp.is_some_and(|only| Some(only) != qpn) {
            return None;
        }
        *matches += 1;
        let random = mix([seed, self.serial, *matches]);
        (rule.nth.contains(matches) && happens(random, rule.chance)).then_some(fault)
    }
}
