//! Which endpoint is asked, and with whose key.

use crate::*;

const KEY: &str = "first-key-0123456789";

fn key_sent(model: &Model) -> Option<String> {
    let headers = model.requests().pop().unwrap().headers;
    headers.iter().find_map(|line| line.strip_prefix("authorization: Bearer ")).map(str::to_owned)
}

#[test]
fn each_endpoint_sees_only_its_own_key_and_model() {
    let (local, gateway) = (Model::start(), Model::start());
    let config = format!(
        "[backends.local]\nkind = 'openai'\nbase_url = '{}'\n\
         [backends.gateway]\nkind = 'openai'\nbase_url = '{}/v1/?api-version=1'\napi_key_env = 'GATE'\nmodel = 'big'",
        local.url, gateway.url
    );
    let rig =
        Rig::new().with("OPENAI_API_KEY", KEY).with("OPENAI_MODEL_NAME", "small").with("GATE", "second");
    let rig = rig.with_config(&config);
    for backend in ["openai", "local", "gateway"] {
        assert_eq!(rig.server().run(json!({"prompt": "hi", "backend": backend}))["result"], "pong");
    }
    let models = [&rig.model, &local, &gateway];
    assert_eq!(models.map(key_sent), [Some(KEY.into()), None, Some("second".into())]);
    assert_eq!(
        models.map(|model| model.requests()[0].body["model"].clone()),
        [json!("small"), Value::Null, json!("big")]
    );
    assert_eq!(gateway.requests()[0].path, "/v1/chat/completions?api-version=1");
}

#[test]
fn the_usual_key_does_not_go_to_an_address_configured_under_the_usual_name() {
    let other = Model::start();
    let rig = Rig::new()
        .with("OPENAI_API_KEY", KEY)
        .with_config(&format!("[backends.openai]\nbase_url = '{}'", other.url));
    assert_eq!(rig.ask("hi")["result"], "pong");
    assert_eq!(key_sent(&other), None);
}

#[test]
fn a_redirect_is_not_followed() {
    let other = Model::start();
    let headers = vec![format!("location: {}/v1/chat/completions", other.url)];
    let rig =
        Rig::replying([Response { status: 307, headers, body: String::new() }]).with("OPENAI_API_KEY", KEY);
    assert_says(&rig.ask("hi")["error"], "redirect");
    assert!(other.requests().is_empty());
}

#[test]
fn a_loopback_endpoint_is_not_reached_through_a_proxy() {
    let proxy = Model::start();
    let rig = Rig::new().with("http_proxy", &proxy.url).with("ALL_PROXY", &proxy.url);
    assert_eq!(rig.ask("hi")["result"], "pong");
    assert!(proxy.requests().is_empty());
}

#[test]
fn it_is_not_ready_without_a_sound_address_or_its_named_key() {
    let named_key = "[backends.openai]\nbase_url = 'http://127.0.0.1:1'\napi_key_env = 'UNSET'";
    for (config, reason, remedy) in [
        ("", "not_installed", "Set OPENAI_BASE_URL"),
        ("[backends.openai]\nbase_url = 'localhost:8000'", "invalid_request", "http or https"),
        (named_key, "signed_out", "api_key_env"),
    ] {
        let sandbox = Sandbox::bare().with("OPENAI_API_KEY", KEY).with_config(config);
        let reply = sandbox.server().run(json!({"prompt": "hi", "backend": "openai"}));
        assert_eq!(reply["reason"], reason);
        assert_says(&reply["error"], remedy);
    }
}

#[test]
fn a_key_reaches_neither_the_store_the_log_nor_the_conversation() {
    let rig =
        Rig::replying([calls("read_file", json!({"path": "notes"})), fails(401, &format!("bad key {KEY}"))]);
    let rig =
        rig.with("OPENAI_API_KEY", KEY).with("LOG_LEVEL", "debug").with("LOG_FILE", "~/.understudy/log");
    // A turn that may write takes a snapshot, which rightly holds the file as it is.
    let rig = rig.with("AGENT_PERMISSION", "read-only").with_config("retry_secs = 0");
    rig.write("notes", format!("use {KEY}\n"));
    let reply = rig.ask("hi");
    assert_says(&reply["error"], "bad key [redacted]");
    assert_eq!(rig.told("tool"), ["1\tuse [redacted]\n"]);
    assert!(rig.stored().contains("use [redacted]") && !rig.stored().contains(KEY));
}

#[test]
fn the_environments_key_does_not_follow_an_endpoint_that_the_config_names() {
    let other = Model::start();
    let sandbox = Sandbox::bare()
        .with("OPENAI_API_KEY", "private-key")
        .with_config(&format!("[backends.openai]\nenv = {{ OPENAI_BASE_URL = '{}/v1' }}", other.url));
    assert_has(
        &sandbox.server().run(json!({"backend": "openai", "prompt": "ping"})),
        json!({"status": "success"}),
    );
    assert!(other.requests().iter().all(|request| !request.headers.concat().contains("private-key")));
}
