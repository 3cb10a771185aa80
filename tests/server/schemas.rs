//! `output_schema`

use crate::*;

fn schema() -> Value {
    json!({"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]})
}

#[test]
fn a_backend_with_its_own_support_is_given_the_schema_and_still_checked() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.server();
    let answer = |count| script(json!([{"result": {"structured_output": {"count": count}}}]));
    let reply = server.run(json!({"prompt": answer(json!(3)), "output_schema": schema()}));
    assert_has(&reply, json!({"status": "success", "output": {"count": 3}}));
    assert_eq!(logged(&sandbox, "control")[0]["control"]["jsonSchema"], schema());

    let reply = server.run(json!({"session_id": reply.id(), "prompt": answer(json!("three"))}));
    assert_has(&reply, json!({"status": "partial", "reason": "invalid_output", "output": null}));
    assert_says(&last_prompt(&sandbox), "at '/count'");
    assert_eq!(logged(&sandbox, "prompt").len(), 3, "one repair, and no more");
}

#[test]
fn any_other_is_instructed_and_its_json_found_among_prose() {
    let sandbox = Sandbox::bare().with_fake("gemini");
    let prompt = script(json!([{"text": "Not [1] but:\n```json\n{\"count\": 2}\n```"}]));
    assert_has(
        &sandbox.server().run(json!({"prompt": prompt, "output_schema": schema()})),
        json!({"status": "success", "output": {"count": 2}}),
    );
    assert_says(&last_prompt(&sandbox), &schema().to_string());
}

#[test]
fn one_repair_can_mend_the_answer() {
    // The repair repeats the schema, whose description here is the script of the second answer.
    let mut schema = schema();
    schema["description"] = script(json!([{"text": "{\"count\": 1}"}])).into();
    let reply = Sandbox::new().server().run(json!({"prompt": "hi", "output_schema": schema}));
    assert_has(
        &reply,
        json!({"status": "success", "output": {"count": 1}, "turn": 1, "usage": {"input_tokens": 22}}),
    );
}
