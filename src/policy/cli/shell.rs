//! Which shell a CLI may wrap a command in, without that counting as a program of the model's choice.

use std::path::Path;

/// Where package managers put programs.
const INSTALLED: [&str; 7] = [
    "/bin/",
    "/usr/",
    "/opt/homebrew/",
    "/home/linuxbrew/",
    "/nix/",
    "/run/current-system/",
    "/etc/profiles/",
];
const POSIX_SHELLS: [&str; 3] = ["bash", "zsh", "sh"];

/// The script in a line such as `/bin/bash -lc 'SCRIPT'`, if the shell is installed or is the user's login shell.
/// Any other line is to be judged whole, because a file called `bash` could do anything.
pub fn script_in_trusted_shell(line: &str, login_shell: Option<&Path>) -> Option<String> {
    let [shell, flag, script] = <[String; 3]>::try_from(shlex::split(line)?).ok()?;
    let (_, name) = shell.rsplit_once('/')?;
    let is_installed = INSTALLED.iter().any(|place| shell.starts_with(place))
        && shell.ends_with(&format!("/bin/{name}"))
        && !shell.contains("..");
    let is_trusted = is_installed || login_shell == Some(Path::new(&shell));
    let runs_script = POSIX_SHELLS.contains(&name) && (flag == "-lc" || flag == "-c");
    (is_trusted && runs_script).then_some(script)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_installed_shell_or_the_login_shell_is_taken_off_a_command() {
        let login_shell = Path::new("/home/me/.local/zsh-5.9/zsh");
        for (shell, is_taken_off) in [
            ("/nix/store/a1-bash/bin/bash", true),
            ("/usr/bin/zsh", true),
            ("/home/me/.local/zsh-5.9/zsh", true),
            ("/home/me/.local/zsh-5.9/bash", false),
            ("/tmp/bin/sh", false),
            ("/usr/../tmp/bin/sh", false),
            ("/usr/bin/python3", false),
        ] {
            let script = script_in_trusted_shell(&format!("{shell} -lc 'ls -l'"), Some(login_shell));
            assert_eq!(script.as_deref(), is_taken_off.then_some("ls -l"), "{shell}");
        }
    }
}
