//! Finds programs as `execvp` would.

use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

/// What `execvp` searches when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// The file that running `program` would execute, with `path` in place of the inherited `PATH`.
pub fn find(program: &str, path: Option<&str>) -> Option<PathBuf> {
    let runs = |file: &PathBuf| file.is_file() && access(file, AccessFlags::X_OK).is_ok();
    if program.contains('/') {
        return Some(Path::new(program).to_owned()).filter(runs);
    }
    let path = path.map(Into::into).or_else(|| std::env::var_os("PATH"));
    let path = path.unwrap_or_else(|| DEFAULT_PATH.into());
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(runs)
}
