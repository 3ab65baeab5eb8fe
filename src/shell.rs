//! Text into a shell script, where it stays text.

use std::borrow::Cow;

/// A word that a shell reads back as it is.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "-_./:,=+@%".contains(c);
    if !word.is_empty() && word.chars().all(is_safe) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''")).into()
    }
}

/// Text as shell comments, however many lines it has.
pub fn comment(text: &str) -> String {
    let line = |line: &str| {
        format!("# {}", line.replace(char::is_control, " ")).trim_end().to_owned() + "\n"
    };
    text.lines().map(line).collect()
}
