//! Real package managers, and a registry of our own that the user has configured. No command reaches another.

use std::process::Command;

use crate::rig::*;
use crate::support::engines::run;
use crate::support::toolchains::{HOST, node_tools, python, python_tools};
use crate::support::*;

impl Rig {
    /// With the registry as the user's for npm, pnpm, pip, uv and cargo.
    pub fn with_registry(mut self) -> (Self, Registry) {
        let (folder, url) = (self.root.join("registry"), format!("http://{HOST}"));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real/packages.py");
        run(Command::new(python()).arg(script).arg(&folder).arg(&url), &self.root);
        let registry = Registry::serving(folder);
        registry.stand_in_for_the_network(&mut self.sandbox);
        self.write_home(".npmrc", format!("registry={url}/npm/\n"));
        self.write_home(
            ".config/pip/pip.conf",
            format!("[global]\nindex-url = {url}/simple\ntrusted-host = {HOST}\n"),
        );
        self.write_home(".config/uv/uv.toml", format!("[[index]]\nurl = '{url}/simple'\ndefault = true\n"));
        let cargo = format!(
            "[source.crates-io]\nreplace-with = 'own'\n[registries.own]\nindex = 'sparse+{url}/index/'\n"
        );
        self.write_home(".cargo/config.toml", cargo);
        self.sandbox.env.remove("npm_config_offline");
        (self, registry)
    }
}

#[test]
fn npm_pip_uv_and_cargo_install_in_the_project_through_the_proxy() {
    let (rig, registry) = Rig::new(Openai).with_registry();
    rig.install("npm", &node_tools().join("npm"));
    rig.install("python3", &python());
    rig.install("uv", &python_tools().join("venv/bin/uv"));
    rig.install_cargo();
    rig.write(".gitignore", "node_modules\n.venv\nenv\ntarget\n");
    rig.write("package.json", "{}");
    rig.write(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '0'\nrequires-python = '>=3.8'\ndependencies = ['heron']\n",
    );
    rig.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n");
    rig.write("src/lib.rs", "pub use heron;\n");

    let commands = [
        "npm install heron && node -p \"'npm says ' + require('heron').call\"",
        "python3 -m venv env && env/bin/pip install heron && env/bin/python -c 'import heron; print(\"pip says\", heron.call)'",
        "uv sync && uv run python -c 'import heron; print(\"uv says\", heron.call)'",
        "cargo add heron && cargo check && echo cargo says kraak$?",
    ];
    let reply = rig.server().run(json!({"prompt": doing(commands.map(shell))}));
    let told = rig.told();
    assert!(
        ["npm", "pip", "uv", "cargo"].iter().all(|tool| told.contains(&format!("{tool} says kraak"))),
        "{told}"
    );
    assert!(!told.contains("[understudy]") && registry.was_asked_as(HOST), "{told}");
    assert_has(&reply, json!({"status": "success"}));
}

#[test]
fn nodes_fetch_reaches_a_listed_host_and_serves_corepack() {
    let fetch =
        format!("node -e \"fetch('http://{HOST}/npm/heron').then(it => console.log('got', it.status))\"");
    let (rig, _registry) = Rig::new(Openai).with_registry();
    rig.write_home("lib/corepack/yarn", format!("#!/bin/sh\n{fetch}\n"));
    run(Command::new("chmod").args(["+x", "lib/corepack/yarn"]), &rig.home);
    rig.install("yarn", &rig.home.join("lib/corepack/yarn"));
    rig.server().run(json!({"prompt": doing([shell("yarn")])}));
    assert!(rig.told().contains("got 200"), "{}", rig.told());

    let (rig, _registry) = Rig::new(Openai).with_registry();
    rig.write_home(".understudy/config.toml", format!("allow_hosts = ['{HOST}']"));
    rig.server().run(json!({"prompt": doing([shell(&fetch)])}));
    assert!(rig.told().contains("got 200"), "{}", rig.told());
}
