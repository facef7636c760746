//! Telling the user of failures and mistakes, as the host's settings ask.

use std::hash::Hash;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use emu_core::debugging::{Check, Topic};
use emu_core::message::{Message, MessageKind, Stack};
use emu_core::suppression::Suppression;

use super::view::HostView;
use crate::os::ROOT_VARIABLE;
use crate::os::call_site::{self, Site};
use crate::os::log::{self, Outcome};

/// Places in the program, each with what happened there.
pub type Places<'a> = &'a [(&'a str, Option<Site>)];

/// The most places that a message on leaks lists.
const LISTED_LEAKS: usize = 10;

impl HostView {
    fn is_suppressed(&self, message: &Message, stacks: &[Stack]) -> bool {
        let mut suppressions = self.info.debugging.suppressions.iter();
        suppressions
            .any(|suppression| suppression.matches(&message.check, &message.program, stacks))
    }

    fn compose(&self, kind: MessageKind, check: &str, places: Places<'_>, text: String) -> Message {
        let process = (std::process::id(), call_site::program());
        let mut message = Message::new(kind, check, self.name_nodes(text), process);
        message.node = self.info.node;
        message.run = std::env::var(ROOT_VARIABLE).ok();
        message.stacks =
            places.iter().filter_map(|(what, site)| Some(site.as_ref()?.resolve(what))).collect();
        message.suppressed = self.is_suppressed(&message, &message.stacks);
        if self.info.debugging.takes_stacks() {
            message.suppressions.push(Suppression::line_for(
                check,
                &message.program,
                &message.stacks,
            ));
        }
        message
    }

    /// Puts a message in the journal, and returns the text for standard error.
    fn deliver(&self, mut message: Message) -> (Outcome, Option<String>) {
        let is_written = match message.kind {
            _ if message.suppressed => false,
            MessageKind::Explanation => self.info.debugging.explain,
            kind => kind != MessageKind::Probe,
        };
        message.written_to = is_written.then(log::destination);
        let entry = self.shared_memory.host_state().journal.add(&message);
        (Outcome { entry, suppressed: message.suppressed }, is_written.then(|| message.to_string()))
    }

    /// Delivers a message, or counts it as a repeat. Returns whether it is suppressed.
    fn tell(
        &self,
        (topic, variant): (impl Hash, impl Hash),
        compose: impl FnOnce() -> Message,
    ) -> bool {
        let outcome =
            log::once(((self.info.id, topic), variant), compose, |message| self.deliver(message));
        if let Err(Outcome { entry: Some(entry), .. }) = outcome {
            self.shared_memory.host_state().journal.repeat(entry);
        }
        outcome.unwrap_or_else(|earlier| earlier).suppressed
    }

    /// Whether explanations are written, or kept for a report.
    pub fn explains(&self) -> bool {
        self.info.debugging.explain || self.info.debugging.stacks
    }

    fn explain_under(&self, check: &str, places: Places<'_>, text: impl FnOnce() -> String) {
        if self.explains() {
            let text = text();
            let compose = || self.compose(MessageKind::Explanation, check, places, text.clone());
            self.tell(((log::topic_of(&text), places), &text), compose);
        }
    }

    /// Says why something failed, unless the host is quiet.
    pub fn explain(&self, topic: Topic, places: Places<'_>, text: impl FnOnce() -> String) {
        self.explain_under(topic.into(), places, text);
    }

    /// The same, for a mistake that this check would find.
    pub fn explain_mistake(&self, check: Check, places: Places<'_>, text: impl FnOnce() -> String) {
        self.explain_under(check.into(), places, text);
    }

    /// Keeps the explanation of a call that a library may have made in order to see it fail. The run
    /// decides at its end whether to show it.
    pub fn record_probe(&self, call: &str, site: Site, text: String) {
        let places = [("called", Some(site).filter(|_| self.info.debugging.takes_stacks()))];
        self.tell(((log::topic_of(&text), site), &text), || {
            let mut message =
                self.compose(MessageKind::Probe, Topic::FailedCall.into(), &places, text.clone());
            message.call = Some(call.into());
            message
        });
    }

    /// Whether the host looks for this mistake.
    pub fn checks(&self, check: Check) -> bool {
        self.info.debugging.checks(check)
    }

    /// The caller's place in the program, if the host looks for this mistake.
    pub fn site_for(&self, check: Check) -> Option<Site> {
        self.checks(check).then(Site::here)
    }

    /// The caller's place in the program, if explanations have stacks.
    pub fn site(&self) -> Option<Site> {
        self.info.debugging.takes_stacks().then(Site::here)
    }

    /// Reports a mistake if the host looks for it, and returns whether it does. The same mistake at
    /// the same places is shown once.
    pub fn find(&self, check: Check, places: Places<'_>, text: impl FnOnce() -> String) -> bool {
        if self.checks(check) {
            let count = || _ = self.shared_memory.host_state().findings.fetch_add(1, AcqRel);
            // The process may be killed while this thread reads its symbols. So the count comes first,
            // unless a suppression may apply.
            let may_be_suppressed =
                self.info.debugging.suppressions.iter().any(|it| it.covers(check.into()));
            if !may_be_suppressed {
                count();
            }
            let compose = || self.compose(MessageKind::Finding, check.into(), places, text());
            if !self.tell(((check, places), ()), compose) && may_be_suppressed {
                count();
            }
        }
        self.checks(check)
    }

    /// As [`HostView::find`], for a mistake that deserves an explanation with the check off too.
    pub fn find_or_explain(&self, check: Check, places: Places<'_>, text: impl Fn() -> String) {
        if !self.find(check, places, &text) {
            self.explain_mistake(check, places, text);
        }
    }

    /// Reports what a check has seen, and does not count it as a mistake.
    pub fn warn(&self, check: Check, places: Places<'_>, text: impl FnOnce() -> String) {
        let compose = || self.compose(MessageKind::Warning, check.into(), places, text());
        self.tell(((MessageKind::Warning, check, places), ()), compose);
    }

    /// Reports the objects that are left at exit: how many were made at each place. A suppression
    /// takes a place off the list.
    pub fn warn_of_leaks(&self, leaks: Vec<(usize, Stack)>) {
        let blank = self.compose(MessageKind::Warning, Check::Leaks.into(), &[], String::new());
        let is_suppressed =
            |(_, stack): &(usize, Stack)| self.is_suppressed(&blank, std::slice::from_ref(stack));
        let (silenced, shown): (Vec<_>, Vec<_>) = leaks.into_iter().partition(is_suppressed);
        for (leaks, suppressed) in [(silenced, true), (shown, false)] {
            let total @ 1.. = leaks.iter().map(|(count, _)| count).sum::<usize>() else { continue };
            let mut message = blank.clone();
            message.text = format!("objects were not destroyed before exit, {total} in all");
            if leaks.len() > LISTED_LEAKS {
                message.text +=
                    &format!(", made in {} places of which {LISTED_LEAKS} follow", leaks.len());
            }
            message.stacks = leaks.into_iter().take(LISTED_LEAKS).map(|(_, stack)| stack).collect();
            let line = |stack| {
                Suppression::line_for(&blank.check, &blank.program, std::slice::from_ref(stack))
            };
            message.suppressions = message.stacks.iter().map(line).collect();
            message.suppressions.sort();
            message.suppressions.dedup();
            message.suppressed = suppressed;
            self.deliver(message).1.inspect(|text| log::write(text));
        }
    }

    /// How many mistakes have been found, in all the host's processes.
    pub fn findings(&self) -> u64 {
        self.shared_memory.host_state().findings.load(Acquire)
    }

    /// The messages of all the host's processes, and how many more found no room.
    pub fn messages(&self) -> (Vec<Message>, u64) {
        let journal = &self.shared_memory.host_state().journal;
        (journal.read(), journal.omitted.load(Relaxed))
    }

    /// A number that changes when those do.
    pub fn messages_version(&self) -> u64 {
        self.shared_memory.host_state().journal.version()
    }

    /// How often a process has opened one of the host's devices.
    pub fn openings(&self) -> u64 {
        self.shared_memory.host_state().openings.load(Relaxed)
    }
}
