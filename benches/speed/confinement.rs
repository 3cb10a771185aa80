//! What the sandbox adds to a command. Each is timed from one request to the model until the next, so a
//! figure has all that a turn waits for: the rules, the wrapper, the masking and the change tracking.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::support::{Model, Sandbox, engines, json, model, script, toolchains};
use crate::{compare, fill, time};

const ROUNDS: usize = 11;
const CLICK: &str = "8.5.1";

pub fn run() {
    let bench = Bench::new();
    fill(&bench.sandbox);
    let mut codex = bench.sandbox.command(engines::from_codex("bin/codex"));
    codex.args(["sandbox", "true"]);
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(bench.steps("safe-edit", &["true"; 2]));
        theirs.push(time(|| assert!(codex.output().unwrap().status.success())));
    }
    for (at, which) in ["a turn's first", "a later"].into_iter().enumerate() {
        let ours: Vec<_> = ours.iter().map(|steps| steps[at]).collect();
        compare(&format!("{which} `true`, against codex sandbox"), "ms", &ours, &theirs);
    }

    bench.sandbox.write(".gitignore", ".venv\n__pycache__\n.pytest_cache\nnode_modules\n");
    bench.sandbox.write_home(".npmrc", format!("registry=http://{}/npm/\n", toolchains::HOST));
    bench.sandbox.make_virtual_environment();
    bench.sandbox.make_pnpm_workspace();
    for n in 0..100 {
        let case = |m| format!("def test_{m}(tmp_path):\n    (tmp_path / 'f').write_text('{m}')\n");
        bench.sandbox.write(&format!("tests/test_{n}.py"), (0..5).map(case).collect::<String>());
    }
    for n in 0..20 {
        let test = "import { expect, test } from 'vitest';\ntest('sum', () => expect(1 + 1).toBe(2));\n";
        bench.sandbox.write(&format!("packages/shop/part{n}.test.js"), test);
    }
    bench.against_no_sandbox("pytest, 2,000 writes", "true", ".venv/bin/pytest -q tests");
    bench.fetch_click();
    // The tests of its pager need `less`.
    let suite = format!("cd click-{CLICK} && ../.venv/bin/pytest -q -k 'not pager'");
    bench.against_no_sandbox("pytest, click's suite", "true", &suite);
    bench.against_no_sandbox("vitest, 20 files", "true", "pnpm -r test");

    for n in 0..10_000 {
        bench
            .sandbox
            .write_home(&format!("big/package/part{}/file{n}.js", n % 500), format!("// {n}\n").repeat(100));
    }
    bench.sandbox.write_home("big/package/package.json", r#"{"name": "big", "version": "1.0.0"}"#);
    engines::run(Command::new("tar").args(["czf", "big.tgz", "package"]), &bench.sandbox.home.join("big"));
    bench.sandbox.install("npm", &toolchains::node_tools().join("npm"));
    bench.sandbox.write("app/package.json", "{}");
    let clear = "rm -rf app/node_modules app/package-lock.json";
    let install = "cd app && npm install --offline --no-audit --no-save ~/big/big.tgz";
    bench.against_no_sandbox("npm install, 10,000 files", clear, install);
    bench.against_no_sandbox("cp -a, 10,000 files", clear, "cp -a ~/big/package app/node_modules");
}

struct Bench {
    sandbox: Sandbox,
    asked: Arc<Mutex<Vec<Instant>>>,
    model: Model,
}

impl Bench {
    fn new() -> Self {
        let asked = Arc::<Mutex<Vec<Instant>>>::default();
        let times = asked.clone();
        let model = Model::answering(move |request| {
            times.lock().unwrap().push(Instant::now());
            model::play(request)
        });
        let sandbox = Sandbox::real(&model).with("AGENT_TYPE", "openai").with("AGENT_PERMISSION", "yolo");
        Self { sandbox: sandbox.with("UNDERSTUDY_WAIT_MS", "110000"), asked, model }
    }

    /// Installs the Python package click, and unpacks its sources for their tests.
    fn fetch_click(&self) {
        let package = format!("click=={CLICK}");
        let folder = engines::made_once("click", CLICK, |folder| {
            for kind in ["--only-binary", "--no-binary"] {
                let mut pip = Command::new(toolchains::python_tools().join("venv/bin/pip"));
                engines::run(pip.args(["download", "--no-deps", kind, "click", &package]), folder);
            }
        });
        let (work, sources) = (&self.sandbox.work, folder.join(format!("click-{CLICK}.tar.gz")));
        let mut pip = self.sandbox.command(work.join(".venv/bin/pip"));
        engines::run(pip.args(["install", "--no-index", &package, "--find-links"]).arg(&folder), work);
        engines::run(Command::new("tar").arg("xzf").arg(sources), work);
    }

    /// The milliseconds that each command took, in one turn of a new session.
    fn steps(&self, level: &str, commands: &[&str]) -> Vec<f64> {
        self.asked.lock().unwrap().clear();
        let steps = commands.iter().map(|command| json!({"shell": command})).collect();
        let reply = self.sandbox.server().run(json!({"permission": level, "prompt": script(steps)}));
        assert_eq!(reply["status"], "success", "{}", reply.value);
        assert_eq!(self.model.last_request().matches("Exit code 0.").count(), commands.len(), "{commands:?}");
        let asked = self.asked.lock().unwrap();
        asked.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 1000.0).collect()
    }

    /// Against the same line in a plain shell, with no Understudy.
    fn against_no_sandbox(&self, what: &str, prepare: &str, command: &str) {
        let plain = |line: &str| {
            assert!(self.sandbox.command("bash").args(["-c", line]).output().unwrap().status.success())
        };
        let (mut confined, mut free) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            plain(prepare);
            free.push(time(|| plain(command)));
            plain(prepare);
            confined.push(self.steps("safe-edit", &[command])[0]);
        }
        compare(&format!("{what}: plain, against sandboxed"), "ms", &free, &confined);
    }
}
