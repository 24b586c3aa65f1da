//! PHP's stacks, judged by `debug_backtrace`.

use std::process::Command;

use rootward_tests::{CommandExt, Record, scratch};

use crate::language::Language;

const PHP: Language = Language {
    name: "php",
    mapping: "[php]",
    script: "php/scenes.php",
    spinning: "&& crc32($text)",
    normalize: str::to_owned,
};

const BUSY: &[&str] = &["left;left_leaf", "right;right_leaf"];

#[test]
fn host_methods_and_closures_have_their_class() {
    PHP.play("plain", |recording| {
        let outlines = PHP.outlines(recording);
        assert!(outlines[0].starts_with("{main};plain;Cart::total;Cart::price;"), "{outlines:?}");
        assert_eq!(outlines[1..], ["{main};plain;class@anonymous::run"]);
    });
}

#[test]
fn host_nine_hundred_deep() {
    PHP.play("deep", |_| {});
}

#[test]
fn host_a_callback_from_c() {
    PHP.play("callback", |_| {});
}

#[test]
fn host_forked_workers() {
    let can_fork = |php: &_| Command::new(php).arg("-m").succeeds().stdout.contains("pcntl");
    for php in PHP.interpreters().filter(can_fork) {
        PHP.assert_exact(&PHP.record(&php, &[], "forked"), &php.display().to_string());
    }
}

#[test]
fn host_generators_and_fibers() {
    PHP.play("generators", |_| {});
    PHP.play("fibers", |_| {});
}

#[test]
fn host_code_made_and_freed() {
    PHP.play("reused", |_| {});
}

#[test]
fn host_short_processes() {
    PHP.short_processes("-n");
}

#[test]
fn host_short_calls_give_no_wrong_stack() {
    for php in PHP.interpreters() {
        PHP.busy(&php, &[], BUSY);
    }
}

#[test]
fn host_under_opcache_and_its_jit() {
    let has_opcache = |php: &_| Command::new(php).arg("-m").succeeds().stdout.contains("OPcache");
    for php in PHP.interpreters().filter(has_opcache) {
        for jit in ["-dopcache.jit=tracing", "-dopcache.jit=function"] {
            let flags = [
                "-dopcache.enable_cli=1",
                "-dopcache.file_update_protection=0",
                "-dopcache.jit_buffer_size=8M",
                jit,
            ];
            PHP.assert_exact(
                &PHP.record(&php, &flags, "callback"),
                &format!("{} {jit}", php.display()),
            );
            PHP.busy(&php, &flags, BUSY);
        }
    }
}

/// The worker runs code that another process has compiled into the memory that they share.
#[test]
fn host_fpm_workers() {
    let folder = scratch();
    let (socket, configuration) = (folder.path().join("socket"), folder.path().join("fpm.conf"));
    let pool = "pm = static\npm.max_children = 1\npm.max_requests = 1";
    let settings = format!(
        "[global]\nerror_log = /dev/stderr\n[www]\nlisten = {}\n{pool}\n",
        socket.display()
    );
    std::fs::write(&configuration, settings).unwrap();
    let client = PHP.scenes().replace("scenes.php", "requests.php");
    let script = format!(
        "/usr/sbin/php-fpm8.2 -F -R -y {} -dopcache.file_update_protection=0 & php -n {client} {} {} plain 0.2 4; kill $!; wait",
        configuration.display(),
        socket.display(),
        PHP.scenes()
    );
    let recording = Record::new().command("sh", &["-c", &script]).run();
    let cart = "{main};plain;Cart::total;Cart::price;Cart::{closure}";
    assert_eq!(PHP.outlines(&recording), [cart, "{main};plain;class@anonymous::run"]);
    PHP.assert_exact(&recording, "php-fpm");
}

#[test]
fn host_stacks_and_annotate() {
    PHP.hung_and_annotated();
}

#[test]
fn host_in_a_container() {
    PHP.in_a_container("-n");
}
