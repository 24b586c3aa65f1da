use std::fs::{self, File};
use std::io::Write as _;
use std::path::Path;

use flate2::write::GzEncoder;
use rootward_tests::{CommandExt as _, data, scratch};

use crate::rewrite;

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut out = GzEncoder::new(Vec::new(), flate2::Compression::default());
    out.write_all(bytes).unwrap();
    out.finish().unwrap()
}

/// Both commands name the file and the cause, and leave what was at the output.
#[track_caller]
fn assert_refused(input: &Path, cause: &str) {
    let folder = scratch();
    let output = folder.path().join("out.pb.gz");
    fs::write(&output, "earlier").unwrap();
    for subcommand in ["convert", "repair"] {
        let message = rewrite(subcommand, input, &output).fails(1);
        assert!(message.contains(cause) && message.contains(input.to_str().unwrap()), "{message}");
    }
    assert_eq!(fs::read_to_string(output).unwrap(), "earlier");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn what_is_no_profile_is_refused_with_its_cause() {
    let real = fs::read(data("go-types-heap.pb.gz")).unwrap();
    let mut damaged = real.clone();
    damaged[real.len() - 6] ^= 1;
    let folder = scratch();
    let input = folder.path().join("input");
    assert_refused(&input, "No such file");
    for (bytes, cause) in [
        (&b""[..], "empty"),
        (&gzipped(b""), "empty"),
        (&real[..real.len() / 2], "cut short"),
        (&damaged, "damaged"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "pprof"),
        (b"PERFILE2\x68\0\0\0", "perf.data"),
        (b"2ELIFREP\0\0\0\0\0\0\0\x68", "big-endian"),
        (b"FLR\0\0\x02\0\x01", "jfrconv"),
        (&[[0; 8], 3u64.to_le_bytes(), [0; 8]].concat(), "gperftools"),
        (b"heap_v2/524288\n  t*: 1: 8 [0: 0]\n", "jeprof"),
        (b"# callgrind format\nversion: 1\n", "callgrind"),
        (b"app 1 2.5: 9 cycles:\nnonsense\n", "line 2: it is neither a sample nor a frame"),
        (b"\x7fELF\x02\x01\x01\0", "a program"),
        (b"<!DOCTYPE html><title>404</title>", "a web page"),
        (b"404 page not found\n", "line 1 is not a folded stack"),
    ] {
        fs::write(&input, bytes).unwrap();
        assert_refused(&input, cause);
    }
}

#[test]
fn a_file_over_the_size_limit_is_refused() {
    let folder = scratch();
    let input = folder.path().join("huge");
    // Reading a terabyte would outlast the test.
    File::create(&input).unwrap().set_len(1 << 40).unwrap();
    assert_refused(&input, "larger than the limit of 1.0 GiB");
}

#[test]
fn a_gzip_bomb_is_refused() {
    let folder = scratch();
    let input = folder.path().join("bomb.pb.gz");
    fs::write(&input, gzipped(&vec![0; 16 << 20]).repeat(1000)).unwrap();
    assert_refused(&input, "inflates past the limit of 1.0 GiB");
}
