//! What a plain scalar means under YAML 1.1 as PyYAML resolves it, which is not what YAML 1.2 says.

use std::sync::Arc;

use serde_json::Value as Json;

/// A scalar as it was typed, and what that means.
#[derive(Clone, Debug)]
pub struct Scalar {
    /// The text, without its quotes.
    pub written: Arc<str>,
    /// Its meaning.
    pub typed: Typed,
}

/// The meaning of a scalar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Typed {
    /// `null`, `~` or nothing.
    Null,
    /// `true`, `yes`, `on` and their opposites, but not `y` or `n`.
    Bool(bool),
    /// Decimal, `0x`, `0b`, octal with a leading zero, or base 60 with colons.
    Int(i128),
    /// Needs a dot, and a sign in any exponent: `1e5` is text.
    Float(f64),
    /// Anything else, and anything quoted.
    Text,
}

impl Scalar {
    /// A scalar that was written without quotes.
    pub fn plain(written: &str) -> Self {
        Self { written: written.into(), typed: resolve(written) }
    }

    /// A scalar that is text whatever it looks like.
    pub fn text(written: &str) -> Self {
        Self { written: written.into(), typed: Typed::Text }
    }

    /// Its meaning had it no quotes, for keys that take only a number or a boolean.
    pub fn unquoted(&self) -> Typed {
        if self.typed == Typed::Text { resolve(self.written.trim()) } else { self.typed }
    }

    /// Its meaning where only a boolean is taken: quoted or not, or as 0 or 1.
    pub fn as_switch(&self) -> Option<bool> {
        match self.unquoted() {
            Typed::Bool(on) => Some(on),
            Typed::Int(number @ (0 | 1)) => Some(number == 1),
            _ => None,
        }
    }

    /// The word for a command line: as typed, unless only YAML reads that spelling.
    pub fn to_word(&self) -> String {
        match self.typed {
            Typed::Bool(on) => on.to_string(),
            Typed::Int(number) => number.to_string(),
            Typed::Float(number) if self.written.parse::<f64>().is_err() => format!("{number:?}"),
            _ => self.written.to_string(),
        }
    }

    /// The same value as JSON. A number that JSON cannot hold becomes text.
    pub fn to_json(&self) -> Json {
        let number = match self.typed {
            Typed::Null => return Json::Null,
            Typed::Bool(on) => return on.into(),
            Typed::Int(number) => serde_json::Number::from_i128(number),
            Typed::Float(number) => serde_json::Number::from_f64(number),
            Typed::Text => None,
        };
        number.map_or_else(|| self.to_word().into(), Json::Number)
    }
}

fn resolve(text: &str) -> Typed {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Typed::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Typed::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
            Typed::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Typed::Float(f64::NAN),
        _ => number(text).unwrap_or(Typed::Text),
    }
}

fn number(text: &str) -> Option<Typed> {
    let body = text.strip_prefix(['+', '-']).unwrap_or(text);
    let sign: i8 = if text.starts_with('-') { -1 } else { 1 };
    if !body.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    if !body.contains('.') {
        return integer(body).map(|magnitude| Typed::Int(magnitude * i128::from(sign)));
    }
    float(body, body.len() < text.len()).map(|magnitude| Typed::Float(magnitude * f64::from(sign)))
}

fn digits(text: &str, radix: u32) -> Option<i128> {
    let valid = text.chars().all(|c| c == '_' || c.is_digit(radix));
    valid.then(|| i128::from_str_radix(&text.replace('_', ""), radix).ok())?
}

fn integer(body: &str) -> Option<i128> {
    match body.as_bytes() {
        [b'0', b'x', ..] => digits(&body[2..], 16),
        [b'0', b'b', ..] => digits(&body[2..], 2),
        [b'0', ..] => digits(body, 8),
        _ => base_60(body),
    }
}

/// A decimal number, with any `:MM` places after it.
fn base_60(body: &str) -> Option<i128> {
    let mut places = body.split(':');
    let first = digits(places.next()?, 10)?;
    places.try_fold(first, |total, place| {
        let well_formed = place.len() <= 2 && !place.contains('_');
        let place = digits(place, 10).filter(|place| well_formed && *place < 60)?;
        total.checked_mul(60)?.checked_add(place)
    })
}

fn float(body: &str, signed: bool) -> Option<f64> {
    if matches!(body, ".inf" | ".Inf" | ".INF") {
        return Some(f64::INFINITY);
    }
    let is_digits = |text: &str| text.bytes().all(|byte| byte == b'_' || byte.is_ascii_digit());
    let (whole, rest) = body.split_once('.')?;
    let (fraction, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    if whole.contains(':') {
        let fraction = is_digits(rest).then(|| format!("0.{}", rest.replace('_', "")))?;
        return Some(base_60(whole)? as f64 + fraction.parse::<f64>().ok()?);
    }
    let valid = is_digits(whole)
        && is_digits(fraction)
        && (!whole.is_empty() || (!signed && fraction.starts_with(|c: char| c.is_ascii_digit())))
        && (exponent.is_empty()
            || (exponent[1..].starts_with(['+', '-']) && !exponent.contains('_')));
    valid.then(|| body.replace('_', "").parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::Typed::*;
    use super::*;

    #[test]
    fn scalars_mean_what_pyyaml_makes_of_them() {
        for (text, meaning) in [
            ("y", Text),
            ("n", Text),
            ("yes", Bool(true)),
            ("Off", Bool(false)),
            ("oFF", Text),
            ("04:00:00", Text),
            ("4:00:00", Int(14400)),
            ("1:60", Text),
            ("1e5", Text),
            ("1.0e5", Text),
            ("1.0e+5", Float(1e5)),
            ("0777", Int(511)),
            ("08", Text),
            ("-0x1F", Int(-31)),
            ("1_000", Int(1000)),
            (".5", Float(0.5)),
            ("-.5", Text),
            ("1.2.3", Text),
            ("1:30.5", Float(90.5)),
        ] {
            assert_eq!(resolve(text), meaning, "{text}");
        }
    }

    #[test]
    fn words_keep_their_spelling_where_python_reads_it() {
        for (text, word) in [("0.90", "0.90"), ("1_000", "1000"), ("0x10", "16"), ("1_0.5", "10.5")]
        {
            assert_eq!(Scalar::plain(text).to_word(), word);
        }
    }
}
