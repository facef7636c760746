//! Protection domains, and the parent and thread domains around them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use emu_core::fault::Verb;
use emu_core::memory::PdId;
use emu_transport::device::inventory::Listed;

use crate::context::{self, Object, Ticket};
use crate::error::require;
use crate::leaks::LeakRecord;
use crate::udma::Placement;
use crate::{Context, QueueAllocator, ResourceKind, Result};

pub(crate) struct PdInner {
    pub id: PdId,
    pub ticket: Ticket,
    pub placement: Placement,
    pub allocator: Option<Arc<dyn QueueAllocator>>,
    /// What a parent domain is made of.
    parts: Option<(Arc<PdInner>, Option<Arc<TdInner>>)>,
}

impl PdInner {
    /// Its number in surveys. A parent domain has that of the domain that it is made from.
    pub fn number(&self) -> Option<u32> {
        self.parts.as_ref().map_or(&self.ticket, |(domain, _)| &domain.ticket).number()
    }
}

struct TdInner {
    context: Arc<context::ContextInner>,
    _leak: LeakRecord,
}

/// A group of queues and memory regions. A queue can use only the keys of its own domain.
///
/// ```
/// use emu_verbs::{Access, Context};
///
/// let pd = Context::open_default()?.alloc_pd()?;
/// let region = pd.register(4096, Access::LOCAL_WRITE)?;
/// assert!(pd.is_in_use());
/// drop(region);
/// assert!(!pd.is_in_use());
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct ProtectionDomain(pub(crate) Arc<PdInner>);

/// A promise that one thread at a time uses some queues. Ours take no locks, so it changes nothing.
pub struct ThreadDomain(Arc<TdInner>);

impl Context {
    /// Makes a protection domain.
    pub fn alloc_pd(&self) -> Result<ProtectionDomain> {
        self.0.inject_fault(Verb::AllocPd, None)?;
        self.new_pd(Object::Pd)
    }

    pub(crate) fn new_pd(&self, counted_as: Object) -> Result<ProtectionDomain> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let mut ticket = self.0.admit(counted_as)?;
        ticket.list(Listed::Plain(ResourceKind::Pd));
        Ok(ProtectionDomain(Arc::new(PdInner {
            ticket,
            id: PdId(NEXT_ID.fetch_add(1, Relaxed)),
            placement: Placement::new(&self.device().features()),
            parts: None,
            allocator: None,
        })))
    }

    /// Makes a thread domain.
    pub fn alloc_td(&self) -> ThreadDomain {
        ThreadDomain(Arc::new(TdInner {
            context: self.0.clone(),
            _leak: self.0.leak_record("thread domain"),
        }))
    }
}

impl ProtectionDomain {
    pub(crate) fn context(&self) -> &Arc<context::ContextInner> {
        &self.0.ticket.context
    }

    /// Makes a parent domain. It shares this one's keys, and starts with a copy of its UDMA mask
    /// and CMB settings.
    pub fn alloc_parent_domain(&self, thread: Option<&ThreadDomain>) -> Result<Self> {
        self.alloc_parent_domain_with(thread, None)
    }

    /// The same, with an allocator for the queues that are made in it.
    pub fn alloc_parent_domain_with(
        &self,
        thread: Option<&ThreadDomain>,
        allocator: Option<Arc<dyn QueueAllocator>>,
    ) -> Result<Self> {
        self.context().offers(|has| has.parent_domains, "parent domains")?;
        require(
            !self.is_parent_domain(),
            "a parent domain is made from a plain protection domain",
        )?;
        thread.map(|thread| self.context().check_same(&thread.0.context)).transpose()?;
        Ok(Self(Arc::new(PdInner {
            id: self.0.id,
            ticket: self.context().admit(Object::ParentDomain)?,
            placement: self.0.placement.clone(),
            allocator,
            parts: Some((self.0.clone(), thread.map(|thread| thread.0.clone()))),
        })))
    }

    pub(crate) fn is_parent_domain(&self) -> bool {
        self.0.parts.is_some()
    }

    /// Whether anything that was made in it still exists.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl ThreadDomain {
    /// Whether a parent domain has it.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl fmt::Debug for ProtectionDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ProtectionDomain({})", self.0.id.0)
    }
}

impl fmt::Debug for ThreadDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ThreadDomain")
    }
}
