//! How one CLI's commands get to the wrapper.

/// Set for every command in the sandbox, to its level.
pub const INSIDE_VARIABLE: &str = "UNDERSTUDY_SANDBOX";
/// What a command prints in place of running, if a CLI has started it without the wrapper.
pub const BYPASSED: &str = "understudy: this command was started outside the sandbox, so it was not run";
/// A shell function that does nothing, and that only a shell in the sandbox has.
pub const INSIDE_FUNCTION: &str = "only_in_understudys_sandbox";

pub struct ShellHook {
    /// Names the folder of its script.
    pub name: &'static str,
    /// Whether the CLI runs commands in the user's own shell. Otherwise it uses bash.
    pub follows_users_shell: bool,
    /// A shell test that is true for the model's commands. Any other call gets the real shell.
    pub only_if: Option<&'static str>,
    /// A test that is true in a real bash that was given one of the model's commands, which then stops.
    pub tripwire: Option<&'static str>,
    /// Shell code that turns the arguments of such a call into `-c SCRIPT`, if they have another form.
    pub to_usual_form: &'static str,
    /// Finds the model's command in the script that the CLI passes to its shell.
    pub read: fn(&str) -> ShellInput,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ShellInput {
    Command(String),
    /// The CLI's own preparation, of which the model has written nothing. It is not confined.
    SetUp,
}

impl ShellHook {
    /// For a caller that passes each command to bash as it is.
    pub const PLAIN: Self = Self {
        name: "plain",
        follows_users_shell: false,
        only_if: None,
        tripwire: None,
        to_usual_form: "",
        read: |script| ShellInput::Command(script.to_owned()),
    };
}
