//! A scenario's text as a tree whose every value knows where it came from, and `--set` on it.

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Error, Result};

/// The keys that `--set` gives to every flow, if none has them.
const FLOW_KEYS: [&str; 6] = ["bytes", "at", "stagger", "priority", "flow_label", "shift"];

/// A file and its line, or a flag.
#[derive(Clone, Debug)]
pub(crate) struct Origin(Arc<str>);

impl Origin {
    pub fn blame(&self, reason: impl std::fmt::Display) -> Error {
        Error::Input(format!("{self}: {reason}"))
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub(super) enum Value {
    /// A string, a number or a boolean: quotes make no difference.
    Word(String),
    List(Vec<Node>),
    /// With its keys in lower case, in the order of the file.
    Table(Vec<(String, Node)>),
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub origin: Origin,
    pub value: Value,
}

/// Gives the origin of a byte of the text.
type Locate<'a> = &'a dyn Fn(usize) -> Origin;

fn convert(value: &Spanned<DeValue<'_>>, locate: Locate<'_>) -> Node {
    let converted = match value.get_ref() {
        DeValue::String(text) => Value::Word(text.to_string()),
        DeValue::Integer(number) => Value::Word(number.to_string()),
        DeValue::Float(number) => Value::Word(number.to_string()),
        DeValue::Boolean(truth) => Value::Word(truth.to_string()),
        DeValue::Datetime(date) => Value::Word(date.to_string()),
        DeValue::Array(items) => {
            Value::List(items.iter().map(|item| convert(item, locate)).collect())
        }
        DeValue::Table(table) => convert_table(table, locate),
    };
    Node { origin: locate(value.span().start), value: converted }
}

fn convert_table(table: &DeTable<'_>, locate: Locate<'_>) -> Value {
    let mut entries: Vec<_> = table.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let entries = entries
        .into_iter()
        .map(|(key, value)| (key.get_ref().to_lowercase(), convert(value, locate)));
    Value::Table(entries.collect())
}

impl Node {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let locate = |at| {
            let line = 1 + breaks.partition_point(|&end| end < at);
            Origin(format!("{name}, line {line}").into())
        };
        let table = DeTable::parse(text).map_err(|error| {
            locate(error.span().map_or(0, |span| span.start)).blame(error.message().trim_end())
        })?;
        Ok(Self { origin: Origin(name.into()), value: convert_table(table.get_ref(), &locate) })
    }

    /// Applies one `NAME=VALUE`, which `flag` has given.
    pub fn set(&mut self, flag: &str, change: &str) -> Result<()> {
        let origin = Origin(format!("{flag} {change}").into());
        let (path, text) = change
            .split_once('=')
            .ok_or_else(|| origin.blame("give NAME=VALUE, such as rnr_retry=0"))?;
        let (path, text) = (path.trim().to_lowercase(), text.trim());
        let new = match DeValue::parse(text) {
            Ok(value) => convert(&value, &|_| origin.clone()),
            Err(_) => Self { origin: origin.clone(), value: Value::Word(text.into()) },
        };
        let Some((parents, key)) = path.rsplit_once('.') else {
            self.set_everywhere(&path, new);
            return Ok(());
        };
        let mut table = self;
        for part in parents.split('.') {
            if ["requester", "responder", "dcqcn"].contains(&part) && table.child(part).is_none() {
                table.put(part, Self { origin: origin.clone(), value: Value::Table(Vec::new()) });
            }
            let advice = "a path is like responder.mtu, step.2.bytes or flow.1.at";
            let found = table.child(part).filter(|child| !matches!(child.value, Value::Word(_)));
            table = found
                .ok_or_else(|| origin.blame(format!("the scenario has no {parents}: {advice}")))?;
        }
        if let Value::List(_) = table.value {
            return Err(origin.blame(format!("say which by its number, as in {parents}.1.{key}")));
        }
        table.put(key, new);
        Ok(())
    }

    /// A plain name changes the steps or flows that have it. Otherwise it holds for both sides of every QP.
    fn set_everywhere(&mut self, key: &str, new: Self) {
        let list = if self.child("flow").is_some() { "flow" } else { "step" };
        let steps = self.child(list).map(Self::members).unwrap_or_default();
        let is_flows = list == "flow" && FLOW_KEYS.contains(&key);
        if is_flows && steps.iter_mut().all(|flow| flow.child(key).is_none()) {
            return steps.iter_mut().for_each(|flow| flow.put(key, new.clone()));
        }
        let places: Vec<_> = steps.iter_mut().filter_map(|step| step.child(key)).collect();
        if !places.is_empty() && key != "qp" {
            return places.into_iter().for_each(|place| *place = new.clone());
        }
        for section in ["requester", "responder", "qp"] {
            for table in self.child(section).map(Self::members).unwrap_or_default() {
                if let Value::Table(entries) = &mut table.value {
                    entries.retain(|(name, _)| name != key);
                }
            }
        }
        self.put(key, new);
    }

    /// A list's items, or else itself.
    fn members(&mut self) -> &mut [Self] {
        match self.value {
            Value::List(ref mut items) => items,
            _ => std::slice::from_mut(self),
        }
    }

    /// By its key, or by its number counted from 1.
    fn child(&mut self, part: &str) -> Option<&mut Self> {
        match &mut self.value {
            Value::Word(_) => None,
            Value::List(items) => items.get_mut(part.parse::<usize>().ok()?.checked_sub(1)?),
            Value::Table(entries) => {
                entries.iter_mut().find(|(key, _)| key == part).map(|(_, node)| node)
            }
        }
    }

    fn put(&mut self, key: &str, new: Self) {
        if let Value::Table(entries) = &mut self.value {
            entries.retain(|(name, _)| name != key);
            entries.push((key.into(), new));
        }
    }
}
