//! One CLI as the default backend of a sandbox, and the model that it talks to.

use std::ops::Deref;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::sandbox::with_process;
use crate::support::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Cli {
    Claude,
    Gemini,
    Codex,
    Opencode,
    Grok,
    Copilot,
    Qwen,
    /// The built-in agent.
    Openai,
    /// claude-agent-acp as a `kind = "acp"` program.
    PlainClaude,
    /// `gemini --acp` as one.
    PlainGemini,
}

pub use Cli::*;

impl Cli {
    pub fn is_plain(self) -> bool {
        matches!(self, PlainClaude | PlainGemini)
    }

    /// The CLI whose settings it reads.
    pub fn family(self) -> Self {
        match self {
            PlainClaude => Claude,
            PlainGemini => Gemini,
            other => other,
        }
    }
}

pub struct Rig {
    pub cli: Cli,
    pub model: Model,
    pub sandbox: Sandbox,
}

const PLAIN: &str = "[backends.plain_claude]\nkind = 'acp'\ncommand = 'claude-agent-acp'\n\
    [backends.plain_gemini]\nkind = 'acp'\ncommand = 'gemini'\nargs = ['--acp']\n";

impl Rig {
    pub fn new(cli: Cli) -> Self {
        Self::on(cli, Model::start())
    }

    pub fn on(cli: Cli, model: Model) -> Self {
        let sandbox =
            Sandbox::real(&model).with("AGENT_TYPE", cli.to_string()).with("UNDERSTUDY_WAIT_MS", "110000");
        let sandbox =
            if matches!(cli, Grok | Copilot | Qwen) { sandbox.with_more_clis(&model) } else { sandbox };
        let rig = Self { cli, model, sandbox };
        rig.configure("");
        rig
    }

    pub fn with(self, variable: &str, value: &str) -> Self {
        Self { sandbox: self.sandbox.with(variable, value), ..self }
    }

    /// Where the tests run as root, hands all that is here to `nobody`, and runs as that user from now on.
    pub fn not_as_root(mut self) -> Self {
        const NOBODY: u32 = 65534;
        if !nix::unistd::Uid::effective().is_root() {
            return self;
        }
        // That user may have no way into the checkout, so what it runs from there is linked or copied here.
        let (engines, copy) =
            (engines::clis().join("../..").canonicalize().unwrap(), self.root.join("engines"));
        let copy_tree = |from: &Path, to: &Path| {
            let cp = |flags| {
                Command::new("cp")
                    .arg(flags)
                    .args([from, to])
                    .stderr(Stdio::null())
                    .status()
                    .unwrap()
                    .success()
            };
            if !cp("-al") {
                std::fs::remove_dir_all(to).ok();
                assert!(cp("-a"));
            }
        };
        assert!(
            Command::new("chown").args(["-hR", "65534:65534"]).arg(&self.root).status().unwrap().success()
        );
        copy_tree(&engines, &copy);
        for link in self.bin.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let target = link.canonicalize().unwrap();
            let moved = match target.strip_prefix(&engines) {
                Ok(rest) => copy.join(rest),
                Err(_) if link.ends_with("fake_cli") => {
                    copy_tree(&target, &self.root.join("fake_cli"));
                    self.root.join("fake_cli")
                }
                Err(_) => continue,
            };
            std::fs::remove_file(&link).unwrap();
            std::os::unix::fs::symlink(moved, link).unwrap();
        }
        copy_tree(&self.binary, &self.root.join("understudy"));
        (self.sandbox.binary, self.sandbox.user) = (self.root.join("understudy"), Some(NOBODY));
        self
    }

    /// Replaces our config. A standby costs a start, so there is none.
    pub fn configure(&self, toml: &str) {
        self.write_home(".understudy/config.toml", format!("standby = false\n{toml}\n{PLAIN}"));
    }

    pub fn agent(&self, name: &str, header: &str, role: &str) {
        self.write_home(&format!(".agents/{name}.md"), format!("---\nname: {name}\n{header}\n---\n{role}\n"));
    }

    /// The latest request of the agent itself, and not one for a title or a summary.
    #[track_caller]
    pub fn request(&self) -> Value {
        let mut bodies = self.model.requests().into_iter().rev().map(|request| request.body);
        bodies.find(is_agents_request).expect("the model was never asked")
    }

    /// How many requests the agent itself has made.
    pub fn request_count(&self) -> usize {
        self.model.requests().iter().filter(|request| is_agents_request(&request.body)).count()
    }

    #[track_caller]
    pub fn has_seen(&self, text: &str) -> bool {
        self.request().to_string().contains(text)
    }

    /// What the model has been told of its calls, as JSON.
    pub fn told(&self) -> String {
        let request = self.request();
        let messages =
            ["messages", "contents", "input"].iter().filter_map(|field| request[field].as_array()).flatten();
        let marks = ["tool_result", "_call_output", "functionResponse", r#""role":"tool""#];
        messages
            .map(Value::to_string)
            .filter(|message| marks.iter().any(|mark| message.contains(mark)))
            .collect()
    }

    /// A step that writes a file of the workspace with the CLI's own tool.
    pub fn edit(&self, path: &str) -> Value {
        json!({"write": self.work.join(path), "content": "edited\n"})
    }

    /// A step that reads a file with the CLI's own tool.
    pub fn read_step(&self, path: impl AsRef<Path>) -> Value {
        let (tool, field) = match self.cli.family() {
            Claude => ("Read", "file_path"),
            Opencode => ("read", "filePath"),
            Grok => ("read_file", "target_file"),
            Copilot => ("view", "path"),
            Openai => ("read_file", "path"),
            _ => ("read_file", "file_path"),
        };
        json!({"tool": tool, "input": {field: self.work.join(path)}})
    }

    pub fn has(&self, path: &str) -> bool {
        self.work.join(path).exists()
    }

    /// The processes that workers have started themselves, in order.
    pub fn backends(&self) -> Vec<u32> {
        let workers = self.workers();
        let is_backend = |(pid, args): &(u32, String)| {
            let parent = with_process(*pid, sysinfo::Process::parent).flatten();
            parent.is_some_and(|parent| workers.contains(&parent.as_u32()))
                && ["stream-json", "acp", "app-server", "--no-leader"].iter().any(|mark| args.contains(mark))
        };
        let mut pids: Vec<_> = self.processes().into_iter().filter(is_backend).map(|(pid, _)| pid).collect();
        pids.sort();
        pids
    }

    /// Ends a server as a host does, and waits for all that it started.
    #[track_caller]
    pub fn quit(&self, mut server: Client) {
        server.close();
        self.assert_falls_quiet();
    }

    /// The arguments with which node is an MCP server. It makes the file `NAME.started` in the
    /// sandbox's root, and its tool `jot` makes `NAME.called`.
    pub fn mcp_server(&self, name: &str) -> Value {
        json!([Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/real/mcp_server.cjs"), self.root.join(name)])
    }

    /// A step that calls an MCP server's tool.
    pub fn mcp_call(&self, server: &str, tool: &str, input: Value) -> Value {
        match self.cli.family() {
            Gemini => json!({"tool": format!("mcp_{server}_{tool}"), "input": input}),
            Opencode => json!({"tool": format!("{server}_{tool}"), "input": input}),
            Grok => {
                json!({"tool": "use_tool", "input": {"tool_name": format!("{server}__{tool}"), "tool_input": input}})
            }
            Copilot => json!({"tool": format!("{server}-{tool}"), "input": input}),
            Codex => json!({"tool": tool, "namespace": format!("mcp__{server}"), "input": input}),
            _ => json!({"tool": format!("mcp__{server}__{tool}"), "input": input}),
        }
    }
}

impl Deref for Rig {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// A prompt whose script takes these steps and then answers "done".
pub fn doing<const N: usize>(steps: [Value; N]) -> String {
    script(steps.into_iter().chain([json!({"text": "done"})]).collect())
}

pub fn shell(command: impl Into<String>) -> Value {
    json!({"shell": command.into()})
}

/// A request for a title or a summary has one tool at most. gemini lists all of its tools in one entry.
pub fn is_agents_request(body: &Value) -> bool {
    body["tools"].get(1).is_some()
        || body["tools"][0]["functionDeclarations"].is_array()
        || calls::is_in_code_mode(body)
}
