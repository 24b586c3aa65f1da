//! Ruby's stacks, judged by `caller_locations`.

use std::path::Path;
use std::process::Command;

use rootward_tests::{CommandExt, Record, scratch};

use crate::language::Language;

const RUBY: Language = Language {
    name: "ruby",
    mapping: "[ruby]",
    script: "ruby/scenes.rb",
    spinning: ".sum while",
    normalize,
};

/// Before 3.4 Ruby's traces have no classes. They give a method of its own the place of its caller.
fn normalize(stack: &str) -> String {
    let mut caller = "";
    let frames = stack.split(';').filter_map(|frame| {
        let (name, place) = frame.split_once('@')?;
        if !place.starts_with(':') && !place.starts_with("<internal:") {
            caller = place;
        }
        let around = &name[..name.rfind(" in ").map_or(0, |at| at + 4)];
        let method = name[around.len()..].rsplit(['#', '.']).next()?;
        // A fiber that starts with such a method has no caller.
        (!caller.is_empty()).then(|| format!("{around}{method}@{caller}"))
    });
    frames.collect::<Vec<_>>().join(";")
}

const BUSY: &[&str] =
    &["Object#left;Object#left_leaf", "Object#right;block in Object#right;Object#right_leaf"];

#[test]
fn host_methods_have_their_class_and_blocks_their_method() {
    RUBY.play("plain", |recording| {
        let cart = "<main>;Object#plain;Shop::Cart.total;Shop::Priced#price;Array#each;block in Shop::Priced#price;Shop::Till#ring";
        assert_eq!(RUBY.outlines(recording), ["<main>;Object#plain;Object#long", cart]);
    });
}

#[test]
fn host_nine_hundred_deep() {
    RUBY.play("deep", |_| {});
}

#[test]
fn host_an_extension_stays_between_its_caller_and_its_block() {
    RUBY.play("callback", |recording| {
        let outline =
            "<main>;Object#callback;StringIO#each_line;[stringio.so];block in Object#callback";
        assert_eq!(RUBY.outlines(recording), [outline]);
    });
}

#[test]
fn host_forked_workers() {
    RUBY.play("forked", |_| {});
}

#[test]
fn host_threads_and_fibers() {
    RUBY.play("threads", |_| {});
    RUBY.play("fibers", |_| {});
}

#[test]
fn host_methods_made_and_freed() {
    RUBY.play("reused", |_| {});
}

#[test]
fn host_short_processes() {
    RUBY.short_processes("--disable-gems");
}

#[test]
fn host_short_calls_give_no_wrong_stack() {
    for ruby in RUBY.interpreters() {
        RUBY.busy(&ruby, &[], BUSY);
    }
}

#[test]
fn host_under_yjit() {
    let has_yjit =
        |ruby: &_| Command::new(ruby).args(["--yjit", "-v"]).succeeds().stdout.contains("+YJIT");
    for ruby in RUBY.interpreters().filter(has_yjit) {
        let flags = ["--yjit", "--yjit-exec-mem-size=4"];
        let recording = RUBY.record(&ruby, &flags, "deep");
        RUBY.assert_exact(&recording, &format!("{} --yjit", ruby.display()));
        assert_eq!(RUBY.outlines(&recording), ["<main>;Object#deep"]);
        RUBY.busy(&ruby, &flags, BUSY);
    }
}

/// From 3.3 the library exports less, and distributions strip it.
#[test]
fn host_a_stripped_library() {
    for ruby in RUBY.interpreters() {
        let find = "puts File.read('/proc/self/maps')[%r{/\\S*libruby\\S*}], RbConfig::CONFIG['LIBRUBY_SONAME']";
        let printed = Command::new(&ruby).args(["-e", find]).succeeds().stdout;
        let ((library, name), folder) = (printed.trim().split_once('\n').unwrap(), scratch());
        // One in a container is Debian's, which the other tests meet stripped.
        if !Path::new(library).exists() {
            continue;
        }
        let copy = folder.path().join(name);
        Command::new("strip").arg("-o").arg(&copy).arg(library).succeeds();
        // The copy cannot find its own folders.
        let ask = |code| Command::new(&ruby).args(["-e", code]).succeeds().stdout;
        let (paths, libraries) = (ask("print $:.join(':')"), Path::new(library).parent().unwrap());
        let record = Record::new()
            .env("RUBYLIB", paths.trim())
            .env("LD_LIBRARY_PATH", libraries.to_str().unwrap());
        let preload = format!("LD_PRELOAD={}", copy.display());
        let words =
            [&preload, ruby.to_str().unwrap(), "--disable-gems", &RUBY.scenes(), "callback", "0.6"];
        RUBY.assert_exact(&record.command("env", &words).run(), library);
    }
}

#[test]
fn host_stacks_and_annotate() {
    RUBY.hung_and_annotated();
}

#[test]
fn host_in_a_container() {
    RUBY.in_a_container("--disable-gems");
}
