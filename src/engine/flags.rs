//! A recipe's `args` into flags, and those together with stoker's own into a command line.

use std::fmt::Display;

use indexmap::IndexMap;
use serde_json::Value as Json;

use super::Notes;
use crate::finding::{Code, Finding, Span};
use crate::secret;
use crate::yaml::{self, Entry, Map, Node, Typed, Value};

/// How a program takes a flag that is on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// It has `--no-NAME`.
    Negatable,
    /// It is off unless given.
    Plain,
    /// It may be either, so `false` cannot be honoured with certainty.
    Unknown,
    /// Not known as a switch. If it is one, it is off unless given.
    Unlisted,
}

/// How a program's parser wants its flags.
#[derive(Clone, Copy)]
pub struct Dialect {
    /// Whether `_` in a name becomes `-`. If not, names keep their spelling.
    pub dashes: bool,
    /// Whether a list repeats the flag. If not, its items follow one flag.
    pub repeats_lists: bool,
    /// Pairs of a flag's second name and its first.
    pub aliases: &'static [(&'static str, &'static str)],
    /// How the flag of this name is switched.
    pub switch: fn(&str) -> Switch,
}

impl Dialect {
    /// argparse with nothing special.
    pub const ARGPARSE: Self =
        Self { dashes: true, repeats_lists: false, aliases: &[], switch: |_| Switch::Unlisted };

    /// The one name that all spellings of a flag share.
    fn identity(&self, name: &str) -> String {
        let name = name.trim_start_matches('-').replace('_', "-");
        self.aliases
            .iter()
            .find(|(alias, _)| *alias == name)
            .map_or(name, |(_, first)| (*first).to_owned())
    }
}

/// One flag from a recipe.
#[derive(Clone, Debug)]
pub struct Flag {
    name: String,
    /// Its words. None for a switch.
    pub values: Vec<String>,
    /// Where it is written.
    pub span: Span,
}

impl Flag {
    fn shown(&self) -> String {
        let words = [format!("--{}", self.name)].into_iter().chain(self.values.clone());
        secret::mask_argv(&words.collect::<Vec<_>>()).join(" ")
    }
}

/// A role's flags, each once.
#[derive(Clone)]
pub struct Flags {
    by_identity: IndexMap<String, Flag>,
    dialect: Dialect,
}

impl Flags {
    /// Reads `args`, and reports what is wrong with them.
    pub fn read(args: &Map, dialect: Dialect, notes: Notes) -> Self {
        let mut entries: IndexMap<String, &Entry> = IndexMap::new();
        for (key, entry) in args {
            if let Some(earlier) = entries.insert(dialect.identity(key), entry)
                && earlier.node.to_word() != entry.node.to_word()
            {
                notes.findings.push(yaml::duplicate_key(
                    &dialect.identity(key),
                    entry.span(),
                    earlier.span(),
                ));
            }
        }
        let mut by_identity = IndexMap::new();
        for flag in entries.into_values().filter_map(|entry| flag(entry, dialect, notes)) {
            by_identity.insert(dialect.identity(&flag.name), flag);
        }
        let is_contradicted = |(name, flag): (&String, &Flag)| {
            Some((flag.span, by_identity.get(name.strip_prefix("no-")?)?))
        };
        for (negation, Flag { name, span, .. }) in by_identity.iter().filter_map(is_contradicted) {
            let message = format!("`{name}` is switched both on and off");
            notes
                .findings
                .push(Finding::error(Code::Conflict, message, "keep one").at(negation).at(*span));
        }
        Self { by_identity, dialect }
    }

    /// The flag `name`, by any of its names.
    pub fn get(&self, name: &str) -> Option<&Flag> {
        self.by_identity.get(&self.dialect.identity(name))
    }

    /// Its first value.
    pub fn value(&self, name: &str) -> Option<&str> {
        self.get(name)?.values.first().map(String::as_str)
    }

    /// Its value as a size of 1 or more. Anything else is reported.
    pub fn size(&self, name: &str, notes: Notes) -> Option<u32> {
        let size = self
            .value(name)
            .and_then(|value| value.trim().parse::<u16>().ok())
            .filter(|size| *size > 0);
        if let Some(flag) = self.get(name).filter(|_| size.is_none()) {
            let message = format!("`{}` is not a parallel size", flag.shown());
            notes.findings.push(
                Finding::error(Code::BadValue, message, "write a whole number from 1")
                    .at(flag.span),
            );
        }
        size.map(u32::from)
    }

    /// Removes it.
    pub fn take(&mut self, name: &str) -> Option<Flag> {
        self.by_identity.shift_remove(&self.dialect.identity(name))
    }
}

fn flag(entry: &Entry, dialect: Dialect, notes: Notes) -> Option<Flag> {
    let (key, span) = (entry.key.written.trim_start_matches('-'), entry.span());
    // After a dot come the keys of a JSON option, which keep their underscores.
    let (head, path) = key.split_at(key.find('.').unwrap_or(key.len()));
    let name = if dialect.dashes { head.replace('_', "-") + path } else { key.to_owned() };
    let switch = (dialect.switch)(name.strip_prefix("no-").unwrap_or(&name));
    let values = match &entry.node.value {
        Value::Scalar(scalar) => match (scalar.typed, scalar.as_switch(), switch) {
            (Typed::Null, ..) => return None,
            (Typed::Bool(on), ..) | (_, Some(on), Switch::Negatable | Switch::Plain) => {
                let name = if on { name } else { switched_off(&name, switch, span, notes)? };
                return Some(Flag { name, values: Vec::new(), span });
            }
            _ => {
                let word = scalar.to_word();
                if *word != *scalar.written {
                    let [written, read] =
                        [&*scalar.written, &word].map(|text| secret::mask_value(&name, text));
                    notes.adjust(
                        span.line,
                        format!(
                            "YAML reads `{written}` as {read} for `{name}`; quote it to keep it"
                        ),
                    );
                }
                vec![word]
            }
        },
        Value::List(items) if items.is_empty() => {
            notes.adjust(span.line, format!("`{name}` is left out, because its list is empty"));
            return None;
        }
        Value::List(items) => items.iter().map(Node::to_word).collect(),
        Value::Map(_) => vec![entry.node.to_word()],
    };
    if name.is_empty()
        || name.contains([' ', '=', '\0'])
        || values.iter().any(|value| value.contains('\0'))
    {
        let (message, fix) = ("this cannot be passed as a flag", "write `flag-name: value`");
        notes.findings.push(Finding::error(Code::BadValue, message, fix).at(span));
    }
    if let [text] = &values[..] {
        notes.findings.extend(broken_json(&name, text, span));
    }
    Some(Flag { name, values, span })
}

/// The flag that says `name` is off, if it takes one to say so.
fn switched_off(name: &str, switch: Switch, span: Span, notes: Notes) -> Option<String> {
    let negated = name.starts_with("no-");
    if switch == Switch::Negatable && !negated {
        notes.adjust(span.line, format!("`{name}: false` is passed as `--no-{name}`"));
        return Some(format!("no-{name}"));
    }
    notes.adjust(span.line, format!("`{name}: false` is passed by leaving the flag out"));
    if switch == Switch::Unknown && !negated {
        let message = format!(
            "stoker does not know whether `--no-{name}` exists, so the engine's default stands"
        );
        let fix =
            format!("if it is on by default, write `no-{name}: true`; if not, remove the line");
        notes.findings.push(Finding::warning(Code::UnknownSwitch, message, fix).at(span));
    }
    None
}

/// The error for a value that is meant as a JSON object and is not one.
pub fn broken_json(name: &str, text: &str, span: Span) -> Option<Finding> {
    const JSON_ENDINGS: [&str; 7] =
        ["config", "kwargs", "overrides", "args", "prompt", "params", "connector"];
    let is_meant =
        text.trim_start().starts_with('{') && JSON_ENDINGS.iter().any(|end| name.ends_with(end));
    // Python reads these words, which are not JSON.
    let text = text.replace("NaN", "0e0").replace("Infinity", "0");
    let error = is_meant.then(|| serde_json::from_str::<serde::de::IgnoredAny>(&text).err())??;
    let fix = "use double quotes, `true`, `false` and `null`; or write it as a YAML mapping";
    Some(
        Finding::error(Code::BadJson, format!("`{name}` is not valid JSON: {error}"), fix).at(span),
    )
}

/// A command line being built: stoker's own flags, then the recipe's, and none twice.
pub struct Line<'a> {
    words: Vec<String>,
    flags: Flags,
    notes: Notes<'a>,
}

impl<'a> Line<'a> {
    /// Starts with `prefix` and `program`.
    pub fn new(prefix: Vec<String>, program: &[&str], flags: &Flags, notes: Notes<'a>) -> Self {
        Self { words: [prefix, super::words(program)].concat(), flags: flags.clone(), notes }
    }

    /// Adds words as they are.
    pub fn push(&mut self, words: impl IntoIterator<Item = impl Into<String>>) {
        self.words.extend(words.into_iter().map(Into::into));
    }

    /// Gives `--name value` unless the recipe gives its own, and returns the value that stands.
    pub fn default(&mut self, name: &str, value: impl Display) -> String {
        if self.flags.get(name).is_none() {
            self.push([format!("--{name}"), value.to_string()]);
        }
        self.flags.value(name).map_or_else(|| value.to_string(), str::to_owned)
    }

    /// Gives the JSON object `own`, with the recipe's object for `name` laid over it.
    pub fn underlay(&mut self, name: &str, own: &str) {
        fn lay(under: &mut Json, over: Json) {
            match (under, over) {
                (Json::Object(under), Json::Object(over)) => over
                    .into_iter()
                    .for_each(|(key, value)| lay(under.entry(key).or_insert(Json::Null), value)),
                (under, over) => *under = over,
            }
        }
        let parsed = |text: &str| serde_json::from_str::<Json>(text).ok();
        let changes = self.flags.take(name).and_then(|flag| parsed(flag.values.first()?));
        let merged = changes.zip(parsed(own)).map(|(changes, mut json)| {
            lay(&mut json, changes);
            json.to_string()
        });
        self.push([format!("--{name}"), merged.unwrap_or_else(|| own.to_owned())]);
    }

    /// [`Self::default`] for a port, which is reserved only if it is needed.
    pub fn default_port(&mut self, name: &str, port: impl FnOnce() -> u16) -> u16 {
        let own = self.flags.value(name).map(|own| own.parse().unwrap_or(0));
        let port = own.unwrap_or_else(port);
        self.default(name, port);
        port
    }

    /// Gives `--name value` whatever the recipe says, since the placement decides it.
    pub fn fixed(&mut self, name: &str, value: impl Display) {
        let value = value.to_string();
        if self.flags.value(name) != Some(&value) {
            self.reserve(name, "is replaced by the value that the placement gives");
        }
        self.flags.take(name);
        self.push([format!("--{name}"), value]);
    }

    /// Gives the switch `--name`, once.
    pub fn switch(&mut self, name: &str) {
        self.reserve(
            &format!("no-{name}"),
            "is left out, because the placement needs the opposite",
        );
        self.flags.take(name);
        self.push([format!("--{name}")]);
    }

    /// Leaves out those of `names` that the recipe gives and stoker has not.
    pub fn leave_out(&mut self, names: &[&str]) {
        names
            .iter()
            .for_each(|name| self.reserve(name, "is left out, because the placement decides it"));
    }

    fn reserve(&mut self, name: &str, what_happens: &str) {
        if let Some(flag) = self.flags.take(name) {
            self.notes.adjust(flag.span.line, format!("`{}` {what_happens}", flag.shown()));
        }
    }

    /// The whole command line.
    pub fn finish(mut self) -> Vec<String> {
        for Flag { name, values, .. } in self.flags.by_identity.into_values() {
            let flag = format!("--{name}");
            // argparse would take such a value for another flag.
            let looks_like_flag =
                |value: &str| value.starts_with('-') && value.parse::<f64>().is_err();
            match &values[..] {
                [value] if looks_like_flag(value) => self.words.push(format!("{flag}={value}")),
                [_, _, ..] if self.flags.dialect.repeats_lists => {
                    self.words.extend(values.into_iter().flat_map(|value| [flag.clone(), value]));
                }
                _ => self.words.extend([flag].into_iter().chain(values)),
            }
        }
        self.words
    }
}
