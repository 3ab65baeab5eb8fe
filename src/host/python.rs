//! Installed Python packages, read from their metadata folders. Asking Python would take a second.

use std::path::{Path, PathBuf};

use super::{names_in, programs};

/// The version of `package` that the `python3` on `PATH` has, where the usual folders show one.
pub fn version_of(package: &str) -> Option<String> {
    let prefix = format!("{}-", package.replace('-', "_").to_lowercase());
    let version_in = |name: String| {
        Some(name.to_lowercase().strip_prefix(&prefix)?.strip_suffix(".dist-info")?.to_owned())
    };
    site_folders().iter().flat_map(|folder| names_in(folder)).find_map(version_in)
}

fn site_folders() -> Vec<PathBuf> {
    let own_path = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let mut folders: Vec<_> = std::env::split_paths(&own_path).collect();
    let python = programs::find("python3", None);
    let Some(prefix) = python.as_deref().and_then(Path::parent).and_then(Path::parent) else {
        return folders;
    };
    for lib in ["local/lib", "lib", "lib64"].map(|lib| prefix.join(lib)) {
        for python in names_in(&lib).filter(|name| name.starts_with("python3")) {
            folders.extend(
                ["site-packages", "dist-packages"].map(|site| lib.join(&python).join(site)),
            );
        }
    }
    folders
}
