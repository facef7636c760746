//! XRC: one connection that reaches any of a domain's SRQs.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use emu_core::qp::XrcDomainId;
use emu_transport::os::file_claim::FileClaim;
use emu_transport::os::fork::Lock;

use crate::context::Object;
use crate::leaks::LeakRecord;
use crate::{
    Capacity, CompletionQueue, Context, CqInit, Error, ProtectionDomain, QpInit, Qpn, QueuePair,
    Result, Service,
};

/// What the openings of one domain in a context share.
pub(crate) struct Domain {
    pub id: XrcDomainId,
    /// A receiving QP uses neither, but every QP has them.
    pd: ProtectionDomain,
    cq: CompletionQueue,
    /// The QPs that can be opened by their numbers.
    shared_qps: Lock<HashMap<Qpn, Weak<QueuePair>>>,
}

/// A context's domains that are on files, by device and inode.
pub(crate) type Files = HashMap<(u64, u64), Weak<Domain>>;

pub(crate) struct XrcInner {
    pub domain: Arc<Domain>,
    _claim: Option<FileClaim>,
    _leak: LeakRecord,
}

/// How to open the XRC domain of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum XrcOpen {
    /// Some process must have it open.
    Existing,
    /// None may.
    New,
    /// Either way.
    Any,
}

/// A group of SRQs, and the QPs that receive into them. A QP reaches the SRQs that were made in its
/// own context.
pub struct XrcDomain(pub(crate) Arc<XrcInner>);

/// One opening of an XRC QP that receives. It keeps the opening of the domain that it came through in use.
pub struct SharedQp {
    qp: Arc<QueuePair>,
    _domain: Arc<XrcInner>,
    _leak: LeakRecord,
}

impl Deref for SharedQp {
    type Target = Arc<QueuePair>;

    fn deref(&self) -> &Self::Target {
        &self.qp
    }
}

impl fmt::Debug for SharedQp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.qp.fmt(f)
    }
}

impl Context {
    fn new_xrc_domain(&self) -> Result<Arc<Domain>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        if !self.device().features().xrc {
            return Err(Error::Unsupported("XRC service"));
        }
        let (pd, cq) =
            (self.new_pd(Object::Internal)?, self.new_cq(&CqInit::new(1), Object::Internal)?);
        Ok(Arc::new(Domain {
            id: XrcDomainId(NEXT_ID.fetch_add(1, Relaxed)),
            pd,
            cq,
            shared_qps: Lock::default(),
        }))
    }

    /// Makes an XRC domain that nothing else can open.
    pub fn create_xrc_domain(&self) -> Result<XrcDomain> {
        Ok(XrcDomain(Arc::new(XrcInner {
            domain: self.new_xrc_domain()?,
            _claim: None,
            _leak: self.0.leak_record("XRC domain"),
        })))
    }

    /// Opens the XRC domain that a file stands for on this device. The file must be readable.
    pub fn open_xrc_domain(&self, file: BorrowedFd<'_>, how: XrcOpen) -> Result<XrcDomain> {
        let (fresh, allows) = (self.new_xrc_domain()?, |exists| {
            how != if exists { XrcOpen::New } else { XrcOpen::Existing }
        });
        let claim =
            FileClaim::new(file, self.device().guid() as u32, allows)?.ok_or(match how {
                XrcOpen::New => Error::Invalid("the file has an XRC domain already"),
                _ => Error::NoXrcDomain,
            })?;
        let mut files = self.0.xrc_files.lock();
        files.retain(|_, domain| domain.strong_count() > 0);
        let domain = files.get(&claim.identity).and_then(Weak::upgrade).unwrap_or(fresh);
        files.insert(claim.identity, Arc::downgrade(&domain));
        Ok(XrcDomain(Arc::new(XrcInner {
            domain,
            _claim: Some(claim),
            _leak: self.0.leak_record("XRC domain"),
        })))
    }
}

impl XrcDomain {
    /// Makes a QP that receives from one sending QP: that is one made with [`Service::Xrc`]. It has
    /// no queues of its own.
    pub fn create_qp(&self) -> Result<QueuePair> {
        let Domain { pd, cq, .. } = &*self.0.domain;
        let capacity =
            Capacity { max_send_wr: 0, max_send_sge: 0, max_inline_data: 0, ..Capacity::default() };
        pd.new_qp(&QpInit { capacity, ..QpInit::new(Service::Xrc, cq) }, Some(self.0.clone()))
    }

    /// Makes such a QP, for [`XrcDomain::open_qp`] to find. It lasts until its last holder drops it.
    ///
    /// ```
    /// # let context = emu_verbs::Host::start()?.open(0)?;
    /// let domain = context.create_xrc_domain()?;
    /// let first = domain.create_shared_qp()?;
    /// let (qpn, second) = (first.qpn(), domain.open_qp(first.qpn())?);
    /// drop(first);
    /// assert!(domain.open_qp(qpn).is_ok());
    /// drop(second);
    /// assert!(domain.open_qp(qpn).is_err());
    /// # Ok::<(), emu_verbs::Error>(())
    /// ```
    pub fn create_shared_qp(&self) -> Result<SharedQp> {
        // The QP belongs to no one opening of the domain, and only its own openings can leak.
        let (domain, _leak) = (self.0.domain.clone(), LeakRecord::default());
        let mut qp = Self(Arc::new(XrcInner { domain, _claim: None, _leak })).create_qp()?;
        let (_leak, qp) = (std::mem::take(&mut qp.ticket.leak), Arc::new(qp));
        let mut shared = self.0.domain.shared_qps.lock();
        shared.retain(|_, qp| qp.strong_count() > 0);
        shared.insert(qp.qpn(), Arc::downgrade(&qp));
        Ok(SharedQp { qp, _domain: self.0.clone(), _leak })
    }

    /// Finds a shared QP that was made in this context, through any opening of the domain.
    pub fn open_qp(&self, qpn: Qpn) -> Result<SharedQp> {
        let found = self.0.domain.shared_qps.lock().get(&qpn).and_then(Weak::upgrade);
        let qp = found.ok_or(Error::Invalid(
            "the context has no XRC_RECV QP with that number in the domain",
        ))?;
        Ok(SharedQp { qp, _domain: self.0.clone(), _leak: self.context().leak_record("QP") })
    }

    /// Whether a QP is one of its own, through any opening of it.
    pub fn contains(&self, qp: &QueuePair) -> bool {
        qp.xrc.as_ref().is_some_and(|own| own.domain.id == self.0.domain.id)
    }

    /// Whether a QP or SRQ that was made or opened through it still exists.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub(crate) fn context(&self) -> &Arc<crate::context::ContextInner> {
        self.0.domain.pd.context()
    }
}

impl fmt::Debug for XrcDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "XrcDomain({})", self.0.domain.id.0)
    }
}
