//! `rdma-emu status` for a whole cluster.

use std::collections::BTreeMap;
use std::io;

use emu_transport::shared::cluster::ClusterState;
use emu_verbs::Host;
use serde_json::json;

use super::job::{self, Request};
use super::link::Link;
use crate::message::{Failure, counted};
use crate::status::{LIKELIEST, Status};
use crate::{hang, stats};

/// A line that lists the sides, if there is a partition.
pub fn partitions(cluster: &ClusterState) -> Option<String> {
    let mut sides = BTreeMap::<u32, Vec<String>>::new();
    for node in cluster.nodes() {
        sides.entry(cluster.side(node)).or_default().push(node.to_string());
    }
    let sides: Vec<_> = sides.values().map(|nodes| nodes.join(",")).collect();
    (sides.len() > 1).then(|| format!("partitioned: {}\n", sides.join(" | ")))
}

/// `host` is that of any node.
pub fn status(host: &Host, cluster: &ClusterState, as_json: bool) -> Result<String, Failure> {
    let ask = |node| {
        let link = Link::connect(&job::socket(node))?;
        link.send(&Request::Status).map(|()| link)
    };
    // Each takes a moment, so all are asked before any is heard.
    let asked: Vec<_> = cluster.nodes().map(|node| (node, ask(node))).collect();
    let (mut json, mut examinations) = (stats::header(host), Vec::new());
    let mut text = format!("cluster of {}\n", counted(cluster.count().into(), "node"));
    text.extend(partitions(cluster));
    for (node, link) in asked {
        let answer = link
            .and_then(|link| link.receive::<Result<Status, String>>()?.map_err(io::Error::other));
        let entry = &mut json["nodes"][node.to_string()];
        match answer {
            Ok(status) => {
                (*entry, text) = (status.json, format!("{text}\n{}", status.text));
                entry["state"] = json!("up");
                examinations.push(status.examination);
            }
            Err(error) if cluster.is_up(node) => return Err(job::lost(cluster, node, error)),
            Err(_) => {
                entry["state"] = json!("crashed");
                text += &format!("\n{node} has crashed\n");
            }
        }
        entry["side"] = json!(cluster.side(node));
    }
    let waits = hang::describe(LIKELIEST, examinations);
    Ok(match as_json {
        true => format!("{json:#}\n"),
        false if waits.is_empty() => text,
        false => format!("{text}\n{waits}"),
    })
}
