//! Giving a session its worktree, at the start of the first turn that needs one.

use super::turn::Turn;
use crate::blocking::blocking;
use crate::domain::Failure;
use crate::domain::text::tail;
use crate::process;
use crate::store::Store;
use crate::workspace::Worktree;

impl Turn<'_> {
    /// Returns a note if the new one stands in for one that was lost.
    pub async fn make_worktree(&self) -> Result<Option<String>, Failure> {
        let (config, record) = (self.job.config().clone(), self.session.record().clone());
        if !record.lacks_worktree() {
            return Ok(None);
        }
        let note = record
            .worktree
            .map(|_| "The session's worktree was gone, so this turn began in a new one.".to_owned());
        // Off the record first, so that a kill cannot leave half a worktree that passes for a whole one.
        let unwritable = |error| Store::new(self.job.config()).unwritable(&error);
        self.session.update(|record| record.worktree = None).map_err(unwritable)?;
        let (folder, origin) = (self.session.held.folder.path().to_owned(), record.workspace);
        let worktree = blocking(move || Worktree::create(&config, &folder, &origin)).await?;
        let (is_set_up, config) = (self.in_time(self.set_up(&worktree)).await, self.job.config().clone());
        let worktree = blocking(move || {
            let is_ready = is_set_up.and_then(|()| worktree.settle(&config));
            is_ready.inspect_err(|_| drop(worktree.remove())).map(|()| worktree)
        });
        let worktree = worktree.await?;
        let saved = self.session.update(|record| (record.worktree, record.resume) = (Some(worktree), None));
        saved.map(|()| note).map_err(unwritable)
    }

    async fn set_up(&self, worktree: &Worktree) -> Result<(), Failure> {
        let Some(command) = &self.job.config().settings.worktree_setup else { return Ok(()) };
        self.job.step(format!("$ {}", self.job.masker.mask(command)));
        let output = match process::run(process::shell(
            command,
            process::inherited(&self.job.config().env),
            worktree.path(),
        ))
        .await
        {
            Ok(ran) if ran.code == Some(0) => return Ok(()),
            Ok(ran) => ran.output,
            Err(error) => error.to_string(),
        };
        let cause = format!("worktree_setup (`{command}`) failed: {}", tail(output.trim(), 1500));
        Err(Failure::failed(cause).and(format!("Correct it in {}.", self.job.config().path.display())))
    }
}
