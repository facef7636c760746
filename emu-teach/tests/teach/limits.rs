//! A scenario can have each figure of `docs/limits.md`, and one more is refused by name.

use emu_teach::{Scenario, parse_duration};

use crate::assert_has;
use crate::manual::{figure, most};

const WRITE: &str = "step = [{ do = \"write\" }]\n";

#[track_caller]
fn reach(name: &str, message: &str, text: impl Fn(usize) -> String) {
    let parse = |amount| Scenario::parse("s.toml", &text(amount), &[]);
    parse(most(name)).unwrap();
    let error = parse(most(name) + 1).unwrap_err().to_string();
    let said = |figure: &str| error.contains(&message.replace('#', figure));
    if !said(figure(name)) {
        assert_has(&error, &[&message.replace('#', &most(name).to_string())]);
    }
}

#[test]
fn a_scenario_is_read_up_to_each_limit() {
    let list =
        |key: &str, item: &str, count| format!("{key} = [{}]\n", vec![item; count].join(","));
    let step = |keys: String| format!("step = [{{ do = \"write\", {keys} }}]");
    reach("Scenario file", "at most #", |n| WRITE.to_owned() + &"#".repeat(n - WRITE.len()));
    reach("Pairs of QPs", "qp: the limit is # ", |n| list("qp", "{}", n) + WRITE);
    reach("Characters in a pair's name", "1 to # letters", |n| {
        format!("qp = [{{ name = \"{}\" }}]\n{WRITE}", "a".repeat(n))
    });
    reach("Steps", "step: the limit is # ", |n| list("step", "{ do = \"write\" }", n));
    reach("Expectations", "expect: the limit is # ", |n| {
        list("expect", "{ state = \"rts\" }", n) + WRITE
    });
    reach("Work requests in all steps", "work requests, and the limit is #", |n| {
        format!("step = [{{ do = \"write\" }}, {{ do = \"write\", count = {} }}]", n - 1)
    });
    reach("Packets that those need", "packets, and the limit is #", |n| {
        "mtu = 256\n".to_owned() + &step(format!("bytes = {}", n * 256))
    });
    reach("A scenario's message or region", " to #", |n| step(format!("bytes = {n}")));
    reach("A scenario's message or region", " to #", |n| format!("memory = {n}\n{WRITE}"));
    for key in ["max_rd_atomic", "max_dest_rd_atomic"] {
        let name = "A scenario's `max_rd_atomic` and `max_dest_rd_atomic`";
        reach(name, " to #", |n| format!("{key} = {n}\n{WRITE}"));
    }
    reach("Seconds in a scenario's time", "limit of # s", |n| format!("until = \"{n}s\"\n{WRITE}"));
}

#[test]
fn a_time_is_read_up_to_its_limit() {
    let name = "Seconds in a flag of `serve` or `show`";
    assert_eq!(parse_duration(&format!("{}s", most(name))).unwrap().as_secs() as usize, most(name));
    let error = parse_duration(&format!("{}s", most(name) + 1)).unwrap_err();
    assert_has(&error, &[&format!("over the limit of {} s", figure(name))]);
}
