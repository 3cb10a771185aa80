//! What a tool can make again: dependencies, build output and caches.

use std::ffi::OsStr;
use std::path::Path;

/// Folders that mean the same wherever they stand.
const ALWAYS: &[&str] = &[
    "node_modules",
    "bower_components",
    "site-packages",
    "__pycache__",
    ".venv",
    ".tox",
    ".nox",
    ".eggs",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".pnpm-store",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".vite",
    ".parcel-cache",
    ".angular",
    ".nyc_output",
    ".gradle",
    ".dart_tool",
    ".zig-cache",
    ".stack-work",
    ".build",
    ".cache",
];
/// Names that data could have too, so they count only for the very folder that git ignores.
const WHEN_IGNORED: &[&str] = &[
    "target",
    "dist",
    "build",
    "_build",
    "vendor",
    "deps",
    "venv",
    "obj",
    "coverage",
    "htmlcov",
    "Pods",
    "zig-out",
    ".yarn",
    "DerivedData",
    "test-results",
    "playwright-report",
];
/// Those of [`ALWAYS`] that are built from the project's own files.
const BUILDS: &[&str] = &[".next", ".nuxt", ".svelte-kit", ".build"];
/// Other folders with other people's code. The last lies in CMake's builds.
const PACKAGES: &[&str] = &["vendor", "deps", "venv", "Pods", ".yarn", "_deps"];
const FILE_ENDINGS: &[&str] =
    &[".pyc", ".o", ".class", ".tsbuildinfo", ".coverage", ".eslintcache", ".DS_Store", ".pid"];
/// Documents, data and settings, which a person may keep in a build folder.
const HANDMADE_ENDINGS: &[&str] = &[
    "txt", "md", "csv", "tsv", "pdf", "doc", "docx", "xls", "xlsx", "ppt", "pptx", "odt", "ods", "ipynb",
    "sql", "db", "sqlite", "sqlite3", "patch", "diff", "env", "yml", "yaml", "toml", "ini", "conf", "pem",
    "key", "keystore", "jks", "parquet", "tex",
];

/// Whether a folder with this name holds only dependencies or caches.
pub fn is_dependency_name(name: &OsStr) -> bool {
    name.to_str().is_some_and(|name| ALWAYS.contains(&name) || name.ends_with(".egg-info"))
}

/// Like [`is_usual_output_name`], but false for a build, into which the project's files are copied.
pub fn holds_packages_or_cache(name: &OsStr) -> bool {
    let is_in = |names: &[&str]| names.iter().any(|known| name == *known);
    is_in(PACKAGES) || (is_dependency_name(name) && !is_in(BUILDS))
}

/// Like [`is_dependency_name`], and also for the names that usually mean that.
pub fn is_usual_output_name(name: &OsStr) -> bool {
    is_dependency_name(name) || name.to_str().is_some_and(|name| WHEN_IGNORED.contains(&name))
}

/// Whether everything in `folder`, which git ignores, can be made again.
pub fn is_disposable_folder(folder: &Path) -> bool {
    folder.file_name().is_some_and(is_usual_output_name) || is_dependency_folder(folder)
}

/// Whether `folder` holds only dependencies or caches. One such as `build` may also hold a report.
pub fn is_dependency_folder(folder: &Path) -> bool {
    folder.file_name().is_some_and(is_dependency_name)
        || ["pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"].iter().any(|mark| folder.join(mark).exists())
}

/// Whether an ignored file can be made again, going by the names in its relative path.
pub fn is_disposable_file(relative: &Path) -> bool {
    let name = relative.file_name().unwrap_or_default().to_string_lossy();
    relative.iter().any(is_dependency_name) || FILE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether a file in a folder such as `build` may be one that no build would make again.
pub fn may_be_handmade(relative: &Path) -> bool {
    let name = relative.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_ending = name.rsplit_once('.').is_some_and(|(_, ending)| HANDMADE_ENDINGS.contains(&ending));
    // Most JSON and XML there is the build's own.
    let is_settings = (name.ends_with(".json") || name.ends_with(".xml"))
        && ["settings", "config", "local", "secret"].iter().any(|word| name.contains(word));
    // Half of a package, brought back alone, would only confuse its tools.
    (has_ending || is_settings)
        && !relative.iter().any(|part| holds_packages_or_cache(part) || part == "CMakeFiles")
}
