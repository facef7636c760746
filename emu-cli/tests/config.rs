//! Configuration files, and the commands that change a running host.

mod common;

use std::process::{Command, Output};

use common::{PROGRAM, clean_output, run_script};
use serde_json::{Value, json};

/// The manual's example, which is also a file of format 1 that every release must read.
fn example() -> &'static str {
    let page = include_str!("../../docs/configuration.md");
    page.split("```toml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap()
}

fn status_under(config: &str, flags: &[&str]) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("host.toml"), config).unwrap();
    let mut command = Command::new(PROGRAM);
    command.current_dir(&directory).args(["run", "--config", "host.toml"]).args(flags);
    command.args([PROGRAM, "status", "--json"]).output().unwrap()
}

/// What the configuration decides: all but the addresses, and what follows from them.
fn described(config: &str, flags: &[&str]) -> Value {
    let output = status_under(config, flags);
    let mut status: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    status["address"].take();
    for device in status["devices"].as_object_mut().unwrap().values_mut() {
        for port in device["ports"].as_object_mut().unwrap().values_mut() {
            (port["address"], port["gids"]) = Default::default();
        }
    }
    status
}

#[test]
fn the_manuals_example_gives_the_host_that_it_describes() {
    let status = described(example(), &[]);
    let devices = &status["devices"];
    assert_eq!((&status["seed"], &status["faults"]), (&json!(7), &json!(["drop=1%,device=emu0"])));
    assert_eq!(
        (&devices["emu0"]["profile"], &devices["emu1"]["profile"]),
        (&json!("mlx5"), &json!("infiniband"))
    );
    let port = |device: &str, port: &str, names: &[&str]| -> Value {
        names.iter().map(|name| devices[device]["ports"][port][name].clone()).collect()
    };
    assert_eq!(
        port("emu0", "1", &["width", "speed", "mtu", "pkeys"]),
        json!(["1X", "QDR", 1024, [0xffff, 0x8001]])
    );
    assert_eq!(port("emu0", "2", &["state", "rate_mbps"]), json!(["DOWN", 100_000]));
    assert_eq!(port("emu1", "1", &["state", "lid"]), json!(["ACTIVE", 42]));
}

#[test]
fn crlf_a_bom_and_letter_case_change_nothing() {
    let untidy = format!("\u{feff}{}", example().to_uppercase().replace('\n', "\r\n"));
    assert_eq!(described(&untidy, &[]), described(example(), &[]));
}

#[test]
fn flags_win_over_the_file_and_add_to_its_faults() {
    let status = described(
        example(),
        &["--profile", "RXE", "--seed", "9", "--devices", "3", "--fault", "ecn"],
    );
    let profiles =
        ["emu0", "emu1", "emu2"].map(|device| status["devices"][device]["profile"].clone());
    assert_eq!(
        json!([profiles, status["seed"], status["faults"]]),
        json!([["rxe", "infiniband", "rxe"], 9, ["drop=1%,device=emu0", "ecn"]])
    );
}

#[test]
fn a_mistake_gets_its_file_its_line_and_the_choices() {
    for (config, line, mention) in [
        ("\nprofile = 'mlx4'", 2, "the choices are default, ionic, mlx5, rxe, infiniband"),
        ("profil = 'rxe'", 1, "expected one of `format`, `profile`"),
        ("format = 2\nnew = 1", 1, "needs a newer release"),
        ("[device]", 1, "write [[device]]"),
        ("[[device]]\n[[device.port]]\nwidth = 4", 3, "1X, 2X"),
        ("seed = 1\nseed = 2", 2, "duplicate key"),
        ("[overrides]\r\n\r\nmax_sge = 0", 3, "from 1 to 256"),
        ("[overrides]\nmax_inline = 1", 2, "`max_inline_data`"),
        ("[overrides]\ngids = ['link-local']", 2, "\"address\" among them"),
        ("faults = [\n'drop',\n'dorp',\n]", 3, "drop, duplicate"),
        ("faults = [\n'drop,device=emu1']", 2, "the host has emu0"),
        ("[[device]]\n[[device.port]]\nwidth = '3x'", 3, "1X, 2X, 4X, 8X, 12X"),
        ("[[device]]\n[[device.port]]\nmtu = 1500", 3, "256, 512, 1024, 2048, 4096"),
        ("[[device]]\n[[device.port]]\nstate = 'off'", 3, "`up` or `down`"),
        ("[[device]]\n[[device.port]]\npkeys = [0x8000]", 3, "no P_Key is valid"),
        ("[[device]]\n[[device.port]]\n[[device.port]]\n[[device.port]]", 4, "at most 2 ports"),
        (
            "[[device]]\n[[device.port]]\nlid = 3\n[[device.port]]\nlid = 3",
            5,
            "an earlier port has this LID",
        ),
    ] {
        let output = status_under(config, &[]);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            said.starts_with(&format!("rdma-emu: host.toml:{line}: ")) && said.contains(mention),
            "{config}\n{said}"
        );
        assert_eq!((output.status.code(), said.lines().count()), (Some(2), 1));
    }
}

#[test]
fn a_wrong_change_to_a_running_host_names_the_choices() {
    for (change, mention) in [
        ("port emu1 down", "the choices are emu0:1"),
        ("port emu0 speed 100", "SDR, DDR"),
        ("fault drop,port=2", "the last port is 1"),
        ("fault remove drop", "no such fault rule"),
        ("fault stall,op=ack", "device, pipeline, time"),
    ] {
        let said =
            clean_output(&mut run_script(&format!("'{PROGRAM}' {change} 2>&1; echo code $?")));
        assert!(said.contains(mention) && said.ends_with("code 2\n"), "{said}");
    }
}
