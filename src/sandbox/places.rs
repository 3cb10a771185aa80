//! Where a user's tools keep their caches and their credentials.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::{Env, Footprint};
use crate::policy::SecretPaths;
use crate::repository;
use crate::{files, process};

/// The folders that one family of tools must be able to write. None holds programs on the `PATH`, or settings.
struct Caches {
    /// If one of these is installed, the folders are made, since the kernel can only open up what exists.
    programs: &'static [&'static str],
    /// Each is the variable that moves it, if any, and its usual place.
    folders: &'static [(&'static str, &'static str)],
}

/// In a usual place, a name such as `$cache` stands for a folder in [`expand`].
const CACHES: &[Caches] = &[
    Caches {
        programs: &["node"],
        folders: &[
            ("npm_config_cache", "~/.npm"),
            ("NPM_CONFIG_CACHE", "~/.npm"),
            ("COREPACK_HOME", "~/.cache/node/corepack"),
            ("", "$cache/node-gyp"),
            ("", "$cache/pnpm"),
            ("", "$state/pnpm"),
            ("npm_config_store_dir", "$pnpm/store"),
        ],
    },
    Caches { programs: &["yarn"], folders: &[("YARN_CACHE_FOLDER", "$cache/yarn"), ("", "~/.yarn/berry")] },
    Caches { programs: &["bun"], folders: &[("BUN_INSTALL_CACHE_DIR", "~/.bun/install/cache")] },
    Caches { programs: &["deno"], folders: &[("DENO_DIR", "$cache/deno")] },
    Caches {
        programs: &["python3", "python", "uv"],
        folders: &[("PIP_CACHE_DIR", "$cache/pip"), ("UV_CACHE_DIR", "$xdg-cache/uv")],
    },
    Caches { programs: &["poetry"], folders: &[("POETRY_CACHE_DIR", "$cache/pypoetry")] },
    Caches { programs: &["pdm", "pipenv"], folders: &[("", "$cache/pdm"), ("", "$cache/pipenv")] },
    Caches {
        programs: &["cargo"],
        folders: &[("", "$cargo/registry"), ("", "$cargo/git"), ("CARGO_TARGET_DIR", "$cargo/registry")],
    },
    Caches {
        programs: &["go"],
        folders: &[
            ("GOCACHE", "$cache/go-build"),
            ("GOMODCACHE", "$go/pkg/mod"),
            ("", "$go/pkg/sumdb"),
            ("", "$cache/golangci-lint"),
        ],
    },
    Caches {
        programs: &["mvn", "gradle", "javac"],
        folders: &[
            ("", "~/.m2/repository"),
            ("", "~/.m2/wrapper"),
            ("", "$gradle/caches"),
            ("", "$gradle/wrapper"),
            ("", "$gradle/daemon"),
            ("", "$gradle/native"),
            ("", "$gradle/notifications"),
            ("", "$gradle/workers"),
            ("", "$gradle/.tmp"),
        ],
    },
    Caches {
        programs: &["dotnet"],
        folders: &[("NUGET_PACKAGES", "~/.nuget/packages"), ("", "$data/NuGet")],
    },
    Caches { programs: &["composer"], folders: &[("COMPOSER_CACHE_DIR", "$cache/composer")] },
    Caches { programs: &["bundle"], folders: &[("", "~/.bundle/cache"), ("", "$xdg-cache/gem")] },
    Caches {
        programs: &["dart"],
        folders: &[
            ("", "~/.pub-cache/hosted"),
            ("", "~/.pub-cache/hosted-hashes"),
            ("", "~/.pub-cache/_temp"),
        ],
    },
    Caches { programs: &["mix"], folders: &[("", "~/.hex/packages")] },
    Caches { programs: &["zig"], folders: &[("", "$xdg-cache/zig")] },
    Caches { programs: &["ccache"], folders: &[("CCACHE_DIR", "$cache/ccache")] },
];

/// cargo locks these beside its settings and its credentials, so they are opened up one by one.
const CARGO_FILES: [&str; 2] = ["$cargo/.package-cache", "$cargo/.package-cache-mutate"];

const CREDENTIALS: &[&str] = &[
    "~/.ssh",
    "~/.aws",
    "~/.azure",
    "~/.gnupg",
    "~/.kube",
    "~/.oci",
    "~/.docker/config.json",
    "~/.vault-token",
    "~/.password-store",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.gem/credentials",
    "~/.my.cnf",
    "~/.s3cfg",
    "~/.m2/settings-security.xml",
    "~/.bash_history",
    "~/.zsh_history",
    "~/.mozilla",
    "~/.fly",
    "$cargo/credentials",
    "$cargo/credentials.toml",
    "$xdg-cache/huggingface/token",
    "$data/keyrings",
    "$config/gcloud",
    "$config/gh",
    "$config/glab-cli",
    "$config/hub",
    "$config/git/credentials",
    "$config/op",
    "$config/doctl",
    "$config/rclone",
    "$config/sops",
    "$config/containers/auth.json",
    "$config/google-chrome",
    "$config/chromium",
    "$config/BraveSoftware",
    "$config/pypoetry/auth.toml",
    "$config/composer/auth.json",
    "$data/uv/credentials",
    "~/Library/Keychains",
    "~/Library/Cookies",
    "~/Library/Application Support/Google/Chrome",
    "~/Library/Application Support/Firefox",
];

/// Tools have to read these, and people keep tokens in them too.
const SETTINGS_WITH_TOKENS: &[&str] = &[
    "~/.profile",
    "~/.bashrc",
    "~/.bash_profile",
    "~/.zshrc",
    "~/.zshenv",
    "~/.zprofile",
    "$config/fish/config.fish",
    "~/.gitconfig",
    "~/.m2/settings.xml",
    "$gradle/gradle.properties",
    "~/.pip/pip.conf",
    "$config/pip/pip.conf",
    "$config/uv/uv.toml",
    "~/.condarc",
    "~/.yarnrc.yml",
    "~/.bunfig.toml",
    "~/.bundle/config",
    "$cargo/config.toml",
    "~/.nuget/NuGet/NuGet.Config",
];

/// The settings files in the home folder that stay readable, and whose credentials are masked.
pub fn settings_with_tokens(env: &Env) -> impl Iterator<Item = PathBuf> {
    SETTINGS_WITH_TOKENS.iter().map(|place| expand(place, env)).filter(|path| path.is_file())
}

/// The caches of the tools that the user has, made if need be.
pub fn caches(env: &Env) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for Caches { programs, folders } in CACHES {
        let is_installed = programs.iter().any(|program| process::find_all(program, env).next().is_some());
        for (variable, usual) in *folders {
            let moved =
                env.text(variable).filter(|path| path.starts_with(['/', '~'])).map(|path| env.absolute(path));
            let folder = moved.unwrap_or_else(|| expand(usual, env));
            if folder.is_dir() || (is_installed && fs::create_dir_all(&folder).is_ok()) {
                found.push(folder);
            }
        }
    }
    let locks = CARGO_FILES.iter().map(|file| expand(file, env));
    found.extend(locks.filter(|file| files::private_file(file).is_ok()));
    found
}

/// Where a task in one package of a repository builds and installs: in the folders above it.
pub fn shared_outputs(workspace: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for folder in repository::folders_to_top(workspace).skip(1) {
        let target = folder.join("target");
        if folder.join("Cargo.toml").is_file() && fs::create_dir_all(&target).is_ok() {
            found.push(target);
        }
        found.extend(
            ["node_modules", ".venv"].map(|name| folder.join(name)).into_iter().filter(|it| it.is_dir()),
        );
    }
    found
}

/// The credentials in the home folder that exist, less those that `secret_paths` exempts.
pub fn credentials(env: &Env, secrets: &SecretPaths) -> Vec<PathBuf> {
    let home = env.absolute("~");
    let entries = home.read_dir().into_iter().flatten().flatten();
    let by_name =
        entries.filter(|entry| secrets.covers(entry.file_name().as_ref())).map(|entry| entry.path());
    let is_exempt = |path: &PathBuf| secrets.user_exempts(path.strip_prefix(&home).unwrap_or(path));
    let known = CREDENTIALS.iter().map(|place| expand(place, env)).chain(Footprint::credential_paths(env));
    let known = known.filter(|path| path.exists() && !is_exempt(path));
    // Without a token it only names a registry, which npm has to know.
    let is_harmless = |path: &PathBuf| path.ends_with(".npmrc") && npmrc_without_tokens(path).is_none();
    by_name.chain(known).filter(|path| !is_harmless(path) && !path.join("pyvenv.cfg").exists()).collect()
}

/// The text of an `.npmrc` less its credentials. `None` if it has none.
pub fn npmrc_without_tokens(path: &Path) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let is_secret = |line: &&str| {
        let (name, value) = line.split_once('=').unwrap_or_default();
        ["_auth", "_password"].iter().any(|key| name.contains(key))
            || name.trim() == "key"
            || url::Url::parse(value.trim()).is_ok_and(|url| url.password().is_some())
    };
    let kept = text.lines().filter(|line| !is_secret(line)).map(|line| format!("{line}\n"));
    text.lines().any(|line| is_secret(&line)).then(|| kept.collect())
}

pub fn expand(place: &str, env: &Env) -> PathBuf {
    let (base, rest) = place.split_once('/').unwrap_or((place, ""));
    let or = |variable: &str, usual: &str| env.path(variable).unwrap_or_else(|| env.absolute(usual));
    let base = match base {
        "$cache" if cfg!(target_os = "macos") => env.absolute("~/Library/Caches"),
        "$cache" | "$xdg-cache" => or("XDG_CACHE_HOME", "~/.cache"),
        "$config" => or("XDG_CONFIG_HOME", "~/.config"),
        "$data" => or("XDG_DATA_HOME", "~/.local/share"),
        "$state" => or("XDG_STATE_HOME", "~/.local/state"),
        "$pnpm" if cfg!(target_os = "macos") => or("PNPM_HOME", "~/Library/pnpm"),
        "$pnpm" => env.path("PNPM_HOME").unwrap_or_else(|| expand("$data/pnpm", env)),
        "$cargo" => or("CARGO_HOME", "~/.cargo"),
        "$go" => {
            env.paths("GOPATH").and_then(|all| all.into_iter().next()).unwrap_or_else(|| env.absolute("~/go"))
        }
        "$gradle" => or("GRADLE_USER_HOME", "~/.gradle"),
        other => env.absolute(other),
    };
    base.join(rest)
}
