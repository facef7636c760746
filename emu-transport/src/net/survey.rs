//! Asking every process for its objects. Each answers the asker directly, so that a stopped one, or one
//! with very many, holds up no one else.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::device::survey::{Item, Survey};
use crate::net::control;

/// How long a process may be silent.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// The items in one message.
const BATCH: usize = 64;

/// Sends a context's items, and then an empty batch. `ticket` is the host's name for the context.
pub(super) fn answer(socket: &OwnedFd, ticket: usize, items: &[Item]) -> io::Result<()> {
    set_socket_timeout(socket, Timeout::Send, Some(ANSWER_TIMEOUT))?;
    let mut batches = items.chunks(BATCH).chain([&[][..]]);
    batches.try_for_each(|batch| control::send(socket, &(ticket, batch), &[]))
}

/// Gathers the answers. `asked` has the process of each ticket.
pub(super) fn gather(socket: &OwnedFd, asked: Vec<u32>) -> io::Result<Survey> {
    set_socket_timeout(socket, Timeout::Recv, Some(ANSWER_TIMEOUT))?;
    let (mut waiting, mut items): (Vec<_>, _) = (asked.into_iter().map(Some).collect(), Vec::new());
    while waiting.iter().any(Option::is_some) {
        match control::receive::<(usize, Vec<Item>)>(socket) {
            Ok(((ticket, batch), _)) if batch.is_empty() => {
                _ = waiting.get_mut(ticket).map(Option::take)
            }
            Ok(((_, batch), _)) => items.extend(batch),
            // The others have closed their devices meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotConnected => waiting.clear(),
            Err(_) => break,
        }
    }
    Ok(Survey::new(items, waiting.into_iter().flatten().collect()))
}
