//! Findings, verdicts and plans as text for people.

use std::fmt::Write;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anstream::{AutoStream, ColorChoice};

use crate::finding::Finding;
use crate::launch::{Launch, ShownPlan};
use crate::secret;
use crate::shell::{comment, quote};
use crate::status::Verdict;

/// More than this, and the first ones are the cause.
const MAX_SHOWN: usize = 50;

/// Findings for stderr, each with its lines underlined.
pub fn findings(findings: &[Finding]) -> String {
    let is_plain = AutoStream::choice(&std::io::stderr()) == ColorChoice::Never;
    let renderer = if is_plain { Renderer::plain() } else { Renderer::styled() };
    let (errors, warnings): (Vec<_>, Vec<_>) =
        findings.iter().partition(|finding| finding.is_error());
    let shown_warnings = &warnings[..warnings.len().min(MAX_SHOWN)];
    let shown = [shown_warnings, &errors[..errors.len().min(MAX_SHOWN)]].concat();
    let (mut text, mut masked) = (String::new(), (None, String::new()));
    for finding in &shown {
        let level = if finding.is_error() { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(&finding.message).id(finding.code.name());
        let snippet = finding.source.as_ref().map(|source| {
            if masked.0 != Some(&source.path) {
                masked = (Some(&source.path), secret::mask_in_place(&source.text));
            }
            let mark =
                |(position, (span, label)): (usize, &(crate::finding::Span, &'static str))| {
                    let kind = if position == 0 {
                        AnnotationKind::Primary
                    } else {
                        AnnotationKind::Context
                    };
                    let (start, end) = (
                        masked.1.floor_char_boundary(span.range().start),
                        masked.1.floor_char_boundary(span.range().end),
                    );
                    kind.span(start..end.max(start))
                        .label(Some(*label).filter(|label| !label.is_empty()))
                };
            let marks: Vec<_> = finding.marks.iter().enumerate().map(mark).collect();
            Snippet::source(masked.1.clone()).path(&source.path).annotations(marks)
        });
        let group =
            title.elements(snippet).element(Level::HELP.with_name("fix").message(&finding.fix));
        let _ = writeln!(text, "{}\n", renderer.render(&[group]));
    }
    if shown.len() < findings.len() {
        let _ = writeln!(text, "and {} more\n", findings.len() - shown.len());
    }
    text
}

/// A failed run's last words.
pub fn verdict(verdict: &Verdict) -> String {
    let (Some(cause), Some(blame)) = (&verdict.cause, verdict.blame) else { return String::new() };
    let place = verdict
        .file
        .as_ref()
        .map(|file| verdict.line.map_or(file.clone(), |line| format!("{file}:{line}")));
    let rows = [
        ("blame", Some(format!("{blame} (exit {})", blame.exit_code()))),
        ("node", verdict.node.clone()),
        ("at", place),
        (
            "says",
            verdict.evidence.clone().filter(|evidence| Some(evidence) != verdict.message.as_ref()),
        ),
        ("fix", verdict.fix.clone()),
    ];
    let mut text = format!("failed[{cause}]: {}\n", verdict.message.as_deref().unwrap_or(""));
    for (name, value) in rows.into_iter().filter_map(|(name, value)| Some((name, value?))) {
        let _ = writeln!(text, "  {name:<5}  {}", value.replace('\n', "\n       "));
    }
    text
}

/// A plan in which everything that is not a command is a comment, so that any part can be pasted.
pub fn plan(plan: &ShownPlan) -> String {
    let plural = |count: usize, one: &str, many: &str| {
        format!("{count} {}", if count == 1 { one } else { many })
    };
    let (processes, nodes) = (
        plural(plan.processes.len(), "process", "processes"),
        plural(plan.nodes.len(), "node", "nodes"),
    );
    let serving = plan.endpoint.as_ref().map_or(String::new(), |url| format!(", serving at {url}"));
    let mut text = comment(&format!("{}: {processes} on {nodes}{serving}", plan.name));
    for launch in plan.setup.iter().chain(&plan.processes) {
        text += &format!("\n{}{}\n", comment(&heading(launch)), command(launch));
    }
    for (path, content) in &plan.files {
        text += &format!(
            "\n{}",
            comment(&format!("file {path}:\n  {}", content.trim_end().replace('\n', "\n  ")))
        );
    }
    let adjustments: String =
        plan.adjustments.iter().map(|adjustment| format!("\n- {adjustment}")).collect();
    if !adjustments.is_empty() {
        text += &format!("\n{}", comment(&format!("Adjustments:{adjustments}")));
    }
    text
}

fn heading(launch: &Launch) -> String {
    let gpus = match launch.gpus[..] {
        [] => String::new(),
        [only] => format!(", GPU {only}"),
        [first, .., last] => format!(", GPUs {first}-{last}"),
    };
    let tasks = launch.mpi_tasks.map_or(String::new(), |tasks| format!(", as {tasks} MPI tasks"));
    let unless = if launch.unless.is_empty() { "" } else { ", unless that version is installed" };
    format!("{} on {}{gpus}{tasks}{unless}", launch.name(), launch.nodes.join(", "))
}

/// One line for each variable and each flag.
fn command(launch: &Launch) -> String {
    let is_shell_name = |name: &String| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let mut lines = Vec::new();
    if !launch.unset.is_empty() || !launch.env.keys().all(is_shell_name) {
        lines.push(
            launch.unset.iter().fold("env".to_owned(), |line, name| format!("{line} -u {name}")),
        );
    }
    lines
        .extend(launch.env.iter().map(|(name, value)| format!("{}={}", quote(name), quote(value))));
    for (position, word) in launch.argv.iter().enumerate() {
        match lines.last_mut() {
            Some(line) if position > 0 && !word.starts_with("--") => {
                *line += &format!(" {}", quote(word))
            }
            _ => lines.push(format!("{}{}", if position > 0 { "  " } else { "" }, quote(word))),
        }
    }
    lines.join(" \\\n")
}
