//! Real package managers and test runners. They are fetched once, outside any test's sandbox.

use std::path::PathBuf;
use std::process::Command;

use super::Sandbox;
use super::engines::{clis, installed, made_once, run};

/// The name of the tests' own registry.
pub const HOST: &str = "packages.test";
const NODE_TOOLS: [&str; 2] = ["npm@12.2.3", "pnpm@12.31.0"];
const PYTHON_TOOLS: [&str; 6] = [
    "pytest==9.2.0",
    "uv==0.14.0",
    "setuptools==84.2.1",
    "hatchling==1.33.0",
    "editables==0.6",
    "flit_core==4.2.0",
];
const WORKSPACE: [(&str, &str); 3] = [
    ("package.json", r#"{"private": true, "devDependencies": {"vitest": "5.1.2", "vite": "8.3.4"}}"#),
    // Otherwise pnpm would ask our registry about each locked package.
    ("pnpm-workspace.yaml", "packages:\n  - packages/*\nminimumReleaseAge: 0\npreferOffline: true\n"),
    (
        "packages/shop/package.json",
        r#"{"name": "shop", "type": "module", "scripts": {"test": "vitest run", "dev": "node dev.js"}}"#,
    ),
];

impl Sandbox {
    /// Builds a C file below `tests/` for `LD_PRELOAD`.
    pub fn compile_library(&self, source: &str) -> PathBuf {
        let (library, tests) = (self.root.join("preload.so"), concat!(env!("CARGO_MANIFEST_DIR"), "/tests"));
        run(Command::new("cc").args(["-shared", "-fPIC", source, "-o"]).arg(&library), tests.as_ref());
        library
    }

    /// Puts the toolchain that builds these tests on the PATH.
    pub fn install_cargo(&self) {
        let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
        let toolchain = PathBuf::from(String::from_utf8(sysroot).unwrap().trim()).join("bin");
        ["cargo", "rustc"].iter().for_each(|name| self.install(name, &toolchain.join(name)));
    }

    /// Makes `.venv`, with pytest in it.
    pub fn make_virtual_environment(&self) {
        self.install("python3", &python());
        run(self.command("python3").args(["-m", "venv", ".venv"]), &self.work);
        let mut pip = self.command(self.work.join(".venv/bin/pip"));
        run(
            pip.args(["install", "--no-index", "pytest", "--find-links"]).arg(python_tools().join("wheels")),
            &self.work,
        );
    }

    /// Makes a pnpm workspace with one package, `shop`, and installs it from a store in the home folder.
    pub fn make_pnpm_workspace(&self) {
        self.install("pnpm", &node_tools().join("pnpm"));
        let made = made_once("workspace", &format!("{WORKSPACE:?}{NODE_TOOLS:?}"), |folder| {
            for (path, text) in WORKSPACE {
                std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
                std::fs::write(folder.join(path), text).unwrap();
            }
            let machine = std::env::var_os("PATH").unwrap();
            let path =
                std::env::join_paths([clis()].into_iter().chain(std::env::split_paths(&machine))).unwrap();
            let mut pnpm = Command::new(node_tools().join("pnpm"));
            std::fs::remove_file(folder.join("pnpm-lock.yaml")).ok();
            understudy::files::remove_tree(&folder.join("node_modules")).unwrap();
            pnpm.args(["install", "--no-frozen-lockfile", "--store-dir", "store"]);
            run(pnpm.env("PATH", path).env("pnpm_config_cache_dir", folder.join("cache")), folder);
        });
        // To add a package, pnpm looks at all the others again. Its cache answers as if our registry had.
        let caches = self.home.join(if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" });
        for kind in ["v12/metadata", "v12/metadata-full"] {
            let answers = made.join("cache").join(kind).read_dir().unwrap().next().unwrap().unwrap().path();
            let cache = caches.join("pnpm").join(kind);
            std::fs::create_dir_all(&cache).unwrap();
            run(
                Command::new("cp").arg("-R").arg(answers).arg(cache.join(format!("http%3A+{HOST}%2Fnpm"))),
                &self.work,
            );
        }
        WORKSPACE.iter().for_each(|(path, text)| self.write(path, text));
        std::fs::copy(made.join("pnpm-lock.yaml"), self.work.join("pnpm-lock.yaml")).unwrap();
        let home =
            self.home.join(if cfg!(target_os = "macos") { "Library/pnpm" } else { ".local/share/pnpm" });
        std::fs::create_dir_all(&home).unwrap();
        run(Command::new("cp").arg("-R").arg(made.join("store")).arg(home), &self.work);
        run(self.command("pnpm").args(["install", "--offline", "--frozen-lockfile"]), &self.work);
    }
}

/// The interpreter itself, and not a version manager's launcher.
pub fn python() -> PathBuf {
    let asked = Command::new("python3")
        .args(["-c", "import os, sys; print(os.path.realpath(sys.executable))"])
        .output();
    String::from_utf8(asked.expect("the tests need python3").stdout).unwrap().trim().into()
}

pub fn node_tools() -> PathBuf {
    installed("node-tools", &NODE_TOOLS, &["pnpm/install.js"])
}

/// The folder that holds `yarn`, in its first version and its fourth.
pub fn yarns() -> [PathBuf; 2] {
    [installed("yarn-1", &["yarn@1.22.22"], &[]), installed("yarn-4", &["@yarnpkg/cli-dist@4.19.0"], &[])]
}

pub fn python_tools() -> PathBuf {
    made_once("python-tools", &PYTHON_TOOLS.join(" "), |folder| {
        run(Command::new(python()).args(["-m", "venv", "--clear", "venv"]), folder);
        let pip = || Command::new(folder.join("venv/bin/pip"));
        run(pip().args(["download", "--dest", "wheels"]).args(PYTHON_TOOLS), folder);
        run(pip().args(["install", "--no-index", "--find-links", "wheels", "uv"]), folder);
    })
}
