//! `rdma-emu status`: a running host's ports, objects and counters, and what its processes wait for.

use std::fmt::Write;
use std::net::SocketAddr;

use emu_verbs::{
    CmStatus, Device, Host, LinkLayer, Port, QpState, QpStatus, Resource, ResourceKind, Service,
    Survey, Unacknowledged,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::control::Target;
use crate::hang::{self, Cause, Examination, Picture};
use crate::message::{Failure, print};
use crate::{cluster, stats};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub target: Target,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(options: Options) -> Result<(), Failure> {
    let host = options.target.host()?;
    if let Some(cluster) = host.view().cluster.as_ref().filter(|_| options.target.is_implied()) {
        return print(&cluster::status(&host, cluster, options.json)?);
    }
    let Status { json, text, examination } = Status::of(&host)?;
    print(&match options.json {
        true => format!("{json:#}\n"),
        false => text + &hang::describe(LIKELIEST, vec![examination]),
    })
}

/// What the first cause of a hang comes after.
pub const LIKELIEST: &str = "if the run is stuck, the likeliest cause";

/// One host's status, in both forms.
#[derive(Serialize, Deserialize)]
pub struct Status {
    pub json: Value,
    pub text: String,
    /// The rest of the text.
    pub examination: Examination,
}

impl Status {
    pub fn of(host: &Host) -> emu_verbs::Result<Self> {
        let (picture, listeners) = (Picture::take(host)?, host.listeners()?);
        Ok(Self {
            json: as_json(host, &picture, &listeners),
            text: as_text(host, &picture.now, &listeners),
            examination: picture.examination(),
        })
    }
}

fn qps_of(survey: &Survey, device: usize) -> impl Iterator<Item = &QpStatus> {
    survey.qps.iter().filter(move |qp| qp.device == device)
}

/// Its peer's port and number, once it has one.
fn peer(QpStatus { service, attr, .. }: &QpStatus) -> Option<(String, u32)> {
    let connected = *service != Service::Ud && attr.path.port != 0 && attr.state != QpState::Init;
    let port = if attr.path.global {
        attr.path.dgid.ip().to_string()
    } else {
        format!("LID {}", attr.path.dlid)
    };
    connected.then_some((port, attr.dest_qpn.get()))
}

fn port_json(port: &Port) -> Value {
    let attr = port.attr();
    json!({
        "address": port.address(),
        "state": attr.port_state,
        "phys_state": attr.phys_state,
        "link_layer": attr.link_layer,
        "width": attr.active_width,
        "speed": attr.active_speed,
        "rate_mbps": attr.active_speed.nominal_mbps(attr.active_width),
        "mtu": attr.active_mtu.bytes(),
        "lid": attr.lid,
        "gids": port.gids().iter().map(|entry| entry.gid.to_string()).collect::<Vec<_>>(),
        "pkeys": port.pkeys(),
    })
}

fn qp_json(qp: &QpStatus) -> Value {
    json!({
        "qpn": qp.qpn,
        "service": qp.service.to_string(),
        "state": qp.attr.state.to_string(),
        "pid": qp.process,
        "port": qp.attr.port,
        "pipeline": qp.pipeline,
        "peer": peer(qp).map(|(_, qpn)| json!({ "address": qp.attr.path.global.then(|| qp.attr.path.dgid.ip()), "lid": qp.attr.path.dlid, "qpn": qpn })),
        "sq_psn": qp.attr.sq_psn,
        "rq_psn": qp.attr.rq_psn,
        "sends": qp.sends,
        "receives": qp.receives,
        "oldest": qp.oldest.map(|oldest| json!({ "wr_id": oldest.wr_id, "opcode": oldest.kind.to_string(), "psn": oldest.psn })),
        "pdn": qp.parts.pd,
    })
}

/// The lists that a device has beside `qps`.
const RESOURCE_LISTS: [&str; 5] = ["contexts", "pds", "cqs", "mrs", "srqs"];

/// An object, and the list that it belongs in. Its numbers have the names that `rdma resource` gives them.
fn resource_json(resource: &Resource) -> Option<(&'static str, Value)> {
    let number = resource.number;
    let (list, mut value) = match resource.kind {
        ResourceKind::Context => ("contexts", json!({})),
        ResourceKind::Pd => ("pds", json!({ "pdn": number })),
        ResourceKind::Cq(cq) => (
            "cqs",
            json!({ "cqn": number, "cqe": cq.capacity, "armed": cq.armed, "completions": cq.completions }),
        ),
        ResourceKind::Mr { pd, length, .. } => {
            ("mrs", json!({ "mrn": number, "pdn": pd, "length": length }))
        }
        ResourceKind::Srq { pd, .. } => ("srqs", json!({ "srqn": number, "pdn": pd })),
        _ => return None,
    };
    (value["pid"], value["ctxn"]) = (resource.process.into(), resource.context.into());
    Some((list, value))
}

fn identifier_json(host: &Host, id: &CmStatus) -> Value {
    json!({
        "id": id.id,
        "pid": id.process,
        "state": id.state,
        "device": id.place.and_then(|place| Some(host.places().get(place.device)?.name().to_owned())),
        "local": id.local,
        "peer": id.peer,
        "qpn": id.qpn,
    })
}

fn processes_json(survey: &Survey) -> Value {
    let count = |events: &Unacknowledged| {
        if let Unacknowledged::Events(count) = events { *count } else { 0 }
    };
    let processes = survey.processes.iter();
    processes.map(|it| json!({ "pid": it.process, "unacknowledged_events": it.unacknowledged.iter().map(count).sum::<u64>() })).collect()
}

/// The counter file's layout, with more in it.
fn as_json(host: &Host, picture: &Picture<'_>, listeners: &[(Service, SocketAddr)]) -> Value {
    let survey = &picture.now;
    let (mut status, devices) = (stats::header(host), host.devices());
    status["devices"] = json!({});
    status["address"] = json!(host.address());
    status["faults"] = json!(host.faults());
    status["listeners"] = listeners.iter().map(|&(kind, address)| json!({ "service": kind.to_string(), "address": address.ip(), "port": address.port() })).collect();
    status["silent_pids"] = json!(survey.silent);
    status["processes"] = processes_json(survey);
    status["cm_ids"] = survey.identifiers.iter().map(|id| identifier_json(host, id)).collect();
    let cause = |cause: &Cause| json!({ "cause": cause.name(), "pid": cause.process, "message": cause.text });
    status["causes"] = picture.causes().iter().map(cause).collect();
    for device in &devices {
        let (index, entry) = (device.place(), &mut status["devices"][device.name()]);
        for port in device.ports() {
            entry["ports"][port.number().to_string()] = port_json(&port);
        }
        entry["profile"] = json!(device.profile());
        entry["qps"] = qps_of(survey, index).map(qp_json).collect();
        let own = survey.resources.iter().filter(|resource| resource.device == index);
        let own: Vec<_> = own.filter_map(resource_json).collect();
        for list in RESOURCE_LISTS {
            entry[list] = own
                .iter()
                .filter(|(its, _)| *its == list)
                .map(|(_, value)| value.clone())
                .collect();
        }
    }
    stats::add_counters(&mut status, &devices);
    status
}

fn write_port(out: &mut String, port: &Port) -> std::fmt::Result {
    let attr = port.attr();
    let (width, speed) = (attr.active_width, attr.active_speed);
    let gbps = speed.nominal_mbps(width) as f64 / 1e3;
    write!(
        out,
        "  port {}: {} ({}), {}, ",
        port.number(),
        attr.port_state,
        attr.phys_state,
        port.address()
    )?;
    write!(
        out,
        "{} {gbps} Gb/s ({width} {speed}), MTU {}",
        attr.link_layer,
        attr.active_mtu.bytes()
    )?;
    if attr.link_layer == LinkLayer::InfiniBand || attr.lid != 0 {
        write!(out, ", LID {}", attr.lid)?;
    }
    writeln!(out)?;
    let counters = port.counters();
    let mut counted = counters.files().filter(|file| file.2 != 0);
    counted.try_for_each(|(_, name, value)| writeln!(out, "    {name:<32}{value:>14}"))
}

fn write_device<'a>(
    out: &mut String,
    (host, device): (&Host, &Device),
    qps: impl Iterator<Item = &'a QpStatus>,
) -> std::fmt::Result {
    writeln!(out, "{}: {} profile", device.name(), device.profile())?;
    device.ports().iter().try_for_each(|port| write_port(out, port))?;
    for (index, qp) in qps.enumerate() {
        if index == 0 {
            writeln!(out, "  QP        type  state  pid      pipeline  sends  receives  peer")?;
        }
        let (qpn, state) = (qp.qpn.to_string(), qp.attr.state.to_string());
        let peer = peer(qp).map_or("-".into(), |(port, qpn)| format!("{qpn:#x} at {port}"));
        let peer = host.view().name_nodes(peer);
        write!(out, "  {qpn:<10}{:<6}{state:<7}{:<9}{:<10}", qp.service, qp.process, qp.pipeline)?;
        writeln!(out, "{:<7}{:<10}{peer}", qp.sends, qp.receives)?;
    }
    Ok(())
}

fn as_text(host: &Host, survey: &Survey, listeners: &[(Service, SocketAddr)]) -> String {
    let name = host.view().info.node.map_or("host".into(), |node| format!("{node} at"));
    let mut out = format!("{name} {}, seed {}\n", host.address(), host.seed());
    out.extend(host.faults().iter().map(|rule| format!("fault: {rule}\n")));
    out.extend(
        listeners.iter().map(|&(kind, address)| format!("listening: {kind} on {address}\n")),
    );
    for device in host.places() {
        match device.is_present() {
            true => write_device(&mut out, (host, &device), qps_of(survey, device.place())),
            false => writeln!(out, "{}: unplugged", device.name()),
        }
        .expect("a string has room");
    }
    out.extend(survey.silent.iter().map(|pid| {
        format!("process {pid} did not answer, so its QPs are missing: is it stopped?\n")
    }));
    out
}
