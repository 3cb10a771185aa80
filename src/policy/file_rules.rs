//! The verdict on reading or changing one file.

use std::path::{Path, PathBuf};

use super::cli::ProjectDenials;
use super::paths::{Location, PathBounds, Zone};
use super::verdict::{Verdict, secret_message, shown_path};
use super::windows;
use crate::domain::{Permission, ToolKind, ToolLimits};

/// The part of a turn's rules that is about files.
#[derive(Clone, Copy)]
pub struct FileRules<'a> {
    pub level: Permission,
    pub bounds: &'a PathBounds,
    pub denials: &'a ProjectDenials,
    pub tools: &'a ToolLimits,
}

impl FileRules<'_> {
    pub fn judge_read(&self, path: &Path) -> Verdict {
        if self.denials.forbids_reading(path, self.bounds) {
            return Verdict::denied_by_project();
        }
        if !self.tools.allows(ToolKind::Read) {
            return Verdict::tool_withheld(ToolKind::Read);
        }
        self.judge_both_spellings(path, Self::judge_read_by_location)
    }

    pub fn judge_edit(&self, path: &Path) -> Verdict {
        if self.denials.forbids_editing(path, self.bounds) {
            return Verdict::denied_by_project();
        }
        if !self.tools.allows(ToolKind::Edit) {
            return Verdict::tool_withheld(ToolKind::Edit);
        }
        self.judge_both_spellings(path, Self::judge_edit_by_location)
    }

    /// Goes only by where the file lies, and not by denials or the agent's tools.
    pub fn judge_read_by_location(&self, path: &Path) -> Verdict {
        if self.level == Permission::Yolo {
            return Verdict::Allow;
        }
        let location = self.bounds.locate(path);
        if location.is_secret {
            Verdict::secret(path)
        } else if location.zone == Zone::Outside {
            Verdict::without_rule(self.level, "read outside the workspace", None)
        } else {
            Verdict::Allow
        }
    }

    fn judge_edit_by_location(&self, path: &Path) -> Verdict {
        if self.level == Permission::Yolo {
            return Verdict::Allow;
        }
        match self.writable(path) {
            Err(why) => Verdict::Forbid { why },
            Ok(location) if location.zone == Zone::Control => Verdict::Open { rules: Vec::new() },
            Ok(_) => Verdict::Allow,
        }
    }

    pub fn readable(&self, path: &Path) -> Result<PathBuf, String> {
        let location = self.bounds.locate(path);
        if location.is_secret {
            return Err(secret_message(path));
        }
        match location.zone {
            Zone::Outside => Err(outside_message(path)),
            Zone::Workspace | Zone::Control | Zone::Git | Zone::Extra => Ok(location.real),
        }
    }

    pub fn writable(&self, path: &Path) -> Result<Location, String> {
        if self.level == Permission::ReadOnly {
            return Err("A read-only session cannot change files.".to_owned());
        }
        let location = self.bounds.locate(path);
        if location.is_secret {
            return Err(secret_message(path));
        }
        match location.zone {
            Zone::Outside | Zone::Extra => Err(outside_message(path)),
            Zone::Git => Err(format!("{} is in .git, which only git may change.", shown_path(path))),
            Zone::Workspace | Zone::Control => Ok(location),
        }
    }

    /// On Unix `..\out.txt` is a single name. But the backend may be a Windows program, as under WSL, to which it
    /// is a file in the parent folder. So a path has to pass in both readings.
    fn judge_both_spellings(&self, path: &Path, judge: fn(&Self, &Path) -> Verdict) -> Verdict {
        let written = path.strip_prefix(&self.bounds.root).unwrap_or(path).to_string_lossy();
        let as_on_windows = windows::path(&written);
        if cfg!(windows) || as_on_windows == written {
            return judge(self, path);
        }
        judge(self, path).and(judge(self, Path::new(&as_on_windows)))
    }
}

fn outside_message(path: &Path) -> String {
    format!("{} is outside the workspace.", shown_path(path))
}
