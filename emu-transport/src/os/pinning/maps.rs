//! The process's mappings, as `/proc/self/maps` lists them.

use std::io;
use std::ops::Range;

/// One line of the list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Its addresses.
    pub range: Range<usize>,
    /// Whether it has `PROT_READ`.
    pub readable: bool,
    /// Whether it has `PROT_WRITE`.
    pub writable: bool,
    /// Whether it is `MAP_SHARED`, so that a forked child has the same pages.
    pub shared: bool,
    /// Where in its file it starts.
    pub offset: usize,
    /// The number of that file, or 0.
    pub inode: u64,
    /// The path of the file behind it, if there is one.
    pub file: Option<String>,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let [range, rights, offset, _device, inode, path] =
            *line.splitn(6, ' ').collect::<Vec<_>>()
        else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok();
        Some(Self {
            range: address(start)?..address(end)?,
            readable: rights.contains('r'),
            writable: rights.contains('w'),
            shared: rights.contains('s'),
            offset: address(offset)?,
            inode: inode.parse().ok()?,
            file: (inode != "0" || path.contains("/SYSV")).then(|| path.trim().to_owned()),
        })
    }

    /// Whether it is of a System V segment. The first of those has the number 0.
    pub fn is_system_v(&self) -> bool {
        self.file.as_ref().is_some_and(|path| path.starts_with("/SYSV"))
    }
}

/// Every mapping, by address.
pub fn mappings() -> io::Result<Vec<Mapping>> {
    let text = std::fs::read("/proc/self/maps")?;
    Ok(String::from_utf8_lossy(&text).lines().filter_map(Mapping::parse).collect())
}

/// The addresses that are mapped `MAP_SHARED`, in order, with adjacent ranges joined. Without
/// `/proc` there are none.
pub(crate) fn shared_ranges() -> Vec<Range<usize>> {
    let mut ranges = Vec::<Range<usize>>::new();
    for Mapping { range, .. } in mappings().into_iter().flatten().filter(|mapping| mapping.shared) {
        match ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    ranges
}
