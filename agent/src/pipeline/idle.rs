//! Tells a wait for work from a wait that holds work up, once the frames have names.
//!
//! The system call alone cannot: PostgreSQL waits for a lock in `epoll_wait`, as it does for a query,
//! and a parked worker waits in `futex`, as it does for a mutex. So the names near the leaf decide.
//! Where they say nothing, the thread's own stacks do: its loop waits for work near the root, and
//! what the work waits for lies deeper.

use std::sync::LazyLock;

use foldhash::HashMap;
use regex::RegexSet;

use crate::arch::syscall::{self, Syscall};
use crate::profile::contract::{idle, wait};
use crate::profile::{FrameKind, Id, LabelsId, LocationId, Profile, Sample, StackId, label};

/// What a function's name says of a wait inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sign {
    Work,
    /// An answer, or the end of work that was handed on.
    Reply,
    Lock,
    /// A condition variable or the like, which serves all of those.
    Condition,
}

/// Patterns of [`words`]. Of those that match one name, the first counts.
const SIGNS: [(&str, Sign); 4] = [
    (
        r"(queue|chan|channel|receiver|mpsc|mpmc)\b.* (get|take|pop|poll|recv|remove)( [a-z]+)? $| (idle|get task|await work|wait for (work|tasks?|jobs?)|find runnable|stopm|stoplockedm|sysmon|template thread|park internal|park timeout|pq recvbuf|(p?thread|handle) join) ",
        Sign::Work,
    ),
    (
        r" (future|promise|barrier|count down latch|getaddrinfo|curl|real query|get reply|pq ?(exec|get ?result)|p (qexec|qget result)|sync rep wait|backoff) ",
        Sign::Reply,
    ),
    (
        r" (cond|condvar|condition|sem|semaphore|park|parker|join|event wait|object wait|monitor wait|futex abstimed) ",
        Sign::Condition,
    ),
    (r" ((rd|wr|rw|timed|spin|f)?lock|mutex|take gil|monitor enter|proc sleep) ", Sign::Lock),
];

/// Further from the leaf, a name is that of the work and not of the wait.
const FRAMES_NEAR_LEAF: usize = 12;

/// A loop may wait in the same call at a few places, which differ this much in depth.
const SAME_LOOP_FRAMES: usize = 2;

/// `ns::Queue<T>::popFront(int)` gives ` ns queue pop front `.
fn words(name: &str) -> String {
    let (mut words, mut depth, mut last) = (String::from(" "), 0usize, ' ');
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            // A bracket at the start of a word holds a type, as in `<Mutex as Lock>::lock`.
            '<' | '(' if depth > 0 || last.is_alphanumeric() => depth += 1,
            '>' | ')' if depth > 0 => depth -= 1,
            _ => {}
        }
        let is_letter = depth == 0 && character.is_ascii_alphabetic();
        let is_capital = character.is_ascii_uppercase()
            && (last.is_ascii_lowercase()
                || characters.peek().is_some_and(char::is_ascii_lowercase));
        if (!is_letter || is_capital) && !words.ends_with(' ') {
            words.push(' ');
        }
        words.extend(is_letter.then(|| character.to_ascii_lowercase()));
        last = character;
    }
    if words.ends_with(' ') { words } else { words + " " }
}

fn sign_of(name: &str) -> Option<Sign> {
    static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
        let ascii = SIGNS.map(|(pattern, _)| pattern.replace(r"\b", r"(?-u:\b)"));
        RegexSet::new(ascii).expect("the patterns are valid")
    });
    PATTERNS.matches(&words(name)).iter().next().map(|index| SIGNS[index].1)
}

#[derive(Clone, Copy)]
struct Stack {
    sign: Option<Sign>,
    /// Frames outside the kernel and the C library.
    depth: usize,
}

struct StackReader<'a> {
    profile: &'a Profile,
    signs: Vec<Option<Option<Sign>>>,
}

impl StackReader<'_> {
    fn read(&mut self, stack: StackId) -> Stack {
        let profile = self.profile;
        let is_user = |id: &&LocationId| profile.frame_kind(**id) != FrameKind::Kernel;
        let user: Vec<_> = profile.stacks[stack].iter().filter(is_user).copied().collect();
        let in_libc = user.iter().take_while(|&&id| self.is_in_libc(id)).count();
        let lines = user.iter().take(FRAMES_NEAR_LEAF).flat_map(|&id| profile.lines_of(id));
        let name = |function| &profile.strings[profile.functions[function].name];
        let mut signs = lines.clone().filter_map(|line| {
            *self.signs[line.function.index()].get_or_insert_with(|| sign_of(name(line.function)))
        });
        // Locks are made of conditions and queues of locks, so the outermost knows best. But a
        // parked thread is not in a lock for some caller that is called so.
        let outermost = signs.next().map(|first| {
            signs.fold(first, |inner, outer| if inner == Sign::Work { inner } else { outer })
        });
        // The C library's mutexes have names even when it is stripped, and its other futexes do not.
        let is_raw = lines.take(1).any(|line| name(line.function) == "syscall");
        let sign = outermost.or((in_libc > 0 && !is_raw).then_some(Sign::Condition));
        Stack { sign, depth: user.len() - in_libc }
    }

    fn is_in_libc(&self, location: LocationId) -> bool {
        let Profile { locations, mappings, strings, .. } = self.profile;
        let path = locations[location].mapping.map_or("", |id| &strings[mappings[id].file]);
        let file = path.rsplit('/').next().unwrap_or(path);
        ["libc.so", "libc-", "libpthread"].iter().any(|start| file.starts_with(start))
    }
}

struct Wait<'a> {
    row: usize,
    tid: Option<i64>,
    kind: &'a str,
    call: Option<Syscall>,
    stack: Stack,
}

impl Wait<'_> {
    fn is_futex(&self) -> bool {
        self.call.is_some_and(syscall::is_futex)
    }

    /// None if only its place among the thread's other waits can tell.
    fn is_idle(&self) -> Option<bool> {
        match self.stack.sign {
            _ if self.kind == wait::DISK => Some(false),
            // A runtime has named it as its global lock.
            _ if self.is_futex() && self.kind != wait::LOCK => Some(false),
            _ if self.call.is_some_and(syscall::only_waits_for_work) => Some(true),
            _ if !self.call.is_none_or(syscall::may_wait_for_work) => Some(false),
            Some(Sign::Work) => Some(true),
            Some(Sign::Reply | Sign::Lock) => Some(false),
            None if self.is_futex() => Some(false),
            _ => None,
        }
    }

    fn is_deeper_than(&self, other: &Self) -> bool {
        let slack = if self.kind == other.kind { SAME_LOOP_FRAMES } else { 0 };
        self.stack.depth > other.stack.depth + slack
    }
}

/// Gives each wait the label `idle`, and corrects its `wait` where the stack knows better.
pub fn label_waits(profile: &mut Profile) {
    let mut relabelled = HashMap::default();
    for (row, is_idle, kind) in judge(profile) {
        let old = profile.samples[row].labels;
        profile.samples[row].labels = *relabelled
            .entry((old, is_idle, kind))
            .or_insert_with(|| relabel(profile, old, is_idle, kind));
    }
}

fn relabel(profile: &mut Profile, old: LabelsId, is_idle: bool, kind: Option<&str>) -> LabelsId {
    let mut labels = profile.labels[old].to_vec();
    if let Some(kind) = kind.map(|kind| profile.text_label(label::WAIT, kind)) {
        labels.iter_mut().filter(|label| label.key == kind.key).for_each(|label| *label = kind);
    }
    labels.push(profile.text_label(label::IDLE, if is_idle { idle::YES } else { idle::NO }));
    profile.labels.intern(&labels)
}

/// Each wait's row, whether it is idle, and its new kind.
fn judge(profile: &Profile) -> Vec<(usize, bool, Option<&'static str>)> {
    if profile.strings.find(label::WAIT).is_none() {
        return Vec::new();
    }
    let mut reader = StackReader { profile, signs: vec![None; profile.functions.len()] };
    let (mut stacks, is_lost) = (vec![None; profile.stacks.len()], profile.lost_stacks());
    let wait = |(row, &Sample { stack, labels, .. }): (usize, &Sample)| {
        let text = |key| profile.label(labels, key).map(|label| &profile.strings[label.text]);
        Some(Wait {
            row,
            kind: text(label::WAIT).filter(|_| !is_lost[stack.index()])?,
            tid: profile.label(labels, label::TID).map(|tid| tid.number),
            call: text(label::SYSCALL).and_then(|name| name.parse().ok()),
            stack: *stacks[stack.index()].get_or_insert_with(|| reader.read(stack)),
        })
    };
    let waits: Vec<_> = profile.samples.iter().enumerate().filter_map(wait).collect();

    let mut shallowest = HashMap::<_, &Wait>::default();
    let is_whole = |wait: &Wait| {
        let root = profile.stacks[profile.samples[wait.row].stack].last();
        root.is_some_and(|&root| profile.frame_kind(root) != FrameKind::Note)
    };
    for wait in waits.iter().filter(|wait| wait.is_idle() != Some(false) && is_whole(wait)) {
        let known = shallowest.entry(wait.tid).or_insert(wait);
        *known = if wait.stack.depth < known.stack.depth { wait } else { known };
    }
    let verdict = |wait: &Wait| {
        let is_in_loop = || shallowest.get(&wait.tid).is_none_or(|top| !wait.is_deeper_than(top));
        let is_idle = wait.is_idle().unwrap_or_else(is_in_loop);
        let kind = match wait.kind {
            wait::LOCK if is_idle => Some(wait::PARK),
            wait::POLL | wait::SLEEP if !is_idle && wait.stack.sign == Some(Sign::Lock) => {
                Some(wait::LOCK)
            }
            _ => None,
        };
        (wait.row, is_idle, kind)
    };
    waits.iter().map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each wait of one thread is `KIND SYSCALL root;…;leaf`, and becomes `KIND IDLE`.
    fn labelled<const N: usize>(waits: [&str; N]) -> Vec<String> {
        let mut profile = Profile::default();
        for wait in waits {
            let [kind, call, stack] = wait.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!() };
            let stack: Vec<_> = stack.rsplit(';').map(|it| profile.named_location(it)).collect();
            let labels =
                [("wait", kind), ("syscall", call)].map(|it| profile.text_label(it.0, it.1));
            let (stack, labels) = (profile.stacks.intern(&stack), profile.labels.intern(&labels));
            profile.push_sample(Sample { stack, labels, waker: None }, &[]);
        }
        label_waits(&mut profile);
        let text = |labels, key| profile.label_values(labels, key).next().unwrap();
        let both = |it: &Sample| format!("{} {}", text(it.labels, "wait"), text(it.labels, "idle"));
        profile.samples.iter().map(both).collect()
    }

    #[test]
    fn names_near_the_leaf_decide() {
        for (wait, expected) in [
            (
                "poll epoll_wait PostgresMain;LockAcquireExtended;ProcSleep;WaitLatch;epoll_wait",
                "lock no",
            ),
            ("poll epoll_wait PostgresMain;pq_getbyte;secure_read;WaitEventSetWait", "poll yes"),
            ("lock futex LWLockAcquire;PGSemaphoreLock;sem_wait", "lock no"),
            ("lock futex bioProcessBackgroundJobs;pthread_cond_wait", "park yes"),
            ("lock futex main;pthread_mutex_lock;__lll_lock_wait", "lock no"),
            (
                "lock futex run;std::condition_variable::wait(std::unique_lock<std::mutex>&)",
                "park yes",
            ),
            ("lock futex run;std::future<int>::get();pthread_cond_wait", "lock no"),
            ("lock futex run;<std::sync::Mutex<T> as Acquire>::acquire;syscall", "lock no"),
            (
                "lock futex Queue.get;Condition.wait;PyThread_acquire_lock_timed;sem_wait",
                "park yes",
            ),
            ("lock futex PyEval_RestoreThread;take_gil;pthread_cond_timedwait", "lock no"),
            (
                "lock futex java.util.concurrent.locks.ReentrantLock.lock;LockSupport.park",
                "lock no",
            ),
            ("lock futex ThreadPoolExecutor.getTask;LockSupport.park", "park yes"),
            ("lock futex runtime.findRunnable;runtime.notesleep;runtime.futex", "park yes"),
            ("lock futex Thread.join;Thread._wait_for_tstate_lock;sem_wait", "park yes"),
            ("gil futex Queue.get;take_gil;pthread_cond_timedwait", "gil no"),
            ("lock futex stripped;syscall", "lock no"),
            ("lock flock worker_idle;flock", "lock no"),
            ("sleep clock_nanosleep tick;clock_nanosleep", "sleep yes"),
            ("net sendto reply;send", "net no"),
            ("disk read idle;read", "disk no"),
        ] {
            assert_eq!(labelled([wait]), [expected], "{wait}");
        }
    }

    #[test]
    fn a_wait_below_the_one_of_the_threads_loop_holds_work_up() {
        let waits = [
            "net recvfrom main;serve;recv",
            "net recvfrom main;serve;next;recv",
            "sleep nanosleep main;serve;handle;nanosleep",
            "net recvfrom main;serve;handle;fetch;call;recv",
        ];
        assert_eq!(labelled(waits), ["net yes", "net yes", "sleep no", "net no"]);
    }
}
