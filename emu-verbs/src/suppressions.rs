//! Suppression files.

use std::path::Path;

use emu_core::suppression::Suppression;

use crate::config::read_text;
use crate::{Error, Result};

/// Every process gets them in one message from its host.
const MAX_SIZE: usize = 32 << 10;

/// Adds a file's suppressions to `all`.
pub(crate) fn read(path: &Path, all: &mut Vec<Suppression>) -> Result<()> {
    let wrong = |line, reason| Error::Config { file: path.to_owned(), line, reason };
    let text = read_text(path).map_err(|error| wrong(None, error.to_string()))?;
    let mut size: usize = all.iter().map(Suppression::size).sum();
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1..).zip(lines) {
        let parsed = Suppression::parse(line).map_err(|reason| wrong(Some(number), reason))?;
        size += parsed.as_ref().map_or(0, Suppression::size);
        if size > MAX_SIZE {
            let reason = format!(
                "a host takes at most {} KiB of suppressions: use wildcards",
                MAX_SIZE >> 10
            );
            return Err(wrong(Some(number), reason));
        }
        all.extend(parsed);
    }
    Ok(())
}
