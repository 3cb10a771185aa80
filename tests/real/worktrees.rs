//! Best of three in real projects, with no configuration: the right candidate passes, and no other.

use crate::rig::*;
use crate::support::engines::run;
use crate::support::toolchains::{node_tools, python, python_tools, yarns};
use crate::support::*;

conformance!([claude, gemini, codex, opencode, openai]: in_a_python_project, in_a_pnpm_workspace);

/// A file with a fault, a check that finds it, and the shell commands of the right and the broken candidate.
struct Contest<'a> {
    file: &'a str,
    check: &'a str,
    right: String,
    broken: String,
}

impl<'a> Contest<'a> {
    /// `file` gives the largest price, and should give the sum.
    fn new(file: &'a str, check: &'a str, wrong: &str, right: &str) -> Self {
        let edit = |text: &str| format!("sed -i.bak 's/{wrong}/{text}/' {file} && rm {file}.bak");
        Self { file, check, right: edit(right), broken: edit("( not code") }
    }

    fn in_python(file: &'a str, check: &'a str) -> Self {
        Self::new(file, check, "max(", "sum(")
    }

    fn in_node(file: &'a str, check: &'a str) -> Self {
        Self::new(file, check, "Math.max(...prices)", "prices[0] + prices[1]")
    }

    /// Afterwards the original passes, and a broken candidate still does not.
    #[track_caller]
    fn hold(&self, rig: &Rig) -> Reply {
        std::fs::remove_file(rig.home.join(".understudy/config.toml")).unwrap();
        ["add -A", "commit -qm project"].iter().for_each(|args| drop(rig.git(args)));
        let mut server = rig.server();
        let mut best_of = |prompts: &[String]| {
            let tasks: Vec<_> = prompts.iter().map(|prompt| json!({"prompt": prompt})).collect();
            server.call("run_agents", json!({"tasks": tasks, "isolation": "worktree", "check": self.check}))
        };
        let reply = best_of(&[doing([shell(&self.broken)]), doing([shell(&self.right)]), doing([])]);
        let lost = json!({"reason": "check_failed", "check": {"problem": null}, "notes": null});
        let won = json!({"status": "success", "changes": [{"path": self.file}], "notes": null});
        assert_has(&reply, json!({"sessions": [lost, won, lost]}));
        assert_eq!(rig.git("status --short"), "");

        let applied = rig.cli(&["apply", reply["sessions"][1]["session_id"].as_str().unwrap(), "--json"]);
        assert_eq!(applied.json(), json!({"applied": [self.file], "conflicts": []}));
        rig.shell(self.check);
        let again = best_of(&[doing([shell(format!("echo '( not code' > {}", self.file))])]);
        assert_has(&again, json!({"sessions": [lost]}));
        rig.quit(server);
        reply
    }
}

impl Rig {
    #[track_caller]
    fn shell(&self, line: &str) -> String {
        let output =
            self.command("bash").args(["-eo", "pipefail", "-c", line]).env("CI", "1").output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{line}: {said}");
        said
    }

    /// The package `shop` in `src`, with a test. `build` is the rest of its `pyproject.toml`.
    fn write_python_project(&self, backend: &str, build: &str) {
        let requires = backend.split(['.']).next().unwrap();
        let project = format!(
            "[project]\nname = 'shop'\nversion = '1'\ndescription = ''\nrequires-python = '>=3.11'\n\
             [build-system]\nrequires = ['{requires}']\nbuild-backend = '{backend}'\n{build}"
        );
        self.write("pyproject.toml", project);
        self.write(".gitignore", "__pycache__\n*.egg-info\nbuild\n.venv\n");
        self.write("src/shop/__init__.py", "");
        self.write("src/shop/cart.py", "def total(prices):\n    return max(prices)\n");
        self.write(
            "tests/test_cart.py",
            "from shop.cart import total\n\ndef test_total():\n    assert total([2, 3]) == 5\n",
        );
    }

    /// With uv, which takes its packages from a folder.
    fn with_uv(self) -> Self {
        self.install("python3", &python());
        self.install("uv", &python_tools().join("venv/bin/uv"));
        let wheels = python_tools().join("wheels");
        self.write_home(".config/uv/uv.toml", format!("no-index = true\nfind-links = [{wheels:?}]\n"));
        self
    }

    /// Two packages, of which `shop` tests `prices`. `link` is how it names that one.
    fn write_node_workspace(&self, link: &str) {
        self.write(".gitignore", "node_modules\n.yarn\n.pnp.*\n");
        self.write("package.json", r#"{"private": true, "workspaces": ["packages/*"]}"#);
        self.write("packages/prices/package.json", r#"{"name": "prices", "version": "1.0.0"}"#);
        self.write("packages/prices/index.js", "exports.total = (prices) => Math.max(...prices);\n");
        let shop = json!({"name": "shop", "version": "1.0.0", "scripts": {"test": "node test.js"}, "dependencies": {"prices": link, "heron": "1.0.0"}});
        self.write("packages/shop/package.json", shop.to_string());
        self.write(
            "packages/shop/test.js",
            "require('heron');\nrequire('assert').equal(require('prices').total([2, 3]), 5);\n",
        );
    }
}

const CART: &str = "src/shop/cart.py";
const PRICES: &str = "packages/prices/index.js";

fn in_a_python_project(rig: Rig) {
    rig.write_python_project("setuptools.build_meta", "");
    rig.make_virtual_environment();
    let mut pip = rig.command(rig.work.join(".venv/bin/pip"));
    run(
        pip.args(["install", "--no-index", "-e", ".", "--find-links"]).arg(python_tools().join("wheels")),
        &rig.work,
    );
    Contest::in_python(CART, "source .venv/bin/activate && pytest -q 2>&1 | tail -5").hold(&rig);
}

fn in_a_pnpm_workspace(rig: Rig) {
    let (rig, _registry) = rig.with_registry();
    rig.make_pnpm_workspace();
    rig.write(".gitignore", "node_modules\n");
    rig.write("packages/prices/package.json", r#"{"name": "prices", "type": "module", "main": "index.js"}"#);
    rig.write(PRICES, "export const total = (prices) => Math.max(...prices);\n");
    rig.write(
        "packages/shop/cart.test.js",
        "import { expect, test } from 'vitest';\nimport { total } from 'prices';\n\
         test('total', () => expect(total([2, 3])).toBe(5));\n",
    );
    rig.shell("CI= pnpm --filter shop add 'prices@workspace:*' && sed -i.bak 's/vitest run/vitest/' packages/shop/package.json && rm packages/shop/*.bak");
    let reply = Contest::in_node(PRICES, "pnpm -r test").hold(&rig);
    assert_says(&reply["sessions"][1]["check"]["output"], "1 passed");
}

#[test]
fn with_each_form_of_editable_install_in_an_environment_of_any_name() {
    let forms = [
        (
            "setuptools.build_meta",
            "[tool.setuptools]\npackages = ['shop']\npackage-dir = {shop = 'src/shop'}",
            "",
        ),
        ("setuptools.build_meta", "", "-C editable_mode=strict"),
        ("hatchling.build", "", ""),
        ("hatchling.build", "[tool.hatch.build]\ndev-mode-exact = true", ""),
        ("flit_core.buildapi", "", ""),
    ];
    for (backend, build, option) in forms {
        let rig = Rig::new(Openai).with_uv();
        rig.write_python_project(backend, build);
        // It is ignored only by its own `.gitignore`.
        rig.shell(&format!("uv venv 'my env' && uv pip install -p 'my env' pytest editables -e . {option}"));
        let (environment, bin) =
            (rig.work.join("my env").display().to_string(), rig.bin.display().to_string());
        let rig = rig.with("VIRTUAL_ENV", &environment).with("PATH", &format!("{environment}/bin:{bin}"));
        Contest::in_python(CART, "pytest -q").hold(&rig);
    }
}

#[test]
fn with_uv_run() {
    let rig = Rig::new(Openai).with_uv();
    rig.write_python_project("hatchling.build", "[dependency-groups]\ndev = ['pytest']\n[tool.uv]\nenvironments = [\"os_name == 'posix' and sys_platform != 'win32'\"]");
    rig.shell("uv sync");
    Contest::in_python(CART, "uv run pytest -q").hold(&rig);
}

#[test]
fn with_an_environment_outside_the_project_in_the_sandbox_and_without() {
    let finder = "[tool.setuptools]\npackages = ['shop']\npackage-dir = {shop = 'src/shop'}";
    for (level, build) in [("safe-edit", ""), ("yolo", ""), ("yolo", finder)] {
        let rig = Rig::new(Openai).with_uv().with("AGENT_PERMISSION", level);
        rig.write_python_project("setuptools.build_meta", build);
        rig.shell("uv venv ~/env && uv pip install -p ~/env pytest -e .");
        Contest::in_python(CART, "~/env/bin/pytest -q").hold(&rig);
        rig.shell("rm -rf src/shop/__pycache__");
        let renaming = json!({"prompt": doing([shell("mv src/shop src/store")]), "isolation": "worktree", "check": "~/env/bin/pytest -q"});
        assert_says(&rig.server().run(renaming)["check"]["problem"], "It does not count");
    }
}

#[test]
fn an_activated_environment_outside_the_project_is_copied_and_stays_as_it_is() {
    let rig = Rig::new(Openai).with_uv().with("AGENT_PERMISSION", "yolo");
    rig.write_python_project("setuptools.build_meta", "");
    rig.shell("uv venv ~/env && uv pip install -p ~/env pytest -e . && rm ~/env/.gitignore");
    let (environment, bin) = (rig.home.join("env").display().to_string(), rig.bin.display().to_string());
    let rig = rig.with("VIRTUAL_ENV", &environment).with("PATH", &format!("{environment}/bin:{bin}"));
    let mut contest = Contest::in_python(CART, "pytest -q");
    contest.broken += " && uv pip install --reinstall -e .";
    contest.hold(&rig);
}

#[test]
fn with_the_workspaces_of_npm_and_yarn() {
    let [classic, berry] = yarns().map(|folder| folder.join("yarn"));
    let managers = [
        (node_tools().join("npm"), "*", "npm install", "npm test -w shop"),
        (classic, "*", "yarn install", "yarn workspace shop test"),
        (berry.clone(), "workspace:*", "CI= yarn install", "yarn workspace shop test"),
        (
            berry,
            "workspace:*",
            "echo 'nodeLinker: node-modules' > .yarnrc.yml; CI= yarn install",
            "yarn workspace shop test",
        ),
    ];
    for (program, link, install, check) in managers {
        let (rig, _registry) = Rig::new(Openai).with_registry();
        rig.install(program.file_name().unwrap().to_str().unwrap(), &program);
        let proxy = rig.env["http_proxy"].display();
        let host = toolchains::HOST;
        rig.write_home(
            ".yarnrc.yml",
            format!("npmRegistryServer: http://{host}/npm\nunsafeHttpWhitelist: [{host}]\nhttpProxy: {proxy}\nenableTelemetry: false\nnpmMinimalAgeGate: 0\n"),
        );
        rig.write_node_workspace(link);
        rig.shell(install);
        Contest::in_node(PRICES, check).hold(&rig);
    }
}

#[test]
fn with_cargo_whose_dependencies_are_not_built_again_and_whose_target_is_never_shared() {
    for is_shared in [false, true] {
        let (mut rig, _registry) = Rig::new(Openai).with_registry();
        rig.install_cargo();
        ["cc", "ld"].iter().for_each(|name| rig.install(name, &which::which(name).unwrap()));
        if is_shared {
            let target = rig.home.join("target").display().to_string();
            rig = rig.with("CARGO_TARGET_DIR", &target);
        }
        rig.write(".gitignore", if is_shared { "" } else { "target\n" });
        rig.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nheron = '1'\n");
        rig.write("src/lib.rs", "#[test]\nfn total() {\n    assert_eq!(2 * 3, 5);\n}\n");
        rig.shell("cargo test --lib --no-run");
        let reply = Contest::new("src/lib.rs", "cargo test --lib", "2 . 3", "2 + 3").hold(&rig);
        let idle = reply["sessions"][2]["check"]["output"].as_str().unwrap();
        assert_eq!(
            (idle.contains("Compiling app"), idle.contains("Compiling heron")),
            (true, is_shared),
            "{idle}"
        );
    }
}

#[test]
fn git_reads_lfs_and_git_crypt_files_at_every_level_in_the_workspace_and_in_a_copy() {
    let rig = Rig::new(Openai).with("AGENT_PERMISSION", "yolo");
    for name in ["git-lfs", "git-crypt"] {
        rig.install(name, &which::which(name).unwrap_or_else(|_| panic!("the tests need {name}")));
    }
    rig.shell(
        "git lfs install && git lfs track '*.bin' && git-crypt init &&
         echo 'private.txt filter=git-crypt diff=git-crypt' >> .gitattributes &&
         echo large > same.bin && cp same.bin edited.bin && echo a text of some length, one > private.txt && git add . && git commit -qm filters &&
         echo LARGE > edited.bin && echo a text of some length, two > private.txt && touch -t 203001010000 same.bin",
    );
    let look = "git status --short && git diff && git show HEAD:private.txt --textconv && git log -1 --stat --format=%s";
    let original = rig.shell(&format!("GIT_OPTIONAL_LOCKS=0; export GIT_OPTIONAL_LOCKS; {look}"));
    assert!(original.contains("length, one\n+a text") && !original.contains(" M same.bin"), "{original}");
    rig.write("edited.bin", "Large\n");
    let pointer =
        |text: &str| regex::Regex::new(r"index \S+|\+oid \S+").unwrap().replace_all(text, "").into_owned();
    for isolation in ["none", "worktree"] {
        for level in ["read-only", "safe-edit", "yolo"] {
            let reply = rig
                .server()
                .run(json!({"prompt": doing([shell(look)]), "permission": level, "isolation": isolation}));
            let told = rig.request()["messages"].as_array().unwrap().last().unwrap()["content"].clone();
            assert_eq!(
                pointer(told.as_str().unwrap()),
                pointer(&format!("Exit code 0.\n{original}")),
                "{isolation} at {level}"
            );
            assert_has(&reply, json!({"status": "success"}));
        }
    }
    let restore = "git stash -q && cat edited.bin private.txt && git stash pop -q && cat edited.bin";
    rig.server()
        .run(json!({"prompt": doing([shell(restore)]), "permission": "safe-edit", "isolation": "worktree"}));
    assert!(rig.told().contains(r#"0.\nlarge\na text of some length, one\nLarge\n""#), "{}", rig.told());
}
