//! Keeping a CLI's own search tool out of secret files, and of those that a project denies.

use super::fingerprint::read;
use super::{Launch, cache};
use crate::domain::Failure;
use crate::policy::Denial;
use crate::process::Program;
use crate::repository::folders_to_top;

/// For a CLI that runs on node. `scripts` are loaded too, after ours.
pub fn narrow_in_node(program: &mut Program, launch: &Launch, scripts: &[&str]) -> Result<(), Failure> {
    let script = [include_str!("preload.cjs"), &scripts.concat()].concat();
    let preload = cache::file(&launch.config, "preload.cjs", &script)?;
    let options = program.env.text("NODE_OPTIONS").unwrap_or_default().to_owned();
    program.env.set("UNDERSTUDY_NODE_OPTIONS", &options);
    program.env.set("NODE_OPTIONS", format!("--require {} {options}", serde_json::json!(preload)));
    program.env.set("UNDERSTUDY_SEARCH_EXCLUSIONS", launch.search_exclusions().join(" "));
    let top = folders_to_top(&launch.cwd).last().unwrap_or(&launch.cwd);
    let denials = launch.backend.driver.projects_other_denials(launch);
    let denied: Vec<_> = denials.iter().filter_map(|denial| denial.unsearchable()?.glob_from(top)).collect();
    program.env.set("UNDERSTUDY_SEARCH_DENIED", serde_json::json!(denied).to_string());
    Ok(())
}

/// For a CLI whose ripgrep reads a config file. The model's own `--glob` would outrank an exclusion there, so
/// secret files are read through `true`, which prints nothing.
pub fn narrow_in_ripgrep(program: &mut Program, launch: &Launch) -> Result<(), Failure> {
    let exclusions = launch.search_exclusions();
    let denials = launch.backend.driver.projects_other_denials(launch);
    let denied: Vec<_> = denials.iter().filter_map(Denial::unsearchable).collect();
    if exclusions.is_empty() && denied.is_empty() {
        return Ok(());
    }
    let mut config = program.env.path("RIPGREP_CONFIG_PATH").and_then(|path| read(&path)).unwrap_or_default();
    config += "\n--pre=true\n";
    for pattern in exclusions.iter().map(|exclusion| exclusion.trim_start_matches('!')) {
        config += &format!("--pre-glob={pattern}\n--pre-glob={pattern}/**\n");
    }
    for glob in denied.iter().flat_map(|files| files.ripgrep_globs(&launch.cwd)) {
        config += &format!("--pre-glob={glob}\n--pre-glob={glob}/**\n");
    }
    program.env.set("RIPGREP_CONFIG_PATH", cache::file(&launch.config, "ripgreprc", &config)?);
    Ok(())
}
