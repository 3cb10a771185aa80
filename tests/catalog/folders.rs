use understudy::catalog::Catalog;

use crate::Home;

fn named(name: &str, body: &str) -> String {
    format!("---\nname: {name}\n---\n{body}")
}

#[test]
fn the_workspace_comes_before_the_home_and_the_built_in_agents() {
    let home = Home::new();
    for folder in [
        ".codex/agents",
        ".agents",
        "work/.gemini/agents",
        "work/.cursor/agents",
        "work/.claude/agents",
        "work/.agents",
    ] {
        home.write(&format!("{folder}/explorer.md"), folder);
        assert_eq!(home.find("explorer").unwrap().agent.role, folder);
    }
    assert_eq!((home.listed().len(), home.load().problems()), (8, &[][..]));
}

#[test]
fn named_folders_replace_the_defaults_and_must_exist() {
    let home = Home::reading(&["missing", "a"]);
    assert!(home.find("explorer").unwrap_err().contains("correct AGENTS_DIR"));
    home.write("a/mine.md", "Mine.");
    home.write("work/.agents/other.md", "Other.");
    assert_eq!(home.listed(), ["mine"]);
    assert_eq!(
        home.load().problems().iter().map(|problem| &problem.path).collect::<Vec<_>>(),
        [&home.path("missing")]
    );
}

#[test]
fn a_refused_file_never_falls_through_to_another_agent() {
    let home = Home::new();
    home.write("work/.agents/implementer.md", b"\xff\xff");
    home.write("work/.agents/careful.md", "---\nname: test-writer\nreadonly: perhaps\n---\nBody.");
    home.write("work/.agents/tables.toml", "name = 'sql-expert'\nsandbox_mode = oops");
    for name in ["implementer", "test-writer", "careful", "sql-expert"] {
        assert!(home.find(name).unwrap_err().contains("cannot be used"), "{name}");
    }
    assert_eq!((home.listed().len(), home.load().problems().len()), (5, 3));
}

#[test]
fn a_stem_names_its_agent_unless_it_is_shared() {
    let home = Home::reading(&["a"]);
    home.write("a/one/counter.md", named("flour", "Flour."));
    assert_eq!(home.find("counter").unwrap().agent.name, "flour");
    home.write("a/two/counter.md", named("milk", "Milk."));
    assert!(home.find("counter").unwrap_err().contains("use one of: flour, milk"));
}

#[test]
fn clashes_are_reported_and_a_tie_is_refused() {
    let home = Home::reading(&["a"]);
    home.write("a/one.md", named("x", "One."));
    home.write("a/two.md", named("x", "Two."));
    let message = home.find("x").unwrap_err();
    assert!(message.contains("one.md") && message.contains("two.md"), "{message}");
    for winner in ["a/old/x.md", "a/x.txt", "a/x.md"] {
        home.write(winner, winner);
        assert_eq!(home.find("x").unwrap().agent.role, winner);
    }
    assert_eq!(home.load().problems().len(), 4);
}

#[test]
fn other_files_are_left_out() {
    let home = Home::reading(&["a"]);
    let others =
        "readme.md README.ja.md AGENTS.md .hidden.md x.json skills/x.md s/SKILL.md s/x.md p/docs/x.md p/x.md";
    let agents = "changelog.md p/agents/deep/inner.MD readme-writer.md";
    others.split(' ').chain(agents.split(' ')).for_each(|file| home.write(&format!("a/{file}"), "Text."));
    home.write("a/Cargo.toml", "[package]\nname = 'x'");
    assert_eq!(home.listed(), ["changelog", "inner", "readme-writer"]);
    assert_eq!(home.load().problems(), []);
}

#[test]
fn an_unknown_name_gets_the_nearest_one() {
    let home = Home::new();
    for name in ["code-reveiwer", "Code_Reviewer", "reviewer"] {
        assert_eq!(
            home.find(name).unwrap_err(),
            format!("Agent '{name}' not found. Did you mean 'code-reviewer'?")
        );
    }
    assert!(home.find("../zzz").unwrap_err().starts_with("Agent '../zzz' not found. Name one"));
}

#[test]
fn search_needs_every_word_and_puts_names_first() {
    let home = Home::reading(&["a"]);
    for (file, text) in [("a/a.md", "Brews green tea."), ("a/b.md", "Bakes."), ("a/tea.md", "Pours.")] {
        home.write(file, text);
    }
    let catalog = home.load();
    let search =
        |query| catalog.search(query).iter().map(|entry| entry.agent.name.as_str()).collect::<Vec<_>>();
    assert_eq!(
        [search("TEA"), search("tea green"), search("")],
        [&["tea", "a"][..], &["a"], &["a", "b", "tea"]]
    );
}

#[test]
fn a_large_folder_loads_whole_and_offers_a_few_names() {
    let home = Home::reading(&["a"]);
    (0..300).for_each(|at| home.write(&format!("a/{at:03}.md"), named(&format!("agent-{at}"), "Body.")));
    assert_eq!(home.listed().len(), 300);
    assert_eq!(home.find("agent-299").unwrap().path, Some(home.path("a/299.md")));
    let names = Catalog::names(&home.config, None, 3);
    assert_eq!(names.len(), 3);
    assert!(names.iter().all(|name| home.find(name).is_ok()));
}

#[cfg(unix)]
#[test]
fn links_and_pipes_neither_hang_nor_leak() {
    let home = Home::reading(&["a"]);
    home.write("a/1/2/3/4/5/6/7/8/9/deep.md", "Deep.");
    home.write("elsewhere/shared.md", "Shared.");
    home.write(".ssh/notes.md", "Private.");
    home.write("token", "Private.");
    let links = [
        ("loop", "."),
        ("ok.md", "../elsewhere/shared.md"),
        ("self.md", "self.md"),
        ("key.md", "../.ssh/notes.md"),
        ("t.md", "../token"),
        ("keys", "../.ssh"),
    ];
    for (name, target) in links {
        std::os::unix::fs::symlink(target, home.path("a").join(name)).unwrap();
    }
    nix::unistd::mkfifo(&home.path("a/pipe.md"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_eq!(home.listed(), ["ok"]);
    assert_eq!(home.load().problems().len(), 6);
}
