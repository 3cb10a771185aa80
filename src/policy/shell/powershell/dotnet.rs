//! The part of .NET that only computes. A script that uses any other part is not understood. Names are in lower case.

/// Making one of these from a string is harmless, which is not so for a type such as `IO.StreamWriter`.
const VALUE_TYPES: &[&str] = &[
    "array",
    "bool",
    "byte",
    "char",
    "datetime",
    "decimal",
    "double",
    "int",
    "int32",
    "int64",
    "long",
    "math",
    "ordered",
    "pscustomobject",
    "regex",
    "string",
    "text.encoding",
    "text.utf8encoding",
    "timespan",
    "void",
];

const HARMLESS_METHODS: &[&str] = &[
    "abs",
    "adddays",
    "addhours",
    "addminutes",
    "ceiling",
    "contains",
    "containskey",
    "endswith",
    "equals",
    "escape",
    "floor",
    "format",
    "indexof",
    "ismatch",
    "isnullorempty",
    "isnullorwhitespace",
    "join",
    "lastindexof",
    "match",
    "matches",
    "max",
    "min",
    "padleft",
    "padright",
    "round",
    "split",
    "startswith",
    "substring",
    "tochararray",
    "tolower",
    "tolowerinvariant",
    "tostring",
    "toupper",
    "toupperinvariant",
    "trim",
    "trimend",
    "trimstart",
];

/// These may run a program or a script that their arguments, or the object, name.
const RUNNING_METHODS: &[&str] = &[
    "addcommand",
    "addscript",
    "create",
    "exec",
    "expandstring",
    "foreach",
    "invoke",
    "newscriptblock",
    "run",
    "shellexecute",
    "start",
];

/// Usual properties of a file or a match. No method has one of these names.
const PROPERTIES: &[&str] =
    &["basename", "directoryname", "extension", "filename", "fullname", "line", "name", "path"];

pub fn is_value_type(name: &str) -> bool {
    VALUE_TYPES.contains(&without_namespace(name))
}

pub fn is_harmless_method(name: &str) -> bool {
    HARMLESS_METHODS.contains(&name)
}

pub fn may_run_code(method: &str) -> bool {
    RUNNING_METHODS.iter().any(|start| method.starts_with(start))
}

pub fn is_property(name: &str) -> bool {
    PROPERTIES.contains(&name)
}

/// codex sets the first of these before every command.
pub fn is_console_encoding(kind: &str, property: &str) -> bool {
    without_namespace(kind) == "console" && matches!(property, "outputencoding" | "inputencoding")
}

/// Whether `[kind]::new(…)` only makes an encoding.
pub fn is_encoding(kind: &str) -> bool {
    without_namespace(kind) == "text.utf8encoding"
}

fn without_namespace(name: &str) -> &str {
    name.strip_prefix("system.").unwrap_or(name)
}
