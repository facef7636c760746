//! What the library writes to standard error. Repeats are counted, and summed up at exit.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use crate::os::fork::{Generation, Lock};

/// How many messages are shown that differ only in their numbers.
const VARIANTS: usize = 3;

struct Topic {
    generation: Generation,
    shown: Vec<u64>,
    headline: String,
    unsaid: u64,
}

static TOPICS: Lock<BTreeMap<u64, Topic>> = Lock::new(BTreeMap::new());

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

/// Writes a message, unless this variant of its topic or enough others have been shown. Returns
/// whether it did.
pub fn tell(topic: impl Hash, variant: impl Hash, message: impl FnOnce() -> String) -> bool {
    let (key, variant, generation) = (hash(topic), hash(variant), Generation::current());
    let fresh = || Topic { generation, shown: Vec::new(), headline: String::new(), unsaid: 0 };
    let mut topics = TOPICS.lock();
    let topic = topics.entry(key).or_insert_with(fresh);
    if topic.generation != generation {
        *topic = fresh();
    }
    if topic.shown.len() == VARIANTS || topic.shown.contains(&variant) {
        topic.unsaid += 1;
        return false;
    }
    topic.shown.push(variant);
    drop(topics);
    let message = message();
    write(&message);
    let headline = message.lines().next().unwrap_or_default();
    TOPICS.lock().entry(key).and_modify(|topic| headline.clone_into(&mut topic.headline));
    true
}

/// Writes a message, unless it is a repeat.
pub fn say(message: String) {
    let words =
        message.split([' ', '\n']).filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    tell(words.collect::<Vec<_>>(), &message, || message.clone());
}

/// This runs after the program's exit handlers, and after the destructors of libraries that use us.
#[used]
#[allow(unsafe_code, reason = "std has no exit handlers")]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = sum_up;

extern "C" fn sum_up() {
    // `exit` may have been called by a signal handler, in a thread that holds the lock.
    let Some(topics) = TOPICS.try_lock() else { return };
    for topic in
        topics.values().filter(|topic| topic.unsaid > 0 && !topic.generation.is_inherited())
    {
        write(&format!("{} more like this: {}", topic.unsaid, topic.headline));
    }
}
