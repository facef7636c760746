//! A scenario can have each figure of `docs/limits.md`, and one more is refused by name.

use emu_teach::parse_duration;

use crate::manual::{figure, most};
use crate::{assert_has, read};

const WRITE: &str = "step = [{ do = \"write\" }]\n";

#[track_caller]
fn reach(name: &str, message: &str, text: impl Fn(usize) -> String) {
    let parse = |amount| read(&text(amount), &[]);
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
    reach("Characters in a name", "1 to # letters", |n| {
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
fn a_network_is_read_up_to_each_limit() {
    let flow = "flow = [{ from = 'h1', to = 'h2' }]\n";
    let star = |hosts: usize, rest: &str| format!("topology = 'star'\nhosts = {hosts}\n{rest}");
    let tiers = |leaves: usize, spines: usize| {
        format!(
            "topology = 'leaf-spine'\nhosts = {}\nleaves = {leaves}\nspines = {spines}\n{flow}",
            leaves.max(2)
        )
    };
    reach("Hosts in a topology", "hosts, and the limit is #", |n| star(n, flow));
    reach("Switches in a topology", "switches, and the limit is #", |n| tiers(1, n - 1));
    reach("Links in a topology", "links, and the limit is #", |n| {
        tiers(64, 63) + if n > 64 * 64 { "switch = ['x']\nlink = [['x', 'leaf1']]" } else { "" }
    });
    reach("A link's Gb/s", "to # Gb/s", |n| star(2, &format!("rate = '{n}Gbps'\n{flow}")));
    reach("Bytes in a buffer or threshold", " to #", |n| star(2, &format!("buffer = {n}\n{flow}")));
    reach("Entries in `flow`", "flow: the limit is #", |n| {
        star(2, &format!("flow = [{}]", "{ from = 'h1', to = 'h2' },".repeat(n)))
    });
    reach("Flows that those stand for", "flows, and the limit is #", |n| {
        let rest = format!("{{ from = 'h1..h{}', to = 'h130' }}", n - 128 * 127);
        star(130, &format!("flow = [{{ pattern = 'all-to-all', from = 'h1..h128' }}, {rest}]"))
    });
    reach("Packets that the flows need", "packets, and the limit is #", |n| {
        star(2, &format!("flow = [{{ from = 'h1', to = 'h2', bytes = {} }}]", n * 1024))
    });
    reach("Values in a sweep", "values, and the limit is #", |n| {
        format!("sweep = 'seed=1{}'\n{WRITE}", ",1".repeat(n - 1))
    });
}

#[test]
fn a_networks_capture_ends_at_its_limit() {
    let mut telling = emu_teach::Telling::default();
    telling.capturing = true;
    let text = "topology = 'star'\nhosts = 2\nmtu = 256\nflow = [{ from = 'h1', to = 'h2', bytes = '15MB' }]";
    let run = read(text, &[]).unwrap().run(telling, &|_| {}).unwrap();
    assert_has(
        &crate::words(run.story()),
        &[&format!("has the first {} frames", figure("Frames in a network's capture"))],
    );
}

#[test]
fn a_network_that_holds_too_many_packets_is_ended() {
    let text = "topology = 'star'\nhosts = 2\nmtu = 256\ndelay = '1s'\ntimeout = 0\nflow = [{ from = 'h1', to = 'h2', bytes = '10GB' }]";
    let told = crate::words(crate::run(text, &[]).unwrap().story());
    assert_has(
        &told,
        &[&format!("the limit of {} packets on links", figure("Packets on links and in queues"))],
    );
}

#[test]
fn a_time_is_read_up_to_its_limit() {
    let name = "Seconds in a flag of `serve` or `show`";
    assert_eq!(parse_duration(&format!("{}s", most(name))).unwrap().as_secs() as usize, most(name));
    let error = parse_duration(&format!("{}s", most(name) + 1)).unwrap_err();
    assert_has(&error, &[&format!("over the limit of {} s", figure(name))]);
}
