//! iproute2's `rdma` shows the objects of every process.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use spec_tests::harness::{AS_NOBODY, Guest, Lab};

/// Makes an object of each kind, stops the traffic, and writes what `rdma` says to `$1-QUERY.json`.
const SCENE: &str = r#"
eventually() { until eval "$1"; do sleep 0.1; done; }
ibv_srq_pingpong -g 1 -q 2 >/dev/null & pids=$!
ibv_ud_pingpong -g 1 -p 18516 >/dev/null & pids="$pids $!"
eventually '[ $(ss -Hltn "sport >= :18515" | wc -l) -ge 2 ]'
rping -s -p 7008 & pids="$pids $!"
ucmatose -b $2 -p 7007 -C 1 >/dev/null & pids="$pids $!"
eventually '[ $(rdma resource show cm_id | grep -c LISTEN) = 2 ]'
rping -s -a $2 -p 7009 & pids="$pids $!"
eventually '[ $(rdma resource show cm_id | grep -c LISTEN) = 3 ]'
rping -c -a $2 -p 7009 & pids="$pids $!"
eventually '[ $(rdma resource show qp | grep -c "RC state RTS") = 2 ]'
for query in dev link resource statistic; do rdma -j -d $query >$1-$query.json; done
for kind in qp cq mr pd cm_id ctx srq; do rdma -j -d resource show $kind >$1-$kind.json; done
eval "$3"
kill -KILL $pids
"#;

fn rows(lab: &Lab, name: &str) -> Vec<Value> {
    lab.json(&format!("{name}.json")).as_array().expect("a list").clone()
}

/// The values of some keys in each row, in any order.
fn columns(rows: &[Value], keys: &[&str]) -> Vec<String> {
    let mut values: Vec<_> = rows
        .iter()
        .map(|row| keys.iter().map(|&key| row[key].clone()).collect::<Value>().to_string())
        .collect();
    values.sort();
    values
}

#[test]
fn each_list_agrees_with_status() {
    let lab = Lab::new().quiet();
    lab.install("scene", SCENE.as_bytes());
    lab.script("sh scene ours $RDMA_EMU_ADDR 'rdma-emu status --json >status.json; rdma resource show cm_id; rdma resource show srq'")
        .prints("link emu0/- cm-idn")
        .prints("comm rping src-addr 0.0.0.0:7008")
        .prints("type BASIC lqpn");
    let status = lab.json("status.json");
    let (device, summary) = (&status["devices"]["emu0"], &rows(&lab, "ours-resource")[0]);
    for (kind, theirs, list, ours) in [
        (
            "qp",
            &["lqpn", "type", "state", "pdn", "pid"][..],
            &device["qps"],
            &["qpn", "service", "state", "pdn", "pid"][..],
        ),
        ("cq", &["cqn", "cqe", "ctxn", "pid"], &device["cqs"], &["cqn", "cqe", "ctxn", "pid"]),
        ("mr", &["mrn", "mrlen", "pdn", "pid"], &device["mrs"], &["mrn", "length", "pdn", "pid"]),
        ("pd", &["pdn", "ctxn", "pid"], &device["pds"], &["pdn", "ctxn", "pid"]),
        ("ctx", &["ctxn", "pid"], &device["contexts"], &["ctxn", "pid"]),
        ("srq", &["srqn", "pdn", "pid"], &device["srqs"], &["srqn", "pdn", "pid"]),
        (
            "cm_id",
            &["cm-idn", "lqpn", "src-addr", "pid"],
            &status["cm_ids"],
            &["id", "qpn", "local", "pid"],
        ),
    ] {
        let shown = rows(&lab, &format!("ours-{kind}"));
        assert!(!shown.is_empty() && summary[kind] == shown.len(), "{kind}: {summary}");
        assert_eq!(columns(&shown, theirs), columns(list.as_array().unwrap(), ours), "{kind}");
    }
    let pingpong = rows(&lab, "ours-pd").into_iter().find(|pd| pd["comm"] == "ibv_srq_pingpon");
    assert_eq!(pingpong.unwrap()["users"], 4, "two QPs, an SRQ and a region");
}

#[test]
fn statistics_agree_with_status_and_with_what_was_done() {
    let lab = Lab::new().with_c_program("mistakes").quiet();
    lab.script(
        "ibv_rc_pingpong -g 0 -n 10 -s 8 & listening 18515; ibv_rc_pingpong -g 0 -n 10 -s 8 localhost; wait
         mistakes no_receive peer_left_in_init; rdma -j statistic show link emu0/1 >shown.json; rdma-emu status --json >status.json",
    );
    let (shown, status) = (rows(&lab, "shown").remove(0), lab.json("status.json"));
    let port = &status["devices"]["emu0"]["ports"]["1"];
    for (name, value) in shown
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| !["ifname", "port"].contains(&name.as_str()))
    {
        assert!([&port["hw_counters"][name], &port["counters"][name]].contains(&value), "{name}");
    }
    let counted = [
        "rdma_sends",
        "rdma_recvs",
        "send_rnr_err",
        "rcvd_rnr_err",
        "retry_rnr_exceeded_err",
        "retry_exceeded_err",
    ];
    assert_eq!(
        counted.map(|name| shown[name].clone()),
        [20, 20, 1, 1, 1, 1].map(|count| json!(count))
    );
}

#[test]
fn a_list_that_is_longer_than_a_socket_buffer_is_whole() {
    let script = "ib_write_bw -q 5000 -s 8 -t 1 >/dev/null 2>&1 & listening 18515
        ib_write_bw -q 5000 -s 8 -t 1 -D 80 localhost >/dev/null 2>&1 & eventually 'rdma resource | grep -q \"qp 10000 \"'
        rdma resource show qp | wc -l; rdma resource show qp | head -1; kill -KILL $!";
    Lab::new().quiet().script(script).prints("10000 link emu0/");
}

mod soft_roce {
    use super::*;

    #[test]
    fn every_list_has_the_keys_that_linux_gives() {
        let lab = Lab::new().with_deadline(Duration::from_secs(400));
        lab.install("scene", SCENE.as_bytes());
        let (mut guest, lab) = Guest::boot(lab);
        guest.run(&format!(
            "cd /mnt && mkdir -m 777 lists && cd lists && {AS_NOBODY} sh ../scene linux 10.77.0.2"
        ));
        let lab = lab.with_run_flags("--profile rxe --addr 10.77.0.1").quiet();
        lab.script("cd lists; sh ../scene ours 10.77.0.1");
        for query in
            ["dev", "link", "resource", "statistic", "qp", "cq", "mr", "pd", "cm_id", "ctx", "srq"]
        {
            let keys = |side: &str| -> BTreeSet<Vec<String>> {
                // The kernel's own objects, for QP 1, have no counterpart here.
                let own = rows(&lab, &format!("lists/{side}-{query}"))
                    .into_iter()
                    .filter(|row| row["comm"] != "ib_core");
                own.map(|row| row.as_object().unwrap().keys().cloned().collect()).collect()
            };
            assert!(!keys("linux").is_empty());
            assert_eq!(keys("ours"), keys("linux"), "{query}");
        }
    }
}
