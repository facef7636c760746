//! `rdma-emu show`, held against tshark's reading and editcap's conversions.

use spec_tests::harness::Lab;

const CLEAN: &[&str] = &["✓ No gap, resend, NAK or congestion, and no bad ICRC."];

/// Each of Soft-RoCE's captures, what its README says of it, and the summary.
const STORIES: [(&str, &str, &[&str]); 17] = [
    (
        "cm-reject-v4",
        "Connection manager: 2 packets",
        &["✗ 1 refusal by the connection manager, in frame 2: nothing listens"],
    ),
    ("cm-rping-v4", "17 RoCEv2 packets of 1 connection", CLEAN),
    ("cm-rping-v6", "17 RoCEv2 packets of 1 connection", CLEAN),
    ("cm-sidr-udaddy-v4", "UD: 2 packets", CLEAN),
    (
        "rc-access-nak-v4",
        "RC: 2 packets",
        &["✗ 1 NAK that ended a connection, in frame 2: PSN 256 is refused: its rkey"],
    ),
    ("rc-atomics-v4", "RC: 4 packets", CLEAN),
    ("rc-read-multi-v4", "RC: 5 packets, 3,501 bytes", CLEAN),
    ("rc-read-multi-v6", "RC: 5 packets, 3,501 bytes", CLEAN),
    (
        "rc-rnr-nak-v4",
        "the RNR NAK asked for 122.9 ms",
        &["! 3 RNR NAKs. The first is in frame 2", "! 3 packets sent again"],
    ),
    ("rc-send-multi-v4", "RC: 5 packets, 3,501 bytes", CLEAN),
    ("rc-send-multi-v6", "RC: 5 packets, 3,501 bytes", CLEAN),
    (
        "rc-seq-nak-v4",
        "goes back to PSN 257, as the NAK asks",
        &["! 1 sequence NAK, in frame 5: PSN 257", "! 3 packets sent again"],
    ),
    ("rc-write-imm-v4", "RC: 4 packets, 2,500 bytes", CLEAN),
    ("uc-send-multi-v4", "UC: 3 packets, 2,500 bytes", CLEAN),
    ("uc-write-imm-v4", "UC: 3 packets, 2,500 bytes", CLEAN),
    ("ud-send-v4", "UD: 1 packet, 61 bytes", CLEAN),
    ("ud-send-v6", "UD: 1 packet, 61 bytes", CLEAN),
];

fn lab() -> Lab {
    STORIES.iter().fold(Lab::new(), |lab, (name, ..)| {
        lab.with_file(&format!("captures/soft-roce/{name}.pcap"))
    })
}

fn output(lab: &Lab, script: &str) -> String {
    lab.spawn_shell(script).wait().success().stdout
}

/// The story of what `command` writes.
fn show(lab: &Lab, command: &str) -> String {
    output(lab, &format!("{command} | rdma-emu show - --all"))
}

/// The lines of the summary that are a verdict or start a trouble.
fn summary(story: &str) -> Vec<&str> {
    story.lines().filter(|line| line.starts_with(['✓', '✗', '!'])).collect()
}

/// A packet as it is drawn.
#[derive(Debug, PartialEq)]
struct Arrow {
    frame: usize,
    /// The address that it leaves.
    from: String,
    /// The address and the QP that it points to.
    to: String,
    label: String,
}

fn arrows(story: &str) -> Vec<Arrow> {
    let (mut arrows, mut ends) = (Vec::new(), Vec::new());
    for line in story.lines() {
        if let Some(heading) = line.trim_start().strip_prefix("frame ") {
            let (_unit, names) = heading.trim().split_once(' ').unwrap();
            ends = names.split("  ").map(str::trim).filter(|name| !name.is_empty()).collect();
        } else if line.contains("── ") {
            let from = usize::from(!line.contains('├'));
            arrows.push(Arrow {
                frame: line.split_whitespace().next().unwrap().parse().unwrap(),
                from: ends[from].split(' ').next().unwrap().into(),
                to: ends[1 - from].into(),
                label: format!(
                    "{}  ",
                    line.split_once("─ ").unwrap().1.split(" ─").next().unwrap()
                ),
            });
        }
    }
    arrows.sort_by_key(|arrow| arrow.frame);
    arrows
}

const FIELDS: &str = "-T fields -E occurrence=f -e ip.src -e ipv6.src -e ip.dst -e ipv6.dst \
    -e _ws.col.Info \
    -e infiniband.bth.destqp -e infiniband.bth.psn -e infiniband.aeth.syndrome";

/// Our name for the packet that tshark sums up as `info`, in lower case.
fn name(info: &str, syndrome: &str) -> String {
    let messages = [
        ("ConnectRequest", "REQ"),
        ("ConnectReply", "REP"),
        ("ConnectReject", "REJ"),
        ("ReadyToUse", "RTU"),
        ("DisconnectRequest", "DREQ"),
        ("DisconnectReply", "DREP"),
        ("ServiceIDResReq", "SIDR_REQ"),
        ("ServiceIDResReqResp", "SIDR_REP"),
    ];
    let words = [
        ("RDMA ", ""),
        (" Immediate", "+Imm"),
        (" with", ""),
        ("Acknowledge", "ACK"),
        ("CmpSwap", "Compare Swap"),
        ("FetchAdd", "Fetch Add"),
    ];
    let name = match (info.strip_prefix("CM: "), syndrome.parse().unwrap_or(0)) {
        (Some(message), _) => {
            format!(
                "CM {}",
                messages.iter().find(|(theirs, _)| *theirs == message.trim()).expect(info).1
            )
        }
        (_, 0x20..0x40) => "RNR NAK".into(),
        (_, 0x60) => "NAK Sequence".into(),
        (_, 0x62) => "NAK Remote Access".into(),
        _ => {
            let opcode = info[3..].split("QP=").next().unwrap().trim();
            words.iter().fold(opcode.to_owned(), |name, (theirs, ours)| name.replace(theirs, ours))
        }
    };
    name.to_lowercase()
}

#[track_caller]
fn assert_agrees(arrows: &[Arrow], tshark: &str) {
    assert_eq!(arrows.len(), tshark.lines().count());
    for (arrow, line) in arrows.iter().zip(tshark.lines()) {
        let [from4, from6, to4, to6, info, qpn, psn, syndrome] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let (from, to) = (from4.max(from6), to4.max(to6));
        let qpn = u32::from_str_radix(qpn.trim_start_matches("0x"), 16).unwrap();
        let (ours, rest) = arrow.label.split_once("  ").unwrap();
        assert_eq!((&*arrow.from, ours.to_lowercase()), (from, name(info, syndrome)), "{line}");
        assert_eq!(arrow.to.split(' ').next(), Some(to), "{line}");
        if qpn != 1 {
            assert_eq!(arrow.to, format!("{to} QP {qpn:#x}"), "{line}");
            assert!(rest.starts_with(&format!("PSN {psn} ")), "{arrow:?} against {line}");
        }
    }
}

#[test]
fn each_of_soft_roces_captures_has_its_true_story_and_tshark_agrees() {
    let (lab, mut drawn) = (lab(), Vec::new());
    for (name, fact, verdicts) in STORIES {
        let story = show(&lab, &format!("cat {name}.pcap"));
        let words: Vec<_> = story.split_whitespace().filter(|word| *word != "│").collect();
        assert!(words.join(" ").contains(fact), "{story}");
        assert_eq!(summary(&story).len(), verdicts.len(), "{story}");
        assert!(
            summary(&story).iter().zip(verdicts).all(|(line, start)| line.starts_with(start)),
            "{story}"
        );
        drawn.extend(arrows(&story));
    }
    let files = STORIES.map(|(name, ..)| format!("{name}.pcap")).join(" ");
    assert_agrees(
        &drawn,
        &output(&lab, &format!("mergecap -a -w - {files} | tshark -r - {FIELDS}")),
    );
}

#[test]
fn editcaps_conversions_tell_the_same_story() {
    let lab = lab();
    for (name, ..) in STORIES {
        let story = show(&lab, &format!("cat {name}.pcap"));
        let conversions = [
            "-F pcapng",
            "-F nsecpcap | editcap -F pcapng - -",
            "-F nsecpcap | gzip",
            "-F pcap -L -C 14 -T rawip -t 86400",
        ];
        for conversion in conversions {
            let (flags, rest) =
                conversion.split_at(conversion.find('|').unwrap_or(conversion.len()));
            assert_eq!(
                show(&lab, &format!("editcap {flags} {name}.pcap - {rest}")),
                story,
                "{conversion}"
            );
        }
        if !name.starts_with("cm") {
            let cut = show(&lab, &format!("editcap -s 102 {name}.pcap -"));
            assert_eq!(
                (arrows(&cut), summary(&cut).len()),
                (arrows(&story), summary(&story).len()),
                "{cut}"
            );
        }
    }
}

#[test]
fn other_framings_tell_the_same_story() {
    let lab = lab().with_file("teach/reframe.py");
    let labels =
        |story: &str| arrows(story).into_iter().map(|arrow| arrow.label).collect::<Vec<_>>();
    for name in ["rc-seq-nak-v4", "cm-rping-v6"] {
        let story = show(&lab, &format!("reframe.py {name}.pcap && cat {name}.pcap"));
        for form in ["vlan", "qinq", "cooked", "cooked2", "big-endian", "big-endian-ng", "trailer"]
        {
            assert_eq!(show(&lab, &format!("cat {form}.capture")), story, "{form}");
        }
        for (form, remark) in [("mixed", "other traffic"), ("bridged", "another interface")] {
            let other = show(&lab, &format!("cat {form}.capture"));
            assert!(other.replace('\n', " ").contains(remark), "{other}");
            assert_eq!(
                (labels(&other), summary(&other).len()),
                (labels(&story), summary(&story).len()),
                "{other}"
            );
        }
    }
    for packer in ["cat", "gzip"] {
        let cut = show(&lab, &format!("{packer} <rc-seq-nak-v4.pcap | head -c -20"));
        assert!(cut.contains("the file is cut short") && cut.contains("1 sequence NAK"), "{cut}");
    }
}

#[test]
fn segmented_sends_on_loopback_are_cut_into_the_packets_that_were_sent() {
    let namespace = r#"unshare -Urn sh -c 'ip link set lo up && exec "$@"' sh"#;
    let lab = Lab::new().with_c_program("bytes").with_file("wire/capture.py");
    let lab = lab
        .with_launcher(&format!("{namespace} capture.py lo.pcap"))
        .with_run_flags("--link udp --stats run.json");
    lab.run("bytes wire_sample").prints("ok wire_sample");
    let story = show(&lab, "cat lo.pcap");
    assert!(story.replace('\n', " ").contains("segmented sends, captured whole"), "{story}");
    assert_eq!(arrows(&story).len() as u64, lab.counter("port_xmit_packets"), "{story}");
    assert_eq!(summary(&story), CLEAN, "{story}");
}

#[test]
fn tshark_reads_a_lossy_simulation_as_show_does() {
    let lab = Lab::new();
    let changes = "--set faults=drop=15% --set bytes=5000 --set seed=2";
    output(&lab, &format!("rdma-emu learn send-write-read {changes} --pcap run.pcapng"));
    let story = show(&lab, "cat run.pcapng");
    assert!(story.contains("sent again"), "{story}");
    assert_agrees(&arrows(&story), &output(&lab, &format!("tshark -r run.pcapng {FIELDS}")));
}

/// A lab in which each capture has been written again in every form of `mirror.py`.
fn mirrored() -> Lab {
    let lab = lab().with_file("teach/mirror.py");
    output(&lab, "mirror.py *.pcap");
    lab
}

/// tshark's reading of the innermost transport headers in one form of every capture.
fn transport_headers(lab: &Lab, form: &str) -> String {
    let files = STORIES.map(|(name, ..)| format!("{name}.pcap{form}")).join(" ");
    let fields = "-e infiniband.bth.opcode -e infiniband.bth.destqp -e infiniband.bth.psn";
    output(lab, &format!("mergecap -F pcap -a -w - {files} | tshark -r - -T fields {fields}"))
}

#[test]
fn each_capture_tells_the_same_story_inside_a_tunnel() {
    let tunnels = [
        ("erspan1", "ERSPAN type I"),
        ("erspan2", "ERSPAN type II"),
        ("erspan3", "ERSPAN type III"),
        ("erspan3-platform", "ERSPAN type III"),
        ("gre", "GRE"),
        ("gretap", "GRE"),
        ("vxlan", "VXLAN"),
        ("nested", "ERSPAN type II"),
    ];
    let lab = mirrored();
    for (name, ..) in STORIES {
        let story = show(&lab, &format!("cat {name}.pcap"));
        let frames = match arrows(&story).len() {
            1 => "1 frame".into(),
            count => format!("{count} frames"),
        };
        for (form, tunnel) in tunnels {
            let wrapped = show(&lab, &format!("cat {name}.pcap.{form}"));
            let remark = format!("Unwrapped: {frames} of {tunnel}.\n\n");
            assert!(wrapped.contains(&remark), "{wrapped}");
            assert_eq!(wrapped.replace(&remark, ""), story, "{name} in {form}");
        }
    }
    let plain = transport_headers(&lab, "");
    for (form, _) in tunnels {
        assert_eq!(transport_headers(&lab, &format!(".{form}")), plain, "{form}");
    }
}

#[test]
fn each_capture_tells_the_same_story_with_its_source_port_rewritten() {
    let lab = mirrored();
    for (name, _, verdicts) in STORIES {
        let [story, rewritten] =
            ["", ".port"].map(|form| show(&lab, &format!("cat {name}.pcap{form}")));
        let lines = summary(&rewritten);
        assert!(lines[0].starts_with("! Every ICRC is wrong in "), "{rewritten}");
        match verdicts == CLEAN {
            true => assert_eq!(lines[1..], ["✓ No gap, resend, NAK or congestion."]),
            false => assert_eq!(lines[1..], summary(&story)),
        }
        let diagrams =
            |story: &str| story.split("\n\n").filter(|part| part.contains('►')).collect::<String>();
        assert!(!diagrams(&story).is_empty());
        assert_eq!(diagrams(&rewritten), diagrams(&story));
    }
}

#[test]
fn rocev1_and_infiniband_have_the_packets_and_the_troubles_of_rocev2() {
    let lab = mirrored();
    let labels =
        |story: &str| arrows(story).into_iter().map(|it| (it.frame, it.label)).collect::<Vec<_>>();
    for (name, ..) in STORIES {
        let story = show(&lab, &format!("cat {name}.pcap"));
        assert_eq!(show(&lab, &format!("cat {name}.pcap.erf")), story);
        assert_eq!(show(&lab, &format!("cat {name}.pcap.v1")), story.replace("RoCEv2", "RoCEv1"));
        for form in ["ib", "ib-grh"] {
            let other = show(&lab, &format!("cat {name}.pcap.{form}"));
            assert!(other.contains(" InfiniBand packet") && other.contains(" LID "), "{other}");
            assert_eq!(
                (labels(&other), summary(&other)),
                (labels(&story), summary(&story)),
                "{other}"
            );
        }
    }
    let plain = transport_headers(&lab, "");
    for form in [".erf", ".v1", ".ib", ".ib-grh"] {
        assert_eq!(transport_headers(&lab, form), plain, "{form}");
    }
}
