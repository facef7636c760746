//! The figures of `docs/limits.md`, for tests to hold against the product.

const PAGE: &str = include_str!("../../docs/limits.md");

/// Each limit's name, with its figure as it is written.
pub fn limits() -> impl Iterator<Item = (&'static str, &'static str)> {
    let cells = PAGE.lines().filter_map(|line| {
        let mut cells = line.strip_prefix("| ")?.split(" | ");
        cells.next().zip(cells.next())
    });
    cells.filter(|&(_, figure)| figure != "Most")
}

/// The figure of the limit that has this name, as it is written.
#[track_caller]
pub fn figure(name: &str) -> &'static str {
    limits().find(|limit| limit.0 == name).unwrap_or_else(|| panic!("no limit is named {name}")).1
}

/// The same, as a number.
#[track_caller]
pub fn most(name: &str) -> usize {
    let (digits, unit) = figure(name).split_once(' ').unwrap_or((figure(name), ""));
    let power = ["", "KiB", "MiB", "GiB"].iter().position(|&known| known == unit);
    digits.replace(',', "").parse::<usize>().expect("a figure") << (10 * power.expect("a unit"))
}
