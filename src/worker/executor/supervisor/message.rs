//! Telling an agent's final message from its narration.

use crate::domain::text::head;

pub const MAX_ANSWER_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct AnswerSoFar {
    /// Answers that the model was made to add to. They stand whatever it does next.
    kept: Vec<String>,
    /// The last whole message.
    said: String,
    /// Whether no tool call or new prompt has come after it.
    is_final: bool,
    was_cut: bool,
    pieces: String,
}

pub struct FinalMessage {
    pub text: String,
    /// Whether it passed the limit.
    pub was_cut: bool,
}

impl AnswerSoFar {
    pub fn push(&mut self, piece: &str) {
        // A character more than the limit is kept, so that passing it can be told from reaching it.
        self.pieces.push_str(head(piece, (MAX_ANSWER_BYTES + 4).saturating_sub(self.pieces.len())));
    }

    pub fn retract(&mut self) {
        self.pieces.clear();
    }

    /// Ends the current message, as `whole` or else as its pieces. Returns it unless it is a repeat.
    pub fn end(&mut self, whole: String) -> Option<&str> {
        let pieces = std::mem::take(&mut self.pieces);
        let mut text = [whole, pieces].into_iter().find(|text| !text.trim().is_empty())?;
        (self.is_final, self.was_cut) = (true, text.len() > MAX_ANSWER_BYTES);
        text.truncate(head(&text, MAX_ANSWER_BYTES).len());
        (std::mem::replace(&mut self.said, text) != self.said).then_some(&self.said)
    }

    /// What was said so far turns out to have been narration.
    pub fn supersede(&mut self) {
        self.is_final = false;
    }

    /// If the last whole message is an answer, no later one replaces it.
    pub fn keep(&mut self) {
        if std::mem::take(&mut self.is_final) {
            self.kept.push(std::mem::take(&mut self.said));
        }
    }

    /// Nothing that was said so far answers the next prompt.
    pub fn begin_prompt(&mut self) {
        self.retract();
        self.supersede();
        self.kept.clear();
    }

    pub fn final_message(&self) -> Option<FinalMessage> {
        let mut text = self.after_kept(if self.is_final { &self.said } else { "" });
        let was_cut = self.was_cut || text.len() > MAX_ANSWER_BYTES;
        text.truncate(head(&text, MAX_ANSWER_BYTES).len());
        (!text.is_empty()).then_some(FinalMessage { text, was_cut })
    }

    pub fn latest(&self) -> String {
        self.after_kept(&self.said)
    }

    fn after_kept(&self, last: &str) -> String {
        let kept = self.kept.iter().map(|answer| answer.trim_end());
        kept.chain([last]).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}
