//! What the library writes to standard error. Repeats are counted, and summed up at exit.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::time::{Duration, Instant};

use crate::os::fork::{Generation, Lock, NoFork};

/// How many messages are shown that differ only in their numbers.
const VARIANTS: usize = 3;
/// The longest that an exit waits for another thread to read the program's symbols.
const LONGEST_EXIT_WAIT: Duration = Duration::from_secs(10);

/// What became of a message.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outcome {
    /// Its place in the host's journal.
    pub entry: Option<usize>,
    pub suppressed: bool,
}

#[derive(Default)]
struct Topic {
    generation: Generation,
    variants: Vec<(u64, Outcome)>,
    /// That of the last variant, if it was written.
    headline: Option<String>,
    unsaid: u64,
}

impl Topic {
    /// Counts a repeat, and returns what became of the message that stands for it.
    fn repeat(&mut self, variant: u64) -> Option<Outcome> {
        if self.generation.is_inherited() {
            *self = Self::default();
        }
        let same = self.variants.iter().find(|(known, _)| *known == variant);
        let &(_, outcome) = same.or(self.variants.get(VARIANTS - 1))?;
        self.unsaid += 1;
        Some(outcome)
    }
}

static TOPICS: Lock<BTreeMap<u64, Topic>> = Lock::new(BTreeMap::new());
/// How many threads are making a message.
static COMPOSING: AtomicU32 = AtomicU32::new(0);

struct Composing {
    _no_fork: NoFork,
}

impl Composing {
    fn begin() -> Self {
        let _no_fork = NoFork::new();
        COMPOSING.fetch_add(1, AcqRel);
        Self { _no_fork }
    }
}

impl Drop for Composing {
    fn drop(&mut self) {
        COMPOSING.fetch_sub(1, AcqRel);
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// Writes a message now, and indents every line after its first.
pub fn write(message: &str) {
    let text = format!("rdma-emu: {}\n", message.replace('\n', "\nrdma-emu:   "));
    // One raw write keeps the program's output out of our lines, and is no cancellation point.
    // If it fails there is no one to tell.
    let _ =
        rustix::io::retry_on_intr(|| rustix::io::write(rustix::stdio::stderr(), text.as_bytes()));
}

/// The device and inode of standard error, or zeros if it is closed.
pub fn destination() -> (u64, u64) {
    rustix::fs::fstat(rustix::stdio::stderr()).map_or((0, 0), |file| (file.st_dev, file.st_ino))
}

/// The words of a text that hold no number.
pub(crate) fn topic_of(text: &str) -> Vec<&str> {
    text.split([' ', '\n']).filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect()
}

/// Makes a message and has it delivered, unless this variant of its topic or enough others have been.
/// `deliver` also returns the text to write, if there is any. The result is an error for a repeat.
pub(crate) fn once<M>(
    (topic, variant): (impl Hash, impl Hash),
    compose: impl FnOnce() -> M,
    deliver: impl FnOnce(M) -> (Outcome, Option<String>),
) -> Result<Outcome, Outcome> {
    let (key, variant) = (hash(topic), hash(variant));
    TOPICS.lock().entry(key).or_default().repeat(variant).map_or(Ok(()), Err)?;
    // No lock is held meanwhile: composing asks the loader, whose lock another caller may hold.
    let _composing = Composing::begin();
    let message = compose();
    let mut topics = TOPICS.lock();
    let topic = topics.entry(key).or_default();
    topic.repeat(variant).map_or(Ok(()), Err)?;
    let (outcome, text) = deliver(message);
    topic.variants.push((variant, outcome));
    topic.headline = text.as_ref().and_then(|text| text.lines().next()).map(String::from);
    drop(topics);
    text.inspect(|text| write(text));
    Ok(outcome)
}

/// Writes a message that no host keeps, unless it is a repeat.
pub fn say(text: &str) {
    let _ = once((topic_of(text), text), || (), |()| (Outcome::default(), Some(text.into())));
}

/// This runs after the program's exit handlers, and after the destructors of libraries that use us.
#[used]
#[allow(unsafe_code, reason = "std has no exit handlers")]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = sum_up;

extern "C" fn sum_up() {
    let start = Instant::now();
    while COMPOSING.load(Acquire) > 0 && start.elapsed() < LONGEST_EXIT_WAIT {
        crate::os::thread::sleep(Duration::from_millis(1));
    }
    // `exit` may have been called by a signal handler, in a thread that holds the lock.
    let Some(topics) = TOPICS.try_lock() else { return };
    for topic in topics.values().filter(|topic| !topic.generation.is_inherited()) {
        if let (unsaid @ 1.., Some(headline)) = (topic.unsaid, &topic.headline) {
            write(&format!("{unsaid} more like this: {headline}"));
        }
    }
}
