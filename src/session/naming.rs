//! Finding the session that a person means by a word.

use std::collections::BTreeSet;
use std::path::Path;

use super::Sessions;
use crate::domain::{Failure, SessionId};
use crate::repository::folders_to_top;
use crate::store::Store;

/// It means the latest session, even if another has that name.
pub const LAST: &str = "last";
/// Where a word may be something else, a shorter one is not taken for the start of an id.
pub const SHORTEST_SURE_PREFIX: usize = 4;
const SHOWN_MATCHES: usize = 8;

impl Sessions {
    /// `word` is an id, the start of only one id, or `last`.
    pub fn find(&self, word: &SessionId) -> Result<SessionId, Failure> {
        let store = Store::new(&self.config_or_defaults()?);
        // One that is damaged has its own error to give.
        if word.as_str() != LAST && !matches!(store.folder(word).record(), Ok(None)) {
            return Ok(word.clone());
        }
        if word.as_str() == LAST {
            let here = dunce::canonicalize(self.env().cwd()).unwrap_or_else(|_| self.env().cwd().to_owned());
            let latest = folders_to_top(&here).find_map(|folder| store.list(Some(folder)).into_iter().next());
            return latest.map(|folder| folder.id).ok_or_else(|| {
                Failure::invalid(
                    "This folder has no session.",
                    "`understudy sessions --all` lists those of every folder.",
                )
            });
        }
        let matches: Vec<_> =
            self.ids().into_iter().filter(|id| id.as_str().starts_with(word.as_str())).collect();
        match &matches[..] {
            [only] => Ok(only.clone()),
            [] => Err(Failure::invalid(
                format!("There is no session '{word}'."),
                match self.look_alike(word) {
                    Some(id) => format!("Did you mean {id}?"),
                    None => "`understudy sessions` lists them.".to_owned(),
                },
            )),
            _ => {
                let shown: Vec<_> = matches.iter().take(SHOWN_MATCHES).map(SessionId::as_str).collect();
                let cause =
                    format!("{} sessions start with '{word}', such as {}.", matches.len(), shown.join(", "));
                Err(Failure::invalid(cause, "Give more of the id."))
            }
        }
    }

    /// For a word that may also be the name of a new session. `None` when it is that.
    pub fn find_unless_new(&self, word: &SessionId) -> Result<Option<SessionId>, Failure> {
        let found = self.find(word);
        if word.as_str() == LAST || found.as_ref() == Ok(word) {
            return found.map(Some);
        }
        if word.as_str().len() < SHORTEST_SURE_PREFIX {
            return Ok(None);
        }
        // A name that someone chose may well begin with another such name. A random id does not.
        if found.as_ref().is_ok_and(SessionId::looks_random) {
            return found.map(Some);
        }
        let meant = found.ok().or_else(|| self.look_alike(word));
        // Such a word as `research` has only letters that a random id may have.
        let looks_random = word.looks_random() && word.as_str().contains(|it: char| it.is_ascii_digit());
        if meant.is_none() && !looks_random && !self.begins_a_random_id(word) {
            return Ok(None);
        }
        let guess = meant.map(|id| format!("Did you mean {id}? ")).unwrap_or_default();
        let remedy = format!("{guess}To start a new conversation under that name, add --new.");
        Err(Failure::invalid(format!("There is no session '{word}'."), remedy))
    }

    /// Each once, by when its last turn began.
    pub fn latest_first(&self, ids: Vec<SessionId>) -> Result<Vec<SessionId>, Failure> {
        let mut dated = BTreeSet::new();
        for id in ids {
            let opened = self.read(&id)?;
            let last = opened.folder.turn(opened.record.turns)?;
            dated.insert((last.started.unwrap_or(last.submitted), id));
        }
        Ok(dated.into_iter().rev().map(|(_, id)| id).collect())
    }

    /// Whether the session's folder has this file or folder, or had it until the session removed it.
    pub async fn knows_path(&self, id: &SessionId, path: &str) -> Result<bool, Failure> {
        let exists = self.read(id)?.record.cwd().join(path).symlink_metadata().is_ok();
        Ok(exists
            || self.changes(id, None).await?.iter().any(|change| Path::new(&change.path).starts_with(path)))
    }

    /// Names that differ only in a number at their end, as `review-1` and `review-2` do, are meant to differ.
    fn look_alike(&self, word: &SessionId) -> Option<SessionId> {
        let stem = |id: &SessionId| id.as_str().trim_end_matches(|it: char| it.is_ascii_digit()).to_owned();
        let most_slips = (word.as_str().len() / 4).min(2);
        self.ids()
            .into_iter()
            .chain(LAST.parse())
            .filter(|id| id != word && (id.looks_random() || stem(id) != stem(word)))
            .find(|id| {
                strsim::osa_distance(&id.as_str().to_lowercase(), &word.as_str().to_lowercase()) <= most_slips
            })
    }

    fn begins_a_random_id(&self, word: &SessionId) -> bool {
        self.ids().iter().any(|id| id.looks_random() && id.as_str().starts_with(word.as_str()))
    }

    /// The latest first. A run's steps are left out.
    fn ids(&self) -> Vec<SessionId> {
        let folders =
            self.config_or_defaults().map(|config| Store::new(&config).list(None)).unwrap_or_default();
        folders.into_iter().map(|folder| folder.id).collect()
    }
}
