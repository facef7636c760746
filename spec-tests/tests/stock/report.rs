//! The HTML report in headless Chromium, and a capture of a million packets.

use std::fs;

use spec_tests::harness::{Lab, Output};

const MARKUP: &str = r#"<img src=x onerror="document.title='run'"></script>&amp;"#;

fn peak_kib(output: &Output) -> u64 {
    output.stdout.rsplit("peak KiB: ").next().unwrap().trim().parse().unwrap()
}

#[test]
fn memory_grows_with_neither_the_packets_nor_their_payload() {
    let lab = Lab::new().with_file("teach/flood.py");
    let flood = |arguments| lab.spawn_shell(&format!("flood.py {arguments}")).wait().success();
    let (small, heavy) = (flood("4 100000"), flood("4096 100000"));
    let long = flood("4 1000000").prints("1,000,000 RoCEv2 packets of 1 connection");
    let long = long
        .prints("1,000 sequence NAKs")
        .prints("2,000 packets sent again")
        .prints("progress drawn: True");
    let [small, heavy, long] = [&small, &heavy, &long].map(peak_kib);
    // The reader's buffer is 8 MB, and the heavy capture 400.
    assert!(heavy.max(long) < small + 12_000, "{small}, {heavy} and {long} KiB");
}

#[test]
fn the_report_works_in_chromium() {
    let lab = Lab::new().with_file("teach/report.py").with_file("teach/flood.py");
    let lab = lab.with_file("captures/soft-roce/rc-seq-nak-v4.pcap");
    fs::write(lab.path("markup"), MARKUP).unwrap();
    fs::write(
        lab.path("markup.toml"),
        format!("title = {MARKUP:?}\nstep = [{{ do = \"write\" }}]"),
    )
    .unwrap();
    let script = r#"set -e
        rdma-emu show rc-seq-nak-v4.pcap --html capture.html
        rdma-emu sim markup.toml --html markup.html
        editcap -a "1:$(cat markup)" rc-seq-nak-v4.pcap - | rdma-emu show - --html comment.html
        flood.py 4 1000000 --html large.html
        report.py"#;
    lab.spawn_shell(script).wait().success().prints("ok check_large");
    assert!(fs::metadata(lab.path("large.html")).unwrap().len() < 3 << 20);
}

#[test]
fn a_lessons_plots_zoom_together_and_its_arrows_slope() {
    let lab = Lab::new().with_file("teach/report.py").with_file("teach/lessons_report.py");
    let script = "set -e
        for name in victim-flow goodput-vs-loss lost-packet; do rdma-emu learn $name --html $name.html; done
        lessons_report.py";
    lab.spawn_shell(script).wait().success().prints("ok check_looks");
}

#[test]
fn tshark_and_show_find_the_pauses_and_marks_that_the_queues_count() {
    let lab = Lab::new();
    let script = "set -e
        rdma-emu sim pfc --set ecn=true --set bytes=400kB --set expect= --pcap run.pcapng --json run.json >/dev/null
        count() { echo $1 $(tshark -r run.pcapng -Y \"$2\" | wc -l).; }
        count pauses 'macc.cbfc.pause_time.c0 > 0'; count marks 'ip.dsfield.ecn == 3'; count malformed _ws.malformed
        rdma-emu show run.pcapng";
    let output =
        lab.spawn_shell(script).wait().success().prints("malformed 0.").prints("s1 pauses h");
    let saved = lab.json("run.json");
    for key in ["pauses", "marks"] {
        let queues = saved["runs"][0]["queues"].as_array().unwrap().iter();
        let sum: u64 = queues.map(|queue| queue[key].as_u64().unwrap()).sum();
        assert!(
            sum > 0 && output.stdout.contains(&format!("{key} {sum}.")),
            "{sum} {key}: {output}"
        );
    }
}
