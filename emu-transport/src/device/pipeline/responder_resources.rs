//! The responder resources that all QPs of a device share, where its profile has few.

use std::sync::atomic::Ordering::SeqCst;

use emu_core::profile::Limits;
use emu_core::qp::ModifyError;

use crate::shared::SocketStates;

/// One pipeline's share, which it shows in its socket's state.
pub(super) struct ResponderResources {
    /// They are given up with the link, after which another pipeline may lease the range.
    socket_states: Option<SocketStates>,
    used: u32,
}

impl ResponderResources {
    pub fn new(socket_states: SocketStates) -> Self {
        Self { socket_states: Some(socket_states), used: 0 }
    }

    /// Records that a QP's resources have changed.
    pub fn change(&mut self, before: u8, after: u8) {
        self.used = self.used + u32::from(after) - u32::from(before);
        if let Some(socket_states) = &self.socket_states {
            socket_states.on(1).resources.store(self.used, SeqCst);
        }
    }

    /// The same, if they fit. Of two QPs that race for the last, both may be refused.
    pub fn claim(&mut self, limits: &Limits, before: u8, wanted: u8) -> Result<(), ModifyError> {
        self.change(before, wanted);
        let (total, budget) = (
            self.socket_states.as_ref().map_or(0, SocketStates::resources),
            limits.max_res_rd_atomic,
        );
        // One QP's own limit is the core's to name.
        if total <= budget || wanted <= before || wanted > limits.max_rd_atomic {
            return Ok(());
        }
        self.change(wanted, before);
        Err(ModifyError::resources(
            wanted,
            budget.saturating_sub(total - u32::from(wanted)),
            budget,
        ))
    }

    pub fn give_up(&mut self) {
        if let Some(socket_states) = self.socket_states.take() {
            socket_states.on(1).resources.store(0, SeqCst);
        }
    }
}
