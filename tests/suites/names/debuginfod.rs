//! Debug files from a server.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use rootward_tests::{CommandExt, Profile, Record, Running, rootward, rootward_path, wait_until};

use crate::shipped::{
    FREQUENCY, SECONDS, Shipped, assert_nameless, build_id, layers, record, run,
    with_inlined_frames,
};

/// `rootward`, in the network namespace of `server`.
fn beside(server: &Running, shipped: &Shipped) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/proc/{}/ns/net", server.pid())).arg(rootward_path());
    command.env("DEBUGINFOD_URLS", "http://127.0.0.1:1 http://127.0.0.1:8002/");
    command.env("XDG_CACHE_HOME", shipped.path("cache")).env_remove("SUDO_UID");
    command
}

#[test]
fn a_real_server_supplies_inlined_frames_and_what_dwz_moved() {
    let shipped = Shipped::new(&layers());
    shipped.shell("mkdir served; cp app twin; dwz -m served/shared -M /nowhere app twin");
    shipped.shell("objcopy --only-keep-debug app served/app.debug; strip app");
    let unaided = shipped.record();
    assert_nameless(&unaided);
    // debuginfod listens on every interface, so it gets a network that has only loopback.
    let serve = "ip link set lo up; exec debuginfod -vvv -p 8002 -d :memory: -F served";
    let mut server = Command::new("unshare");
    server.args(["--net", "sh", "-c", &shipped.script(serve)]).env_remove("DEBUGINFOD_URLS");
    let server = server.start();
    wait_until("both files to be indexed", || {
        server.stderr().matches("recorded buildid").count() >= 2
    });

    let aided = || run(Record::through(beside(&server, &shipped), FREQUENCY), &shipped.path("app"));
    let recording = aided();
    recording.assert_exact(&with_inlined_frames(), SECONDS);
    assert!(
        recording.output.stderr.contains("debuginfod: http://127.0.0.1:1: "),
        "{}",
        recording.describe()
    );

    let (named, truth) = (shipped.path("named.pb.gz"), with_inlined_frames());
    shipped.shell("rm -r cache; mv app kept");
    beside(&server, &shipped).arg("symbolize").arg(unaided.path()).arg("-o").arg(&named).succeeds();
    let exact = Profile::read(named).count(|sample| truth.matches(sample));
    unaided.assert_share_of_due(exact, 0.97, SECONDS);

    shipped.shell("rm -r served; mv kept app");
    aided().assert_exact(&truth, SECONDS);
}

/// Accepts connections, and says nothing until it is told to.
struct Mock(TcpListener);

impl Mock {
    fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    fn url(&self) -> String {
        format!("http://me:secret@{}", self.0.local_addr().unwrap())
    }

    /// From now on it has `body` for the build id `id`, and nothing else.
    fn serve(self, id: String, body: Vec<u8>) {
        self.serve_claiming(id, body.len(), body);
    }

    fn serve_claiming(self, id: String, length: usize, body: Vec<u8>) {
        std::thread::spawn(move || {
            for mut stream in self.0.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: String = lines.take_while(|line| !line.is_empty()).collect();
                let (status, length, body) =
                    if head.contains(&id) { (200, length, &*body) } else { (404, 0, &[][..]) };
                let head = format!(
                    "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\n\r\n"
                );
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
            }
        });
    }
}

fn asking(url: &str, shipped: &Shipped) -> Record {
    record().env("DEBUGINFOD_URLS", url).env("XDG_CACHE_HOME", shipped.path("cache"))
}

#[test]
fn record_gives_up_on_a_silent_server() {
    let (shipped, server) = (Shipped::split_into(&layers(), "debug"), Mock::new());
    let record = asking(&server.url(), &shipped).args(["--debuginfod-timeout", "300ms"]);
    let recording = run(record, &shipped.path("app"));
    assert_nameless(&recording);
    assert!(
        recording.output.stderr.contains("had not come after 300ms"),
        "{}",
        recording.describe()
    );
}

#[test]
fn another_programs_debug_file_is_neither_used_nor_kept() {
    let (shipped, server) = (Shipped::split_into(&layers(), "debug"), Mock::new());
    let record = asking(&server.url(), &shipped);
    server.serve(
        build_id(&shipped.path("app")),
        fs::read(layers().flags(["-DTHREAD"]).build()).unwrap(),
    );
    let recording = run(record, &shipped.path("app"));
    assert_nameless(&recording);
    let said = &recording.output.stderr;
    assert!(said.contains("not the debug file") && !said.contains("secret"), "{said}");
    assert_eq!(fs::read_dir(shipped.path("cache/rootward/debuginfod")).unwrap().count(), 0);
}

#[test]
fn a_huge_download_is_refused_by_its_header() {
    let (shipped, server) = (Shipped::split_into(&layers(), "debug"), Mock::new());
    let record = asking(&server.url(), &shipped);
    server.serve_claiming(build_id(&shipped.path("app")), 3 << 30, Vec::new());
    let said = run(record, &shipped.path("app")).output.stderr;
    assert!(said.contains("a file is larger than"), "{said}");
}

#[test]
fn the_agent_does_not_wait_and_takes_the_names_when_they_come() {
    let (shipped, server) = (Shipped::split_into(&layers(), "debug"), Mock::new());
    let program = Command::new(shipped.path("app")).arg("300").start();
    fs::write(shipped.path("agent.toml"), format!("debuginfod_urls = [{:?}]\n", server.url()))
        .unwrap();
    let mut agent = rootward();
    agent.current_dir(shipped.path(".")).args([
        "agent",
        "--config",
        "agent.toml",
        "--listen",
        "off",
    ]);
    agent.args(["--interval", "1s", "--state-dir", "state", "-p", &program.pid().to_string()]);
    let _agent = agent.start();
    let history_has = |frames: &str| {
        let mut merge = rootward();
        merge.current_dir(shipped.path(".")).args(["merge", "state", "-o", "all.folded"]).finish();
        fs::read_to_string(shipped.path("all.folded")).is_ok_and(|stacks| stacks.contains(frames))
    };
    wait_until("a window without names", || history_has(";app+0x"));
    assert!(!history_has(";outer;"));
    server.serve(
        build_id(&shipped.path("app")),
        fs::read(shipped.path(&shipped.by_id("debug"))).unwrap(),
    );
    wait_until("a window with names", || history_has(";outer;middle;inner;burn"));
}
