//! Putting an answer together. claude's result holds only the last block of the last reply.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default)]
pub struct WholeAnswer {
    /// Answers that a `Stop` hook has made the model add to. They stand whatever it does next.
    finished: String,
    /// The pieces that the limit on output has cut off.
    cut: String,
    /// The text of the latest reply, and that reply's id.
    latest: String,
    reply: String,
    blocked: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Message {
    Assistant {
        message: Reply,
    },
    User {
        #[serde(rename = "isSynthetic", default)]
        is_synthetic: bool,
        hook_feedback: Option<HookFeedback>,
    },
    System {
        prompt_submit_outcome: PromptOutcome,
    },
}

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    id: String,
    content: Vec<Block>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    ToolUse,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct HookFeedback {
    event: String,
}

#[derive(Deserialize)]
struct PromptOutcome {
    kind: String,
    #[serde(default)]
    reason: String,
}

impl WholeAnswer {
    /// Takes any message of the stream.
    pub fn hear(&mut self, message: &Value) {
        match Message::deserialize(message) {
            Ok(Message::Assistant { message: reply }) => self.add(reply),
            Ok(Message::User { hook_feedback: Some(hook), .. }) if hook.event == "Stop" => {
                self.finished = self.whole("") + "\n\n";
                (self.cut, self.latest) = Default::default();
            }
            Ok(Message::User { is_synthetic: true, .. })
                if message.to_string().contains("Output token limit hit") =>
            {
                self.cut += &std::mem::take(&mut self.latest);
            }
            Ok(Message::System { prompt_submit_outcome: outcome }) if outcome.kind.starts_with("blocked") => {
                self.blocked = Some(outcome.reason);
            }
            _ => {}
        }
    }

    /// What a hook has said, if it kept the prompt from the model.
    pub fn blocked(&self) -> Option<&str> {
        self.blocked.as_deref()
    }

    /// `last` is what claude gives as the result.
    pub fn whole(&self, last: &str) -> String {
        let latest = if self.latest.trim_end().ends_with(last.trim()) { &self.latest } else { last };
        [&self.finished, &self.cut, latest].concat()
    }

    fn add(&mut self, reply: Reply) {
        if reply.id.is_empty() || reply.id != self.reply {
            (self.latest, self.reply) = (String::new(), reply.id);
        }
        for block in reply.content {
            match block {
                Block::Text { text } if self.latest.is_empty() => self.latest = text,
                Block::Text { text } => self.latest += &format!("\n\n{text}"),
                // What came before was narration.
                Block::ToolUse => (self.cut, self.latest) = Default::default(),
                Block::Other => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn said(id: &str, text: &str) -> Value {
        json!({"type": "assistant", "message": {"id": id, "content": [{"type": "text", "text": text}]}})
    }

    #[test]
    fn an_answer_in_several_replies_is_whole_and_narration_is_left_out() {
        let call = json!({"type": "assistant", "message": {"id": "c", "content": [{"type": "tool_use", "name": "Read"}]}});
        let limit = json!({"type": "user", "isSynthetic": true, "message": {"content": "Output token limit hit. Resume"}});
        let hook = json!({"type": "user", "isSynthetic": true, "hook_feedback": {"event": "Stop"}});
        let cases = [
            (vec![said("a", "First ha"), limit.clone(), said("b", "lf.")], "lf.", "First half."),
            (vec![said("a", "I will"), limit, call.clone(), said("b", "Done.")], "Done.", "Done."),
            (
                vec![said("a", "Found."), hook, said("b", "Noting."), call, said("d", "Noted.")],
                "Noted.",
                "Found.\n\nNoted.",
            ),
            (vec![said("a", "One."), said("a", "Two.")], "Two.", "One.\n\nTwo."),
            (vec![said("a", "Broken off"), said("b", "Again.")], "Again.", "Again."),
        ];
        for (messages, last, whole) in cases {
            let mut answer = WholeAnswer::default();
            messages.iter().for_each(|message| answer.hear(message));
            assert_eq!(answer.whole(last), whole);
        }
    }
}
