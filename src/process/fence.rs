//! Limits on a command's use of files that the kernel holds: Landlock, on Linux 6.2 and later.

use std::io;
use std::path::{Path, PathBuf};

use tokio::process::Command;

pub struct Fence<'a> {
    /// Real paths of files and folders that it cannot read. Nor can it read a file that is made
    /// later beside one of them, or beside a folder above one.
    pub hidden: &'a [PathBuf],
    /// If present, the one folder in which it can write.
    pub only_writable: Option<&'a Path>,
}

#[cfg(not(target_os = "linux"))]
impl Fence<'_> {
    pub fn is_available() -> bool {
        false
    }

    pub fn put_around(&self, _command: &mut Command) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashSet;
    use std::sync::LazyLock;

    use landlock::{
        ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
        RulesetCreated, RulesetCreatedAttr, RulesetError,
    };

    use super::{Command, Fence, Path, PathBuf, io};

    impl Fence<'_> {
        pub fn is_available() -> bool {
            static WORKS: LazyLock<bool> = LazyLock::new(|| handling(writing()).is_ok());
            *WORKS
        }

        /// Reads the folders above the hidden paths, so this blocks.
        pub fn put_around(&self, command: &mut Command) -> io::Result<()> {
            let mut ruleset = Some(self.ruleset().map_err(io::Error::other)?);
            let restrict = move || match ruleset.take().map(RulesetCreated::restrict_self) {
                Some(Ok(_)) => Ok(()),
                _ => Err(io::ErrorKind::PermissionDenied.into()),
            };
            #[expect(unsafe_code)]
            // SAFETY: the ruleset is complete. Applying it makes system calls, and neither allocates nor locks.
            unsafe {
                command.pre_exec(restrict);
            }
            Ok(())
        }

        fn ruleset(&self) -> Result<RulesetCreated, RulesetError> {
            let reading = BitFlags::from(AccessFs::ReadFile);
            let mut grants: Vec<_> = self.readable().into_iter().map(|path| (path, reading)).collect();
            let mut handled = reading;
            if let Some(folder) = self.only_writable {
                handled |= writing();
                grants
                    .extend([(folder.to_owned(), handled), ("/dev/null".into(), AccessFs::WriteFile.into())]);
            }
            // A file that has just gone needs no rule.
            let opened = grants
                .iter()
                .filter_map(|(path, access)| Some(PathBeneath::new(PathFd::new(path).ok()?, *access)));
            handling(handled)?.add_rules(opened.map(Ok))
        }

        /// Landlock can only allow. So a path is hidden by allowing all that branches off the way to it.
        fn readable(&self) -> Vec<PathBuf> {
            if self.hidden.is_empty() {
                return vec!["/".into()];
            }
            let hidden: HashSet<&Path> = self.hidden.iter().map(PathBuf::as_path).collect();
            let way: HashSet<&Path> = hidden.iter().flat_map(|path| path.ancestors()).collect();
            let open = way.iter().filter(|folder| !folder.ancestors().any(|above| hidden.contains(above)));
            let entries = open.flat_map(|folder| folder.read_dir()).flatten().flatten();
            // A rule for a link would be one for its target.
            let plain =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_file()));
            plain.map(|entry| entry.path()).filter(|path| !way.contains(path.as_path())).collect()
        }
    }

    /// Before its third version Landlock let a file be truncated.
    fn writing() -> BitFlags<AccessFs> {
        AccessFs::from_write(ABI::V3)
    }

    fn handling(access: BitFlags<AccessFs>) -> Result<RulesetCreated, RulesetError> {
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(access)?.create()
    }
}
