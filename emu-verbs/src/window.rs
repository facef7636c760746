//! Memory windows.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

use emu_core::fault::Verb;
use emu_core::window::Window;

use crate::context::{Object, Ticket};
use crate::{
    Access, Error, MemoryRegion, ProtectionDomain, Result, Rkey, WindowBind, WindowType, pd,
};

/// A key to part of a region, which work requests grant and revoke: see
/// [`SendRequest::bind`](crate::SendRequest::bind). Dropping it revokes the key.
///
/// ```
/// use std::time::Duration;
/// use emu_verbs::{Access, SendRequest, WindowType};
///
/// # let context = emu_verbs::Host::start()?.open(0)?;
/// # let (pd, cq) = (context.alloc_pd()?, context.create_cq(16)?);
/// # let init = emu_verbs::QpInit::new(emu_verbs::Service::Rc, &cq);
/// # let (a, b) = (pd.create_qp(&init)?, pd.create_qp(&init)?);
/// # a.connect(&b.endpoint())?;
/// # b.connect(&a.endpoint())?;
/// let region = pd.register(4096, Access::LOCAL_WRITE | Access::MW_BIND)?;
/// let window = pd.alloc_window(WindowType::Two)?;
/// let bind = window.over(&region, 1024..2048, Access::REMOTE_WRITE);
/// a.post_send(&SendRequest::bind(1, bind))?;
/// cq.wait(Duration::from_secs(60))?.check()?;
/// assert_eq!(window.rkey(), bind.rkey);
/// # Ok::<(), emu_verbs::Error>(())
/// ```
pub struct MemoryWindow {
    window: Arc<Window>,
    ticket: Ticket,
    _pd: Arc<pd::PdInner>,
}

impl ProtectionDomain {
    /// Makes a window that is not bound.
    pub fn alloc_window(&self, kind: WindowType) -> Result<MemoryWindow> {
        self.context().inject_fault(Verb::AllocMw, None)?;
        if self.context().limits().max_mw == 0 {
            return Err(Error::Unsupported("memory windows"));
        }
        let ticket = self.context().admit(Object::Mw)?;
        Ok(MemoryWindow {
            window: ticket.context.transport.add_window(self.0.id, kind),
            ticket,
            _pd: self.0.clone(),
        })
    }
}

impl MemoryWindow {
    /// Its kind.
    pub fn kind(&self) -> WindowType {
        self.window.kind
    }

    /// The key that its last completed bind gave it.
    pub fn rkey(&self) -> Rkey {
        self.window.rkey()
    }

    /// Its key that has these low 8 bits.
    pub fn rkey_with(&self, tag: u8) -> Rkey {
        self.window.keys.tagged_as(Rkey(tag.into())).rkey()
    }

    /// Describes its next bind, to some bytes of a region that has [`Access::MW_BIND`]. The key is
    /// the one after [`MemoryWindow::rkey`]: give binds that are posted together keys of their own.
    pub fn over(
        &self,
        region: &MemoryRegion,
        range: impl RangeBounds<usize>,
        access: Access,
    ) -> WindowBind {
        let (range, rkey) =
            (region.bounds(range), self.rkey_with((self.rkey().0 as u8).wrapping_add(1)));
        WindowBind::new(
            rkey,
            region.lkey(),
            region.remote(range.start).address,
            range.len() as u64,
            access,
        )
    }
}

impl Drop for MemoryWindow {
    fn drop(&mut self) {
        self.ticket.context.transport.deregister(self.window.keys);
    }
}

impl fmt::Debug for MemoryWindow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MemoryWindow({:?}, {:?})", self.kind(), self.rkey())
    }
}
