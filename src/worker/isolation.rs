//! Giving a session its worktree, at the start of the first turn that needs one.

use super::turn::Turn;
use crate::blocking::blocking;
use crate::domain::Failure;
use crate::domain::text::tail;
use crate::process;
use crate::store::Store;
use crate::workspace::Worktree;

impl Turn<'_> {
    pub async fn make_worktree(&self) -> Result<(), Failure> {
        let (config, mut record) = (self.job.config().clone(), self.session.record().clone());
        if !record.lacks_worktree() {
            return Ok(());
        }
        let (folder, origin) = (self.session.held.folder.path().to_owned(), record.workspace.clone());
        let worktree = blocking(move || Worktree::create(&config, &folder, &origin)).await?;
        record.worktree = Some(worktree.clone());
        let ledger = self.session.held.folder.ledger(self.job.config(), &record);
        let is_set_up = self.in_time(self.set_up(&worktree)).await;
        let worktree = blocking(move || {
            // Settled first even if it failed, so that what setup wrote is not saved as the agent's work.
            let settled = worktree.settle(&ledger);
            is_set_up.and(settled).inspect_err(|_| drop(worktree.discard(&ledger))).map(|()| worktree)
        });
        let worktree = worktree.await?;
        let saved = self.session.update(|record| (record.worktree, record.resume) = (Some(worktree), None));
        saved.map_err(|error| Store::new(self.job.config()).unwritable(&error))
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
