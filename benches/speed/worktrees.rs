//! A new worktree, against making one by hand.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::support::{Model, Sandbox, engines, json, model};
use crate::{compare, fill, settle, time};

const ROUNDS: usize = 5;

pub fn run() {
    let (sandbox, asked, _model) = project();
    sandbox.write(".gitignore", "node_modules\n");
    fill(&sandbox);
    for n in 0..30_000 {
        let path = format!("node_modules/package{}/lib/part{}/file{n}.js", n % 600, n % 4200 / 600);
        sandbox.write(&path, format!("// {n}\n").repeat(50 + n % 900));
    }
    let rounds: Vec<_> =
        (0..ROUNDS).map(|round| Round::run(&sandbox, &asked, round, "&& cp -a node_modules $0")).collect();
    let column = |figure: fn(&Round) -> f64| rounds.iter().map(figure).collect::<Vec<_>>();
    compare(
        "30,000 dependencies: until the model's task",
        "ms",
        &column(|it| it.until_task),
        &column(|it| it.by_hand),
    );
    compare(
        "30,000 dependencies: until the turn's end",
        "ms",
        &column(|it| it.until_end),
        &column(|it| it.by_hand),
    );

    let (sandbox, asked, _model) = project();
    sandbox.git("config core.autocrlf true");
    for n in 0..10_000 {
        sandbox.write(
            &format!("src/part{}/File{n}.cs", n % 200),
            format!("// Line of file {n}.\r\n").repeat(50 + n % 700),
        );
    }
    ["add -A", "commit -qm more", "gc -q"]
        .into_iter()
        .for_each(|args| drop(sandbox.git(&format!("-c gc.auto=0 {args}"))));
    let rounds: Vec<_> = (0..ROUNDS).map(|round| Round::run(&sandbox, &asked, round, "")).collect();
    let column = |figure: fn(&Round) -> f64| rounds.iter().map(figure).collect::<Vec<_>>();
    compare(
        "10,000 CRLF files: until the turn's end",
        "ms",
        &column(|it| it.until_end),
        &column(|it| it.by_hand),
    );
    compare("10,000 CRLF files: disk", "MB", &column(|it| it.disk), &column(|it| it.disk_by_hand));
}

/// When the model was last asked.
type Asked = Arc<Mutex<Instant>>;

fn project() -> (Sandbox, Asked, Model) {
    let asked = Arc::new(Mutex::new(Instant::now()));
    let time = asked.clone();
    let model = Model::answering(move |request| {
        *time.lock().unwrap() = Instant::now();
        model::play(request)
    });
    (Sandbox::bare().with("OPENAI_BASE_URL", format!("{}/v1", model.url)), asked, model)
}

struct Round {
    until_task: f64,
    until_end: f64,
    by_hand: f64,
    disk: f64,
    disk_by_hand: f64,
}

impl Round {
    /// `then` follows `git worktree add`, and finds the new folder in `$0`.
    fn run(sandbox: &Sandbox, asked: &Asked, number: usize, then: &str) -> Self {
        let quiet = || {
            settle(sandbox);
            engines::run(&mut Command::new("sync"), &sandbox.root);
        };
        let mut server = sandbox.server();
        quiet();
        let (disk_before, began) = (megabytes(&sandbox.home), Instant::now());
        let until_end = time(|| {
            assert_eq!(server.run(json!({"prompt": "hi", "isolation": "worktree"}))["status"], "success")
        });
        let until_task = (*asked.lock().unwrap() - began).as_secs_f64() * 1000.0;
        let disk = megabytes(&sandbox.home) - disk_before;

        quiet();
        let (folder, mut git) = (sandbox.root.join(format!("by-hand{number}")), sandbox.command("bash"));
        git.args(["-c", &format!("git worktree add -q --detach $0 {then}")]).arg(&folder);
        let by_hand = time(|| engines::run(&mut git, &sandbox.work));
        Self { until_task, until_end, by_hand, disk, disk_by_hand: megabytes(&folder) }
    }
}

fn megabytes(folder: &Path) -> f64 {
    let said = Command::new("du").arg("-sk").arg(folder).output().unwrap().stdout;
    String::from_utf8_lossy(&said).split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
}
