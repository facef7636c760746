//! `sim`, `learn`, `show` and `demo`, as a user runs them.

#[expect(dead_code, reason = "these tests start no script")]
mod common;

use common::{PROGRAM, clean_output};
use std::fs;
use std::process::Command;
use tempfile::TempDir;

fn program(directory: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split(' ')).current_dir(directory);
    command
}

#[test]
fn the_demo_ends_with_the_diagram_in_the_readme() {
    let readme = include_str!("../../README.md");
    let diagram = readme.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(diagram.contains("✗ lost") && diagram.contains("SEND #1 completes"));
    let output = clean_output(Command::new(PROGRAM).arg("demo"));
    assert!(output.ends_with(diagram), "{output}");
}

#[test]
fn every_listed_lesson_runs_and_so_does_its_suggestion() {
    let directory = TempDir::new().unwrap();
    let list = clean_output(&mut program(&directory, "learn"));
    let names: Vec<_> =
        list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert_eq!(names.len(), 24);
    for name in names {
        let lesson = clean_output(&mut program(&directory, &format!("learn {name}")));
        let suggestion = lesson.lines().find_map(|line| line.strip_prefix("  rdma-emu ")).unwrap();
        let changed = clean_output(&mut program(&directory, suggestion));
        assert!(changed.contains(" met.") && !changed.contains("Try this"), "{changed}");
    }
}

#[test]
fn sim_saves_a_run_that_show_reads_and_its_status_is_the_verdict() {
    let directory = TempDir::new().unwrap();
    let source = clean_output(&mut program(&directory, "learn rnr --source"));
    fs::write(directory.path().join("mine.toml"), &source).unwrap();
    clean_output(&mut program(&directory, "sim mine.toml --pcap run.pcapng --html run.html"));
    assert!(fs::read_to_string(directory.path().join("run.html")).unwrap().contains("RNR NAK"));
    assert!(clean_output(&mut program(&directory, "show run.pcapng")).contains("2 RNR NAKs"));

    let failures = [
        ("sim mine.toml --set rnr_retry=0", 1, ""),
        ("sim mine.toml --set rnr_retry=9", 2, "from 0 to 7"),
        ("sim mine.toml --html mine.toml", 2, "is an input"),
        ("sim run.pcapng", 2, "not UTF-8"),
        ("show mine.toml --html new.html", 2, "neither pcap nor pcapng"),
        ("show run.pcapng --from 2s --to 1s", 2, "later than"),
        ("sim mine.toml --sweep mtu", 2, "give KEY=A,B,C"),
        ("sim mine.toml --sweep mtu=256,9 --json new.html", 2, "--sweep mtu=9: mtu"),
        ("sim goodput-vs-loss --pcap new.html", 2, "--pcap is for one run"),
        ("sim pfc --json a --csv a", 2, "another output"),
        ("serve pfc --addr 127.91.47.9", 2, "only `sim` runs"),
        ("learn nothing", 2, "the lessons are bring-up"),
        ("serve rnr --addr 127.91.47.9", 2, "standard input ended"),
    ];
    for (arguments, code, why) in failures {
        let output = program(&directory, arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(why), "{arguments}: {output:?}");
    }
    assert_eq!(fs::read_to_string(directory.path().join("mine.toml")).unwrap(), source);
    assert!(!directory.path().join("new.html").exists());
}

#[test]
fn the_labs_have_the_right_answers() {
    let (page, directory) = (include_str!("../../docs/teaching.md"), TempDir::new().unwrap());
    let scenario = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    fs::write(directory.path().join("loss.toml"), scenario).unwrap();
    let rows: Vec<_> = page
        .lines()
        .filter_map(|line| line.split_once("| `rdma-emu ")?.1.split_once("` |"))
        .collect();
    assert_eq!(rows.len(), 10);
    for (arguments, answer) in rows {
        let output = clean_output(&mut program(&directory, arguments)).replace('\n', " \n ");
        for figure in answer.split("**").skip(1).step_by(2) {
            assert!(output.contains(&format!(" {figure} ")), "{figure} of {arguments}: {output}");
        }
    }
}
