//! The main thread: it starts the others, cuts windows on time, and handles signals and requests.

use std::process::Child;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use prometheus_client::registry::Registry;
use rustix::process::{Pid, Signal};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::access::{self, Access};
use super::checkpointer::Checkpointer;
use super::config::{Config, Listen, Sources};
use super::control::{self, CaptureSender, Control};
use super::history::History;
use super::http::{self, RouteState};
use super::journal::Journals;
use super::metrics::{Loss, Metrics};
use super::pending::PendingWindows;
use super::schedule::Schedule;
use super::state::StateFolder;
use super::systemd;
use super::target::{self, Cgroups};
use super::writer::{Job, Writer};
use crate::kubernetes;
use crate::limits::service::{STALL, WINDOW_PARTS, WINDOWS_WAITING};
use crate::pipeline::{Options, Pipeline, RawWindow, Target};
use crate::ship::{PushMetrics, Shipper};

struct Agent<'a> {
    sources: &'a Sources,
    config: Arc<Config>,
    pipeline: Pipeline,
    cgroups: Cgroups,
    schedule: Schedule,
    /// The open window's number, which names its journal.
    window: u64,
    /// How many parts of it the writer has, since captures began or ended in it.
    parts: u32,
    checkpointer: Checkpointer,
    jobs: mpsc::Sender<Job>,
    pending: Arc<PendingWindows>,
    metrics: Arc<Metrics>,
    access: watch::Sender<Access>,
    network: Handle,
    /// The watch of the API server ends when this is dropped.
    pod_watch: JoinSet<()>,
}

/// Runs until a signal stops it or its target ends. `config` is what `sources` gave.
pub fn run(sources: &Sources, config: Config) -> Result<()> {
    let file = sources.file.as_ref().map(|path| std::path::absolute(path).unwrap_or(path.clone()));
    let file = file.map_or("no configuration file".into(), |path| path.display().to_string());
    info!(
        "rootward {} starts with {file}; {}",
        env!("CARGO_PKG_VERSION"),
        describe(&config.sampling)
    );
    let config = Arc::new(config);
    let (controls, inbox) = mpsc::channel();
    control::forward_signals(controls.clone())?;
    let state = StateFolder::claim(&config.state_dir)?;
    let history = History::open(state.history())?;
    let journals = Arc::new(Journals::open(state.journal()));
    let leftovers = journals.list();
    let window = leftovers.last().map_or(0, |journal| journal.window + 1);
    let mut registry = Registry::default();
    let network = start_network()?;
    config.pods.register_metrics(&mut registry);
    let pod_watch = watch_pods(&config, &network);
    let shipper = Shipper::new(state.spool(), network.clone(), PushMetrics::new(&mut registry));
    let metrics = Arc::new(Metrics::new(registry));

    let (access, current_access) = watch::channel(config.access.clone());
    if let Listen::On(address) = config.listen {
        let token_path = std::path::absolute(state.http_token())?;
        let local_token = access::local_token(&token_path)
            .inspect(|_| {
                info!(
                    "without http.token_file, the token for profiles is in {}",
                    token_path.display()
                )
            })
            .inspect_err(|cause| warn!("{cause:#}; sampling and pushing go on"));
        let local_token = local_token.ok().map(Into::into);
        let routes =
            RouteState { access: current_access, local_token, metrics: metrics.clone(), controls };
        http::start(&network, address, config.listen != Listen::default(), routes)?;
    }

    systemd::warn_of_tight_sandbox();
    let cgroups = Cgroups::of(&config.sampling.target);
    let mut pipeline = Pipeline::start(config.sampling.clone())?;
    let schedule = Schedule::new(Instant::now(), config.interval);
    let command = pipeline.take_child();
    if let lost @ 1.. = state.windows_lost() {
        warn!(
            "the previous agent ended before it had stored its last windows: {lost} lost, but for their checkpoints"
        );
        metrics.count_lost_windows(Loss::Killed, lost);
    }
    let pending = Arc::new(PendingWindows::new(state));
    pending.begin_window();
    let checkpointer = Checkpointer::start(config.clone(), journals.clone())?;
    let writer =
        Writer::new(config.clone(), history, journals, shipper, pending.clone(), metrics.clone());
    let (jobs, queue) = mpsc::channel();
    let writer =
        thread::Builder::new().name("writer".into()).spawn(|| writer.run(leftovers, queue))?;

    let mut agent = Agent {
        sources,
        config,
        pipeline,
        cgroups,
        schedule,
        window,
        parts: 0,
        checkpointer,
        jobs,
        pending,
        metrics,
        access,
        network,
        pod_watch,
    };
    agent.announce();
    let served = agent.serve(&inbox);
    drop(inbox);
    systemd::stopping();
    let is_writer_stuck = agent.pending.stuck_for() > STALL;
    // The last window may have new pods.
    let _pod_watch = std::mem::take(&mut agent.pod_watch);
    let stopped = agent.stop();
    command.into_iter().for_each(end_command);
    if !is_writer_stuck {
        writer.join().map_err(|_| anyhow!("the writer has crashed"))?;
    }
    served.and(stopped).inspect(|()| info!("stopped"))
}

fn describe(sampling: &Options) -> String {
    let events = sampling.events.iter().map(|event| event.name());
    let events =
        Vec::from_iter(events.chain(sampling.counted.iter().map(|event| event.word.clone())));
    format!("target: {}; events: {}", sampling.target, events.join(", "))
}

/// The one thread for all sockets. It ends with the process.
fn start_network() -> Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let drive = move || runtime.block_on(std::future::pending::<()>());
    thread::Builder::new().name("network".into()).spawn(drive)?;
    Ok(handle)
}

fn watch_pods(config: &Config, network: &Handle) -> JoinSet<()> {
    let mut task = JoinSet::new();
    config.pods.note_disconnected();
    if let Some(client) = &config.kubernetes {
        task.spawn_on(kubernetes::follow(client.clone(), config.pods.clone()), network);
    }
    task
}

/// A command that we started does not outlive us.
fn end_command(mut command: Child) {
    if let Ok(None) = command.try_wait() {
        let _ = rustix::process::kill_process(Pid::from_child(&command), Signal::TERM);
    }
}

impl Agent<'_> {
    fn announce(&self) {
        let Config { sampling, interval, state_dir, clients, .. } = &*self.config;
        let destinations: Vec<_> =
            clients.iter().map(|client| client.destination.to_string()).collect();
        let status = format!(
            "sampling at {} Hz in windows of {}; state in {}; pushing to {}",
            sampling.frequency,
            humantime::format_duration(*interval),
            state_dir.display(),
            if clients.is_empty() { "nothing".to_owned() } else { destinations.join(", ") },
        );
        self.pending.note_deadline(self.schedule.window_end());
        info!("{status}");
        systemd::ready(&status);
    }

    fn serve(&mut self, inbox: &mpsc::Receiver<Control>) -> Result<()> {
        let watchdog = systemd::watchdog_period();
        while !self.pipeline.has_target_ended() {
            self.follow_cgroup()?;
            ensure!(self.pending.stuck_for() <= STALL, "a window has been stuck for {STALL:?}");
            if watchdog.is_some() {
                systemd::alive();
            }
            let left = self.schedule.deadline().saturating_duration_since(Instant::now());
            if left.is_zero() {
                self.cut(false)?;
                continue;
            }
            let checkpoint =
                self.schedule.next_checkpoint().filter(|_| self.config.stores_windows());
            let checkpoint = checkpoint.map(|due| due.saturating_duration_since(Instant::now()));
            if checkpoint.is_some_and(|left| left.is_zero()) {
                self.checkpoint()?;
                continue;
            }
            let polls = [target::poll_period(&self.config.sampling.target), watchdog, checkpoint];
            match inbox.recv_timeout(polls.into_iter().flatten().fold(left, Ord::min)) {
                Ok(Control::Stop) => break,
                Ok(Control::Reload) => self.reload(),
                Ok(Control::Ping(reply)) => reply.send(()).unwrap_or_default(),
                Ok(Control::Capture { span, capture }) => {
                    self.cut(true)?;
                    self.schedule.add_capture(Instant::now() + span, capture);
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        self.schedule.note_saved(Instant::now());
        if !self.checkpointer.is_busy() {
            self.checkpointer.submit(self.window, self.pipeline.checkpoint()?, self.config.clone());
        }
        Ok(())
    }

    /// Unless it `is_forced` or a capture ends with it, a window runs on while the writer is behind.
    fn cut(&mut self, is_forced: bool) -> Result<()> {
        let now = Instant::now();
        let is_over = now >= self.schedule.window_end() || self.parts >= WINDOW_PARTS;
        let is_awaited = is_forced || self.schedule.ends_a_capture(now);
        let captures = self.schedule.end_window(now);
        if !is_over {
            return self.cut_part(captures);
        }
        if self.pending.closed_windows() >= WINDOWS_WAITING && !is_awaited {
            // At a short interval no checkpoint is ever due.
            return if self.config.stores_windows() { self.checkpoint() } else { Ok(()) };
        }
        let raw = self.pipeline.close_window()?;
        self.begin_next_window(raw, captures)
    }

    /// The window goes on, and the writer joins its parts.
    fn cut_part(&mut self, captures: Vec<CaptureSender>) -> Result<()> {
        // The next checkpoint will start from here, so this one cannot be left to it.
        if self.config.stores_windows() {
            self.schedule.note_saved(Instant::now());
            self.checkpointer.submit(self.window, self.pipeline.checkpoint()?, self.config.clone());
        }
        self.parts += 1;
        let raw = Box::new(self.pipeline.close_window()?);
        self.jobs.send(Job::Part { raw, captures }).ok().context("the writer has crashed")
    }

    fn begin_next_window(&mut self, closed: RawWindow, captures: Vec<CaptureSender>) -> Result<()> {
        self.pending.begin_window();
        self.pending.note_deadline(self.schedule.window_end());
        self.schedule.note_saved(Instant::now());
        (self.window, self.parts) = (self.window + 1, 0);
        hand_over(&self.jobs, self.window - 1, closed, captures)
    }

    fn stop(mut self) -> Result<()> {
        let captures = self.schedule.end_window(Instant::now());
        hand_over(&self.jobs, self.window, self.pipeline.stop()?, captures)
    }

    /// The old one runs until the new one is known to work.
    fn replace_pipeline(&mut self, sampling: Options) -> Result<()> {
        let cgroups = Cgroups::of(&sampling.target);
        let pipeline = Pipeline::start(sampling)?;
        // What both have seen is taken from the old one alone. The first call works off the new
        // one's start, so that the last follows the old one's at once.
        pipeline.close_window()?;
        let raw = self.pipeline.close_window()?;
        pipeline.close_window()?;
        (self.pipeline, self.cgroups) = (pipeline, cgroups);
        let captures = self.schedule.end_window(Instant::now());
        self.begin_next_window(raw, captures)
    }

    /// The sampler holds on to a cgroup, and would see nothing of another that takes its path.
    fn follow_cgroup(&mut self) -> Result<()> {
        let found = Cgroups::of(&self.config.sampling.target);
        if found.are_all_among(&self.cgroups) {
            return Ok(());
        }
        match self
            .replace_pipeline(Options { target: found.target(), ..self.config.sampling.clone() })
        {
            // A service that fails at once has taken its cgroup away again.
            Err(_) if Cgroups::of(&self.config.sampling.target) != found => Ok(()),
            replaced => replaced.inspect(|()| info!("the cgroup was made anew: sampling that one")),
        }
    }

    fn reload(&mut self) {
        systemd::reloading();
        let outcome = self.sources.load().and_then(|config| self.apply(config));
        self.metrics.count_reload(outcome.is_ok());
        match outcome {
            Ok(()) => info!("reloaded the configuration; {}", describe(&self.config.sampling)),
            Err(cause) => warn!("keeping the running configuration: {cause:#}"),
        }
        self.announce();
    }

    fn apply(&mut self, new: Config) -> Result<()> {
        ensure!(new.state_dir == self.config.state_dir, "a new `state_dir` needs a restart");
        ensure!(new.listen == self.config.listen, "a new `http.listen` needs a restart");
        if new.sampling.samples_like(&self.config.sampling) {
            self.pipeline.set_filter(new.sampling.filter.clone());
        } else {
            let is_command = matches!(new.sampling.target, Target::Command(_));
            ensure!(!is_command, "how a command is sampled cannot change while it runs");
            self.replace_pipeline(new.sampling.clone())?;
        }
        self.schedule.set_interval(new.interval);
        self.access.send_replace(new.access.clone());
        self.pod_watch = watch_pods(&new, &self.network);
        self.config = Arc::new(new);
        self.jobs.send(Job::Configure(self.config.clone())).ok().context("the writer has crashed")
    }
}

fn hand_over(
    jobs: &mpsc::Sender<Job>,
    number: u64,
    raw: RawWindow,
    captures: Vec<CaptureSender>,
) -> Result<()> {
    jobs.send(Job::Window { number, raw: Box::new(raw), captures })
        .ok()
        .context("the writer has crashed")
}
