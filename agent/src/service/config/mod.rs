//! The configuration: defaults, then the file, then variables and flags.

mod file;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;
use toml::Spanned;

pub use self::values::{Count, Interval, Listen};
use self::values::{Events, Folder, Folders, LabelKey};
use super::access::Access;
use super::history::Retention;
use crate::kubernetes::{self, PodDirectory};
use crate::limits::sampling::{MAX_DEPTH, MAX_FREQUENCY};
use crate::limits::service::CONFIG_BYTES;
use crate::limits::shipping::{SPOOL_LEAST_AGE, SPOOL_LEAST_BYTES};
use crate::pipeline::{self, Target};
use crate::pipeline::{Filter, Overhead, Rule};
use crate::profile::counted::EventChoice;
use crate::profile::label;
use crate::runtime::{RuntimeOptions, Selection};
use crate::ship::{
    self, Client, Destination, LabelName, LabelValue, Labeling, PushedLabel, SpoolLimits,
};
use crate::{symbolize, text_file};

const FREQUENCY: u32 = 19;
const INTERVAL: Duration = Duration::from_secs(10);
const STATE_FOLDER: &str = "/var/lib/rootward";

/// The file's keys. Operators' files hold them, so none may change.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    frequency: Option<Count<MAX_FREQUENCY>>,
    interval: Option<Interval>,
    events: Option<Events>,
    max_overhead: Option<Overhead>,
    max_depth: Option<Count<MAX_DEPTH>>,
    runtimes: Selection,
    interpreter_frames: bool,
    cgroup: Option<Folders>,
    state_dir: Option<Folder>,
    debug_dirs: Vec<PathBuf>,
    debuginfod_urls: Option<Vec<symbolize::Server>>,
    allow_unsafe_kernel: bool,
    command_lines: bool,
    push_labels: Option<Vec<PushedLabel>>,
    service_name_from: Vec<String>,
    labels: BTreeMap<LabelKey, LabelValue>,
    push: Vec<Spanned<Destination>>,
    keep: Vec<Rule>,
    drop: Vec<Rule>,
    history: Retention,
    spool: Spool,
    http: Http,
    kubernetes: Option<kubernetes::Settings>,
}

/// The `[spool]` table.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Spool {
    #[serde(with = "humantime_serde")]
    max_age: Option<Duration>,
    max_size: Option<ByteSize>,
}

impl Spool {
    /// What the history still has can still be pushed, unless the operator says otherwise.
    fn limits(self, history: Retention) -> SpoolLimits {
        let least = ByteSize(SPOOL_LEAST_BYTES);
        SpoolLimits {
            max_age: self.max_age.unwrap_or(history.max_age.max(SPOOL_LEAST_AGE)),
            max_size: self.max_size.unwrap_or(history.max_size.max(least)),
            max_size_on_full_disk: self.max_size.unwrap_or(least),
        }
    }
}

/// The `[http]` table.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Http {
    listen: Listen,
    token_file: Option<PathBuf>,
    allow_anonymous: bool,
}

/// The file's path, and what variables and flags put in place of its values.
#[derive(Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    pub frequency: Option<Count<MAX_FREQUENCY>>,
    pub interval: Option<Interval>,
    pub events: Option<Vec<EventChoice>>,
    pub max_overhead: Option<Overhead>,
    pub max_depth: Option<Count<MAX_DEPTH>>,
    pub runtimes: Option<Selection>,
    pub interpreter_frames: Option<bool>,
    pub target: Option<Target>,
    pub state_dir: Option<PathBuf>,
    pub symbols: symbolize::Options,
    pub allow_unsafe_kernel: Option<bool>,
    pub command_lines: Option<bool>,
    pub push_labels: Option<Vec<PushedLabel>>,
    pub labels: BTreeMap<LabelName, LabelValue>,
    /// If there is one, none of the file's is used.
    pub destinations: Vec<Destination>,
    pub listen: Option<Listen>,
    pub token_file: Option<PathBuf>,
    pub allow_anonymous: Option<bool>,
    pub kubernetes_node: Option<String>,
    /// Each configuration is given the same, so that a reload forgets no name.
    pub pods: Arc<PodDirectory>,
}

/// A configuration that has been checked, with every file that it names.
pub struct Config {
    pub(super) sampling: pipeline::Options,
    pub(super) symbols: symbolize::Options,
    pub(super) interval: Duration,
    pub(super) state_dir: PathBuf,
    pub(super) labeling: Labeling,
    pub(super) clients: Vec<Arc<Client>>,
    pub(super) kubernetes: Option<Arc<kubernetes::Client>>,
    pub(super) pods: Arc<PodDirectory>,
    pub(super) history: Retention,
    pub(super) spool: SpoolLimits,
    pub(super) listen: Listen,
    pub(super) access: Access,
}

impl Config {
    /// Only for the start. Later a cgroup may be away for a while, as its service restarts.
    pub fn check_target(&self) -> Result<()> {
        let Target::Cgroup(paths) = &self.sampling.target else { return Ok(()) };
        pipeline::open_cgroups(paths).map(drop)
    }

    /// Whether windows go to the disk at all.
    pub(super) fn stores_windows(&self) -> bool {
        self.history.keeps_anything() || !self.clients.is_empty()
    }
}

impl Sources {
    pub fn load(&self) -> Result<Config> {
        let Some(path) = &self.file else { return self.apply_to("") };
        let text = text_file::read(path, CONFIG_BYTES)?;
        self.apply_to(&text).with_context(|| path.display().to_string())
    }

    fn apply_to(&self, text: &str) -> Result<Config> {
        let file: File = file::parse(text)?;
        let clients = self.clients(&file.push, text)?;
        let labels = file.labels.into_iter().map(|(key, value)| (key.0, value));
        let labels = labels.chain(self.labels.clone()).collect();
        let push_labels = self.push_labels.as_deref().or(file.push_labels.as_deref());
        let http = Http {
            listen: self.listen.unwrap_or(file.http.listen),
            token_file: self.token_file.clone().or(file.http.token_file),
            allow_anonymous: self.allow_anonymous.unwrap_or(file.http.allow_anonymous),
        };
        let state_dir = self.state_dir.clone().or(file.state_dir.map(|folder| folder.0));
        let state_dir = state_dir.unwrap_or(STATE_FOLDER.into());
        let mut symbols = self.symbols.clone().for_service(&state_dir, file.debuginfod_urls);
        symbols.debug_dirs.extend(file.debug_dirs);

        let cgroup = file.cgroup.map(|folders| Target::Cgroup(folders.0));
        let target = self.target.clone().or(cgroup).unwrap_or(Target::Host);
        let events = self.events.clone().or(file.events.map(|events| events.0));
        let frequency = self.frequency.or(file.frequency).map_or(FREQUENCY, |hertz| hertz.0);
        let usual =
            pipeline::Options::new(target, frequency).with_events(&events.unwrap_or_default())?;
        let sampling = pipeline::Options {
            max_overhead: self.max_overhead.or(file.max_overhead).unwrap_or(usual.max_overhead),
            max_depth: self.max_depth.or(file.max_depth).map_or(usual.max_depth, |depth| depth.0),
            runtimes: RuntimeOptions {
                selection: self.runtimes.unwrap_or(file.runtimes),
                keeps_interpreter_frames: self
                    .interpreter_frames
                    .unwrap_or(file.interpreter_frames),
            },
            debug_dirs: symbols.folders(),
            allow_unsafe_kernel: self.allow_unsafe_kernel.unwrap_or(file.allow_unsafe_kernel),
            command_lines: self.command_lines.unwrap_or(file.command_lines),
            filter: Filter { keep: file.keep, drop: file.drop },
            ..usual
        };
        ensure!(
            sampling.command_lines || !sampling.filter.uses(label::COMMAND),
            "a rule with `command` needs `command_lines = true`"
        );
        let kubernetes = self.kubernetes(file.kubernetes).context("cannot use Kubernetes")?;
        let mut labeling = Labeling::new(labels, push_labels)?;
        if let Some(client) = &kubernetes {
            labeling = labeling
                .with_pods(self.pods.clone(), client.pod_labels.keys().cloned().collect())?;
        }
        Ok(Config {
            sampling,
            symbols,
            interval: self.interval.or(file.interval).map_or(INTERVAL, |interval| interval.0),
            state_dir,
            labeling: labeling.with_service_from(file.service_name_from)?.with_host(),
            kubernetes,
            pods: self.pods.clone(),
            clients,
            history: file.history,
            spool: file.spool.limits(file.history),
            listen: http.listen,
            access: match http.listen {
                Listen::On(address) => {
                    Access::new(address, http.token_file.as_deref(), http.allow_anonymous)?
                }
                Listen::Off => Access::Loopback,
            },
        })
    }

    /// No API server is asked without the table or the flag, not even inside a pod.
    fn kubernetes(
        &self,
        mut table: Option<kubernetes::Settings>,
    ) -> Result<Option<Arc<kubernetes::Client>>> {
        if let Some(node) = &self.kubernetes_node {
            table.get_or_insert_default().node = Some(node.clone());
        }
        table.map(|settings| kubernetes::Client::new(settings).map(Arc::new)).transpose()
    }

    fn clients(&self, tables: &[Spanned<Destination>], text: &str) -> Result<Vec<Arc<Client>>> {
        if !self.destinations.is_empty() {
            return ship::clients(self.destinations.clone())?.collect();
        }
        let clients = ship::clients(tables.iter().map(|table| table.get_ref().clone()).collect())?;
        let place = |table: &Spanned<_>| {
            format!("line {}, key `push`", file::line_at(text, table.span().start).0)
        };
        clients.zip(tables).map(|(client, table)| client.with_context(|| place(table))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        format!("{:#}", Sources::default().apply_to(text).err().expect(text))
    }

    #[test]
    fn an_error_names_the_line_and_the_key_and_quotes_no_value() {
        let push = "[[push]]\nkind = 'parca'\n";
        for (text, start) in [
            ("\nfrequency = 0", "line 2, key `frequency`: expected a whole number from 1"),
            ("frequency = 'secret'", "line 1, key `frequency`: invalid type: a string"),
            ("interval = '1 secret'", "line 1, key `interval`: expected a time"),
            ("\r\n\r\nintervall = '1s'", "line 3, key `intervall`: unknown field"),
            ("[spool]\nmax_size = true", "line 2, key `spool.max_size`"),
            ("[labels]\npid = 'secret'", "line 2, key `labels"),
            ("interval = secret", "line 1, key `interval`"),
            (&format!("{push}url = 'me:secret@host'"), "line 3, key `push.url`: the URL must"),
            (
                &format!("\n{push}url = 'http://a:secret@h'\nuser = 'b'"),
                "line 2, key `push`: cannot push",
            ),
            ("\nevents = []", "line 2, key `events`: expected some of"),
            ("cgroup = []", "line 1, key `cgroup`: expected the path of a folder, or a list"),
            ("state_dir = ''", "line 1, key `state_dir`: expected the path of a folder"),
            ("[labels]\ncgroup = '/secret'", "line 2, key `labels`: `cgroup` is a setting"),
            ("[[drop]]\npod_uid = ''", "line 2, key `drop.pod_uid`: an empty pattern"),
            ("[[drop]]\ncommand = '*secret*'", "a rule with `command` needs"),
            ("service_name_from = ['secret']", "`service_name_from` takes labels"),
            ("[[drop]]\nnamespace = 'secret'", "line 2, key `drop"),
            ("[[drop]]", "line 1, key `drop`: a rule needs"),
        ] {
            let refusal = refusal(text);
            assert!(refusal.starts_with(start) && !refusal.contains("secret"), "{refusal}");
        }
    }

    #[test]
    fn a_value_of_the_wrong_form_is_told_the_right_one() {
        for (text, form) in [
            ("frequency = '19'", "without quotes"),
            ("interval = 10", "add a unit, such as \"10s\""),
            ("interval = '2.5'", "add a unit, such as \"2.5s\""),
            ("events = 'cpu'", "a list in [brackets]"),
            ("[push]", "[[double brackets]]"),
            ("history.max_age = 3", "such as \"3d\""),
            ("history.max_size = '1,5 GB'", "a size such as"),
            ("spool.max_size = -1", "a size such as"),
        ] {
            assert!(refusal(text).contains(form), "{}", refusal(text));
        }
    }

    #[test]
    fn the_spool_keeps_what_the_history_does_unless_it_is_told_otherwise() {
        let limits = |text| {
            let spool = Sources::default().apply_to(text).unwrap().spool;
            [
                spool.max_age.as_secs() / 3600,
                spool.max_size.0 >> 20,
                spool.max_size_on_full_disk.0 >> 20,
            ]
        };
        assert_eq!(limits(""), [72, 1024, 256]);
        assert_eq!(limits("history = { max_age = '7d', max_size = '4 GiB' }"), [168, 4096, 256]);
        assert_eq!(limits("history = { max_age = '0s', max_size = 0 }"), [1, 256, 256]);
        assert_eq!(limits("spool = { max_age = '2h', max_size = '512 MiB' }"), [2, 512, 512]);
    }

    #[test]
    fn flags_win_over_the_file_and_the_file_over_defaults() {
        let sources = Sources { frequency: Some(Count(7)), ..Sources::default() };
        let config = sources.apply_to("frequency = 99\ninterval = '1m'").unwrap();
        assert_eq!((config.sampling.frequency, config.interval.as_secs()), (7, 60));
        assert_eq!(config.state_dir, PathBuf::from(STATE_FOLDER));
    }
}
