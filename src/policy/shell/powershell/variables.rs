//! The variables whose value is certain, as in `$file = 'a.txt'; Get-Content $file`. Names are in lower case.

use std::collections::HashMap;

/// Windows' usual limit on a path. Longer values, each used many times, would take unbounded memory.
const MAX_VALUE_BYTES: usize = 260;

/// PowerShell sets these itself, or refuses to let a script set them.
const AUTOMATIC: &[&str] = &[
    "$",
    "?",
    "^",
    "_",
    "args",
    "consolefilename",
    "enabledexperimentalfeatures",
    "error",
    "event",
    "eventargs",
    "eventsubscriber",
    "executioncontext",
    "false",
    "foreach",
    "home",
    "host",
    "input",
    "iscoreclr",
    "islinux",
    "ismacos",
    "iswindows",
    "lastexitcode",
    "matches",
    "myinvocation",
    "nestedpromptlevel",
    "null",
    "outputencoding",
    "pid",
    "pwd",
    "sender",
    "shellid",
    "stacktrace",
    "switch",
    "this",
    "true",
];

#[derive(Default)]
pub struct Variables(HashMap<String, KnownValue>);

struct KnownValue {
    value: String,
    is_used: bool,
}

impl Variables {
    pub fn set(&mut self, name: &str, value: String) {
        let is_typed = name.ends_with("preference") || name == "errorview";
        if value.len() <= MAX_VALUE_BYTES && name.is_ascii() && !AUTOMATIC.contains(&name) && !is_typed {
            self.0.insert(name.to_owned(), KnownValue { value, is_used: false });
        }
    }

    pub fn value(&mut self, name: &str) -> Option<&str> {
        let known = self.0.get_mut(name)?;
        known.is_used = true;
        Some(&known.value)
    }

    /// Returns whether its value had been relied on.
    pub fn forget(&mut self, name: &str) -> bool {
        self.0.remove(name).is_some_and(|known| known.is_used)
    }

    pub fn forget_all(&mut self) {
        self.0.clear();
    }
}

/// Whether setting this variable may change what later commands do, as `$PSDefaultParameterValues` does.
pub fn steers_powershell(name: &str) -> bool {
    name.starts_with("ps") || matches!(name, "home" | "pwd") || !name.is_ascii()
}
