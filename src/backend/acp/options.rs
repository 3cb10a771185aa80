//! Choosing an ACP session's mode, model and effort from what the program offers.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::backend::Launch;
use crate::backend::reading::or_default;
use crate::domain::Permission;

/// The response that made or loaded a session. Programs older than config options have `modes` and `models`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionDescription {
    pub session_id: Option<String>,
    config_options: Option<Vec<ConfigOption>>,
    modes: Option<Modes>,
    #[serde(deserialize_with = "or_default")]
    models: Option<Models>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConfigOption {
    id: String,
    category: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    current_value: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    options: Vec<OptionValue>,
}

#[derive(Deserialize)]
struct OptionValue {
    #[serde(alias = "id")]
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Modes {
    current_mode_id: Option<String>,
    available_modes: Vec<OptionValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Models {
    current_model_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Setting {
    Mode,
    Model,
    Effort,
}

#[derive(Default)]
pub struct ChosenSettings {
    pub selections: Vec<SettingRequest>,
    pub model: Option<String>,
    pub notes: Vec<String>,
}

/// A request that changes one setting.
pub struct SettingRequest {
    pub what: String,
    pub method: &'static str,
    pub params: Value,
    /// False for the effort, which a program may offer with one model and not with the next.
    pub is_needed: bool,
}

pub fn choose(described: &SessionDescription, session: &str, launch: &Launch) -> ChosenSettings {
    let mut chosen = ChosenSettings { model: described.current_model(), ..ChosenSettings::default() };
    let wanted = [
        (Setting::Mode, described.mode_for(launch)),
        (Setting::Model, launch.model.as_deref()),
        (Setting::Effort, launch.effort.as_deref()),
    ];
    for (setting, value) in wanted {
        let Some(value) = value else { continue };
        let what = format!("the {setting} '{value}'");
        let Some((method, params)) = described.request_to_set(setting, value, session) else {
            chosen.notes.push(format!("{} cannot select {what}, which was not applied", launch.backend.name));
            continue;
        };
        if setting == Setting::Model {
            chosen.model = Some(value.to_owned());
        }
        chosen.selections.push(SettingRequest {
            what,
            method,
            params,
            is_needed: setting != Setting::Effort,
        });
    }
    chosen
}

impl SessionDescription {
    fn option(&self, setting: Setting) -> Option<&ConfigOption> {
        let category = match setting {
            Setting::Mode => "mode",
            Setting::Model => "model",
            Setting::Effort => "thought_level",
        };
        let mut options = self.config_options.iter().flatten();
        options.find(|option| option.category.as_deref() == Some(category) || option.id == category)
    }

    fn current_model(&self) -> Option<String> {
        let older = self.models.as_ref().and_then(|models| models.current_model_id.clone());
        self.option(Setting::Model).and_then(|option| option.current_value.clone()).or(older)
    }

    /// The user's own default may be a mode that never asks, and then our rules would have no say. `None` when the
    /// session is in the right mode already.
    fn mode_for<'a>(&self, launch: &'a Launch) -> Option<&'a str> {
        let asking_modes: &[&str] =
            if launch.level == Permission::ReadOnly { &["read-only", "default"] } else { &["default"] };
        let mode = match launch.backend.settings.modes.get(&launch.level) {
            Some(configured) => configured.as_str(),
            None => asking_modes.iter().copied().find(|mode| self.offers_mode(mode))?,
        };
        (self.current_mode() != Some(mode)).then_some(mode)
    }

    fn offers_mode(&self, mode: &str) -> bool {
        let listed = self.option(Setting::Mode).into_iter().flat_map(|option| &option.options);
        let older = self.modes.iter().flat_map(|modes| &modes.available_modes);
        listed.chain(older).any(|choice| choice.value == mode)
    }

    fn current_mode(&self) -> Option<&str> {
        let older = self.modes.as_ref().and_then(|modes| modes.current_mode_id.as_deref());
        self.option(Setting::Mode).and_then(|option| option.current_value.as_deref()).or(older)
    }

    fn request_to_set(&self, setting: Setting, value: &str, session: &str) -> Option<(&'static str, Value)> {
        match (self.option(setting), setting) {
            (Some(option), _) => Some((
                "session/set_config_option",
                json!({"sessionId": session, "configId": option.id, "value": value}),
            )),
            (None, Setting::Mode) => {
                Some(("session/set_mode", json!({"sessionId": session, "modeId": value})))
            }
            (None, Setting::Model) if self.models.is_some() => {
                Some(("session/set_model", json!({"sessionId": session, "modelId": value})))
            }
            (None, _) => None,
        }
    }
}
