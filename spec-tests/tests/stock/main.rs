//! Debian's own RDMA programs, and C programs built on Debian's headers, under `rdma-emu run`.

/// Declares a test for each case of a program in `programs/`, and one that no case lacks a test.
/// `quiet` after its name is for calls that fail on purpose. Cases after `besides` have tests of their own.
macro_rules! c_cases {
    ($program:literal $($how:ident)?: $($case:ident),* $(; besides $($other:ident),*)?) => {
        fn lab() -> spec_tests::harness::Lab {
            spec_tests::harness::Lab::new()$(.$how())?.with_c_program($program)
        }

        $(
            #[test]
            fn $case() {
                let lab = lab();
                lab.run(concat!($program, " ", stringify!($case)))
                    .prints(concat!("ok ", stringify!($case)));
            }
        )*

        #[test]
        fn every_case_has_a_test() {
            let listed = lab().run(concat!($program, " --list")).stdout;
            let mut tested = [$(stringify!($case),)* $($(stringify!($other),)*)?];
            let mut listed: Vec<_> = listed.lines().collect();
            listed.sort_unstable();
            tested.sort_unstable();
            assert_eq!(listed, tested);
        }
    };
}

/// The flags that choose each link between the processes of one host.
const LINKS: [&str; 2] = ["--link shm", "--link udp"];

/// Tries every item, so many at a time. It is for runs that mostly wait for timers.
fn overlapped<T: Send>(
    at_once: usize,
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    test: impl Fn(T) + Sync,
) {
    let items = std::sync::Mutex::new(items.into_iter());
    let next = || items.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..at_once {
            scope.spawn(|| std::iter::from_fn(next).for_each(&test));
        }
    });
}

mod addresses;
mod allocation;
mod bytes;
mod cluster;
mod cm;
mod confinement;
mod conform;
mod connections;
mod control;
mod devices;
mod drawn;
mod errors;
mod evidence;
mod fallbacks;
mod faults;
mod first_release;
mod hangs;
mod interfaces;
mod limits;
mod links;
mod middleware;
mod mistakes;
mod namespaces;
mod no_alarm;
mod no_loss;
mod objects;
mod on_soft_roce;
mod other_systems;
mod perftest;
mod pingpong;
mod pinning;
mod ports;
mod profiles;
mod pyverbs;
mod rdma_core_65;
mod report;
mod resources;
mod results;
mod router;
mod runtime;
mod series;
mod serve;
mod show;
mod soft_roce;
mod survival;
mod tutorial;
mod unplug;
mod users;
mod wire;
