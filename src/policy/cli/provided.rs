//! The files and tools that a CLI tells its model to use. The model needs no approval for them.

use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Default)]
pub struct Provided {
    /// These can be read as `extra_read_roots` can. A secret among them stays secret.
    pub files: Vec<ProvidedFiles>,
    /// Tools, by their whole names.
    pub tools: Vec<String>,
    /// Tools, by how their names start.
    pub tool_prefixes: Vec<String>,
}

#[derive(Debug, Clone)]
pub enum ProvidedFiles {
    /// All that is in this folder.
    In(PathBuf),
    /// The skills that are installed below this folder. A skill is a folder with a `SKILL.md`.
    SkillsBelow(PathBuf),
    /// What is in a folder called `name`, at any depth below `root`.
    InFoldersNamed { root: PathBuf, name: &'static str },
    /// The files with this extension, at any depth below `root`.
    WithExtension { root: PathBuf, extension: &'static str },
}

impl Provided {
    pub fn of(files: impl IntoIterator<Item = ProvidedFiles>) -> Self {
        Self { files: files.into_iter().collect(), ..Self::default() }
    }

    pub(in crate::policy) fn has_tool(&self, name: &str) -> bool {
        self.tools.iter().any(|tool| tool == name)
            || self.tool_prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// `given` is an absolute path as the model wrote it, and `real` is where it leads.
    pub(in crate::policy) fn has_file(&self, given: &Path, real: &Path) -> bool {
        self.files.iter().any(|files| files.has(given, real))
    }
}

impl ProvidedFiles {
    fn has(&self, given: &Path, real: &Path) -> bool {
        let real_if_it_holds_file =
            |root: &Path| dunce::canonicalize(root).ok().filter(|root| real.starts_with(root));
        match self {
            Self::In(folder) => real_if_it_holds_file(folder).is_some(),
            Self::InFoldersNamed { root, name } => real_if_it_holds_file(root)
                .is_some_and(|root| folders_below(&root, real).any(|folder| folder.ends_with(name))),
            Self::WithExtension { root, extension } => {
                real_if_it_holds_file(root).is_some() && real.extension().is_some_and(|it| it == *extension)
            }
            // An installed skill is often a link to a folder elsewhere, and a CLI may name it either way.
            Self::SkillsBelow(root) => {
                let is_skill_with_file = |folder: &Path| {
                    folder.join("SKILL.md").is_file() && real_if_it_holds_file(folder).is_some()
                };
                let goes_up = given.iter().any(|name| name == "..");
                if !goes_up && folders_below(root, given).any(is_skill_with_file) {
                    return true;
                }
                if real_if_it_holds_file(root)
                    .is_some_and(|root| folders_below(&root, real).any(is_skill_with_file))
                {
                    return true;
                }
                let mut installed = root.read_dir().into_iter().flatten().flatten();
                installed.any(|entry| is_skill_with_file(&entry.path()))
            }
        }
    }
}

/// `path` and the folders above it, as far as they lie below `root`.
fn folders_below<'a>(root: &'a Path, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    path.ancestors().take_while(move |folder| folder.starts_with(root) && *folder != root)
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_what_really_lies_in_a_provided_folder_is_provided() {
        let folder = tempfile::tempdir().unwrap();
        let top = dunce::canonicalize(folder.path()).unwrap();
        let files = [
            "skills/trim/SKILL.md",
            "skills/trim/notes/how.md",
            "skills/loose.md",
            "dotfiles/fold/SKILL.md",
            "dotfiles/private.md",
            "projects/a/tool-results/long.txt",
            "projects/a/transcript.jsonl",
            "memories/MEMORY.md",
        ];
        for file in files.map(|file| top.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        symlink(top.join("dotfiles/fold"), top.join("skills/fold")).unwrap();
        symlink(top.join("dotfiles/private.md"), top.join("skills/trim/link.md")).unwrap();
        let files = vec![
            ProvidedFiles::SkillsBelow(top.join("skills")),
            ProvidedFiles::InFoldersNamed { root: top.join("projects"), name: "tool-results" },
            ProvidedFiles::In(top.join("memories")),
        ];
        let provided = Provided { files, ..Provided::default() };
        for (path, is_provided) in [
            ("skills/trim", true),
            ("skills/trim/notes/how.md", true),
            ("skills/fold/SKILL.md", true),
            ("dotfiles/fold/SKILL.md", true),
            ("projects/a/tool-results/long.txt", true),
            ("memories/MEMORY.md", true),
            ("skills/loose.md", false),
            ("skills/trim/link.md", false),
            ("skills/fold/../private.md", false),
            ("projects/a/transcript.jsonl", false),
            ("projects/a/tool-results/../transcript.jsonl", false),
        ] {
            let given = top.join(path);
            assert_eq!(provided.has_file(&given, &given.canonicalize().unwrap()), is_provided, "{path}");
        }
    }
}
