//! A spool that version 0.1 wrote is still sent.

use std::fs;
use std::time::{Duration, SystemTime};

use rootward_tests::{Deployment, Profile, data, wait_until};

use crate::stand_in::Collector;
use crate::{BRISK, table};

/// Gives the folder of the destination `pyroscope`, with `windows` in it.
fn deploy(collector: &Collector, windows: &[Vec<u8>]) -> Deployment {
    let deployment = Deployment::new(&format!("{BRISK}{}", table("pyroscope", &collector.url())));
    let spool = deployment.state().join("spool/pyroscope");
    fs::create_dir_all(&spool).unwrap();
    for (number, window) in windows.iter().enumerate() {
        fs::write(spool.join(format!("{number:012}.window")), window).unwrap();
    }
    deployment
}

fn window() -> Vec<u8> {
    fs::read(data("promises/state/spool/pyroscope/000000000000.window")).unwrap()
}

#[test]
fn a_spool_of_the_first_version_is_sent() {
    let collector = Collector::start();
    let deployment = deploy(&collector, &[window()]);
    deployment.start().wait_for("rootward_push_windows_sent_total", 1);
    let mut history = fs::read_dir(data("promises/state/history")).unwrap();
    let same_window = Profile::read(history.next().unwrap().unwrap().path());
    for sample_type in ["samples", "cpu", "off_cpu", "waits", "sched_delay"] {
        assert_eq!(collector.folded("pyroscope", sample_type), same_window.folded(sample_type));
    }
    let rows = collector.rows("pyroscope");
    let labels = &rows.iter().find(|row| row.stack.contains(";main;half;")).unwrap().labels;
    assert_eq!((&*labels["host"], &*labels["service_name"]), ("example", "split"));
}

#[test]
fn a_damaged_spool_file_costs_that_window_alone() {
    let (collector, whole) = (Collector::start(), window());
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 4;
    let (cut, later) = (whole[..100].to_vec(), b"rootward spool 2\n".to_vec());
    let deployment = deploy(&collector, &[Vec::new(), cut, flipped, later, whole]);
    let notes = deployment.state().join("spool/pyroscope/notes.txt");
    fs::write(&notes, "").unwrap();
    let agent = deployment.start();
    agent.wait_for("rootward_push_windows_sent_total", 1);
    assert_eq!(agent.metrics().get("rootward_push_windows_dropped_total{reason=\"damaged\"}"), 4);
    assert!(agent.stop().stderr.contains("000000000002.window: its checksum is wrong"));
    assert_eq!(deployment.files("spool/pyroscope"), [notes]);
}

#[test]
fn by_default_a_window_outlasts_an_outage_for_as_long_as_the_history_keeps_it() {
    let collector = Collector::start();
    let deployment = deploy(&collector, &[window(), window(), window()]);
    for (path, hours) in deployment.files("spool/pyroscope").iter().zip([73, 71, 2]) {
        let written = SystemTime::now() - Duration::from_secs(3600 * hours);
        fs::File::open(path).unwrap().set_modified(written).unwrap();
    }
    let agent = deployment.start();
    wait_until("an empty spool", || deployment.files("spool/pyroscope").is_empty());
    let metrics = agent.metrics();
    assert_eq!(metrics.get("rootward_push_windows_sent_total"), 2);
    assert_eq!(metrics.get("rootward_push_windows_dropped_total{reason=\"expired\"}"), 1);
}
