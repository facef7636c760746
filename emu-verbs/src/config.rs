//! Configuration files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};

use emu_core::cluster::Node;
use emu_core::port::MULTICAST_LIDS;
use emu_core::profile::{Bounded, Overrides};
use emu_core::types::{ChoiceError, Word};
use emu_transport::host::MIN_SOCKET_BUFFER;
use emu_transport::os::pinning::memlock::parse_size;
use serde::Deserialize;
use toml::Spanned;

use crate::host_builder::{MAX_DEVICES, MAX_PORTS, MAX_SOCKET_BUFFER, check_pkeys};
use crate::{Error, FaultRule, LocalLink, Mtu, PKey, Profile, Result, Speed, Width};

/// Raised only for a change that an older release would misread.
const FORMAT: i64 = 1;
const MAX_TEXT: usize = 1 << 20;

#[derive(Deserialize)]
struct Version {
    format: Spanned<Word>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Word")]
pub(crate) struct Seed(pub u64);

impl TryFrom<Word> for Seed {
    type Error = String;

    fn try_from(word: Word) -> std::result::Result<Self, String> {
        let seed = word.to_string().trim().parse().map(Self);
        seed.map_err(|_| format!("{:?} is not a whole number from 0 up", word.to_string()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    #[serde(rename = "format")]
    _format: Option<Word>,
    pub profile: Option<Profile>,
    pub overrides: Overrides,
    pub manager: Option<bool>,
    pub socket_buffer: Option<Bounded<{ MIN_SOCKET_BUFFER as i64 }, { MAX_SOCKET_BUFFER as i64 }>>,
    pub link: Option<LocalLink>,
    pub memlock: Option<Size>,
    pub seed: Option<Seed>,
    faults: Vec<Spanned<String>>,
    pub device: Vec<Spanned<DeviceSection>>,
    pub node: BTreeMap<Spanned<String>, NodeSection>,
    /// Those of the node that has been set apart.
    #[serde(skip)]
    pub node_overrides: Overrides,
    #[serde(skip)]
    source: (PathBuf, String),
}

/// What sets one node of a cluster apart.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct NodeSection {
    pub profile: Option<Profile>,
    overrides: Overrides,
    memlock: Option<Size>,
    faults: Vec<Spanned<String>>,
    device: Vec<Spanned<DeviceSection>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DeviceSection {
    pub name: Option<Spanned<String>>,
    pub profile: Option<Profile>,
    pub overrides: Overrides,
    pub port: Vec<Spanned<PortSection>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PortSection {
    pub address: Option<Spanned<IpAddr>>,
    pub width: Option<Width>,
    pub speed: Option<Speed>,
    pub mtu: Option<MtuBytes>,
    pub pkeys: Option<PKeys>,
    pub state: Option<Switch>,
    pub lid: Option<Spanned<Bounded<1, { MULTICAST_LIDS as i64 - 1 }>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Switch {
    Up,
    Down,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Word")]
pub(crate) struct Size(pub u64);

impl TryFrom<Word> for Size {
    type Error = String;

    fn try_from(size: Word) -> std::result::Result<Self, String> {
        parse_size(&size.to_string()).map(Self)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Word")]
pub(crate) struct MtuBytes(pub Mtu);

impl TryFrom<Word> for MtuBytes {
    type Error = ChoiceError;

    fn try_from(bytes: Word) -> std::result::Result<Self, ChoiceError> {
        let found = Mtu::ALL.into_iter().find(|mtu| mtu.bytes().to_string() == bytes.to_string());
        let choices = Mtu::ALL.map(|mtu| mtu.bytes().to_string());
        let wrong = || {
            ChoiceError::new(&bytes.to_string(), "an MTU", &choices.each_ref().map(String::as_str))
        };
        found.map(Self).ok_or_else(wrong)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<Bounded<0, 0xffff>>")]
pub(crate) struct PKeys(pub Vec<PKey>);

impl TryFrom<Vec<Bounded<0, 0xffff>>> for PKeys {
    type Error = Error;

    fn try_from(values: Vec<Bounded<0, 0xffff>>) -> Result<Self> {
        let pkeys: Vec<_> = values.iter().map(|value| PKey(value.0 as u16)).collect();
        check_pkeys(&pkeys).map(|()| Self(pkeys))
    }
}

/// The first value that an earlier one equals.
fn repeated<'a, T, K: PartialEq>(
    values: impl Iterator<Item = &'a Spanned<T>> + Clone,
    key: impl Fn(&T) -> K,
) -> Option<Range<usize>>
where
    T: 'a,
{
    let is_repeat = |&(index, value): &(usize, &Spanned<T>)| {
        values.clone().take(index).any(|earlier| key(earlier.get_ref()) == key(value.get_ref()))
    };
    values.clone().enumerate().find(is_repeat).map(|(_, value)| value.span())
}

/// The path may name a pipe or a device that never ends.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(MAX_TEXT as u64 + 1).read_to_end(&mut bytes)? > MAX_TEXT {
        return Err(io::Error::other(format!("the file is at most {} MiB", MAX_TEXT >> 20)));
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        io::Error::other(format!("line {line} is not valid UTF-8: save the file as UTF-8"))
    })
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = |error: io::Error| Error::Config {
            file: path.to_owned(),
            line: None,
            reason: error.to_string(),
        };
        let written = read_text(path).map_err(unreadable)?;
        // Letter case counts only in a device's name, which gets it back below.
        let text = written.to_ascii_lowercase();
        let empty = Self { source: (path.to_owned(), text), ..Self::default() };
        // A later format may have keys that this one lacks.
        if let Ok(Version { format }) = toml::from_str(&empty.source.1)
            && format.get_ref().to_string().trim().parse() != Ok(FORMAT)
        {
            let reason =
                format!("this rdma-emu reads format {FORMAT}: a later one needs a newer release");
            return Err(empty.blame(format.span(), reason));
        }
        let parsed = toml::from_str(&empty.source.1).map_err(|error: toml::de::Error| {
            let reason = match error.message().trim_end() {
                "invalid type: map, expected a sequence" => {
                    "write [[device]] for each device, and then [[device.port]] for each of its ports"
                }
                other => other,
            };
            empty.blame(error.span().unwrap_or_default(), reason)
        });
        let mut config = Self { source: empty.source.clone(), ..parsed? };
        let of_nodes = config.node.values_mut().flat_map(|node| &mut node.device);
        for name in config
            .device
            .iter_mut()
            .chain(of_nodes)
            .filter_map(|device| device.get_mut().name.as_mut())
        {
            *name.get_mut() = written[name.span()].trim_matches(['"', '\'']).into();
        }
        config.check(&config.device)?;
        config.node.values().try_for_each(|node| config.check(&node.device))?;
        Ok(config)
    }

    /// The sections of the nodes, in a cluster that has this many.
    pub fn node_sections(&self, nodes: u8) -> Result<BTreeMap<Node, &NodeSection>> {
        let mut sections = BTreeMap::new();
        for (name, section) in &self.node {
            let reason = match name.get_ref().parse::<Node>() {
                Err(error) => error.to_string(),
                Ok(node) if node.number() > nodes => format!("the last node is node{nodes}"),
                Ok(node) if sections.insert(node, section).is_none() => continue,
                Ok(node) => format!("{node} has another section"),
            };
            return Err(self.blame(name.span(), reason));
        }
        Ok(sections)
    }

    /// Makes this the configuration of the node that has this section.
    pub fn set_apart(&mut self, section: &NodeSection) {
        let NodeSection { profile, overrides, memlock, faults, device } = section.clone();
        (self.profile, self.memlock) = (profile.or(self.profile), memlock.or(self.memlock));
        self.node_overrides = overrides;
        self.faults.extend(faults);
        if !device.is_empty() {
            self.device = device;
        }
    }

    /// The fault rules, each with its place in the file.
    pub fn faults(&self) -> Result<Vec<(Range<usize>, FaultRule)>> {
        let parse = |text: &Spanned<String>| match text.get_ref().parse() {
            Ok(rule) => Ok((text.span(), rule)),
            Err(error) => Err(self.blame(text.span(), error)),
        };
        self.faults.iter().map(parse).collect()
    }

    /// An error at this place in the file.
    pub fn blame(&self, place: Range<usize>, reason: impl ToString) -> Error {
        let (file, text) = &self.source;
        let line = 1 + text.bytes().take(place.start).filter(|&byte| byte == b'\n').count();
        Error::Config { file: file.clone(), line: Some(line), reason: reason.to_string() }
    }

    fn check(&self, sections: &[Spanned<DeviceSection>]) -> Result<()> {
        let devices = || sections.iter().map(Spanned::get_ref);
        let ports = || devices().flat_map(|device| &device.port).map(Spanned::get_ref);
        let mistakes = [
            (
                sections.get(usize::from(MAX_DEVICES)).map(Spanned::span),
                format!("a host has at most {MAX_DEVICES} devices"),
            ),
            (
                devices()
                    .find_map(|device| device.port.get(usize::from(MAX_PORTS)))
                    .map(Spanned::span),
                format!("a device has at most {MAX_PORTS} ports"),
            ),
            (
                repeated(ports().flat_map(|port| &port.address), IpAddr::to_canonical),
                "an earlier port has this address".into(),
            ),
            (
                repeated(ports().flat_map(|port| &port.lid), |lid| lid.0),
                "an earlier port has this LID".into(),
            ),
        ];
        let first =
            mistakes.into_iter().find_map(|(place, reason)| Some(self.blame(place?, reason)));
        first.map_or(Ok(()), Err)
    }
}
