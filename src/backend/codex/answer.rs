//! Putting an answer together from the messages of a turn.

use super::messages::MessagePhase;
use crate::backend::{PromptEnd, diagnose};

#[derive(Default)]
pub struct WholeAnswer {
    /// The messages that are known to be a part of the answer.
    parts: Vec<String>,
    /// The latest message, if it has no phase. It is narration if a call or another message follows it.
    unlabelled: Option<String>,
    progress: AnswerProgress,
    /// Whether the endpoint has marked the latest message as unfinished. Some gateways still call the reply completed.
    pub is_cut: bool,
    /// Whether the latest message has begun and not ended.
    pub is_in_message: bool,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum AnswerProgress {
    #[default]
    NothingSaid,
    OnlyCommentary,
    Partial,
    Final,
}

impl WholeAnswer {
    /// Returns what the agent has now said: the answer so far, or else this commentary.
    pub fn add(&mut self, phase: Option<MessagePhase>, text: String) -> String {
        self.is_in_message = false;
        match phase {
            _ if text.trim().is_empty() => {}
            Some(MessagePhase::Commentary) => {
                if self.progress == AnswerProgress::NothingSaid {
                    self.progress = AnswerProgress::OnlyCommentary;
                }
                return text;
            }
            Some(MessagePhase::PartialAnswer) => self.keep(text, AnswerProgress::Partial),
            Some(MessagePhase::FinalAnswer) => self.keep(text, AnswerProgress::Final),
            Some(MessagePhase::Unknown) | None => self.unlabelled = Some(text),
        }
        self.text()
    }

    pub fn note_call(&mut self) {
        self.is_in_message = false;
        self.unlabelled = None;
    }

    /// A `Stop` hook makes the model go on. What it has answered stands, whatever it does next.
    pub fn note_stop_hook(&mut self) {
        if let Some(text) = self.unlabelled.take() {
            self.keep(text, AnswerProgress::Final);
        }
    }

    pub fn text(&self) -> String {
        let parts: Vec<&str> = self.parts.iter().chain(&self.unlabelled).map(String::as_str).collect();
        parts.join("\n\n")
    }

    /// For a turn that codex calls completed. It does so as soon as the model stops, whatever that has said.
    pub fn verdict(&self) -> PromptEnd {
        match self.progress {
            _ if self.is_cut => PromptEnd::Limited(diagnose::ENDED_EARLY.into()),
            _ if self.is_in_message => PromptEnd::Limited(diagnose::BROKE_OFF.into()),
            _ if self.unlabelled.is_some() => PromptEnd::Complete,
            AnswerProgress::OnlyCommentary => {
                PromptEnd::Limited("the model stopped before it gave an answer".into())
            }
            AnswerProgress::Partial => {
                PromptEnd::Limited("the model stopped after a part of its answer".into())
            }
            // The worker reports a turn with no message as empty.
            AnswerProgress::NothingSaid | AnswerProgress::Final => PromptEnd::Complete,
        }
    }

    fn keep(&mut self, text: String, progress: AnswerProgress) {
        // A request that is made again may bring the same message again.
        if self.parts.last() != Some(&text) {
            self.parts.push(text);
        }
        self.unlabelled = None;
        self.progress = progress;
    }
}
