//! Calls that a local model writes in its own tags.
//!
//! | Model | Form |
//! |---|---|
//! | Qwen's coders | `<function=NAME><parameter=KEY>VALUE</parameter></function>` |
//! | Claude, MiniMax, DeepSeek | `<invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke>` |
//! | GLM | `<tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>` |
//! | DeepSeek | `<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>{…}`, or `function<｜tool▁sep｜>NAME` and the JSON in a fence |
//! | Kimi | `<\|tool_call_begin\|>functions.NAME:0<\|tool_call_argument_begin\|>{…}` |
//! | gpt-oss | `<\|channel\|>commentary to=functions.NAME<\|message\|>{…}` |
//! | Mistral | `[TOOL_CALLS]NAME[ARGS]{…}` |
//! | Hermes, other Qwens, older Mistrals | `{"name": NAME, "arguments": {…}}` after `<tool_call>`, `<function_call>`, `<tools>` or `[TOOL_CALLS]` |

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::{Map, Value};

use super::found::FoundCalls;
use super::json::input_of;
use super::quoting::QuotedCode;
use crate::agent::definition::ToolDefinition;
use crate::agent::entry::ModelCall;

/// What may stand before a tag's name, as in `<minimax:tool_call>` and `<｜DSML｜invoke>`.
const VENDOR: &str = r"(?:[a-zA-Z]+:|｜DSML｜)?";
const NAME: &str = r"[a-zA-Z0-9_.-]+";

static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    let wrapper = format!(r"(?:<{VENDOR}(?:function_calls|tool_calls?)>\s*)?");
    let marker = r"(?:<tool_call>|<function_call>|<tools>|\[TOOL_CALLS\]|<\|python_tag\|>)\s*";
    let deepseek = r"(?:<｜tool▁calls▁begin｜>\s*)?<｜tool▁call▁begin｜>";
    let kimi = r"(?:<\|tool_calls_section_begin\|>\s*)?<\|tool_call_begin\|>\s*";
    let gpt_oss = r"(?:(?:<\|start\|>assistant)?<\|channel\|>[a-z]+|<\|start\|>assistant) to=";
    let forms = [
        format!(r"{wrapper}<function=({NAME})>"),
        format!(r#"{wrapper}<{VENDOR}invoke name=["']({NAME})["']>"#),
        format!(r"{deepseek}function<｜tool▁sep｜>({NAME})\s*```(?:json)?"),
        format!(r"{deepseek}({NAME})<｜tool▁sep｜>"),
        format!(r"{kimi}(?:functions\.)?({NAME})(?::[0-9]+)?\s*<\|tool_call_argument_begin\|>"),
        format!(r"{gpt_oss}(?:functions\.)?({NAME})[^{{\n]*?<\|message\|>"),
        format!(r"{marker}(?<json>\[\s*\{{|\{{)"),
        format!(r"{marker}({NAME})(?:\[CALL_ID\][a-zA-Z0-9]+)?(?:\[ARGS\])?"),
    ];
    Regex::new(&forms.join("|")).expect("it is valid")
});

static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    let forms = [
        format!(r"<parameter=({NAME})>\n?(.*?)\n?</parameter>"),
        format!(r#"<{VENDOR}parameter name=["']({NAME})["'][^>]*>(.*?)</{VENDOR}parameter>"#),
        format!(r"<arg_key>({NAME})</arg_key>\s*<arg_value>(.*?)</arg_value>"),
    ];
    Regex::new(&format!(r"(?s)\A\s*(?:{})", forms.join("|"))).expect("it is valid")
});

static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
    let tag = format!(r"</{VENDOR}(?:function|invoke|function_calls?|tool_calls?|tools)>");
    let token = r"(?:```\s*)?<｜tool▁calls?▁end｜>|<\|(?:tool_call_end|tool_calls_section_end|call)\|>";
    Regex::new(&format!(r"\A(?:\s*(?:{tag}|{token}))+")).expect("it is valid")
});

/// The first call, and those that follow it with nothing between. One that is quoted as code is part of an answer.
pub fn find<'a>(text: &'a str, tools: &[ToolDefinition]) -> Option<FoundCalls<'a>> {
    first_group(text, tools).map(|(found, _)| found)
}

/// The calls that a text ends with.
pub fn at_end(mut text: &str, tools: &[ToolDefinition]) -> Option<Vec<ModelCall>> {
    loop {
        let (found, rest) = first_group(text, tools)?;
        if rest.trim().is_empty() {
            return Some(found.calls);
        }
        text = rest;
    }
}

/// Calls that have nothing between them, and the text after them.
fn first_group<'a>(text: &'a str, tools: &[ToolDefinition]) -> Option<(FoundCalls<'a>, &'a str)> {
    if !OPENING.is_match(text) {
        return None;
    }
    let quoted = QuotedCode::in_text(text);
    let starts = OPENING.find_iter(text).map(|opening| opening.start());
    starts.filter(|start| !quoted.contains(*start)).find_map(|start| {
        let (mut calls, mut rest) = read(&text[start..], tools)?;
        while let Some((more, after)) = read(rest.trim_start(), tools) {
            calls.extend(more);
            rest = after;
        }
        let prose = &text[..start];
        (!is_inside_sentence(prose, rest)).then_some((FoundCalls { prose, calls }, rest))
    })
}

/// Whether the sentence that was under way before a call goes on after it. The call is then only written about.
fn is_inside_sentence(before: &str, after: &str) -> bool {
    let has_begun =
        before.lines().last().is_some_and(|line| !line.trim().is_empty()) && !before.ends_with('\n');
    let goes_on =
        after.trim_start_matches(' ').starts_with(|next: char| next.is_lowercase() || ",;.)".contains(next));
    has_begun && goes_on
}

/// The calls under the tag that `text` starts with, and the text after them.
fn read<'a>(text: &'a str, tools: &[ToolDefinition]) -> Option<(Vec<ModelCall>, &'a str)> {
    let opening = OPENING.captures(text).filter(|found| found.get_match().start() == 0)?;
    if let Some(json) = opening.name("json") {
        let body = &text[json.start()..];
        // This tag also holds the definitions of tools, which have no arguments.
        let is_definition = text.starts_with("<tools>") && !read_json(body).0.contains(r#""arguments""#);
        return (!is_definition).then(|| read_objects(body));
    }
    let name = groups(&opening).next()?;
    let tool = tools.iter().find(|tool| tool.name == name);
    let body = text[opening.get_match().end()..].trim_start();
    let (arguments, rest) = if body.starts_with('{') { read_json(body) } else { read_parameters(body, tool) };
    // A call of a tool that we lack must not pass for an answer. A mere mention of a tag has no body and no end.
    let is_call = tool.is_some() || rest.len() < body.len() || CLOSING.is_match(rest);
    is_call.then(|| (vec![ModelCall::new(name.to_owned(), arguments)], after_closing(rest)))
}

/// One object with a name and arguments, or a list of them. Anything else becomes a call with no name.
fn read_objects(text: &str) -> (Vec<ModelCall>, &str) {
    let (json, rest) = read_json(text);
    let objects = match serde_json::from_str(&json).unwrap_or_default() {
        Value::Array(objects) => objects,
        object => vec![object],
    };
    let call = |object: &Value| match object["name"].as_str() {
        Some(name) => ModelCall::new(name.to_owned(), input_of(object).unwrap_or_default()),
        None => ModelCall::new(String::new(), json.clone()),
    };
    (objects.iter().map(call).collect(), after_closing(rest))
}

/// The JSON that `text` starts with, and what follows. If it is not valid, it is all of the text.
fn read_json(text: &str) -> (String, &str) {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    match values.next() {
        Some(Ok(value)) => (value.to_string(), &text[values.byte_offset()..]),
        _ => (text.to_owned(), ""),
    }
}

fn read_parameters<'a>(text: &'a str, tool: Option<&ToolDefinition>) -> (String, &'a str) {
    let mut parameters = Map::new();
    let mut rest = text;
    while let Some(found) = PARAMETER.captures(rest) {
        let mut parts = groups(&found);
        let (Some(name), Some(value)) = (parts.next(), parts.next()) else { break };
        let is_text = tool.is_none_or(|tool| tool.takes_text(name));
        parameters.insert(name.to_owned(), if is_text { value.into() } else { typed(value) });
        rest = &rest[found.get_match().end()..];
    }
    // Without the parameter that was left open, the call could do something else than was meant.
    if ["<parameter", "<arg_key>"].iter().any(|tag| rest.trim_start().starts_with(tag)) {
        return (text.to_owned(), "");
    }
    (Value::Object(parameters).to_string(), rest)
}

/// Models write a value that is not text as JSON, or as Python.
fn typed(value: &str) -> Value {
    match value.trim() {
        "True" => true.into(),
        "False" => false.into(),
        "None" => Value::Null,
        json => serde_json::from_str(json).unwrap_or_else(|_| value.into()),
    }
}

fn groups<'a>(found: &Captures<'a>) -> impl Iterator<Item = &'a str> {
    found.iter().skip(1).flatten().map(|group| group.as_str())
}

fn after_closing(text: &str) -> &str {
    &text[CLOSING.find(text).map_or(0, |closing| closing.end())..]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The prose, and then each call as its name and arguments.
    fn found(text: &str) -> Option<Vec<String>> {
        let properties =
            json!({"path": {"type": "string"}, "end": {"type": "integer"}, "all": {"type": "boolean"}});
        let parameters = json!({"properties": properties});
        let found =
            find(text, &[ToolDefinition { name: "read".into(), description: String::new(), parameters }])?;
        let calls = found.calls.iter().map(|call| format!("{} {}", call.name, call.arguments));
        Some([found.prose.to_owned()].into_iter().chain(calls).collect())
    }

    const FORMS: [&str; 19] = [
        r#"<tools>{"name": "read", "arguments": {"path": "12", "end": 3}}</tools>"#,
        r#"<function_call>{"name": "read", "arguments": {"path": "12", "end": 3}}</function_call>"#,
        "<invoke name='read'><parameter name='path'>12</parameter><parameter name='end'>3</parameter></invoke>",
        r#"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>read<｜tool▁sep｜>{"path": "12", "end": 3}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"#,
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>read\n```json\n{\"path\": \"12\", \"end\": 3}\n```<｜tool▁call▁end｜>",
        r#"<|tool_calls_section_begin|><|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{"path": "12", "end": 3}<|tool_call_end|><|tool_calls_section_end|>"#,
        r#"<|channel|>commentary to=functions.read <|constrain|>json<|message|>{"path": "12", "end": 3}<|call|>"#,
        r#"<|start|>assistant to=functions.read<|channel|>commentary json<|message|>{"path": "12", "end": 3}<|call|>"#,
        "<function=read>\n<parameter=path>\n12\n</parameter>\n<parameter=end>\n3\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>\n<function=read><parameter=path>12</parameter><parameter=end>3</parameter></function></tool_call>",
        r#"<function=read>{"path": "12", "end": 3}</function>"#,
        r#"<function_calls><invoke name="read"><parameter name="path">12</parameter><parameter name="end">3</parameter></invoke>"#,
        r#"<｜DSML｜invoke name="read"><｜DSML｜parameter name="path" string="true">12</｜DSML｜parameter><｜DSML｜parameter name="end">3</｜DSML｜parameter></｜DSML｜invoke>"#,
        "<tool_call>read\n<arg_key>path</arg_key>\n<arg_value>12</arg_value>\n<arg_key>end</arg_key><arg_value>3</arg_value></tool_call>",
        r#"<tool_call>{"name": "read", "arguments": {"path": "12", "end": 3}}</tool_call>"#,
        r#"<tool_call>{"arguments": {"path": "12", "end": 3}, "name": "read"}</tool_call>"#,
        r#"[TOOL_CALLS]read[ARGS]{"path": "12", "end": 3}"#,
        r#"[TOOL_CALLS]read[CALL_ID]a1b2c3d4e[ARGS]{"path": "12", "end": 3}"#,
        r#"[TOOL_CALLS] [{"name": "read", "arguments": {"path": "12", "end": 3}}]"#,
    ];
    const CALL: &str = r#"read {"path":"12","end":3}"#;

    #[test]
    fn each_models_form_gives_the_same_call() {
        for form in FORMS {
            assert_eq!(
                found(&format!("I will ` look. {form}")).expect(form),
                ["I will ` look. ", CALL],
                "{form}"
            );
        }
    }

    #[test]
    fn calls_in_a_row_are_all_taken_but_none_after_an_invented_result() {
        for form in FORMS {
            assert_eq!(
                found(&format!("{form}\n{form}\nIt says hi.\n{form}")).unwrap(),
                ["", CALL, CALL],
                "{form}"
            );
        }
    }

    #[test]
    fn a_value_gets_its_parameters_type() {
        let text =
            "<function=read><parameter=path>True</parameter><parameter=all>False</parameter></function>";
        assert_eq!(found(text).unwrap()[1], r#"read {"path":"True","all":false}"#);
    }

    #[test]
    fn a_broken_call_and_one_of_an_unknown_tool_are_still_calls() {
        for (text, call) in [
            ("<function=bash><parameter=line>ls</parameter></function>", r#"bash {"line":"ls"}"#),
            (r#"<tool_call>{"name": "bash"}</tool_call>"#, "bash "),
            (r#"<tool_call>{"name": "read", "#, r#" {"name": "read", "#),
            ("<function=read><parameter=path>a", "read <parameter=path>a"),
        ] {
            assert_eq!(found(text).unwrap(), ["", call]);
        }
    }

    #[test]
    fn a_quoted_call_and_a_mention_of_a_tag_are_only_text() {
        for text in [
            "Qwen writes `<function=read>`.",
            "```\n<function=read>\n```",
            "Like this:\n\n    <function=read></function>\n\nThat is all.",
            "It wrote:\n> <function=read></function>",
            "<function=main>",
            r#"It lists: <tools>{"name": "read", "description": "Reads.", "parameters": {}}</tools>"#,
            "1. It misses <function=read><parameter=path>a</parameter></function> when it has no wrapper.\n2. A race.",
            "Qwen writes <function=read> and then its parameters.",
            "<tool_call> tags",
        ] {
            assert_eq!(found(text), None, "{text}");
        }
    }
}
