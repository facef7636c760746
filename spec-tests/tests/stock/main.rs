//! Debian's own RDMA programs, and C programs built on Debian's headers, under `rdma-emu run`.

/// Declares a test for each case of a program in `programs/`, and one that no case lacks a test.
/// Cases after `besides` have tests of their own.
macro_rules! c_cases {
    ($program:literal: $($case:ident),* $(; besides $($other:ident),*)?) => {
        $(
            #[test]
            fn $case() {
                let lab = spec_tests::harness::Lab::new().with_c_program($program);
                lab.run(concat!($program, " ", stringify!($case)))
                    .prints(concat!("ok ", stringify!($case)));
            }
        )*

        #[test]
        fn every_case_has_a_test() {
            let lab = spec_tests::harness::Lab::new().with_c_program($program);
            let listed = lab.run(concat!($program, " --list")).stdout;
            let tested = [$(stringify!($case),)* $($(stringify!($other),)*)?];
            assert_eq!(listed.lines().collect::<Vec<_>>(), tested);
        }
    };
}

mod bytes;
mod cm;
mod connections;
mod control;
mod devices;
mod errors;
mod fallbacks;
mod faults;
mod middleware;
mod namespaces;
mod no_loss;
mod objects;
mod perftest;
mod pingpong;
mod ports;
mod profiles;
mod pyverbs;
mod rdma_core_65;
mod soft_roce;
mod wire;
