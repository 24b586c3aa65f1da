//! Perl's stacks, judged by `caller`.

use crate::language::Language;

const PERL: Language = Language {
    name: "perl",
    mapping: "[perl]",
    script: "perl/scenes.pl",
    spinning: "&& unpack",
    normalize,
};

/// `caller` knows no sort blocks.
fn normalize(stack: &str) -> String {
    stack.split(';').filter(|frame| !frame.starts_with("(sort)")).collect::<Vec<_>>().join(";")
}

#[test]
fn host_subroutines_have_their_package_and_evals_a_frame() {
    PERL.play("plain", |recording| {
        let cart = "<main>;main::plain;Shop::Cart::total;(eval);main::__ANON__";
        assert_eq!(PERL.outlines(recording), ["<main>;main::plain;(eval)", cart]);
    });
}

#[test]
fn host_nine_hundred_deep() {
    PERL.play("deep", |_| {});
}

#[test]
fn host_xs_stays_between_its_caller_and_its_callback() {
    PERL.play("callback", |recording| {
        assert_eq!(
            PERL.outlines(recording),
            ["<main>;main::callback;[Util.so];main::__ANON__;(eval)"]
        );
    });
}

#[test]
fn host_a_sort_block() {
    PERL.play("sorting", |recording| {
        assert_eq!(PERL.outlines(recording), ["<main>;main::sorting;(sort)"])
    });
}

#[test]
fn host_forked_workers_and_threads() {
    PERL.play("forked", |_| {});
    PERL.play("threads", |_| {});
}

#[test]
fn host_subroutines_made_and_freed() {
    PERL.play("reused", |_| {});
}

#[test]
fn host_short_processes() {
    PERL.short_processes("");
}

#[test]
fn host_short_calls_give_no_wrong_stack() {
    for perl in PERL.interpreters() {
        let paths = ["main::left;main::left_leaf", "main::right;main::right_leaf"];
        PERL.busy(&perl, &[], &paths);
    }
}

#[test]
fn host_stacks_and_annotate() {
    PERL.hung_and_annotated();
}

#[test]
fn host_in_a_container() {
    PERL.in_a_container("");
}
