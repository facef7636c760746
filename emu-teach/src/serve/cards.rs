//! The JSON in which the target and its peer tell each other about their QPs.

use std::net::IpAddr;

use emu_verbs::{Psn, QKey, Qpn, RemoteAddress, Rkey, Service};
use serde_json::{Value, json};

use crate::play::Card;
use crate::scenario::{Operation, Step};
use crate::units::{counted, parse_number};
use crate::{Scenario, Side};

/// Of the cards and the verdict. Raised only for a change that an older reader would misread.
pub(super) const FORMAT: u64 = 1;
const EXAMPLE: &str = r#"{"address": "127.0.0.3", "qps": [{"qpn": 17, "psn": 0}]}"#;

pub(super) fn write(scenario: &Scenario, side: Side, cards: &[Card]) -> String {
    let qp = |(pair, card): (&crate::scenario::QpPair, &Card)| {
        let [own, peers] = [side, side.other()].map(|side| &pair.ends[side as usize]);
        json!({
            "name": pair.name, "service": pair.service.to_string(), "mtu": own.mtu.bytes(),
            "qpn": card.qpn.get(), "psn": card.psn.get(), "qkey": card.qkey.0,
            "va": card.memory.address, "rkey": card.memory.rkey.0, "length": own.memory,
            // The peer is held to these, so they are its own and not the target's.
            "timeout": peers.timeout, "retry_cnt": peers.retry_cnt, "rnr_retry": peers.rnr_retry,
        })
    };
    let qps: Vec<_> = scenario.pairs.iter().zip(cards).map(qp).collect();
    json!({ "format": FORMAT, "side": side.name(), "address": cards[0].addresses[0], "qps": qps })
        .to_string()
}

/// A number, or a string that holds one, since not every JSON library has 64 bits.
fn number(qp: &Value, key: &str, bits: u32, default: Option<u64>) -> Result<u64, String> {
    let number = match &qp[key] {
        Value::Null => return default.ok_or_else(|| format!("it needs \"{key}\"")),
        Value::String(text) => parse_number(text),
        other => other.as_u64(),
    };
    let fits = |number: &u64| number.checked_shr(bits).unwrap_or(0) == 0;
    number
        .filter(fits)
        .ok_or_else(|| format!("\"{key}\" is {}, not a whole number of {bits} bits", qp[key]))
}

/// Reads the cards of the peer, who plays `side`.
pub(super) fn read(scenario: &Scenario, side: Side, text: &str) -> Result<Vec<Card>, String> {
    let peer: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("{error}: give one line such as {EXAMPLE}"))?;
    if number(&peer, "format", 32, Some(FORMAT))? != FORMAT {
        return Err(format!("this rdma-emu reads format {FORMAT}"));
    }
    let address = peer["address"].as_str().and_then(|text| text.parse::<IpAddr>().ok());
    let address =
        address.ok_or_else(|| format!("it needs an IP address as \"address\", as in {EXAMPLE}"))?;
    let wanted = scenario.pairs.len();
    let qps = peer["qps"].as_array().filter(|qps| qps.len() == wanted);
    let qps = qps.ok_or_else(|| {
        format!("it needs a list of {} as \"qps\", as in {EXAMPLE}", counted(wanted as u64, "QP"))
    })?;

    let card = |index: usize, qp: &Value| {
        let (pair, ours) = (&scenario.pairs[index], |step: &&Step| {
            (step.side, step.pair) == (side.other(), index)
        });
        let mut work = scenario.steps.iter().filter(ours).filter_map(Step::work);
        let reaches =
            work.any(|work| !matches!(work.operation, Operation::Send(_) | Operation::Receive));
        let (end, memory) =
            (&pair.ends[side as usize], (!reaches || pair.service == Service::Ud).then_some(0));
        let planned = u64::from(end.mtu.bytes());
        let mtu = number(qp, "mtu", 32, Some(planned))?;
        if mtu != planned {
            return Err(format!(
                "its MTU is {mtu}, and the scenario's {planned}: use --set mtu={mtu}"
            ));
        }
        let qpn = Some(number(qp, "qpn", 24, None)?).filter(|qpn| (2..0xff_ffff).contains(qpn));
        Ok(Card {
            addresses: [address.to_canonical(); 2],
            qpn: Qpn::new(qpn.ok_or("QP numbers 0, 1 and 0xffffff are reserved")? as u32),
            psn: Psn::new(number(qp, "psn", 24, Some(end.psn.get().into()))? as u32),
            qkey: QKey(number(qp, "qkey", 32, Some(end.qkey.0.into()))? as u32),
            memory: RemoteAddress {
                address: number(qp, "va", 64, memory)?,
                rkey: Rkey(number(qp, "rkey", 32, memory)? as u32),
            },
        })
    };
    let mut cards: Vec<Card> = Vec::new();
    for (index, qp) in qps.iter().enumerate() {
        let new = card(index, qp).map_err(|why: String| format!("QP {}: {why}", index + 1))?;
        if cards.iter().any(|card| card.qpn == new.qpn) {
            return Err(format!("two QPs have the number {}", new.qpn));
        }
        cards.push(new);
    }
    Ok(cards)
}
