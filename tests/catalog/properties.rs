use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use understudy::catalog::Catalog;
use understudy::domain::Permission;

use crate::{Home, parse, with_header};

const NOISE: &[&str] = &[
    "name: x",
    "description: a: b",
    "description: \"open",
    "description: |",
    "description: >",
    "description:",
    "  more text",
    "\tuser: \"hi\"",
    "<example>",
    "# note",
    "color: [red",
    "skills:",
    "  - a",
    "model: &a b",
    "",
    "é: {",
    "'",
];
const RESTRICTIONS: &[&str] = &[
    "readonly: true",
    "ReadOnly:true",
    "tools: Read",
    "TOOLS:\n\t- Read",
    "permission: read-only",
    "permission_mode: plan",
    "permission:\n\tedit: deny\n\tbash: deny",
];

fn seeded() -> Config {
    Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn no_damage_to_a_header_drops_its_restriction() {
    let noise = || vec(select(NOISE), 0..4);
    proptest!(seeded(), |(before in noise(), restriction in select(RESTRICTIONS), after in noise())| {
        let header = [before, vec![restriction], after].concat().join("\n");
        if let Ok(agent) = with_header(&header) {
            prop_assert_eq!(agent.permission, Some(Permission::ReadOnly), "{}", header);
        }
    });
}

#[test]
fn any_text_is_an_agent_or_a_problem() {
    proptest!(seeded(), |(text in "(---\n|tools: |name: |[-:,#&*!|>'\"(){}\\[\\] \t\r\né]|\\PC){0,30}")| {
        let parsed = parse("x.md", &text);
        prop_assert!(parsed.map_or_else(|message| message.contains("x.md"), |agent| text.ends_with(&agent.role)));
    });
}

#[test]
fn lookup_and_offered_names_agree_with_the_whole_catalog() {
    let names = || select(&["a", "b", "c", "d"][..]);
    let file =
        (select(&["one", "one/sub", "two"][..]), names(), names(), select(&["true", "false", "bad"][..]));
    proptest!(Config { cases: 100, ..seeded() }, |(files in vec(file, 0..7), limit in 0..8_usize)| {
            let home = Home::reading(&["one", "two"]);
            let cut_short = limit < files.len();
    for (folder, stem, name, flag) in files {
                home.write(&format!("{folder}/{stem}.md"), format!("---\nname: {name}\nreadonly: {flag}\n---\nText."));
            }
            let offered = Catalog::names(&home.config, None, limit);
            for name in ["a", "b", "c", "d"] {
                let accepted = home.find(name).map_or_else(|message| cut_short && message.contains("cannot be used"), |_| true);
    prop_assert!(accepted || !offered.contains(&name.to_owned()));
            }
        });
}
