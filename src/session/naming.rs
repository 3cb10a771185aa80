//! Finding the session that a person means by a word.

use std::collections::BTreeSet;
use std::path::Path;

use super::changes::changes;
use super::sessions::Sessions;
use crate::domain::{Failure, SessionId};
use crate::repository::folders_to_top;
use crate::store::Store;

/// This word means the latest session, even if another has it as its name.
pub const LAST: &str = "last";
/// Where a word may be something else, a shorter one is not taken for the start of an id.
pub const SHORTEST_SURE_PREFIX: usize = 4;
const SHOWN_MATCHES: usize = 8;

/// `word` is an id, the start of only one id, or `last`.
pub fn find(sessions: &Sessions, word: &SessionId) -> Result<SessionId, Failure> {
    let store = Store::new(&sessions.config_or_defaults()?);
    if word.as_str() == LAST {
        return latest_here(&store, sessions.env().cwd());
    }
    // A session whose record is damaged is found too, so that reading it gives the real error.
    if !matches!(store.folder(word).record(), Ok(None)) {
        return Ok(word.clone());
    }
    let matches: Vec<_> =
        all_ids(sessions).into_iter().filter(|id| id.as_str().starts_with(word.as_str())).collect();
    match &matches[..] {
        [only] => Ok(only.clone()),
        [] => Err(Failure::invalid(
            format!("There is no session '{word}'."),
            match look_alike(sessions, word) {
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

/// The latest session in or below this folder. If there is none, the folders above are tried, up to the repository's top.
fn latest_here(store: &Store, cwd: &Path) -> Result<SessionId, Failure> {
    let here = dunce::canonicalize(cwd).unwrap_or_else(|_| cwd.to_owned());
    let latest = folders_to_top(&here).find_map(|folder| store.list(Some(folder)).into_iter().next());
    latest.map(|folder| folder.id).ok_or_else(|| {
        Failure::invalid(
            "This folder has no session.",
            "`understudy sessions --all` lists those of every folder.",
        )
    })
}

/// Like [`find`], for a word that may also be the name of a new session, which gives `None`. A word that looks like a
/// mistyped id is refused.
pub fn find_unless_new(sessions: &Sessions, word: &SessionId) -> Result<Option<SessionId>, Failure> {
    let found = find(sessions, word);
    if word.as_str() == LAST || found.as_ref() == Ok(word) {
        return found.map(Some);
    }
    if word.as_str().len() < SHORTEST_SURE_PREFIX {
        return Ok(None);
    }
    // The start of a random id surely means that session. The start of a chosen name may well be a new name.
    if found.as_ref().is_ok_and(SessionId::looks_random) {
        return found.map(Some);
    }
    let meant = found.ok().or_else(|| look_alike(sessions, word));
    // Such a word as `research` has only letters that a random id may have.
    let looks_random = word.looks_random() && word.as_str().contains(|it: char| it.is_ascii_digit());
    if meant.is_none() && !looks_random && !begins_a_random_id(sessions, word) {
        return Ok(None);
    }
    let guess = meant.map(|id| format!("Did you mean {id}? ")).unwrap_or_default();
    let remedy = format!("{guess}To start a new conversation under that name, add --new.");
    Err(Failure::invalid(format!("There is no session '{word}'."), remedy))
}

/// The ids without duplicates, ordered by when their last turn began.
pub fn latest_first(sessions: &Sessions, ids: Vec<SessionId>) -> Result<Vec<SessionId>, Failure> {
    let mut dated = BTreeSet::new();
    for id in ids {
        let opened = sessions.read(&id)?;
        let last = opened.folder.turn(opened.record.turns)?;
        dated.insert((last.started.unwrap_or(last.submitted), id));
    }
    Ok(dated.into_iter().rev().map(|(_, id)| id).collect())
}

/// Whether the session's folder has this file or folder, or had it until the session removed it.
pub async fn knows_path(sessions: &Sessions, id: &SessionId, path: &str) -> Result<bool, Failure> {
    let exists = sessions.read(id)?.record.cwd().join(path).symlink_metadata().is_ok();
    Ok(exists
        || changes(sessions, id, None).await?.iter().any(|change| Path::new(&change.path).starts_with(path)))
}

/// A session that `word` may be a typo for. Names that differ only in a number at their end, as `review-1` and `review-2` do, are meant to differ.
fn look_alike(sessions: &Sessions, word: &SessionId) -> Option<SessionId> {
    let stem = |id: &SessionId| id.as_str().trim_end_matches(|it: char| it.is_ascii_digit()).to_owned();
    let most_typos = (word.as_str().len() / 4).min(2);
    all_ids(sessions)
        .into_iter()
        .chain(LAST.parse())
        .filter(|id| id != word && (id.looks_random() || stem(id) != stem(word)))
        .find(|id| {
            strsim::osa_distance(&id.as_str().to_lowercase(), &word.as_str().to_lowercase()) <= most_typos
        })
}

fn begins_a_random_id(sessions: &Sessions, word: &SessionId) -> bool {
    all_ids(sessions).iter().any(|id| id.looks_random() && id.as_str().starts_with(word.as_str()))
}

/// The latest first. A run's steps are left out.
fn all_ids(sessions: &Sessions) -> Vec<SessionId> {
    let folders =
        sessions.config_or_defaults().map(|config| Store::new(&config).list(None)).unwrap_or_default();
    folders.into_iter().map(|folder| folder.id).collect()
}
