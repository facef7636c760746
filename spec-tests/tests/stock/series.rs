//! Random series of calls, on our `rxe` profile and on Soft-RoCE.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use spec_tests::series::{self, BothDevices, Comparison, KnownDifferences};

const DEADLINE: Duration = Duration::from_secs(600);

#[track_caller]
fn assert_same(comparison: &Comparison, least_series: usize) {
    if let Some(first) = comparison.unlisted.first() {
        panic!("{first}\n{comparison}`spec-tests/run series live {}` shrinks it", first.linux.name);
    }
    assert!(comparison.series >= least_series, "{comparison}");
    assert!(comparison.lines > 50 * comparison.series, "{comparison}");
    assert!(comparison.cut_short <= comparison.series / 5, "{comparison}");
}

mod rdma_core_65 {
    use super::*;

    #[test]
    fn the_recorded_series_go_as_they_did_on_linux() {
        let linux = series::load(series::RECORDING).unwrap();
        let ours = series::on_our_device(&series::lab(DEADLINE), series::RECORDED_SERIES);
        assert_same(&KnownDifferences::committed().compare(&linux, &ours), 400);
    }

    mod soft_roce {
        use super::*;

        #[test]
        fn other_series_go_as_they_do_on_linux() {
            let mut devices = BothDevices::boot(series::lab(DEADLINE));
            let names = ["verbs:1001-1020", "cm:1001-1010"];
            assert_same(&devices.compare(&names, &KnownDifferences::committed()), 30);
        }
    }
}

#[test]
fn the_list_has_all_that_the_program_leaves_out() {
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/programs/series")).unwrap();
    let sources: String =
        folder.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let named: BTreeSet<_> =
        sources.split("// Left out: ").skip(1).filter_map(|rest| rest.split('.').next()).collect();
    assert_eq!(named, KnownDifferences::committed().left_out());
}
