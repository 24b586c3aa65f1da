//! `rootward view`. What needs a browser is in tests/browser/history.test.js.

use std::fs;
use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use flate2::read::GzDecoder;
use rootward_tests::{CommandExt as _, Running, Thread, TimedProfile, data, scratch};
use serde_json::{Value, json};

use crate::{list, run};

const NOON: i64 = 1_772_625_600;

/// In each of its 10 s, `db` has one sample, and `web` has `rate`. Its cache grows by 1 MiB a window.
pub fn write_window(folder: &Path, number: i64, rate: i64) {
    let name = format!("20260304T12{:02}{}0.000Z.pb.gz", number / 6, number % 6);
    fs::create_dir_all(folder).unwrap();
    let mut window = TimedProfile::create(folder.join(name), NOON + 10 * number, 10_000_000);
    let [web, db] = [("web", 10), ("db", 20)].map(|it| Thread { process: it, thread: it });
    let stack = if rate > 1 { "main;spike" } else { "main;serve" };
    window.allocate((web, "main;cache"), 0, (number + 1) << 20);
    for second in 0..10 {
        window.tick((db, "main;query"), second * 1_000_000 + 500_000);
        (0..rate).for_each(|at| window.tick((web, stack), second * 1_000_000 + (at + 1) * 10_000));
    }
    window.finish();
}

/// Ten minutes from noon, with a spike in the seventh window.
pub fn write_history(state: &Path) {
    (0..60).for_each(|at| write_window(&state.join("history"), at, if at == 6 { 50 } else { 1 }));
}

pub struct View {
    _server: Running,
    pub url: String,
}

impl View {
    pub fn of(input: &Path, flags: &[&str]) -> Self {
        let server = run("view", &[input], flags).start();
        server.wait_for_output("Ctrl-C");
        Self { url: server.stdout().trim().into(), _server: server }
    }

    /// The address and the token.
    fn parts(&self) -> (&str, &str) {
        self.url.strip_prefix("http://").unwrap().trim_end_matches('/').split_once('/').unwrap()
    }

    fn get_as(&self, host: &str, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.parts().0).unwrap();
        write!(stream, "GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn get(&self, path: &str) -> (u16, String) {
        let (address, token) = self.parts();
        self.get_as(address, &format!("/{token}/{path}"))
    }

    /// Once all windows have been read.
    fn chart(&self, query: &str) -> Value {
        loop {
            let chart: Value =
                serde_json::from_str(&self.get(&format!("chart?{query}")).1).unwrap();
            if chart["windowsRead"] == chart["windows"] {
                return chart;
            }
        }
    }
}

#[test]
fn only_the_whole_token_and_a_local_host_name_get_in() {
    let state = scratch();
    write_window(&state.path().join("history"), 0, 1);
    let file = state.path().join("history/20260304T120000.000Z.pb.gz");
    let views = [View::of(&file, &[]), View::of(state.path(), &[])];
    assert_ne!(views[0].parts().1, views[1].parts().1);
    for view in &views {
        let (address, token) = view.parts();
        assert!(address.starts_with("127.0.0.1:") && token.len() >= 32, "{}", view.url);
        for host in [address, "localhost:9000", "LOCALHOST", "[::1]:80"] {
            let (status, page) = view.get_as(host, &format!("/{token}/"));
            assert!(status == 200 && page.contains("<title>Rootward"), "{host}: {status}");
        }
        for host in ["example.test", "127.0.0.1.example.test", "localhost@example.test", ""] {
            assert_eq!(view.get_as(host, &format!("/{token}/")).0, 403, "{host}");
        }
        for start in ["", "/", "/x", &format!("/{}", &token[1..]), &format!("/{token}0")] {
            for end in ["/", "/chart?by=process&columns=1", "/profile?time=0..1e10"] {
                assert_eq!(view.get_as(address, &format!("{start}{end}")).0, 403, "{start}{end}");
            }
        }
    }
}

#[test]
fn the_chart_follows_windows_as_they_come_and_go() {
    let state = scratch();
    let history = state.path().join("history");
    fs::create_dir(&history).unwrap();
    [(0, 1), (1, 5)].into_iter().for_each(|(at, rate)| write_window(&history, at, rate));
    let view = View::of(state.path(), &["--type=samples"]);
    let series = |web, db| json!([{"name": "web", "values": web}, {"name": "db", "values": db}]);
    let chart = view.chart("by=process&columns=2");
    assert_eq!(chart["series"], series(json!([1.0, 5.0]), json!([1.0, 1.0])));

    fs::remove_file(history.join("20260304T120000.000Z.pb.gz")).unwrap();
    fs::write(history.join("20260304T120020.000Z.pb.gz"), b"\x1f\x8bdamaged").unwrap();
    write_window(&history, 3, 2);
    let chart = view.chart("by=service_name&columns=3");
    assert_eq!(chart["series"], series(json!([5.0, 0.0, 2.0]), json!([1.0, 0.0, 1.0])));
    assert_eq!(chart["peaks"], json!([6.0, null, 3.0]));

    let late = View::of(state.path(), &["--type=samples", "--range=21s.."]);
    assert_eq!(late.chart("by=process&columns=1")["peaks"], json!([3.0]));
    let narrowed = View::of(state.path(), &["--type=samples", "--where=process=db"]);
    assert_eq!(narrowed.chart("by=process&columns=1")["peaks"], json!([1.0]));
}

#[test]
fn the_chart_keeps_to_the_selected_time() {
    let state = scratch();
    [0, 50].into_iter().for_each(|at| write_window(&state.path().join("history"), at, 1));
    let chart = |flags| View::of(state.path(), flags).chart("by=process&columns=1");
    let recent = chart(&["--since=2026-03-04T12:08:00Z", "--until=2026-03-04T12:08:25Z"]);
    assert_eq!(recent["whole"], json!([NOON as f64 + 480.0, NOON as f64 + 505.0]));
    assert_eq!(chart(&["--since=2026-03-04T13:00:00Z"])["peaks"], json!([]));
}

#[test]
fn a_base_of_another_length_is_scaled_for_every_sum() {
    let state = scratch();
    write_history(state.path());
    let query = format!("profile?time={NOON}..{}&base={}..{}", NOON + 10, NOON + 100, NOON + 140);
    let answer = View::of(state.path(), &["--type=wall"]).get(&query).1;
    let packed: Value = serde_json::from_str(&answer).unwrap();
    let gzipped = BASE64_STANDARD.decode(packed["samples"].as_str().unwrap()).unwrap();
    let data: Value = serde_json::from_reader(GzDecoder::new(&gzipped[..])).unwrap();
    let factor = |name: &str| &list(&data["types"]).iter().find(|it| it["name"] == name).unwrap()["baseFactor"];
    assert_eq!(["cpu", "wall", "inuse_space"].map(factor), [0.25, 0.25, 1.0]);
}

#[test]
fn a_history_of_the_first_release_is_charted() {
    let view = View::of(&data("promises/state"), &[]);
    let chart = view.chart("by=process&columns=1");
    assert!(chart["peaks"][0].as_f64().unwrap() > 0.0, "{chart}");
    assert_eq!(view.get("profile?time=0..4e9").0, 200);
}

#[test]
fn what_cannot_be_served_is_refused_with_its_cause() {
    let state = scratch();
    write_window(&state.path().join("history"), 0, 1);
    let view = View::of(state.path(), &[]);
    for (path, cause) in [
        ("profile?time=5..1", "expected FROM..TO"),
        ("profile?time=0..inf", "expected FROM..TO"),
        ("profile?time=1..2", "no profile lies in that time"),
        ("chart?by=process&columns=99999999", "1 to 4096 columns"),
    ] {
        let (status, text) = view.get(path);
        assert!(status >= 400 && text.contains(cause), "{path}: {status} {text}");
    }
    let port = view.parts().0.rsplit(':').next().unwrap();
    assert!(run("view", &[state.path()], &["--port", port]).fails(1).contains("--port"));
    assert!(run("view", &[&state.path().join("none")], &[]).fails(1).contains("cannot read"));
}
