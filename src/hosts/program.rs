//! A path to this program that will still work when a host starts it next month.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::host::NAME;
use crate::config::Env;
use crate::domain::Failure;
use crate::process;
use crate::user_file::{self, IfNew};

/// Our own path; or, if that is in a package runner's cache, that of a copy which this makes.
pub fn lasting_program(env: &Env) -> Result<String, Failure> {
    let own = std::env::current_exe().and_then(dunce::canonicalize).map_err(|error| {
        Failure::failed(format!("Cannot find this program's own file: {error}.")).and("Run it again.")
    })?;
    let path = if is_transient(&own) {
        let folder = env.state_home()?.join("bin");
        copy(&own, &folder).map_err(|error| {
            Failure::failed(format!("Cannot copy this program to {}: {error}.", folder.display()))
                .and("Close the hosts that use it, and make that folder writable.")
        })?
    } else {
        // A package manager's link outlasts the folder of one version, to which it leads.
        let leads_here = |path: &PathBuf| dunce::canonicalize(path).is_ok_and(|real| real == own);
        process::find_all(NAME, env).find(leads_here).unwrap_or(own)
    };
    path.into_os_string().into_string().map_err(|path| {
        Failure::invalid(
            format!("{} is not a UTF-8 path, which hosts need.", path.display()),
            "Move the program.",
        )
    })
}

/// Of the places for a Node package, only npm's global folder keeps it at one path through updates.
fn is_transient(program: &Path) -> bool {
    let outermost = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    outermost
        .is_some_and(|folder| !folder.ends_with("lib/node_modules") && !folder.ends_with("npm/node_modules"))
}

fn copy(program: &Path, folder: &Path) -> io::Result<PathBuf> {
    let bytes = fs::read(program)?;
    let path = folder.join(NAME).with_extension(std::env::consts::EXE_EXTENSION);
    if fs::read(&path).ok().as_ref() != Some(&bytes) {
        user_file::write(&path, &bytes, IfNew::Private)?;
    }
    fs::set_permissions(&path, program.metadata()?.permissions())?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_global_npm_install_counts_as_a_lasting_package() {
        let transient = [
            "/h/.npm/_npx/1a2b/node_modules/understudy-mcp-linux-x64/understudy",
            "/h/.cache/pnpm/dlx/x/node_modules/.pnpm/p@1/node_modules/p/understudy",
            "/tmp/bunx-501-understudy-mcp@latest/node_modules/p/understudy",
        ];
        let lasting = [
            "/h/.cargo/bin/understudy",
            "/usr/local/lib/node_modules/understudy-mcp/node_modules/p/understudy",
            "C:/Users/u/AppData/Roaming/npm/node_modules/understudy-mcp/node_modules/p/understudy.exe",
        ];
        assert_eq!(transient.map(Path::new).map(is_transient), [true; 3]);
        assert_eq!(lasting.map(Path::new).map(is_transient), [false; 3]);
    }
}
