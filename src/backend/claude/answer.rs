//! Putting an answer together. claude's result holds only the last block of the last reply.

/// How claude asks the model to continue a reply that was cut off, by the limit on output or by a broken stream.
/// Its other such messages ask for the whole reply again.
const CONTINUE: &str = "Resume directly";

#[derive(Default)]
pub struct WholeAnswer {
    /// Answers that a `Stop` hook has made the model add to. They stand whatever it does next.
    finished: String,
    /// The pieces that were cut off, and that the latest reply continues.
    cut: String,
    /// The text of the latest reply.
    latest: String,
    latest_id: Option<String>,
}

impl WholeAnswer {
    /// `reply` is the id of the reply that this block belongs to.
    pub fn add_text(&mut self, reply: Option<&str>, text: &str) {
        if reply.is_none() || reply != self.latest_id.as_deref() {
            self.latest.clear();
            self.latest_id = reply.map(str::to_owned);
        }
        if !self.latest.is_empty() {
            self.latest += "\n\n";
        }
        self.latest += text;
    }

    /// What came before a call was narration.
    pub fn note_call(&mut self) {
        self.cut.clear();
        self.latest.clear();
    }

    pub fn note_stop_hook(&mut self) {
        let answer = self.whole("");
        if !answer.is_empty() {
            *self = Self { finished: format!("{}\n\n", answer.trim_end()), ..Self::default() };
        }
    }

    /// claude has told the model this of its own accord.
    pub fn note_instruction(&mut self, instruction: &str) {
        if instruction.contains(CONTINUE) {
            self.cut += &std::mem::take(&mut self.latest);
        }
    }

    /// `last` is what claude gives as the result.
    pub fn whole(&self, last: &str) -> String {
        let latest = if self.latest.trim_end().ends_with(last.trim()) { &self.latest } else { last };
        [&self.finished, &self.cut, latest].concat()
    }
}
