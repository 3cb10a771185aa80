//! A model for the built-in workflows, whose prompts are their own. It tells its part by their words.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use super::model::{Model, Request, play};
use super::script;

/// Of the steps that end an agent's turn with this object, one for a CLI that takes it through a tool.
pub fn giving(output: Value, request: &Request) -> Value {
    match request.body["tools"].to_string().contains("StructuredOutput") {
        true => json!([{"tool": "StructuredOutput", "input": output}, {"text": "done"}]),
        false => json!([{"text": output.to_string()}]),
    }
}

/// `part` gives the steps to play for the latest prompt that has one of `cues`, with how often that was asked before.
pub fn playing<const N: usize>(
    cues: [&'static str; N],
    part: impl Fn(&str, usize, &Request) -> Value + Send + Sync + 'static,
) -> Model {
    let asked = cues.map(|_| AtomicUsize::new(0));
    Model::answering(move |request| {
        let text = request.body.to_string();
        let latest = cues
            .iter()
            .enumerate()
            .filter_map(|(at, cue)| Some((text.rfind(cue)?, at)))
            .max_by_key(|(place, at)| (text[..*place].matches(r#""role":"#).count(), N - at));
        let Some((place, at)) = latest else { return play(request) };
        let is_first_request = !["tool_result", "_call_output", "functionResponse", r#""role":"tool""#]
            .iter()
            .any(|mark| text[place..].contains(mark));
        let count =
            if is_first_request { asked[at].fetch_add(1, SeqCst) } else { asked[at].load(SeqCst) - 1 };
        let body = format!("{}{}{}", &text[..place], script(part(cues[at], count, request)), &text[place..]);
        play(&Request { body: body.parse().unwrap(), ..request.clone() })
    })
}
