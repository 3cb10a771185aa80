//! Tool calls that a local model writes in its own tags, and that its server has left in the text.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::tools::{Spec, TOOLS};
use crate::domain::text::json_in;

pub struct Tagged {
    /// Where it starts in the text.
    pub start: usize,
    pub name: String,
    pub arguments: String,
}

/// Qwen's, Anthropic's, GLM's and Mistral's forms, and JSON after `<tool_call>` or `[TOOL_CALLS]`.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"(?:<tool_call>\s*)?<function=(\w+)>",
        r#"(?:<[\w:]*(?:function_calls|tool_call)>\s*)?<invoke name="(\w+)">"#,
        r#"(?:<tool_call>|\[TOOL_CALLS\])\s*\[?\s*\{\s*"name"\s*:\s*"(\w+)""#,
        r"(?:<tool_call>|\[TOOL_CALLS\])\s*(\w+)",
    ];
    Regex::new(&forms.join("|")).expect("it is valid")
});

static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        r"<parameter=(\w+)>\n?(.*?)\n?</parameter>",
        r#"<parameter name="(\w+)"[^>]*>(.*?)</parameter>"#,
        r"<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    ];
    Regex::new(&format!(r"(?s)\A\s*(?:{})", forms.join("|"))).expect("it is valid")
});

/// The first call of one of our tools. One that is quoted as code is part of an answer.
pub fn find(text: &str) -> Option<Tagged> {
    OPENING.captures_iter(text).find_map(|found| {
        let (whole, name) = (found.get(0)?, found.iter().skip(1).flatten().next()?.as_str());
        let is_quoted = text[..whole.start()].matches('`').count() % 2 == 1;
        let tool = TOOLS.iter().find(|tool| tool.name == name).filter(|_| !is_quoted)?;
        let rest = &text[whole.end()..];
        let arguments = if found.get(3).is_some() {
            let call = json_in(&text[whole.start() + whole.as_str().find('{')?..]).into_iter().next();
            call.map_or(rest.to_owned(), |call| {
                call["arguments"].as_str().map_or(call["arguments"].to_string(), String::from)
            })
        } else if let Some(json) =
            Some(rest.trim_start().trim_start_matches("[ARGS]")).filter(|it| it.starts_with('{'))
        {
            json_in(json).first().map_or(json.to_owned(), Value::to_string)
        } else {
            Value::Object(parameters(tool, rest)).to_string()
        };
        Some(Tagged { start: whole.start(), name: name.to_owned(), arguments })
    })
}

fn parameters(tool: &Spec, mut rest: &str) -> Map<String, Value> {
    let mut parameters = Map::new();
    while let Some(found) = PARAMETER.captures(rest) {
        let parts: Vec<_> = found.iter().skip(1).flatten().map(|part| part.as_str()).collect();
        let typed = (!tool.takes_text(parts[0]))
            .then(|| serde_json::from_str(&parts[1].replace("True", "true")).ok());
        parameters.insert(parts[0].to_owned(), typed.flatten().unwrap_or_else(|| parts[1].into()));
        rest = &rest[found[0].len()..];
    }
    parameters
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_models_form_gives_the_same_call() {
        let forms = [
            "<function=read_file>\n<parameter=path>\n12\n</parameter>\n<parameter=end_line>\n3\n</parameter>\n</function>\n</tool_call>",
            r#"<function_calls><invoke name="read_file"><parameter name="path">12</parameter><parameter name="end_line">3</parameter></invoke>"#,
            "<tool_call>read_file\n<arg_key>path</arg_key>\n<arg_value>12</arg_value>\n<arg_key>end_line</arg_key><arg_value>3</arg_value></tool_call>",
            r#"<tool_call>{"name": "read_file", "arguments": {"path": "12", "end_line": 3}}</tool_call>"#,
            r#"[TOOL_CALLS]read_file[ARGS]{"path": "12", "end_line": 3}"#,
            r#"[TOOL_CALLS] [{"name": "read_file", "arguments": {"path": "12", "end_line": 3}}]"#,
        ];
        for form in forms {
            let call = find(&format!("I will. {form}")).expect(form);
            assert_eq!(
                (call.start, &*call.name, &*call.arguments),
                (8, "read_file", r#"{"path":"12","end_line":3}"#),
                "{form}"
            );
        }
    }

    #[test]
    fn a_quoted_call_and_an_unknown_tool_are_only_text() {
        for text in [
            "Qwen writes `<function=read_file>`.",
            "```\n<function=read_file>\n```",
            "<function=main>",
            "<tool_call> tags",
        ] {
            assert!(find(text).is_none(), "{text}");
        }
    }
}
