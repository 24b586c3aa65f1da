//! Events that are only counted, each as the sample type `NAME/count`, and the words of `--events`.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::str::FromStr;

use clap::ValueEnum;
use clap::builder::{PossibleValue, TypedValueParser};
use perf_event_open_sys::bindings as perf;

use super::Event;
use super::contract::sample_type::{CALLS, WALL};
use super::ops::is_foreign_snapshot_type;

pub const UNIT: &str = "count";

const fn software(config: u32) -> Hook {
    Hook::Counter { is_hardware: false, config }
}

const fn hardware(config: u32) -> Hook {
    Hook::Counter { is_hardware: true, config }
}

/// Under perf's names.
static COUNTERS: [(&str, Hook); 11] = [
    ("page-faults", software(perf::PERF_COUNT_SW_PAGE_FAULTS)),
    ("minor-faults", software(perf::PERF_COUNT_SW_PAGE_FAULTS_MIN)),
    ("major-faults", software(perf::PERF_COUNT_SW_PAGE_FAULTS_MAJ)),
    ("context-switches", software(perf::PERF_COUNT_SW_CONTEXT_SWITCHES)),
    ("cpu-migrations", software(perf::PERF_COUNT_SW_CPU_MIGRATIONS)),
    ("cycles", hardware(perf::PERF_COUNT_HW_CPU_CYCLES)),
    ("instructions", hardware(perf::PERF_COUNT_HW_INSTRUCTIONS)),
    ("cache-references", hardware(perf::PERF_COUNT_HW_CACHE_REFERENCES)),
    ("cache-misses", hardware(perf::PERF_COUNT_HW_CACHE_MISSES)),
    ("branches", hardware(perf::PERF_COUNT_HW_BRANCH_INSTRUCTIONS)),
    ("branch-misses", hardware(perf::PERF_COUNT_HW_BRANCH_MISSES)),
];

const FORMS: [&str; 3] =
    ["tracepoint:GROUP:NAME", "uprobe:FILE:FUNCTION", "usdt:FILE:PROVIDER:NAME"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hook {
    Counter { is_hardware: bool, config: u32 },
    Tracepoint { group: String, name: String },
    Uprobe { file: PathBuf, function: String },
    Usdt { file: PathBuf, provider: String, name: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CountedEvent {
    /// As the user gave it.
    pub word: String,
    pub sample_type: String,
    pub hook: Hook,
}

impl CountedEvent {
    fn new(word: &str, name: &str, hook: Hook) -> Self {
        // Collectors take only what Prometheus takes as a name.
        let parts = name.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let mut sample_type = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
        let mut known = Event::all().flat_map(Event::sample_types).chain([CALLS, WALL]);
        if known.any(|(name, _)| name == sample_type)
            || is_foreign_snapshot_type(&sample_type)
            || !sample_type.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        {
            sample_type.insert_str(0, "hits_of_");
        }
        Self { word: word.into(), sample_type, hook }
    }
}

/// One word of `--events`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum EventChoice {
    Event(Event),
    Counted(CountedEvent),
}

impl FromStr for EventChoice {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let word = word.trim();
        if let Ok(event) = Event::from_str(word, true) {
            return Ok(Self::Event(event));
        }
        let counted = |name, hook| Ok(Self::Counted(CountedEvent::new(word, name, hook)));
        let spelled = word.replace('_', "-");
        if let Some((name, hook)) = COUNTERS.iter().find(|it| it.0.eq_ignore_ascii_case(&spelled)) {
            return counted(name, hook.clone());
        }
        let (kind, rest) = word.split_once(':').unwrap_or((word, ""));
        let kind = kind.to_ascii_lowercase();
        match (kind.as_str(), halves(rest)) {
            ("tracepoint", Some((group, name))) => {
                counted(name, Hook::Tracepoint { group: group.into(), name: name.into() })
            }
            ("uprobe", Some((file, function))) => {
                counted(function, Hook::Uprobe { file: file.into(), function: function.into() })
            }
            ("usdt", Some((file, point))) if let Some((provider, name)) = halves(point) => {
                let (file, provider) = (file.into(), provider.into());
                counted(name, Hook::Usdt { file, provider, name: name.into() })
            }
            _ => Err(match FORMS.iter().find(|form| form.starts_with(&format!("{kind}:"))) {
                Some(form) => format!("expected {form}"),
                None => {
                    let names = Event::all().map(Event::name);
                    let others = COUNTERS.iter().map(|(name, _)| *name).chain(FORMS);
                    let known: Vec<_> = names.chain(others.map(String::from)).collect();
                    format!("unknown event `{word}`, expected one of {}", known.join(", "))
                }
            }),
        }
    }
}

fn halves(text: &str) -> Option<(&str, &str)> {
    text.split_once(':').filter(|(first, rest)| !first.is_empty() && !rest.is_empty())
}

impl TryFrom<String> for EventChoice {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        word.parse()
    }
}

/// Unlike the parser that clap would derive, it lists the events for the help and for completion.
#[derive(Clone)]
pub struct EventParser;

impl TypedValueParser for EventParser {
    type Value = EventChoice;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        word: &OsStr,
    ) -> Result<EventChoice, clap::Error> {
        TypedValueParser::parse_ref(&|word: &str| word.parse::<EventChoice>(), command, flag, word)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let counted = COUNTERS.iter().map(|(name, _)| *name).chain(FORMS).map(PossibleValue::new);
        Some(Box::new(Event::all().filter_map(|event| event.to_possible_value()).chain(counted)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample_type(word: &str) -> String {
        match word.parse() {
            Ok(EventChoice::Counted(event)) => event.sample_type,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_sample_type_is_a_plain_name_that_no_other_has() {
        for (word, expected) in [
            (" Page_Faults", "page_faults"),
            ("tracepoint:syscalls:sys_enter_read", "sys_enter_read"),
            ("uprobe:./app:net::Server::accept", "net_Server_accept"),
            ("usdt:/usr/bin/python3:python:gc__start", "gc__start"),
            ("uprobe:./app:samples", "hits_of_samples"),
            ("uprobe:./app:delay", "hits_of_delay"),
        ] {
            assert_eq!(sample_type(word), expected);
        }
    }

    #[test]
    fn a_word_with_a_part_missing_is_told_its_form() {
        for word in ["usdt:app:start", "usdt", "USDT:app::start"] {
            assert!(sample_type(word).contains("expected usdt:FILE:PROVIDER:NAME"), "{word}");
        }
    }
}
