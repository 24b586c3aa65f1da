//! A running `rootward agent`, with a cgroup to profile and a state folder of its own.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read as _, Write as _};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::{Cgroup, CommandExt as _, Finished, Profile, Running, rootward, scratch, wait_until};

/// A loopback address that stays this process's. It refuses connections until a server of ours listens there.
pub fn spare_address() -> SocketAddr {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).expect("cannot make a socket");
    socket.set_reuse_address(true).expect("cannot share the address");
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).expect("no port is free");
    let address = socket.local_addr().ok().and_then(|address| address.as_socket());
    std::mem::forget(socket);
    address.expect("it is bound")
}

/// What outlives one run of an agent.
pub struct Deployment {
    pub cgroup: Cgroup,
    folder: TempDir,
}

impl Deployment {
    /// `config` is the text of the configuration file.
    pub fn new(config: &str) -> Self {
        let deployment = Self { cgroup: Cgroup::create(), folder: scratch() };
        deployment.configure(config);
        deployment
    }

    pub fn configure(&self, config: &str) {
        self.write("agent.toml", config);
    }

    /// A path in the folder in which the agent runs.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, content).expect("cannot write in the scratch folder");
        path
    }

    pub fn state(&self) -> PathBuf {
        self.path("state")
    }

    /// The agent's command line. Its target is always the cgroup.
    pub fn command(&self) -> Command {
        self.aim(rootward())
    }

    /// The same for another binary than the one under test, or for a wrapper around it.
    pub fn aim(&self, mut rootward: Command) -> Command {
        // The developer's shell may name a proxy, a collector or a debuginfod server.
        rootward.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        rootward.current_dir(&self.folder).args(["agent", "--config", "agent.toml"]);
        rootward.arg("--cgroup").arg(self.cgroup.path()).arg("--state-dir").arg(self.state());
        rootward.env("ROOTWARD_LISTEN", "127.0.0.1:0");
        rootward
    }

    pub fn start(&self) -> Agent {
        Agent::start(&mut self.command())
    }

    /// The files of a folder inside the state folder, in the order of their names.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.state().join(folder)).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
        files.sort();
        files
    }

    /// The stored windows, oldest first.
    pub fn history(&self) -> impl Iterator<Item = Profile> {
        let is_finished = |path: &PathBuf| path.extension().is_some_and(|end| end == "gz");
        self.files("history").into_iter().filter(is_finished).map(Profile::read)
    }
}

pub struct Agent {
    pub process: Running,
    pub address: SocketAddr,
}

impl Agent {
    /// What the agent logs once it samples.
    pub const READY: &str = "sampling at";

    /// Returns once it samples.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let process = command.start();
        process.wait_for_output(Self::READY);
        let log = process.stderr();
        let (_, rest) = log.split_once("listening on http://").expect("the agent does not listen");
        let address = rest.lines().next().and_then(|address| address.parse().ok());
        Self { process, address: address.expect("the agent logs its address") }
    }

    /// The status and the body. Each of `headers` is a whole line.
    pub fn get(&self, route: &str, headers: &[&str]) -> (u16, Vec<u8>) {
        let exchange = || {
            let mut stream = TcpStream::connect(self.address)?;
            let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
            stream.write_all(format!("GET {route} HTTP/1.0\r\n{headers}\r\n").as_bytes())?;
            let mut answer = Vec::new();
            stream.read_to_end(&mut answer).map(|_| answer)
        };
        let answer = exchange().unwrap_or_else(|error| panic!("{route}: {error}\n{}", self.log()));
        let head = answer.windows(4).position(|end| end == b"\r\n\r\n").expect("it is not HTTP");
        let status = String::from_utf8_lossy(&answer[9..12]).parse().expect("it is not HTTP");
        (status, answer[head + 4..].to_vec())
    }

    /// The profile of the next so many seconds.
    #[track_caller]
    pub fn capture(&self, seconds: u32) -> Profile {
        // A process with other sockets could be a proxy, so being root is not enough.
        let log = self.log();
        let path =
            log.lines().find_map(|line| Some(line.split_once("the token for profiles is in ")?.1));
        let token = path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        let login = format!("Authorization: Bearer {}", token.trim());
        let (status, body) =
            self.get(&format!("/debug/pprof/profile?seconds={seconds}"), &[&login]);
        assert_eq!(status, 200, "{}", String::from_utf8_lossy(&body));
        Profile::decode(&body)
    }

    pub fn metrics(&self) -> Metrics {
        let text = String::from_utf8(self.get("/metrics", &[]).1).expect("metrics are text");
        let rows = text.lines().filter(|line| !line.starts_with('#'));
        let series = rows.map(|line| {
            let (series, value) = line.rsplit_once(' ').expect("a metric has a value");
            (series.to_owned(), value.parse().expect("a metric's value is a number"))
        });
        Metrics { series: series.collect(), text }
    }

    /// Waits until [`Metrics::get`] gives at least `least`. Some metrics only appear with their first count.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, least: u64) {
        wait_until(&format!("{selector} to reach {least}"), || {
            self.metrics().sum(selector).is_some_and(|sum| sum as u64 >= least)
        });
    }

    /// Waits until it has grown by `more`.
    #[track_caller]
    pub fn wait_for_more(&self, selector: &str, more: u64) {
        self.wait_for(selector, self.metrics().get(selector) + more);
    }

    /// Waits until a window that begins after now is stored.
    #[track_caller]
    pub fn wait_for_a_new_window(&self) {
        self.wait_for_more("rootward_windows_total", 3);
    }

    /// Sends SIGHUP, and gives whether the new configuration was applied.
    pub fn reload(&self) -> bool {
        let reloads = self.metrics().get("rootward_config_reloads_total");
        self.process.signal(libc::SIGHUP);
        self.wait_for("rootward_config_reloads_total", reloads + 1);
        self.metrics().get("rootward_config_last_reload_successful") == 1
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    /// Sends SIGTERM, and asserts a clean end.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.process.signal(libc::SIGTERM);
        self.process.wait().expect_code(0)
    }
}

/// One scrape.
pub struct Metrics {
    pub text: String,
    pub series: BTreeMap<String, f64>,
}

impl Metrics {
    /// The sum of the series that a selector such as `name{reason="disk"}` matches.
    #[track_caller]
    pub fn exact(&self, selector: &str) -> f64 {
        self.sum(selector).unwrap_or_else(|| panic!("no {selector} in\n{}", self.text))
    }

    /// None if there is no metric of that name.
    fn sum(&self, selector: &str) -> Option<f64> {
        fn parts(series: &str) -> (&str, &str) {
            series.trim_end_matches('}').split_once('{').unwrap_or((series, ""))
        }
        let (name, wanted) = parts(selector);
        let matches = self.series.iter().filter(|(series, _)| {
            let (its_name, labels) = parts(series);
            its_name == name && wanted.split(',').all(|label| labels.contains(label))
        });
        self.text.contains(&format!("# TYPE {name} ")).then(|| matches.map(|(_, it)| it).sum())
    }

    #[track_caller]
    pub fn get(&self, selector: &str) -> u64 {
        self.exact(selector) as u64
    }
}
