//! Choosing an ACP session's mode, model and effort from what the program offers.

use serde_json::{Value, json};

use crate::backend::{Launch, Turn, items_at, string_at, text_at};
use crate::domain::{Event, Permission};

pub struct Chosen {
    pub selections: Vec<Selection>,
    pub model: Option<String>,
}

/// A request that changes one setting.
pub struct Selection {
    pub what: String,
    pub method: &'static str,
    pub params: Value,
    /// False for the effort, which a program may offer with one model and not with the next.
    pub is_needed: bool,
}

/// `described` is the response that made or loaded the session.
pub fn choose(described: &Value, session: &str, launch: &Launch, turn: &dyn Turn) -> Chosen {
    let option = |category: &str| {
        items_at(described, "/configOptions")
            .iter()
            .find(|option| option["category"] == category || option["id"] == category)
    };
    let current = |category, older| {
        option(category).and_then(|option| string_at(option, "/currentValue")).or(string_at(described, older))
    };
    // Programs older than config options have one method for the mode and one for the model.
    let select = |category: &str, value: &str, older: Option<(&'static str, &str)>| {
        let what = format!("the {} '{value}'", category.replace("thought_level", "effort"));
        let (method, params) = match (option(category), older) {
            (Some(option), _) => (
                "session/set_config_option",
                json!({"sessionId": session, "configId": option["id"], "value": value}),
            ),
            (None, Some((method, field))) => (method, json!({"sessionId": session, field: value})),
            (None, None) => {
                turn.emit(Event::Note {
                    text: format!("{} cannot select {what}, which was not applied", launch.backend.name),
                });
                return None;
            }
        };
        Some(Selection { what, method, params, is_needed: category != "thought_level" })
    };

    let listed = option("mode")
        .map_or(&[][..], |option| items_at(option, "/options"))
        .iter()
        .map(|mode| text_at(mode, "/value"));
    let offered: Vec<&str> = listed
        .chain(items_at(described, "/modes/availableModes").iter().map(|mode| text_at(mode, "/id")))
        .collect();
    // The user's own default may be a mode that never asks, and then our rules would have no say.
    let asking: &[&str] =
        if launch.level == Permission::ReadOnly { &["read-only", "default"] } else { &["default"] };
    let mode = (launch.backend.settings.modes.get(&launch.level).map(String::as_str))
        .or(asking.iter().copied().find(|mode| offered.contains(mode)))
        .filter(|mode| current("mode", "/modes/currentModeId").as_deref() != Some(mode));

    let mode = mode.and_then(|mode| select("mode", mode, Some(("session/set_mode", "modeId"))));
    let older = described.get("models").map(|_| ("session/set_model", "modelId"));
    let model = launch.model.as_ref().and_then(|model| select("model", model, older));
    let effort = launch.effort.as_ref().and_then(|effort| select("thought_level", effort, None));
    Chosen {
        model: launch
            .model
            .clone()
            .filter(|_| model.is_some())
            .or(current("model", "/models/currentModelId")),
        selections: [mode, model, effort].into_iter().flatten().collect(),
    }
}
