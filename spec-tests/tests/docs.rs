//! The manual names files that exist.

use std::fs;
use std::path::Path;

#[test]
fn every_source_file_that_the_manual_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|page| fs::read_to_string(page.unwrap().path()).unwrap());
    let text: String = pages.collect();
    let named: Vec<_> =
        text.split('`').filter(|word| word.starts_with("emu-") && word.ends_with(".rs")).collect();
    assert!(named.len() > 20);
    for path in named {
        assert!(root.join(path).is_file(), "{path}");
    }
}
