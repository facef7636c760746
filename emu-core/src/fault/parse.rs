//! Reading a rule. Letter case and spaces around the parts do not matter.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::{Action, Class, Peer, Rule, Verb, Victim};
use crate::errno::ERRNOS;
use crate::types::{ChoiceError, Qpn};
use crate::wire::Kind;
use crate::work::{STATUS_NAMES, Status, StatusNames};

const ACTIONS: [(&str, Action); 10] = [
    ("drop", Action::Drop),
    ("duplicate", Action::Duplicate),
    ("reorder", Action::Reorder),
    ("corrupt", Action::Corrupt),
    ("ecn", Action::Ecn),
    ("delay", Action::Delay(Duration::ZERO)),
    ("stall", Action::Stall),
    ("fail", Action::Fail(Verb::OpenDevice)),
    ("status", Action::Status(Status::General)),
    ("fatal", Action::Fatal(Victim::Qp)),
];

/// The values of `op=` for work requests.
const REQUESTS: [(&str, Class); 6] = [
    ("send", Class::Kind(Kind::Send)),
    ("write", Class::Kind(Kind::Write)),
    ("read", Class::Kind(Kind::Read)),
    ("atomic", Class::Kind(Kind::Atomic)),
    ("flush", Class::Kind(Kind::Placement)),
    ("recv", Class::Receive),
];

const CLASSES: [(&str, Class); 12] = [
    ("send", Class::Kind(Kind::Send)),
    ("write", Class::Kind(Kind::Write)),
    ("read", Class::Kind(Kind::Read)),
    ("read-response", Class::Kind(Kind::ReadResponse)),
    ("atomic", Class::Kind(Kind::Atomic)),
    ("atomic-ack", Class::Kind(Kind::AtomicAck)),
    ("flush", Class::Kind(Kind::Placement)),
    ("ack", Class::Ack),
    ("nak", Class::Nak),
    ("rnr", Class::Rnr),
    ("cnp", Class::Kind(Kind::Cnp)),
    ("cm", Class::Cm),
];

/// Sets one filter from its value, or says what the value should have been.
type Filter = fn(&mut Rule, &str) -> Result<(), String>;

const FILTERS: [(&str, Filter); 11] = [
    ("op", |rule, value| {
        let posted = matches!(rule.action, Action::Status(_) | Action::Fatal(_));
        choose(if posted { &REQUESTS } else { &CLASSES }, value, "an operation")
            .map(|class| rule.class = Some(class))
    }),
    ("qp", |rule, value| {
        let qpn = number(value)
            .filter(|&qpn| qpn < 1 << 24)
            .ok_or("give a QP number of 24 bits, such as 0x8001")?;
        rule.qp = Some(Qpn::new(qpn as u32));
        Ok(())
    }),
    ("device", |rule, value| {
        let name = Some(value).filter(|name| !name.is_empty());
        rule.device = Some(name.ok_or("give a device, such as emu0")?.into());
        Ok(())
    }),
    ("port", |rule, value| {
        rule.port =
            Some(value.parse().ok().filter(|&port| port > 0).ok_or("give a port, counted from 1")?);
        Ok(())
    }),
    ("pipeline", |rule, value| {
        rule.pipeline =
            Some(value.parse().ok().filter(|&lane| lane < 2).ok_or("give a pipeline, 0 or 1")?);
        Ok(())
    }),
    ("peer", |rule, value| {
        let address = value.parse::<IpAddr>().map(|address| Peer::Address(address.into()));
        let peer = address.or_else(|_| value.parse().map(Peer::Node));
        rule.peer = Some(peer.map_err(|_| "give an IP address, or in a cluster a node")?);
        Ok(())
    }),
    ("psn", |rule, value| {
        rule.psn = range(value, number, 0..=u64::MAX)
            .ok_or("give a count from 0, or a range such as 4..7 or 4..")?;
        Ok(())
    }),
    ("nth", |rule, value| {
        rule.nth = range(value, number, 1..=u64::MAX)
            .ok_or("give a count from 1, or a range such as 1..3 or 3..")?;
        Ok(())
    }),
    ("time", |rule, value| {
        let window =
            range(value, duration, Duration::ZERO..=Duration::MAX).filter(|_| value.contains(".."));
        rule.time =
            window.ok_or("give a window such as 1s..1.5s, ..200ms or 2s.., in ns, us, ms or s")?;
        Ok(())
    }),
    ("chance", |rule, value| percentage(value).map(|chance| rule.chance = chance)),
    ("errno", |rule, value| errno(value).map(|errno| rule.errno = errno)),
];

impl Action {
    fn filters(self) -> &'static [&'static str] {
        match self {
            Self::Stall => &["device", "pipeline", "time"],
            Self::Fail(
                Verb::ModifyQp
                | Verb::QueryQp
                | Verb::DestroyQp
                | Verb::AttachMcast
                | Verb::PostSend
                | Verb::PostRecv,
            ) => &["errno", "nth", "qp", "device", "time", "chance"],
            Self::Fail(_) => &["errno", "nth", "device", "time", "chance"],
            Self::Status(_) | Self::Fatal(_) => &["op", "nth", "qp", "device", "time", "chance"],
            _ => {
                &["op", "qp", "device", "port", "pipeline", "peer", "psn", "nth", "time", "chance"]
            }
        }
    }
}

/// Why a text is not a fault rule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{part:?} is wrong: {advice}")]
pub struct RuleError {
    part: String,
    advice: String,
}

fn choose<T: Copy>(choices: &[(&str, T)], word: &str, what: &str) -> Result<T, String> {
    choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{what} is one of {}", names.join(", "))
    })
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
        .ok()
}

fn errno(text: &str) -> Result<i32, String> {
    let named =
        ERRNOS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|(_, errno)| *errno);
    named.or(text.parse().ok().filter(|errno| (1..4096).contains(errno))).ok_or_else(|| {
        let names: Vec<_> = ERRNOS.iter().map(|(name, _)| *name).collect();
        format!("give a number from 1 to 4095, or one of {}", names.join(", "))
    })
}

fn status(text: &str) -> Result<Status, String> {
    let failures = || STATUS_NAMES.iter().filter(|names| names.status != Status::Success);
    let is_it = |names: &&StatusNames| {
        names.verbs == text.trim_start_matches("ibv_wc_")
            || number(text) == Some(names.status as u64)
    };
    failures().find(is_it).map(|names| names.status).ok_or_else(|| {
        let choices: Vec<_> =
            failures().map(|names| format!("{} ({})", names.verbs, names.status as u8)).collect();
        format!("a status is the name or the number of one of {}", choices.join(", "))
    })
}

fn duration(text: &str) -> Option<Duration> {
    crate::types::parse_duration(text).ok()
}

fn percentage(text: &str) -> Result<f64, String> {
    let percent = text.strip_suffix('%').and_then(|digits| digits.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    Ok(percent.ok_or("give a percentage from 0% to 100%, such as 0.5%")? / 100.0)
}

/// One value, or `A..B` with both ends included. An end that is left out is that of `widest`.
fn range<T: Copy + Ord>(
    text: &str,
    one: fn(&str) -> Option<T>,
    widest: RangeInclusive<T>,
) -> Option<RangeInclusive<T>> {
    let end = |text: &str, default: T| {
        if text.trim().is_empty() { Some(default) } else { one(text.trim()) }
    };
    let range = match text.split_once("..") {
        Some((low, high)) => end(low, *widest.start())?..=end(high, *widest.end())?,
        None => one(text).map(|only| only..=only)?,
    };
    (widest.contains(range.start()) && !range.is_empty()).then_some(range)
}

fn split(part: &str) -> (&str, Option<&str>) {
    part.split_once('=').map_or((part, None), |(name, value)| (name.trim(), Some(value.trim())))
}

fn choice<T: FromStr<Err = ChoiceError>>(value: Option<&str>) -> Result<T, String> {
    value.unwrap_or_default().parse().map_err(|error: ChoiceError| error.to_string())
}

fn start(part: &str, text: String) -> Result<Rule, String> {
    let (name, value) = split(part);
    let (action, chance) = match choose(&ACTIONS, name, "a rule starts with an action, which")? {
        Action::Delay(_) => {
            let delay = value
                .and_then(duration)
                .ok_or("give a time in ns, us, ms or s, such as delay=2ms")?;
            (Action::Delay(delay), 1.0)
        }
        Action::Fail(_) => (Action::Fail(choice(value)?), 1.0),
        Action::Fatal(_) => (Action::Fatal(choice(value)?), 1.0),
        Action::Status(_) => (Action::Status(status(value.unwrap_or_default())?), 1.0),
        Action::Stall if value.is_some() => {
            return Err("a stall has no value: bound it as in stall,time=..2s".into());
        }
        action => (action, value.map_or(Ok(1.0), percentage)?),
    };
    let (class, qp, device, port, pipeline, peer) = Default::default();
    let (psn, nth, time) = (0..=u64::MAX, 1..=u64::MAX, Duration::ZERO..=Duration::MAX);
    Ok(Rule {
        text,
        action,
        chance,
        errno: libc::ENOMEM,
        class,
        qp,
        device,
        port,
        pipeline,
        peer,
        psn,
        nth,
        time,
    })
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let text = text.to_lowercase();
        let parts: Vec<_> = text.split(',').map(str::trim).collect();
        let blame = |part: &str| {
            let part = part.to_owned();
            move |advice| RuleError { part, advice }
        };
        let mut rule = start(parts[0], parts.join(",")).map_err(blame(parts[0]))?;
        let mut given = vec![if rule.chance < 1.0 { "chance" } else { "" }];
        for &part in &parts[1..] {
            let (name, value) = split(part);
            let fitting: Vec<_> = FILTERS
                .into_iter()
                .filter(|(name, _)| rule.action.filters().contains(name))
                .collect();
            let filter = choose(&fitting, name, "a filter").map_err(blame(part))?;
            if given.contains(&name) {
                return Err(blame(part)(format!(
                    "the rule already has its {name}; use a second rule"
                )));
            }

            given.push(name);
            filter(&mut rule, value.unwrap_or_default()).map_err(blame(part))?;
        }
        Ok(rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter() {
        assert_eq!(
            " DROP=1% , Op=ACK\r\n".parse::<Rule>().unwrap(),
            "drop=1%,op=ack".parse().unwrap()
        );
        assert_eq!(
            "delay = 1.5 ms".parse::<Rule>().unwrap().action,
            Action::Delay(Duration::from_micros(1500))
        );
    }

    #[test]
    fn a_wrong_rule_names_its_bad_part_and_the_choices() {
        for (rule, part, advice) in [
            ("", "", "drop, duplicate, reorder, corrupt, ecn, delay"),
            ("op=ack,drop", "op=ack", "starts with an action"),
            ("drop=0.5", "drop=0.5", "percentage"),
            ("drop=101%", "drop=101%", "100%"),
            ("drop=nan%", "drop=nan%", "100%"),
            ("delay", "delay", "delay=2ms"),
            ("delay=-1s", "delay=-1s", "delay=2ms"),
            ("drop,", "", "op, qp, device, port, pipeline, peer, psn, nth, time, chance"),
            ("drop,peer=far", "peer=far", "an IP address"),
            ("drop,op=akc", "op=akc", "flush, ack, nak"),
            ("drop,qp=0x1000000", "qp=0x1000000", "24 bits"),
            ("drop,device", "device", "emu0"),
            ("drop,nth=0", "nth=0", "from 1"),
            ("drop,psn=7..4", "psn=7..4", "range"),
            ("drop,time=1s", "time=1s", "window"),
            ("drop,op=ack,op=nak", "op=nak", "already"),
            ("drop=1%,chance=2%", "chance=2%", "already"),
        ] {
            let error = rule.parse::<Rule>().unwrap_err();
            assert!(error.part == part && error.advice.contains(advice), "{rule}: {error}");
        }
    }
}
