//! Random trees and random work by an agent and a person, compared byte for byte after undo and redo.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use understudy::workspace::{Activity, Tracking, Worktree};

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
        let worktree = Worktree::create(&desk.config, &desk.session_dir("one"), &desk.root).unwrap();
        let ledger = desk.ledger_at("one", worktree.path());
        for number in 1..=2 {
            turn(&ledger, number, || (0..4).for_each(|_| mutate(worktree.path(), &mut rng)));
            assert_eq!(worktree.apply(&ledger, &[]).unwrap().conflicts, [""; 0], "seed {seed}");
            assert_eq!(desk.tree(), tree(worktree.path()), "seed {seed}");
        }
        while ledger.redo().is_ok() {}
        assert_eq!(desk.tree(), before, "seed {seed}");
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

/// Few names, so that operations keep meeting at the same paths.
fn random_path(root: &Path, rng: &mut Rng) -> PathBuf {
    (0..rng.usize(1..=3)).fold(root.to_owned(), |path, _| path.join(["a", "b c", "日"][rng.usize(..3)]))
}

fn content(rng: &mut Rng) -> String {
    format!("{}{}", rng.u64(..), ["", "\n", "\r\n", "\0"][rng.usize(..4)])
}

fn mutate(root: &Path, rng: &mut Rng) {
    let existing =
        rng.choice(tree(root).into_iter().collect::<Vec<_>>()).map(|(path, item)| (root.join(path), item));
    let path = random_path(root, rng);
    let make_room = || {
        let in_the_way = |it: &&Path| it.symlink_metadata().is_ok_and(|found| *it == path || !found.is_dir());
        path.ancestors().filter(in_the_way).for_each(remove);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
    };
    match (rng.u8(..10), existing) {
        (0, Some((old, _))) => remove(&old),
        (1, Some((old, _))) if !path.starts_with(&old) && !old.starts_with(&path) => {
            make_room();
            fs::rename(old, &path).unwrap();
        }
        (2 | 3, Some((old, Item::File(..)))) => write(&old, content(rng)),
        (4, _) => {
            make_room();
            fs::create_dir(&path).unwrap();
        }
        #[cfg(unix)]
        (5, Some((old, Item::File(..) | Item::Folder(_)))) => chmod(&old, 0o700 | rng.u32(..0o100)),
        #[cfg(unix)]
        (6, _) => {
            make_room();
            std::os::unix::fs::symlink(format!("nowhere-{}", rng.u32(..)), &path).unwrap();
        }
        _ => {
            make_room();
            write(&path, content(rng));
        }
    }
}
