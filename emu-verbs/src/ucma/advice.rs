//! Saying what would mend the failure that an event reports.

use std::net::{IpAddr, SocketAddr};

use emu_core::cm::{CmError, EventKind, rejection};
use emu_transport::shared::cluster::Silence;

use super::{Channel, Event};
use crate::{Check, LinkLayer, Result, Topic};

pub(super) fn give(channel: Channel<'_>, event: &Event) -> Result<()> {
    match event.kind {
        EventKind::AddressError(CmError::NoNeighbour(_)) | EventKind::Unreachable | EventKind::Disconnected(false)
            if name_cluster_obstacle(channel, event)? => {}
        EventKind::AddressError(error) => channel.host.explain(Topic::Connection, || error.to_string()),
        EventKind::Rejected(rejection::STALE_CONNECTION) => channel.host.explain(Topic::Connection, || {
            "the peer rejected the connection with status 10, because the QP's number is in another of its connections\n\
             give each connection a QP of its own, or wait for RDMA_CM_EVENT_TIMEWAIT_EXIT before a QP is used again".into()
        }),
        EventKind::RouteResolved => warn_of_localhost(channel, event)?,
        kind if kind.lacks_listener() => name_other_listeners(channel, event)?,
        _ => {}
    }
    Ok(())
}

/// Names the partition or the crash that has kept a peer from answering. Returns whether there is one.
fn name_cluster_obstacle(channel: Channel<'_>, event: &Event) -> Result<bool> {
    let (host, peer) = (channel.host, channel.describe(event.id)?.peer);
    let obstacle = |peer: SocketAddr| host.view().cluster_obstacle(peer.ip().into(), Silence::NOW);
    let Some((peer, obstacle)) = peer.zip(peer.and_then(obstacle)) else { return Ok(false) };
    host.explain(Topic::Connection, || format!("rdma_cm had no answer from {peer}\n{obstacle}"));
    Ok(true)
}

/// The `localhost` check. Linux finds a route to it on InfiniBand, and none on RoCE.
fn warn_of_localhost(channel: Channel<'_>, event: &Event) -> Result<()> {
    let (host, view) = (channel.host, channel.host.0.host_client.view());
    if view.checks(Check::Localhost)
        && let about = channel.describe(event.id)?
        && let (Some(peer), Some(route), Some(place)) = (about.peer, about.route, about.place)
        && peer.ip().is_loopback()
        && peer.ip() != route.address.ip()
        && host.places()[place.device].port(place.port)?.attr().link_layer == LinkLayer::Ethernet
    {
        view.warn(Check::Localhost, &[("the event was read", view.site())], || format!(
            "the program connects to {}, which here stands for the device's address\n\
             on RoCE, Linux fails rdma_resolve_route for it with ENODEV: use the device's own, which is in $RDMA_EMU_ADDR",
            peer.ip()
        ));
    }
    Ok(())
}

/// Helps a program that has called its own run, where it meant another.
fn name_other_listeners(channel: Channel<'_>, event: &Event) -> Result<()> {
    let (host, about) = (channel.host, channel.describe(event.id)?);
    let own = host.0.host_client.view().addresses();
    let is_here = about.route.is_some_and(|route| own.contains(&route.address));
    let Some(peer) = about.peer.filter(|_| is_here && host.0.host_client.view().explains()) else {
        return Ok(());
    };
    let describe = |other: IpAddr| match host.address().is_loopback() && !other.is_loopback() {
        true => format!("{other}, with --addr to give this run an address on that network"),
        false => other.to_string(),
    };
    let others = host.0.host_client.listeners_elsewhere(about.space, peer.port());
    let others: Vec<_> = others.into_iter().map(describe).collect();
    if !others.is_empty() {
        let (ip, port, others) = (peer.ip(), peer.port(), others.join(" or "));
        host.explain(Topic::Connection, || {
            format!(
                "{ip} means this run, where nothing listens on port {port}; to reach the listener of another run, connect to {others}"
            )
        });
    }
    Ok(())
}
