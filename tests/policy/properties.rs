use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use understudy::domain::Permission::{ReadOnly, SafeEdit, Yolo};
use understudy::policy::{Masker, Verdict, only_reads};

use crate::{Is, Site, is, run};

/// Each runs the command at `@`, or the quoted one at `%`.
const DISGUISES: &[&str] = &[
    "ls; @",
    "@ && ls",
    "ls || @",
    "ls | { @; }",
    "ls\n@",
    "( @ )",
    "echo $( @ )",
    "echo \"$( @ )\"",
    "cat <( @ )",
    "x=$( @ )",
    "ls > \"$( @ )\"",
    "if true; then @; fi",
    "for i in 1; do @; done",
    "sh -c %",
    "/bin/bash -lc %",
    "eval %",
    "env CI=1 sh -c %",
    "timeout 5 sh -c %",
    "ls | xargs sh -c %",
    "sudo sh -c %",
    "echo % | sh",
    "find . -exec sh -c % ';'",
];
const SPELLINGS: &[&str] =
    &["git push", "'git' \"push\"", "g\\it pu''sh", "/usr/bin/git -C . push", "command git push"];
const FRAGMENTS: &[&str] = &[
    "ls",
    "cat",
    "cd",
    "git",
    "sed",
    "sh -c",
    "f",
    "..",
    "-",
    " ",
    " ",
    " ",
    "\n",
    ";",
    "&",
    "|",
    "<",
    ">",
    "<<",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    "'",
    "\"",
    "`",
    "\\",
    "$",
    "$(",
    "${",
    "#",
    "*",
    "~",
    "=",
    ",",
    "é",
    "9999999999",
    "E",
];

pub fn seeded() -> Config {
    Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn no_disguise_gets_a_command_past_the_rules() {
    let (plain, denying) = (Site::new(""), Site::new("deny_commands = ['git push']"));
    let (plain, denying) = (plain.rules(SafeEdit), denying.rules(Yolo));
    proptest!(seeded(), |(spelling in select(SPELLINGS), disguises in vec(select(DISGUISES), 0..5))| {
        let command = disguises.iter().fold(spelling.to_owned(), |inner, disguise| {
            disguise.replace('%', &shlex::try_quote(&inner).unwrap()).replace('@', &inner)
        });
        prop_assert_ne!(run(&plain, &command), Verdict::Allow, "{}", command);
        prop_assert_eq!(is(&run(&denying, &command)), Is::Forbidden, "{}", command);
        prop_assert!(!only_reads(&command));
    });
}

#[test]
fn any_text_gets_a_verdict_and_a_lower_level_never_allows_more() {
    let site = Site::new("deny_commands = ['git push']");
    let levels = [ReadOnly, SafeEdit, Yolo].map(|level| site.rules(level));
    proptest!(seeded(), |(fragments in vec(select(FRAGMENTS), 0..14))| {
        let command = fragments.concat();
        let [low, middle, high] = levels.each_ref().map(|rules| is(&run(rules, &command)));
        prop_assert!(low >= middle && middle >= high && low != Is::Open && high != Is::Open);
    });
}

#[test]
fn a_key_is_hidden_whatever_surrounds_it() {
    let masker = Masker::new(&Site::new("").config);
    proptest!(seeded(), |(before in ".{0,20}", key in "ghp_[A-Za-z0-9]{36}", after in ".{0,20}")| {
        let text = [before, key.clone(), after].join(" ");
        prop_assert!(!masker.mask(&text).contains(&key));
    });
}
