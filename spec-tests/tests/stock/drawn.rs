//! `rdma-emu run --html`: a program of one's own, drawn like a lesson.

use std::fs;

use spec_tests::harness::{Hosts, Lab};
use spec_tests::manual::{figure, most};

const CLEAN: &str = "No request failed, and no packet was lost or sent again.";

fn lab() -> Lab {
    Lab::new().with_run_flags("--html run.html")
}

struct Page(String);

/// The text between each `start` and the next `end`, without its tags.
fn texts(html: &str, start: &str, end: &str) -> Vec<String> {
    let plain = |html: &str| -> String {
        html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text)).collect()
    };
    html.split(start).skip(1).map(|rest| plain(rest.split(end).next().unwrap())).collect()
}

impl Page {
    fn of(lab: &Lab) -> Self {
        Self(fs::read_to_string(lab.path("run.html")).unwrap())
    }

    fn summary(&self) -> String {
        texts(&self.0, "<p class=\"remark", "</p>").join("\n")
    }

    /// Left and right of each diagram.
    fn lanes(&self) -> Vec<String> {
        texts(&self.0, "<b>", "</b>")
    }

    /// Each starts with the name of its lane.
    fn rows(&self) -> Vec<String> {
        let rows = self.0.lines().map(|line| line.split("<div class=\"headers\">").next().unwrap());
        rows.flat_map(|row| texts(row, "<div class=\"lane\">", "</li>")).collect()
    }

    #[track_caller]
    fn says(&self, parts: &[&str]) {
        parts
            .iter()
            .for_each(|part| assert!(self.summary().contains(part), "{part}: {}", self.summary()));
    }

    /// Asserts that a lane has rows which start with these words, in this order.
    #[track_caller]
    fn tells(&self, lane: &str, steps: &[&str]) {
        let rows = self.rows();
        let mut own = rows.iter().filter_map(|row| row.strip_prefix(lane)?.strip_prefix(' '));
        for step in steps {
            assert!(own.any(|row| row.starts_with(step)), "no {step:?} for {lane} in {rows:#?}");
        }
    }
}

#[test]
fn each_process_has_a_lane_with_its_posts_states_timers_and_packets() {
    let lab = lab();
    lab.pair(Hosts::One, "ibv_rc_pingpong -g 0 -n 2 -s 64");
    let page = Page::of(&lab);
    page.says(&["2 QPs of 2 processes", "8 completions and 8 packets", "exit status 0", CLEAN]);
    let [client, server] = &page.lanes()[..] else { panic!("{:?}", page.lanes()) };
    assert!(
        client.starts_with("ibv_rc_pingpong (pid ")
            && client.split(')').next() != server.split(')').next()
    );
    let start = [
        "creates the RC QP",
        "QP RESET → INIT",
        "posts receive #1, 500 times",
        "QP INIT → RTR",
        "QP RTR → RTS",
    ];
    let sending = [
        "posts SEND #2, 64 bytes",
        "sends SEND Only",
        "the ACK timer starts: 67.11 ms",
        "SEND #2 completes",
    ];
    page.tells(client, &[&start[..], &sending, &["destroys the QP"]].concat());
    page.tells(server, &[&start[..], &["receive #1 completes with 64 bytes"], &sending].concat());
}

#[test]
fn a_loss_is_explained_under_the_frame_numbers_of_the_capture() {
    let lab = lab();
    let flags = "--pcap run.pcapng --fault drop,op=send,nth=1";
    lab.pair_with(Hosts::One, flags, "ibv_rc_pingpong -g 0 -n 2 -s 64");
    let page = Page::of(&lab);
    page.says(&["lost or damaged by a fault rule", "ACK timeout", "sent again"]);
    page.tells(
        &page.lanes()[0],
        &[
            "sends SEND Only",
            "the ACK timer fires: goes back to PSN",
            "sends SEND Only",
            "SEND #2 completes",
        ],
    );
    let tshark = "tshark -r run.pcapng -T fields -e frame.number -e infiniband.bth.psn";
    let ours = page.0.lines().filter(|line| line.starts_with("<li class=\"packet")).map(|line| {
        format!("{}\t{}\n", texts(line, "<small>#", "<")[0], texts(line, "<dt>PSN<dd>", " ")[0])
    });
    assert_eq!(ours.collect::<String>(), lab.spawn_shell(tshark).wait().success().stdout);
}

#[test]
fn several_qps_an_srq_and_datagrams_each_get_their_diagram() {
    let lab = lab();
    lab.pair(Hosts::One, "ibv_srq_pingpong -g 0 -q 3 -n 6 -r 4 -s 64");
    let page = Page::of(&lab);
    page.says(&["6 QPs of 2 processes"]);
    assert_eq!(page.lanes().len(), 6);
    for lane in page.lanes() {
        page.tells(
            &lane,
            &[
                "creates the RC QP, on an SRQ",
                "posts receive #1, 4 times, with room for 64 bytes each, to its SRQ",
                "sends SEND Only",
            ],
        );
    }
    lab.pair(Hosts::One, "ibv_ud_pingpong -g 0 -n 2 -s 64");
    let page = Page::of(&lab);
    assert_eq!(page.lanes().len(), 2);
    for lane in page.lanes() {
        page.tells(&lane, &["creates the UD QP", "posts SEND #2", "sends SEND Only"]);
    }
}

#[test]
fn a_cluster_names_its_nodes_and_draws_the_connection_manager() {
    let lab = Lab::new();
    let script = "rdma-emu on node2 -- rping -s -C 1 & eventually 'rping -c -C 1 -a node2'; wait";
    lab.spawn_cluster("--nodes 2 --html run.html", script).wait().success();
    let page = Page::of(&lab);
    let lanes = page.lanes();
    let connected = lanes.chunks(2).find(|ends| ends[1].starts_with("node2: rping (pid "));
    let Some([client, server]) = connected else { panic!("{lanes:?}") };
    assert!(client.starts_with("node1: rping (pid "), "{lanes:?}");
    page.tells(client, &["sends CM REQ", "sends CM RTU", "posts SEND", "sends READ Response"]);
    page.tells(server, &["sends CM REP", "posts READ", "sends READ Request", "READ #"]);
}

#[test]
fn a_killed_process_is_drawn_up_to_its_end_and_its_peer_fails() {
    let lab = lab();
    let script = "ib_write_bw -D 600 -s 64 -u 8 & server=$!
        listening 18515
        ib_write_bw -D 600 -s 64 -u 8 127.0.0.1 & client=$!
        eventually 'grep -q \"clean packets\" run.html'
        kill -9 $server
        fails \"wait $client\"";
    lab.spawn_script(script).wait().success();
    let page = Page::of(&lab);
    let lanes = page.lanes();
    page.says(&["1 request that failed", "retries exceeded", "whose process ended"]);
    page.tells(&lanes[1], &["sends ACK", "the process ends"]);
    page.tells(&lanes[0], &["the ACK timer fires", "has sent ", "QP RTS → ERR", "flushes "]);
}

#[test]
fn neither_memory_nor_the_page_grows_with_the_run() {
    let lab = lab();
    let peak = |count: u32| {
        let bw = format!("ib_write_bw -s 64 -n {count}");
        let script =
            format!("{bw} & listening 18515; {bw} 127.0.0.1; wait; grep VmHWM /proc/$PPID/status");
        let output = lab.spawn_script(&script).wait().success().stdout;
        assert!(Page::of(&lab).0.len() < 2 << 20);
        output.split_whitespace().nth_back(1).unwrap().parse::<u64>().unwrap()
    };
    let (short, long) = (peak(100_000), peak(1_000_000));
    Page::of(&lab).says(&["1,000,000 posts"]);
    // Two rounds of records may be held. The long run's would take over 400 MB.
    assert!(long < short + 64_000, "{short} and {long} KiB");
}

#[test]
fn qps_and_diagrams_beyond_the_limits_are_counted() {
    let (lab, qps, drawn) = (lab(), most("QPs on a run's page"), most("Diagrams on a run's page"));
    lab.pair(Hosts::One, &format!("ibv_srq_pingpong -g 0 -q {} -n 600 -r 600 -s 64", drawn + 1));
    assert_eq!(Page::of(&lab).lanes().len(), 2 * drawn);
    Page::of(&lab).says(&["Not drawn: 1 more diagram."]);
    lab.pair(Hosts::One, &format!("ib_write_bw -s 64 -n 5 -q {}", qps / 2 + 1));
    Page::of(&lab).says(&[&format!(
        "Not followed: 2 QPs after the first {}.",
        figure("QPs on a run's page")
    )]);
}

#[test]
fn a_programs_name_stays_text() {
    let lab = lab();
    let script = "cp $(command -v ibv_rc_pingpong) './<img src=x>'; ibv_rc_pingpong -g 0 -n 1 & listening 18515
        './<img src=x>' -g 0 -n 1 127.0.0.1; wait";
    lab.script(script);
    let page = Page::of(&lab);
    assert!(
        page.lanes()[0].starts_with("&lt;img src=x&gt; (pid ") && !page.0.contains("<img"),
        "{:?}",
        page.lanes()
    );
}

#[test]
fn a_page_that_cannot_be_made_is_refused_before_the_command_runs() {
    let lab = Lab::new();
    let cases = [
        ("--html missing/run.html", "cannot write the page to missing/run.html"),
        ("--html same --pcap same", "--pcap and --html name the same file"),
        ("--html run.html --join 127.0.0.2", "cannot be used with"),
    ];
    for (flags, why) in cases {
        let output =
            lab.spawn_shell(&format!("! rdma-emu run {flags} -- touch ran")).wait().success();
        assert!(output.stderr.contains(why) && !lab.path("ran").exists(), "{}", output.stderr);
    }
    lab.spawn_shell("rdma-emu run --html run.html -- false").wait().exits(1);
    Page::of(&lab)
        .says(&["No QP was made, and no packet was sent. The run ended with exit status 1."]);
}
