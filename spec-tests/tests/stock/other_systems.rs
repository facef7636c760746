//! Older C libraries and linkers, and gVisor.

use spec_tests::harness::Lab;

mod old_glibc {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    fn installed(package: &str) -> String {
        format!("{}/{package}", std::env::var("OLD_SYSTEMS").expect("spec-tests/run sets it"))
    }

    /// Links the library as its build does, but with GNU ld 2.34 and these flags.
    fn link_library(lab: &Lab, flags: &str) {
        let linker = installed("binutils_impl_linux-64=2.34/x86_64-conda-linux-gnu/bin");
        let archive = std::env::var("PRELOAD_ARCHIVE").expect("spec-tests/run sets it");
        let mut cc = Command::new("cc");
        cc.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../emu-preload"));
        cc.args(["-fno-use-linker-plugin", "-Wl,--version", "-B", &linker]);
        assert!(String::from_utf8_lossy(&cc.output().unwrap().stdout).contains("2.34"));

        let mut cc = Command::new("cc");
        cc.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../emu-preload"));
        cc.args(["-fno-use-linker-plugin", "-B", &linker]).args(flags.split(' '));
        cc.args(["-Wl,--whole-archive", &archive, "-Wl,--no-whole-archive", "@link.args", "-o"]);
        let output = cc.arg(lab.path("libibverbs.so.1")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn every_case_passes_on(version: &str) {
        let prefix = installed(&format!("sysroot_linux-64={version}"));
        let root = format!("{prefix}/x86_64-conda-linux-gnu/sysroot");
        let flags = format!(
            "--sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 -L{root}/lib64 -L{prefix}/lib"
        );
        let mut lab = Lab::new().quiet();
        link_library(&lab, &flags);
        let library = lab.path("libibverbs.so.1");
        let flags = format!(
            "{flags} -idirafter /usr/include {} -ldl -Wl,--dynamic-linker={root}/lib64/ld-linux-x86-64.so.2 \
             -Wl,--disable-new-dtags,-rpath,{root}/lib64:{root}/usr/lib64:{prefix}/lib",
            library.display()
        );
        for program in ["runtime", "pinning"] {
            lab = lab.with_c_flags(program, &flags);
            let script = format!(
                "export LD_PRELOAD={}; {program} --list >cases; for case in $(cat cases); do {program} $case; done",
                library.display()
            );
            let passed = lab.script(&script).stdout.matches("ok ").count();
            assert_eq!(passed, std::fs::read_to_string(lab.path("cases")).unwrap().lines().count());
        }
    }

    #[test]
    fn the_library_links_and_works_on_2_28() {
        every_case_passes_on("2.28");
    }

    #[test]
    fn the_library_links_and_works_on_2_34() {
        every_case_passes_on("2.34");
    }
}

/// These need root.
mod gvisor {
    use super::*;

    #[test]
    fn the_demo_and_a_pingpong_pass() {
        let lab = Lab::new().with_root();
        // The sandbox has a network stack of its own, with only loopback.
        let sandboxed = |command: &str| {
            let runsc = "runsc --root state --network none --ignore-cgroups do";
            lab.spawn_shell(&format!("exec unshare --net {runsc} {command}")).wait().clean()
        };
        sandboxed("dmesg").prints("Starting gVisor");
        sandboxed("rdma-emu demo");
        let pingpong = "ibv_rc_pingpong -g 0 -c -s 65536 -n 50";
        let listens = r#"grep -qs ":4853 .* 0A " /proc/net/tcp /proc/net/tcp6"#;
        let script = format!(
            "{pingpong} & until {listens}; do sleep 0.02; done; {pingpong} 127.0.0.1; wait $!"
        );
        sandboxed(&format!("rdma-emu run -- sh -c '{script}'")).prints("50 iters in");
    }
}
