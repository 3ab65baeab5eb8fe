//! Reads typed values out of one mapping. A value of the wrong kind is reported and read as absent.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use super::{Spanned, Vars};
use crate::finding::{Code, Finding, Findings, Span, choose_from, nearest};
use crate::secret;
use crate::yaml::{self, Entry, Map, Node, Typed};

/// A mapping being read. When it is dropped, each key that nobody asked for gets a warning.
pub struct Fields<'a> {
    map: Option<&'a Map>,
    /// Where the section's own key is written.
    pub span: Span,
    /// Where mistakes go.
    pub findings: &'a Findings,
    known: RefCell<Vec<&'static str>>,
    warns: bool,
}

impl<'a> Fields<'a> {
    /// Starts to read `map`, which is written at `span`.
    pub fn new(map: &'a Map, span: Span, findings: &'a Findings) -> Self {
        Self { map: Some(map), span, findings, known: RefCell::default(), warns: true }
    }

    /// For a second reader of a mapping, which wants some of its keys and sections.
    pub fn lenient(map: &'a Map, findings: &'a Findings) -> Self {
        Self {
            map: Some(map),
            span: Span::default(),
            findings,
            known: RefCell::default(),
            warns: false,
        }
    }

    /// The pair for `key` in either spelling, even where its value is null.
    pub fn entry_or_null(&self, key: &'static str) -> Option<&'a Entry> {
        self.known.borrow_mut().push(key);
        let spellings = self.map?.iter().filter(|(name, _)| yaml::same_key(name, key));
        spellings.map(|(_, entry)| entry).reduce(|earlier, later| {
            self.findings.push(yaml::duplicate_key(key, later.span(), earlier.span()));
            later
        })
    }

    /// The pair for `key`, unless its value is null.
    pub fn entry(&self, key: &'static str) -> Option<&'a Entry> {
        self.entry_or_null(key).filter(|entry| !entry.node.is_null())
    }

    /// Where `key` is written, or else this section.
    pub fn span_of(&self, key: &'static str) -> Span {
        self.entry(key).map_or(self.span, Entry::span)
    }

    /// The value of `key` as `convert` reads it. `wanted` says what `convert` accepts.
    pub fn read<T>(
        &self,
        key: &'static str,
        wanted: &str,
        convert: impl FnOnce(&'a Node) -> Option<T>,
    ) -> Option<T> {
        let entry = self.entry(key)?;
        let value = convert(&entry.node);
        if value.is_none() {
            self.findings.push(wrong_kind(entry, wanted));
        }
        value
    }

    /// A scalar, as it was typed.
    pub fn text(&self, key: &'static str) -> Option<String> {
        self.read(key, "text", as_text)
    }

    /// [`Self::text`] and its place.
    pub fn spanned_text(&self, key: &'static str) -> Option<Spanned<String>> {
        Some(Spanned { value: self.text(key)?, span: self.span_of(key) })
    }

    /// A whole number in `range`, quoted or not.
    pub fn count(&self, key: &'static str, range: RangeInclusive<u32>) -> Option<u32> {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(key, &wanted, |node| {
            let number = match node.scalar()?.unquoted() {
                Typed::Int(number) => number,
                Typed::Float(number) if number.fract() == 0.0 => number as i128,
                _ => return None,
            };
            u32::try_from(number).ok().filter(|number| range.contains(number))
        })
    }

    /// A TCP port.
    pub fn port(&self, key: &'static str) -> Option<u16> {
        self.count(key, 1..=u16::MAX.into()).map(|port| port as u16)
    }

    /// A boolean, quoted or not.
    pub fn switch(&self, key: &'static str) -> Option<bool> {
        self.read(key, "true or false", as_switch)
    }

    /// One of `choices`.
    pub fn choice<T: Copy>(&self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let Spanned { value: typed, span } = self.spanned_text(key)?;
        let found = choices.iter().find(|(name, _)| yaml::same_key(name, &typed));
        if found.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let message = format!("`{key}` cannot be `{typed}`");
            self.findings.push(
                Finding::error(Code::BadValue, message, choose_from(&typed, &names)).at(span),
            );
        }
        found.map(|(_, value)| *value)
    }

    /// One of `words`.
    pub fn word(&self, key: &'static str, words: &[&'static str]) -> Option<&'static str> {
        self.choice(key, &words.iter().map(|word| (*word, *word)).collect::<Vec<_>>())
    }

    /// A list of scalars, as they were typed.
    pub fn words(&self, key: &'static str) -> Vec<String> {
        let words = |node: &Node| node.list()?.iter().map(as_text).collect();
        self.read(key, "a list of words, such as `[--flag, value]`", words).unwrap_or_default()
    }

    /// A mapping whose keys are the user's own.
    pub fn map(&self, key: &'static str) -> Map {
        self.read(key, MAPPING, Node::map).cloned().unwrap_or_default()
    }

    /// A mapping whose keys stoker knows. It is empty where the key is absent.
    pub fn section(&self, key: &'static str) -> Self {
        let map = self.read(key, MAPPING, Node::map);
        Self {
            map,
            span: self.span_of(key),
            findings: self.findings,
            known: RefCell::default(),
            warns: self.warns,
        }
    }

    /// Whether the section is there at all.
    pub fn is_present(&self) -> bool {
        self.map.is_some()
    }

    /// Environment variables. Each value stays as typed: `yes` is not turned into `true`.
    pub fn vars(&self, key: &'static str) -> Vars {
        let entries =
            self.read(key, "`NAME: value` lines", Node::map).into_iter().flat_map(Map::values);
        let variable = |entry: &Entry| {
            let name = &*entry.key.written;
            let value = as_text(&entry.node).filter(|value| !value.contains('\0'));
            if name.is_empty() || name.contains(['=', '\0']) {
                let (message, fix) = ("a variable's name cannot hold `=`", "write `NAME: value`");
                self.findings.push(Finding::error(Code::BadValue, message, fix).at(entry.key_span));
                return None;
            } else if value.is_none() {
                self.findings
                    .push(wrong_kind(entry, "text, in quotes if it holds brackets or braces"));
            }
            Some((name.to_owned(), Spanned { value: value?, span: entry.span() }))
        };
        entries.filter_map(variable).collect()
    }

    /// Reports that `key` is missing, unless it is there.
    pub fn require(&self, key: &'static str, section: &str, fix: &str) {
        if self.entry(key).is_none() {
            let message = format!("`{section}` has no `{key}`");
            self.findings.push(Finding::error(Code::MissingKey, message, fix).at(self.span));
        }
    }

    /// Accepts keys that change nothing on a node.
    pub fn pass_over(&self, keys: &[&'static str]) {
        self.known.borrow_mut().extend(keys);
    }

    /// Accepts every other key.
    pub fn pass_over_the_rest(mut self) {
        self.warns = false;
    }

    /// Refuses `key`, which would change what runs, unless it is off or empty.
    pub fn refuse(&self, key: &'static str, feature: &str) {
        let refusal = |entry: &Entry| unsupported(&format!("`{key}` ({feature})"), entry.span());
        self.findings.extend(self.in_use(key).map(refusal));
    }

    /// Warns that `key`, which only adds a check, has no effect.
    pub fn do_without(&self, key: &'static str, reason: &str) {
        let message = format!("`{key}` has no effect: {reason}");
        let warning = |entry: &Entry| {
            Finding::warning(Code::Unsupported, message, "remove it").at(entry.span())
        };
        self.findings.extend(self.in_use(key).map(warning));
    }

    fn in_use(&self, key: &'static str) -> Option<&'a Entry> {
        let is_empty = |node: &Node| {
            as_switch(node) == Some(false)
                || node.list().is_some_and(<[Node]>::is_empty)
                || node.map().is_some_and(Map::is_empty)
        };
        self.entry(key).filter(|entry| !is_empty(&entry.node))
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        let known = self.known.get_mut();
        for (name, entry) in self.map.filter(|_| self.warns).into_iter().flatten() {
            // A key that only holds an anchor for others is a common idiom.
            if !known.iter().any(|key| yaml::same_key(key, name)) && !name.starts_with("x-") {
                let fix = match nearest(name, known.iter().copied()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "remove it, or check its indentation".to_owned(),
                };
                let message = format!("unknown key `{}` has no effect", entry.key.written);
                self.findings
                    .push(Finding::warning(Code::UnknownKey, message, fix).at(entry.key_span));
            }
        }
    }
}

const MAPPING: &str = "`key: value` lines, indented under it";

fn as_text(node: &Node) -> Option<String> {
    node.scalar().map(|scalar| scalar.written.to_string())
}

pub(super) fn as_switch(node: &Node) -> Option<bool> {
    node.scalar()?.as_switch()
}

pub(super) fn wrong_kind(entry: &Entry, wanted: &str) -> Finding {
    let key = &entry.key.written;
    let found = match entry.node.scalar() {
        Some(scalar) => format!("`{}`", secret::mask_value(key, &scalar.written)),
        None if entry.node.list().is_some() => "this list".to_owned(),
        None => "this mapping".to_owned(),
    };
    let message = format!("`{key}` cannot be {found}");
    Finding::error(Code::BadValue, message, format!("write {wanted}")).at(entry.span())
}

/// The refusal of a feature of srt-slurm that stoker lacks.
pub fn unsupported(feature: &str, span: Span) -> Finding {
    let fix = "remove it, or let srtctl build the command line and wrap that in `stoker exec`";
    Finding::error(Code::Unsupported, format!("stoker does not support {feature}"), fix).at(span)
}
