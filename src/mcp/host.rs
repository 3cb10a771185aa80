//! What each host can take, and where it says that its project is.

use std::path::PathBuf;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::ProtocolVersion;
use rmcp::service::RequestContext;

use crate::config::{Config, Env, MAX_TIMEOUT_MS};

/// Under the 60 s after which the least patient hosts give up on a call.
const DEFAULT_WAIT: Duration = Duration::from_secs(45);
/// For the reply to be made and to arrive.
const MARGIN: Duration = Duration::from_secs(5);
const NO_LIMIT: Duration = Duration::from_millis(MAX_TIMEOUT_MS);

/// The seconds that each host gives a call, by the start of its name. The first match counts.
const LIMITS: &[(&str, u64)] = &[
    ("claude-code", MAX_TIMEOUT_MS / 1000),
    ("codex", 300),
    ("gemini-cli", 600),
    ("cursor-vscode", 3600),
    ("cursor", 60),
    ("claude-ai", 240),
    ("local-agent-mode", 240),
];

/// What rmcp knows of the host and of one request.
pub type HostContext = RequestContext<RoleServer>;

/// How long calls from one host wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WaitLimits {
    pub default: Duration,
    most: Duration,
}

impl WaitLimits {
    pub fn of(context: &HostContext, config: Option<&Config>) -> Self {
        Self::named(
            &context.client_info().map(|info| info.name).unwrap_or_default(),
            config.and_then(|config| config.wait),
        )
    }

    fn named(host: &str, configured: Option<Duration>) -> Self {
        let host = host.to_ascii_lowercase();
        let limit = LIMITS
            .iter()
            .find(|(name, _)| host.starts_with(name))
            .map(|(_, seconds)| Duration::from_secs(*seconds));
        let default = configured.unwrap_or(if limit == Some(NO_LIMIT) { NO_LIMIT } else { DEFAULT_WAIT });
        Self { default, most: limit.map_or(NO_LIMIT, |limit| limit - MARGIN).max(default) }
    }

    pub fn wait(self, asked_ms: Option<u64>) -> Duration {
        asked_ms.map_or(self.default, |asked| Duration::from_millis(asked).min(self.most))
    }
}

/// Whether the host speaks a revision in which servers cannot send requests.
pub fn is_stateless(context: &HostContext) -> bool {
    context
        .protocol_version()
        .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str())
}

/// The project that the host's variables name.
pub fn declared_project(env: &Env) -> Option<PathBuf> {
    // Cursor joins its folders with commas, which a folder's name may hold too.
    let cursors = env
        .text("WORKSPACE_FOLDER_PATHS")
        .into_iter()
        .flat_map(|all| std::iter::once(all).chain(all.split(',')));
    env.text("CLAUDE_PROJECT_DIR")
        .into_iter()
        .chain(cursors)
        .map(PathBuf::from)
        .find(|path| path.is_absolute() && path.is_dir())
}

/// The host's project: from its variables, else its first root, else our own folder.
pub async fn project(context: &HostContext, env: &Env) -> PathBuf {
    match declared_project(env) {
        Some(project) => project,
        None => first_root(context).await.unwrap_or_else(|| env.cwd().to_owned()),
    }
}

#[expect(deprecated, reason = "roots are how hosts on the older revisions name their project")]
async fn first_root(context: &HostContext) -> Option<PathBuf> {
    context.client_capabilities()?.roots.filter(|_| !is_stateless(context))?;
    // Some hosts declare roots and never answer.
    let listed = tokio::time::timeout(Duration::from_secs(1), context.peer.list_roots()).await.ok()?.ok()?;
    listed.roots.iter().find_map(|root| url::Url::parse(&root.uri).ok()?.to_file_path().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_ends_before_the_host_gives_up() {
        let seconds = |host, configured: Option<u64>, asked: Option<u64>| {
            WaitLimits::named(host, configured.map(Duration::from_secs))
                .wait(asked.map(|asked| asked * 1000))
                .as_secs()
        };
        assert_eq!(seconds("Cursor", None, None), 45);
        assert_eq!(seconds("Cursor", None, Some(600)), 55);
        assert_eq!(seconds("codex-mcp-client", None, Some(600)), 295);
        assert_eq!(seconds("codex-mcp-client", Some(1800), Some(600)), 600);
        assert_eq!(seconds("claude-code", None, None), NO_LIMIT.as_secs());
        assert_eq!(seconds("unheard-of", None, Some(600)), 600);
    }
}
