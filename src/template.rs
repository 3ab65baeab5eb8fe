//! Placeholders in recipe text. Anything that is not a known placeholder stays as it was typed.

/// Replaces each `{name}` that `value_of` knows.
pub fn fill(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> String {
    let mut pieces = text.split('{');
    let mut filled = pieces.next().unwrap_or("").to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((value_of(name)?, rest))) {
            Some((value, rest)) => filled.extend([&value, rest]),
            None => filled.extend(["{", piece]),
        }
    }
    filled
}

/// Replaces each `$NAME` and `${NAME}` that `value_of` knows, as Python's `expandvars` does.
pub fn expand_variables<'a>(text: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let mut pieces = text.split('$');
    let mut expanded = pieces.next().unwrap_or("").to_owned();
    for piece in pieces {
        let bare_end =
            piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(bare_end));
        expanded.extend(value_of(name).map_or(["$", piece], |value| [value, rest]));
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_placeholders_are_filled_and_only_once() {
        let known = |name: &str| (name == "a").then(|| "{a}!".to_owned());
        assert_eq!(fill(r#"{"k":{"n":{a}}} {b} {"#, known), r#"{"k":{"n":{a}!}} {b} {"#);
    }

    #[test]
    fn unset_variables_stay() {
        let known = |name: &str| (name == "A").then_some("x");
        assert_eq!(expand_variables("$A/${A}y/$AB/${B}$", known), "x/xy/$AB/${B}$");
    }
}
