//! Virtual environments and editable installs.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::relocation::{Mention, Relocation};
use crate::config::Env;
use crate::files;

/// The longest first line that every kernel reads.
const MAX_HEADER_BYTES: usize = 127;
const PARTS_OF_ENVIRONMENT: [&str; 8] =
    ["bin", "lib", "lib64", "include", "share", "Scripts", "Lib", "pyvenv.cfg"];

pub fn is_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").is_file() || folder.join("conda-meta").is_dir()
}

pub fn is_needed(path: &Path) -> bool {
    let folder = path.parent().unwrap_or(path);
    let name = name_of(path);
    // An editable install builds these in place.
    let is_built = ["_version.py", "__version__.py", "version.py"].contains(&name)
        || [".so", ".pyd"].iter().any(|ending| name.ends_with(ending));
    name.ends_with(".egg-info")
        || is_environment(path)
        || (PARTS_OF_ENVIRONMENT.contains(&name) && is_environment(folder))
        || (is_built && (folder.join("__init__.py").is_file() || name.contains(".cpython-")))
}

pub fn may_hold_paths(file: &Path) -> bool {
    holds_scripts(file.parent().unwrap_or(file))
        || is_editable_record(file)
        || ["pyvenv.cfg", "direct_url.json"].contains(&name_of(file))
}

/// Whether this is written again when the project itself is installed again, as `uv run` does in a new place.
pub fn is_made_by_any_install(path: &Path) -> bool {
    holds_scripts(path) || is_editable_record(path) || name_of(path).ends_with(".dist-info")
}

fn holds_scripts(folder: &Path) -> bool {
    ["bin", "Scripts"].contains(&name_of(folder)) && folder.parent().is_some_and(is_environment)
}

/// The forms in which setuptools, hatch, flit, poetry, pdm, uv, maturin, meson and scikit-build point at a project.
pub fn is_editable_record(file: &Path) -> bool {
    let name = name_of(file);
    let is_record = name.ends_with(".pth")
        || name.ends_with(".egg-link")
        || (name.contains("_editable") && name.ends_with(".py"));
    is_record && ["site-packages", "dist-packages"].contains(&name_of(file.parent().unwrap_or(file)))
}

/// A script's first line may have become too long, or have gained a blank. Then a shell starts Python, as pip has it.
pub fn with_usable_header(script: Vec<u8>, original: &[u8]) -> Vec<u8> {
    let header = first_line(&script);
    let is_usable = header.len() <= MAX_HEADER_BYTES && !header.contains(&b' ');
    // A blank in the original's line sets off an argument, so the rest of the line is not one path.
    if is_usable || first_line(original).contains(&b' ') {
        return script;
    }
    let Some(python) = quoted_python(header) else { return script };
    let header_for_shell = format!("#!/bin/sh\n\'\'\'exec' {python} \"$0\" \"$@\"\n' \'\'\'");
    [header_for_shell.as_bytes(), &script[header.len()..]].concat()
}

fn first_line(text: &[u8]) -> &[u8] {
    text.lines().next().unwrap_or_default()
}

/// The Python that a `#!` line names, quoted for a shell.
fn quoted_python(header: &[u8]) -> Option<String> {
    let program = header.strip_prefix(b"#!")?.to_str().ok()?;
    if !program.contains("python") {
        return None;
    }
    Some(shlex::try_quote(program).ok()?.into_owned())
}

/// An editable install of the original, in a Python that has not been copied.
pub struct OutsideInstall {
    pub record: PathBuf,
    /// The folder of the copy that takes its place on Python's path. `None` if no folder can.
    pub import_from: Option<PathBuf>,
}

/// The editable installs of the Pythons outside `top` that `env` and `command` lead to. None of those is run.
pub fn outside_records(env: &Env, command: &str, top: &Path) -> Vec<PathBuf> {
    let outside = prefixes(env, command).into_iter().filter(|prefix| !prefix.starts_with(top));
    outside.flat_map(|prefix| editable_records(&prefix)).collect()
}

/// `text` is the content of `record`.
pub fn installs_in(record: &Path, text: &[u8], relocation: &mut Relocation) -> Vec<OutsideInstall> {
    relocation.learn_aliases(text);
    let install = |mention| OutsideInstall {
        import_from: import_root(record, text, mention),
        record: record.to_owned(),
    };
    relocation.mentions(text).into_iter().map(install).collect()
}

/// A `.pth` file names a folder of packages. A finder maps a package's name to its own folder or file.
fn import_root(record: &Path, text: &[u8], Mention { copy, .. }: Mention) -> Option<PathBuf> {
    if record.extension().is_some_and(|ending| ending != "py") {
        return Some(copy);
    }
    let name = if copy.ends_with("__init__.py") { copy.parent()? } else { &copy };
    let has_own_name = text.contains_str(format!("'{}'", name.file_stem()?.display()));
    name.parent().filter(|_| has_own_name).map(Path::to_owned)
}

/// A package or module that this folder of the original has, and its counterpart does not.
pub fn module_only_in_original(Mention { original, copy }: &Mention) -> Option<PathBuf> {
    let is_lost_package = |name: &String| {
        original.join(name).join("__init__.py").is_file() && !copy.join(name).join("__init__.py").is_file()
    };
    let is_lost_module = |name: &String| name.ends_with(".py") && !copy.join(name).exists();
    files::names_in(original)
        .iter()
        .find(|name| is_lost_package(name) || is_lost_module(name))
        .map(|name| original.join(name))
}

/// The virtual environment that is activated, if it lies outside `project` and has an editable install of that.
pub fn activated_for(project: &Path, env: &Env) -> Option<PathBuf> {
    let folder = dunce::canonicalize(env.path("VIRTUAL_ENV")?).ok()?;
    if folder.starts_with(project) || project.starts_with(&folder) {
        return None;
    }
    // This only looks for the project's path, so the place of the copy does not matter.
    let mut relocation = Relocation::new(project, Path::new("/copy"));
    for record in editable_records(&folder) {
        let text = fs::read(record).unwrap_or_default();
        relocation.learn_aliases(&text);
        if !relocation.mentions(&text).is_empty() {
            return Some(folder);
        }
    }
    None
}

fn editable_records(prefix: &Path) -> Vec<PathBuf> {
    let files = package_folders(prefix)
        .into_iter()
        .flat_map(|folder| files::names_in(&folder).into_iter().map(move |name| folder.join(name)));
    files.filter(|file| is_editable_record(file)).collect()
}

/// The folders in which a Python that the command may start has its packages, such as `/usr` or an environment.
fn prefixes(env: &Env, command: &str) -> Vec<PathBuf> {
    let programs = command.split_whitespace().map(|word| env.absolute(word.trim_matches(['"', '\''])));
    let named = programs.filter_map(|program| Some(program.parent()?.to_owned()));
    let folders = env.paths("PATH").unwrap_or_default().into_iter().chain(named);
    let has_python =
        |folder: &PathBuf| ["python", "python3", "python.exe"].iter().any(|name| folder.join(name).exists());
    let mut prefixes: Vec<_> =
        folders.filter(has_python).filter_map(|folder| Some(folder.parent()?.to_owned())).collect();
    prefixes.extend(["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(|name| env.path(name)));
    prefixes.push(env.path("PYTHONUSERBASE").unwrap_or_else(|| env.absolute("~/.local")));
    let pyenv = env.path("PYENV_ROOT").unwrap_or_else(|| env.absolute("~/.pyenv"));
    for versions in [pyenv.join("versions"), env.absolute("~/Library/Python")] {
        prefixes.extend(files::names_in(&versions).iter().map(|name| versions.join(name)));
    }
    prefixes.sort();
    prefixes.dedup();
    prefixes
}

fn package_folders(prefix: &Path) -> Vec<PathBuf> {
    let mut libraries = vec![prefix.join("Lib")];
    for lib in [prefix.join("lib"), prefix.join("local/lib")] {
        let pythons = files::names_in(&lib).into_iter().filter(|name| name.starts_with("py"));
        libraries.extend(pythons.map(|name| lib.join(name)));
    }
    libraries
        .iter()
        .flat_map(|library| [library.join("site-packages"), library.join("dist-packages")])
        .collect()
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
