//! Results for machines: reports, annotations, suppressions, `--expect-traffic` and `--seeds`.

use spec_tests::harness::{Lab, Output};

fn lab() -> Lab {
    Lab::new().with_c_program("mistakes")
}

fn run(lab: &Lab, rest: &str) -> Output {
    lab.spawn_shell(&format!("exec rdma-emu run {rest}")).wait()
}

/// Each case of a JUnit file on a line, as Python's parser reads it: its class, name and outcome.
pub fn junit_cases(lab: &Lab, name: &str) -> Output {
    let script = "import sys, xml.etree.ElementTree as tree
for case in tree.parse(sys.argv[1]).iter('testcase'): print(case.get('classname'), case.get('name'), *(part.tag for part in case), ';')";
    lab.spawn_shell(&format!("/usr/bin/python3 -c \"{script}\" {name}")).wait().success()
}

#[test]
fn a_report_has_the_check_the_message_the_process_and_the_stack() {
    let lab = lab();
    run(&lab, "--check --report run.json --junit run.xml -- sh -c 'echo $$ >pid; exec mistakes buffer_reused 2>/dev/null'")
        .exits(66)
        .says(&["check buffer-reuse", "to suppress: buffer-reuse post_flagged", "whose standard error went elsewhere", "found 1 mistake"]);
    let report = lab.json("run.json");
    let message = &report["messages"][0];
    assert_eq!([&report["format"], &report["exit_code"], &message["count"]], [1, 66, 1]);
    assert_eq!(
        [&message["kind"], &message["check"], &message["process"]["program"]],
        ["finding", "buffer-reuse", "mistakes"]
    );
    assert_eq!(message["process"]["pid"], lab.json("pid"));
    assert!(message["message"].as_str().unwrap().contains("WRITE (wr_id 2)"), "{report}");
    let frame = message["stack"]
        .as_array()
        .unwrap()
        .iter()
        .find(|frame| frame["function"] == "buffer_reused")
        .unwrap();
    assert!(
        frame["file"].as_str().unwrap().ends_with("/memory.c") && frame["line"].is_u64(),
        "{frame}"
    );
    junit_cases(&lab, "run.xml")
        .prints("buffer-reuse in mistakes, message 1 failure ;")
        .prints("rdma-emu.early-dereg early-dereg ;");
}

#[test]
fn a_redirected_explanation_is_repeated_only_if_the_run_fails() {
    let lab = lab();
    run(&lab, "-- sh -c 'mistakes lkey_as_rkey 2>/dev/null'").clean();
    run(&lab, "-- sh -c 'mistakes lkey_as_rkey 2>/dev/null; false'")
        .exits(1)
        .says(&["is the lkey", "went elsewhere"]);
    let output = run(&lab, "-- sh -c 'mistakes lkey_as_rkey; false'").exits(1);
    assert_eq!(output.stderr.matches("failed with status 10").count(), 1, "{output}");
}

#[test]
fn both_files_survive_sigkill_and_do_not_pass() {
    let lab = lab();
    let script = "mistakes buffer_reused; until grep -q buffer[-]reuse run.json && grep -q buffer[-]reuse run.xml; do sleep 0.02; done; kill -KILL $PPID";
    run(&lab, &format!("--check --report run.json --junit run.xml -- sh -c '{script}'"));
    let report = lab.json("run.json");
    assert!(
        report["exit_code"].is_null() && report["messages"][0]["check"] == "buffer-reuse",
        "{report}"
    );
    junit_cases(&lab, "run.xml").prints("error ; rdma-emu.buffer-reuse");
}

#[test]
fn a_programs_text_stays_text() {
    let lab = lab();
    let name = "a<b>&\"]]>%0A,:\u{1}\u{ffff}\n::error::b";
    std::fs::copy(lab.path("mistakes"), lab.path(name)).unwrap();
    let script = "strip a*b; GITHUB_ACTIONS=true exec rdma-emu run --check --report run.json --junit run.xml -- ./a*b buffer_reused";
    let output = lab
        .spawn_shell(&format!("cp a*b copy; rm a*b; mv copy '{name}'; {script}"))
        .wait()
        .exits(66);
    let commands: Vec<_> = output
        .stderr
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("rdma-emu: "))
        .collect();
    assert!(
        matches!(commands[..], [only] if only.starts_with("::error title=rdma-emu buffer-reuse::") && only.contains("%250A")),
        "{output}"
    );
    assert_eq!(lab.json("run.json")["command"][0], format!("./{name}"));
    junit_cases(&lab, "run.xml").prints("buffer-reuse in a<b>&\"]]>%0A,:");

    std::fs::write(
        lab.path("own"),
        lab.json("run.json")["messages"][0]["suppressions"][0].as_str().unwrap(),
    )
    .unwrap();
    run(&lab, "--check --suppressions own -- ./a*b buffer_reused")
        .success()
        .says(&["suppressed 1 finding"]);
}

#[test]
fn an_annotation_names_the_line_in_the_repository() {
    let root = env!("CARGO_MANIFEST_DIR");
    let script = format!(
        "GITHUB_ACTIONS=true GITHUB_WORKSPACE={root} rdma-emu run --check -- mistakes buffer_reused nothing_destroyed lkey_as_rkey"
    );
    lab().spawn_shell(&script).wait().exits(66).says(&[
        "\n::error title=rdma-emu buffer-reuse,file=programs/mistakes/scene.c,line=",
        "\n::notice title=rdma-emu failed-work",
        "\n::warning title=rdma-emu leaks",
    ]);
}

#[test]
fn a_suppression_file_is_read_as_people_save_it() {
    let lab = lab();
    let suppressed = |text: &str| {
        std::fs::write(lab.path("list"), text).unwrap();
        run(&lab, "--check --suppressions list -- mistakes buffer_reused nothing_signaled")
    };
    let output =
        suppressed("\u{feff}# theirs\r\n\r\n\tBuffer-Reuse  buffer_reu*   # why\r\n").exits(66);
    assert!(!output.stderr.contains("check buffer-reuse"), "{output}");
    output.says(&["check unsignaled", "suppressed 1 finding and 0 other", "found 1 mistake"]);
    suppressed("# all\r* mistakes\r").success();
    suppressed("leaks main\n\nleeks main").exits(2).says(&[
        "list",
        "3",
        "the choices are buffer-reuse",
    ]);
    suppressed(&"leaks main\n".repeat(5000)).exits(2).says(&["at most 32 KiB"]);
    lab.spawn_shell("cp list own").wait().success();
    run(&lab, "--suppressions own --report own -- true").exits(2).says(&["the same file"]);
}

#[test]
fn a_librarys_probes_are_one_line_unless_the_run_fails() {
    let lab = Lab::new().with_c_flags("probing-library", "-shared -fPIC -libverbs");
    std::fs::rename(lab.path("probing-library"), lab.path("libprobe.so")).unwrap();
    let probing = |program| {
        run(&lab, &format!("-- sh -c 'LD_PRELOAD=$LD_PRELOAD:./libprobe.so /bin/{program}'"))
    };
    assert_eq!(
        probing("true").success().stderr,
        "rdma-emu: libraries probed the device with 5 calls of ibv_create_qp\n"
    );
    probing("false").exits(1).says(&[
        "ibv_create_qp failed with EINVAL",
        "max_inline_data",
        "perhaps as a library's probe",
    ]);
}

#[test]
fn too_little_traffic_fails_the_run() {
    let lab = lab();
    run(&lab, "--expect-traffic 2 -- mistakes --fixed peer_left_in_init").clean();
    run(&lab, "--expect-traffic 3 -- mistakes --fixed peer_left_in_init")
        .exits(67)
        .says(&["sent 2 packets", "asks for 3"]);
    run(&lab, "--expect-traffic 1 -- true").exits(67).says(&["no process opened one of"]);
    run(&lab, "--expect-traffic 1 -- sh -c 'exit 3'").exits(3);
}

#[test]
fn a_hunt_stops_at_the_first_failure_and_prints_the_command_that_repeats_it() {
    let lab = lab();
    let script = "seed=$(rdma-emu status | sed -n \"s/^host.*seed //p\"); echo $seed; [ $seed != 5 ] || exit 9";
    let output =
        run(&lab, &format!("--quiet --fault drop=1% --seeds 3..8 -- sh -c '{script}'")).exits(9);
    assert_eq!(output.stdout, "3\n4\n5\n");
    let line = output.stderr.lines().last().unwrap().trim_start_matches("rdma-emu:");
    assert_eq!(lab.spawn_shell(line).wait().exits(9).stdout, "5\n");

    run(&lab, "--chaos --seeds 1..3 -- true").success().says(&["every seed from 1 to 3 passed"]);
    let piped = "echo buffer-reuse main | rdma-emu run --check --suppressions /dev/stdin --fault ecn=1% --seeds 1..2 -- mistakes buffer_reused";
    lab.spawn_shell(piped).wait().success();
    run(&lab, "--seeds 1..3 -- true").exits(2).says(&["without --chaos or a random fault"]);
    run(&lab, "--chaos --seeds 3..1 -- true").exits(2).says(&["as in 1..20"]);
    let interrupted = run(&lab, "--chaos --seeds 1..3 -- sh -c 'kill -TERM $PPID'")
        .says(&["ended the hunt at seed 1"]);
    assert!(!interrupted.status.unwrap().success());
}

#[test]
fn a_run_inside_a_run_warns_or_shares_its_findings() {
    let lab = lab();
    run(&lab, "--check --junit run.xml -- rdma-emu run -- mistakes buffer_reused")
        .says(&["the checks of the run around it do not cover"]);
    junit_cases(&lab, "run.xml").prints("buffer-reuse skipped");

    let join = "rdma-emu run --join $RDMA_EMU_ADDR --";
    let script = format!(
        "{join} sh -c \"touch ready; until [ -e found ]; do sleep 0.02; done\" & until [ -e ready ]; do sleep 0.02; done
         env -u GITHUB_ACTIONS {join} mistakes buffer_reused 2>/dev/null; echo guilty $?; touch found; wait $!; echo bystander $?"
    );
    lab.spawn_shell(&format!("GITHUB_ACTIONS=true rdma-emu run --check -- sh -c '{script}'"))
        .wait()
        .exits(66)
        .prints("guilty 66 bystander 0")
        .says(&["check buffer-reuse", "went elsewhere", "::error title=rdma-emu buffer-reuse"]);
}

#[test]
fn a_report_is_never_lost_or_left_from_an_earlier_run() {
    let lab = lab();
    run(&lab, "--report run.json -- rm run.json").clean();
    assert_eq!(lab.json("run.json")["exit_code"], 0);
    run(&lab, "--report run.json --suppressions missing -- true").exits(2);
    assert_eq!(std::fs::read(lab.path("run.json")).unwrap(), b"");
    lab.spawn_shell("mkdir build; rdma-emu run --report build/run.json -- rm -r build")
        .wait()
        .exits(125);
}

mod actionlint {
    use std::process::Command;

    use super::*;

    /// The manual's workflow is checked as a user's, with this checkout as the action.
    #[test]
    fn the_release_workflow_and_the_manuals_are_valid() {
        let (lab, root) = (Lab::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        let manual = include_str!("../../../docs/ci.md")
            .split("```yaml\n")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap();
        let setup = format!(
            "mkdir -p .git .github/workflows third_party && ln -s {root} third_party/rdma-emu"
        );
        lab.spawn_shell(&setup).wait().success();
        std::fs::write(lab.path(".github/workflows/test.yml"), manual).unwrap();
        for (directory, file) in [(lab.path(""), "test.yml"), (root.into(), "release.yml")] {
            let mut lint =
                Command::new(std::env::var("ACTIONLINT").expect("spec-tests/run sets ACTIONLINT"));
            let output = lint
                .arg(format!(".github/workflows/{file}"))
                .current_dir(directory)
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
            );
        }
    }
}
