//! Scenarios with many hosts: their format, their mistakes and their results.

use std::collections::BTreeSet;

use emu_teach::{Experiment, Lesson, Source, Telling};

use crate::{assert_has, column, read, results, run, words};

const STAR: &str = "topology = 'star'\nhosts = 4\n";
const FLOW: &str = "flow = [{ from = 'h1', to = 'h2' }]\n";

fn pairs(text: &str) -> Vec<String> {
    let results = results(text, &["bytes=1"]);
    let pair = |flow: &serde_json::Value| {
        format!("{}>{}", flow["from"].as_str().unwrap(), flow["to"].as_str().unwrap())
    };
    results["flows"].as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn patterns_stand_for_their_flows() {
    let flows = |keys: &str| pairs(&format!("{STAR}flow = [{{ {keys}, bytes = 1 }}]")).join(" ");
    assert_eq!(flows("pattern = 'incast'"), "h1>h4 h2>h4 h3>h4");
    assert_eq!(flows("pattern = 'Incast', to = 'H1'"), "h2>h1 h3>h1 h4>h1");
    assert_eq!(flows("pattern = 'permutation', shift = 2"), "h1>h3 h2>h4 h3>h1 h4>h2");
    assert_eq!(
        flows("pattern = 'all-to-all', from = 'h2..h4'"),
        "h2>h3 h2>h4 h3>h2 h3>h4 h4>h2 h4>h3"
    );
    let shuffles = (0..8).map(|seed| {
        pairs(&format!("seed = {seed}\n{STAR}flow = [{{ pattern = 'permutation', bytes = 1 }}]"))
    });
    let shuffles: BTreeSet<_> = shuffles.collect();
    assert!(shuffles.len() > 1);
    assert!(
        shuffles.iter().all(|pairs| pairs
            .iter()
            .map(|pair| &pair[3..])
            .collect::<BTreeSet<_>>()
            .len()
            == 4)
    );
}

#[test]
fn a_flow_keeps_to_the_path_that_its_label_picks() {
    let text = "topology = 'leaf-spine'\nhosts = 2\nspines = 4\nflow = [{ from = 'h1', to = 'h2', bytes = '50kB', flow_label = 1 }]";
    let spine = |label: u32| {
        let results = results(text, &[&format!("flow_label={label}")]);
        let uplinks = results["queues"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|queue| queue["from"] == "leaf1" && queue["to"] != "h1");
        let [only] = uplinks.collect::<Vec<_>>()[..] else { panic!("{results}") };
        only["to"].to_string()
    };
    assert_eq!((1..=24).map(spine).collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn under_dcqcn_a_late_flow_gains_an_even_share() {
    let text = "topology = 'star'\nhosts = 3\nmtu = 4096\nuntil = '30ms'\necn = true\necn_min = '20kB'\necn_max = '200kB'\nbuffer = '8MB'\n\
                dcqcn.additive_increase = '400Mbps'\n\
                flow = [{ pattern = 'incast', bytes = '1GB', stagger = '1ms' }]\n\
                expect = [{ measure = 'fairness', before = '1ms', at_most = 0.51 }, { measure = 'fairness', after = '20ms', at_least = 0.98 },\n\
                { measure = 'goodput', after = '20ms', at_least = '90Gbps' }, { measure = 'peak', after = '20ms', at_most = '300kB' }]";
    assert_has(
        &words(run(text, &[]).unwrap().story()),
        &["4 expectations met", "ended by `until`"],
    );
    assert!(!run(text, &["ecn=false"]).unwrap().passed());
}

#[test]
fn a_deadlock_is_named_and_a_long_pause_is_none() {
    let ring = Lesson::named("pfc-deadlock").unwrap().source();
    assert_has(&words(run(ring, &[]).unwrap().story()), &["s1 → s2 → s3 → s4 → s5 → s1"]);
    assert_eq!(results(ring, &["shift=3"])["deadlock"].as_array().unwrap().len(), 5);
    let slow = results(ring, &["shift=1"]);
    assert!(slow["deadlock"].is_null());
    let paused = results(Lesson::named("victim-flow").unwrap().source(), &[]);
    assert!(
        paused["deadlock"].is_null()
            && column(&paused, "queues", "pauses").iter().any(|&count| count > 100.0)
    );
}

#[test]
fn a_flow_may_be_longer_than_a_message() {
    let text = "mtu = 4096\nhost = ['a', 'b']\nlink = [['a', 'b']]\nflow = [{ from = 'a', to = 'b', bytes = '1.1GB' }]";
    assert_eq!(column(&results(text, &[]), "flows", "delivered_bytes"), [1.1e9]);
}

#[test]
fn a_failed_flow_and_a_missed_bound_are_told() {
    let text = format!(
        "{STAR}{FLOW}host = [{{ name = 'h1', faults = 'drop,psn=9' }}]\nexpect = [{{ measure = 'time', of = 1, at_most = '1s' }}]"
    );
    let run = run(&text, &[]).unwrap();
    assert!(!run.passed());
    assert_has(
        &words(run.story()),
        &[
            "Faults on h1: drop,psn=9",
            "retry-exceeded",
            "(s.toml, line 5): time of 1, at most 1 s",
            "Found: never",
        ],
    );
    assert_eq!(column(&results(&text, &[]), "flows", "delivered_bytes"), [9.0 * 1024.0]);
}

#[test]
fn flows_of_one_name_are_one_group_wherever_they_stand() {
    let flows =
        ["a", "b", "a"].map(|name| format!("{{ name = '{name}', from = 'h1', to = 'h2' }}"));
    let text = format!("{STAR}flow = [{}]\n", flows.join(", "));
    let experiment = |rest: &str| {
        Experiment::new(&Source::parse("s.toml", &format!("{text}{rest}"), &[]).unwrap(), None)
    };
    let swept = experiment("sweep = 'rate=10Gbps,40Gbps'").unwrap();
    let told = words(swept.run(Telling::default(), &|_| {}).unwrap().story());
    assert_eq!(told.matches("Goodput of a by rate").count(), 1, "{told}");
    let wrong = experiment("expect = [{ of = 'c', measure = 'resent', at_most = 0 }]");
    let refusal = wrong.err().unwrap().to_string();
    assert!(refusal.ends_with("one of a, b"), "{refusal}");
}

#[test]
fn a_sweep_has_a_row_for_each_value_and_its_texts_stay_text() {
    let source = Source::parse("s.toml", &format!("{STAR}{FLOW}"), &[]).unwrap();
    let sweep = |text: &str| {
        Experiment::new(&source, text.parse().ok())
            .unwrap()
            .run(Telling::default(), &|_| {})
            .unwrap()
    };
    let rates = sweep("rate = 10Gbps, 40Gbps");
    assert_has(
        &words(rates.story()),
        &["rate time goodput resent 10Gbps 8", "40Gbps 2", "Goodput by rate"],
    );
    let csv = String::from_utf8(rates.results().csv()).unwrap();
    assert!(
        csv.starts_with("value,kind,name,from,to,bytes,")
            && csv.contains("\n40Gbps,flow,1,h1,h2,1000000,1000000,0,success,"),
        "{csv}"
    );
    assert!(csv.contains("\n10Gbps,queue,,s1,h2,"), "{csv}");

    let markup = sweep("title==1+1,<img src=x>");
    assert!(String::from_utf8(markup.results().csv()).unwrap().contains("\n'=1+1,flow"));
    assert!(!markup.story().html().split("<script").next().unwrap().contains("<img"));
}

#[test]
fn a_mistake_gets_its_line_and_the_choices() {
    let cases = [
        ("rate = 100", "line 4: rate: \"100\" is not a rate: give bits a second, such as 100Gbps"),
        ("buffer = 'big'", "line 4: buffer: \"big\" is not a size"),
        ("pfc = 'on'", "line 4: pfc: \"on\" is not one of true, false"),
        ("pfc = true\nxon = '1MB'", "line 5: s1 has its xon above its xoff"),
        ("lose = '1%'", "line 4: \"lose\" means nothing here: the keys are"),
        ("loss = 2", "line 4: loss: \"2\" is not a share"),
        ("leaves = 2", "line 2: `leaves` and `spines` are for"),
        ("host = ['x']", "line 4: x has no link"),
        ("switch = ['h1']", "line 4: h1 is the name of an earlier node"),
        ("link = [['h1', 's9']]", "line 4: between: \"s9\" is not one of s1, h1, h2, h3, h4"),
        ("link = [['h1', 'h2']]", "h1 has 2 links, and a host has one"),
        ("link = [['s1', 's1']]", "line 4: a link cannot lead from a node to itself"),
        ("dcqcn.increase_period = '1ns'", "line 4: DCQCN's periods are at least 1 µs"),
        (
            "expect = [{ packet = 'nak' }]",
            "line 4: this needs `measure` (it has packet): one of time, goodput",
        ),
        (
            "expect = [{ measure = 'drops', of = 'h1 to h2', at_most = 0 }]",
            "no link joins h1 and h2",
        ),
        ("expect = [{ measure = 'drops' }]", "line 4: this needs `at_least` or `at_most`"),
        (
            "expect = [{ measure = 'drops', at_most = 0, when = '1%' }]",
            "line 4: `when` is for a value of the sweep",
        ),
    ];
    for (line, message) in cases {
        assert_has(&read(&format!("{STAR}{FLOW}{line}"), &[]).unwrap_err().to_string(), &[message]);
    }
    let changes = [
        ("topology=fat-tree", "a fat tree has 2, 16, 54"),
        ("topology=ring", "not one of star, dumbbell, leaf-spine, fat-tree"),
        ("to=s1", "\"s1\" is not one of the hosts h1, h2, h3, h4"),
        ("to=h1", "no flow from one host to another"),
    ];
    for (change, message) in changes {
        assert_has(&read(&format!("{STAR}{FLOW}"), &[change]).unwrap_err().to_string(), &[message]);
    }
    assert!(read(&format!("topology = 'STAR'\nhosts = '4'\nMTU = \"4096\"\n{FLOW}"), &[]).is_ok());
}

#[test]
fn the_manuals_examples_pass() {
    let examples = include_str!("../../../docs/datacentre.md").split("```toml\n").skip(1);
    let passed = examples.map(|rest| run(rest.split("```").next().unwrap(), &[]).unwrap().passed());
    assert_eq!(passed.collect::<Vec<_>>(), [true; 2]);
}

#[test]
fn a_window_is_measured_exactly_however_long_the_run() {
    let flows =
        "flow = [{ name = 'early', pattern = 'incast' }, { from = 'h1', to = 'h2', at = '1s' }]";
    let told = |bound: &str| {
        words(
            run(&format!("{STAR}buffer = '8MB'\n{flows}\nexpect = [{{ {bound} }}]"), &[])
                .unwrap()
                .story(),
        )
    };
    // Each of three packets that come in 88.48 ns has 1,086 bytes, and one leaves. The first come after 1.09 µs.
    assert_has(
        &told("measure = 'peak', after = '20us', before = '41us', at_most = 0"),
        &["Found: 98"],
    );
    assert_has(
        &told("measure = 'peak', after = '1ms', before = '2ms', at_least = 1"),
        &["Found: 0 B"],
    );
    assert_has(
        &told("measure = 'goodput', of = 'early', after = '10us', before = '110us', at_most = 0"),
        &["Found: 92.6 Gb/s"],
    );
    assert_has(
        &told("measure = 'peak', after = '5s', at_most = 0"),
        &["Found: the run ended at 1 s"],
    );
}

#[test]
fn an_expectation_for_one_value_follows_that_value_and_is_never_dropped_in_silence() {
    let text = format!(
        "{STAR}{FLOW}sweep = 'loss=0,1%'\nexpect = [{{ when = '1%', measure = 'resent', at_most = 0 }}]"
    );
    assert_has(&words(run(&text, &["loss=0.010"]).unwrap().story()), &["✗ Expected"]);
    let other = run(&text, &["loss=0"]).unwrap();
    assert!(!other.passed() && words(other.story()).contains("Not checked: 1 expectation"));
    let source =
        Source::parse("s.toml", &text.replace("when = '1%'", "when = 0"), &["loss=1%".into()])
            .unwrap();
    let seeds = Experiment::new(&source, "seed=0".parse().ok())
        .unwrap()
        .run(Telling::default(), &|_| {})
        .unwrap();
    assert!(!words(seeds.story()).contains("Expected"));
}

#[test]
fn a_flow_beside_a_deadlock_runs_to_its_end() {
    let ring = Lesson::named("pfc-deadlock").unwrap().source();
    let text = ring
        .replace("\"h5\"]\nswitch", "\"h5\", \"a\", \"b\"]\nswitch")
        .replace("link = [", "link = [['a', 's1'], ['b', 's1'],");
    let text = text
        .replace("flow = [{", "flow = [{ from = 'a', to = 'b', at = '3ms' }, { from = 'h1..h5',");
    let results = results(&text, &[]);
    assert!(
        results["deadlock"].is_array() && results["flows"][0]["status"] == "success",
        "{results}"
    );
}

#[test]
fn an_ack_timer_fires_while_its_qp_still_has_packets_to_send() {
    let text = format!(
        "{STAR}timeout = 2\nretry_cnt = 0\nfaults = 'drop'\nflow = [{{ from = 'h1', to = 'h2', bytes = '1GB' }}]"
    );
    let direct =
        "timeout = 2\nretry_cnt = 0\nfaults = 'drop'\nstep = [{ do = 'write', bytes = '1MB' }]";
    assert_has(&words(run(&text, &[]).unwrap().story()), &["retry-exceeded", " 18 µs "]);
    assert_has(&words(run(direct, &[]).unwrap().story()), &["17.63 ● the ACK timer fires"]);
}

#[test]
fn a_change_that_can_do_nothing_is_pointed_out() {
    let text = format!("{STAR}{FLOW}");
    assert_has(
        &words(run(&text, &["headroom=1kB"]).unwrap().story()),
        &["`headroom` has no effect here: it needs pfc=true"],
    );
    assert!(
        !words(run(&text, &["headroom=1kB", "pfc=true"]).unwrap().story()).contains("no effect")
    );
    assert_eq!(column(&results(&text, &["priority=3"]), "queues", "priority"), [3.0; 4]);
    let unreliable = results("service = 'uc'\nfaults = 'drop'\nstep = [{ do = 'write' }]", &[]);
    assert!(unreliable["flows"][0]["goodput_bps"].is_null());
}
