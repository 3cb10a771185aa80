//! Random trees and random work by an agent and a person, compared byte for byte after undo and redo.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use understudy::workspace::{self, Activity, Tracking};

use crate::desk::*;

/// `UNDERSTUDY_TEST_SEEDS` asks for a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("UNDERSTUDY_TEST_SEEDS").map_or(40, |count| count.parse().unwrap())
}

#[test]
fn undo_restores_all_that_an_agent_did_alone_and_redo_reverses_it() {
    for seed in seeds() {
        let (desk, mut rng) = random_desk(seed);
        let mut trees = vec![desk.tree()];
        for number in 1..=rng.u32(1..=3) {
            let tracking = desk.ledger().begin(number);
            (0..rng.usize(1..6)).for_each(|_| agent_acts(&tracking, &desk.root, &mut rng));
            assert_eq!(tracking.finish().notes, [""; 0], "seed {seed}");
            trees.push(desk.tree());
        }
        let (last, mut undone) = (trees.len() - 1, 0);
        for (request, expected) in [(of_turn(last as u32), last - 1), (Default::default(), 0)] {
            let before = desk.tree();
            let report = desk.undo_with(request);
            assert_eq!((desk.tree(), &report.conflicts), (trees[expected].clone(), &vec![]), "seed {seed}");
            undone += usize::from(before != trees[expected]);
        }
        (0..undone).for_each(|_| drop(desk.ledger().redo().unwrap()));
        assert_eq!(desk.tree(), trees[last], "seed {seed}");
    }
}

#[test]
fn a_persons_last_version_of_every_file_survives_undo() {
    for seed in seeds() {
        let (desk, mut rng) = random_desk(seed);
        let mut model = Model { expected: desk.tree(), agent_left: desk.tree(), dropped: BTreeSet::new() };
        for number in 1..=rng.u32(1..=3) {
            let tracking = desk.ledger().begin(number);
            for _ in 0..rng.usize(1..6) {
                (0..rng.usize(0..2)).for_each(|_| mutate(&desk.root, &mut rng));
                let before = desk.tree();
                agent_acts(&tracking, &desk.root, &mut rng);
                model.agent_went(&before, &desk.tree());
            }
            (0..rng.usize(0..2)).for_each(|_| mutate(&desk.root, &mut rng));
            tracking.finish();
            (0..rng.usize(0..2)).for_each(|_| mutate(&desk.root, &mut rng));
        }
        let last = desk.tree();
        last.keys().chain(model.agent_left.clone().keys()).for_each(|path| model.notice_person(path, &last));

        let report = desk.undo();
        let undone = desk.tree();
        for path in model.expected.keys().chain(undone.keys()).filter(|path| !model.dropped.contains(*path)) {
            let (wanted, found) = (file(&model.expected, path), file(&undone, path));
            // A file that cannot go back because something stands in its place is reported and left.
            let reported = report.conflicts.iter().any(|conflict| Path::new(conflict) == path);
            assert!(
                found == wanted || (reported && found == file(&last, path)),
                "seed {seed}: {path:?} {report:#?}"
            );
        }
        desk.undo_with(forced());
        while desk.ledger().redo().is_ok() {}
        assert_eq!(desk.tree(), last, "seed {seed}");
    }
}

#[test]
fn apply_makes_an_untouched_origin_equal_to_the_worktree() {
    for seed in seeds().step_by(2) {
        let (desk, mut rng) = random_desk(seed / 2);
        let before = desk.tree();
        let worktree = desk.try_worktree("one", &desk.root).unwrap();
        let ledger = desk.ledger_at("one", worktree.path());
        for number in 1..=2 {
            turn(&ledger, number, || (0..4).for_each(|_| mutate(worktree.path(), &mut rng)));
            assert_eq!(workspace::apply(&worktree, &ledger, &[]).unwrap().conflicts, [""; 0], "seed {seed}");
            assert_eq!(desk.tree(), tree(worktree.path()), "seed {seed}");
        }
        while ledger.redo().is_ok() {}
        assert_eq!(desk.tree(), before, "seed {seed}");
    }
}

#[test]
fn apply_loses_neither_sides_work_when_the_origin_changes_too() {
    for seed in seeds().step_by(2) {
        let (desk, mut rng) = random_desk(seed / 2);
        let (base, copy) = (desk.tree(), Copy::of(&desk, "one"));
        turn(&copy.ledger, 1, || (0..2).for_each(|_| mutate(copy.worktree.path(), &mut rng)));
        (0..2).for_each(|_| mutate(&desk.root, &mut rng));
        let (ours, theirs) = (desk.tree(), tree(copy.worktree.path()));
        if copy.apply(&[]).conflicts.is_empty() {
            let merged = desk.tree();
            for path in [&base, &ours, &theirs, &merged].into_iter().flat_map(Tree::keys) {
                let [base, ours, theirs, merged] = [&base, &ours, &theirs, &merged].map(|it| bytes(it, path));
                assert_eq!(merged, if ours == base { theirs } else { ours }, "seed {seed}: {path:?}");
            }
            while copy.ledger.redo().is_ok() {}
        }
        assert_eq!(desk.tree(), ours, "seed {seed}");
    }
}

/// The agent's commands are not read, as with a script at `yolo`, so nothing is copied ahead of them.
#[test]
fn no_undo_leaves_a_person_without_ignored_data_that_the_agent_left_somewhere() {
    for seed in seeds() {
        let (desk, mut rng) = random_desk(seed);
        desk.write(".gitignore", "data\n*.local\n");
        let mut places = ["data/a", "data/deep/b", "c.local", "../outside"].map(|path| desk.path(path));
        let texts = [0, 1, 2, 3].map(|at| format!("precious {}", "x".repeat(at + 30)));
        std::iter::zip(&places, &texts).for_each(|(path, text)| write(path, text));
        wait_for_the_file_clock(&desk.base);
        for number in 1..=2 {
            let tracking = desk.ledger().begin(number);
            for step in 0..3 {
                let at = rng.usize(..4);
                let target = desk
                    .path(&format!("{}{number}{step}", ["moved", "new/moved", "data/moved"][rng.usize(..3)]));
                fs::create_dir_all(target.parent().unwrap()).unwrap();
                // Nothing tells that a file outside was removed, so that one is only ever renamed.
                let is_copied = at < 3 && rng.bool();
                command(&tracking, || match is_copied {
                    true => {
                        fs::copy(&places[at], &target).and_then(|_| fs::remove_file(&places[at])).unwrap()
                    }
                    false => fs::rename(&places[at], &target).unwrap(),
                });
                places[at] = target;
            }
            tracking.finish();
        }
        desk.undo_with(if rng.bool() { forced() } else { Default::default() });
        let left = tree(&desk.base);
        for text in &texts {
            let is_there =
                |path: &PathBuf| !path.starts_with("home") && bytes(&left, path) == Some(text.as_bytes());
            assert!(left.keys().any(is_there), "seed {seed}: {text}");
        }
    }
}

fn bytes<'a>(tree: &'a Tree, path: &Path) -> Option<&'a [u8]> {
    match tree.get(path)? {
        Item::File(bytes, _) => Some(bytes),
        Item::Link(target) => Some(target.as_os_str().as_encoded_bytes()),
        Item::Folder(_) => None,
    }
}

/// What each path should hold after an undo: the person's last version, or else the first.
struct Model {
    expected: Tree,
    agent_left: Tree,
    /// The person deleted it, which may pass for an undo by hand. No bytes of theirs are at stake.
    dropped: BTreeSet<PathBuf>,
}

impl Model {
    fn agent_went(&mut self, before: &Tree, after: &Tree) {
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        for path in paths.into_iter().filter(|path| before.get(*path) != after.get(*path)) {
            self.notice_person(path, before);
            self.agent_left.remove(path);
            self.agent_left.extend(after.get(path).map(|item| (path.clone(), item.clone())));
        }
    }

    fn notice_person(&mut self, path: &Path, now: &Tree) {
        if now.get(path) == self.agent_left.get(path) {
            return;
        }
        match file(now, path) {
            Some(item) => {
                self.expected.insert(path.to_owned(), item.clone());
                self.dropped.remove(path);
            }
            None => drop(self.dropped.insert(path.to_owned())),
        }
    }
}

fn file<'a>(tree: &'a Tree, path: &Path) -> Option<&'a Item> {
    tree.get(path).filter(|item| !matches!(item, Item::Folder(_)))
}

/// Even seeds give a repository that is partly committed, odd seeds a plain folder.
fn random_desk(seed: u64) -> (Desk, Rng) {
    let (desk, mut rng) = (Desk::plain(&[]), Rng::with_seed(seed));
    (0..12).for_each(|_| mutate(&desk.root, &mut rng));
    if seed.is_multiple_of(2) {
        desk.git("init -q");
        desk.git("config core.autocrlf input");
        desk.commit();
    }
    (0..3).for_each(|_| mutate(&desk.root, &mut rng));
    (desk, rng)
}

fn agent_acts(tracking: &Tracking, root: &Path, rng: &mut Rng) {
    let path = random_path(root, rng);
    let plain = |path: &Path| path.symlink_metadata().is_ok_and(|it| it.is_file());
    let free = |path: &Path| path.symlink_metadata().map_or(true, |it| it.is_dir());
    if rng.bool() && path.ancestors().skip(1).all(free) && (plain(&path) || path.symlink_metadata().is_err())
    {
        tracking.record(Activity::WillEdit(path.clone()));
        write(&path, content(rng));
        tracking.record(Activity::Edited(path));
    } else {
        command(tracking, || (0..rng.usize(1..4)).for_each(|_| mutate(root, rng)));
    }
}
