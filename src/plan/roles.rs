//! Finds each role's engine and the frontend that they share, and has the engines read their flags.

use crate::engine::{Colocation, ENGINES, Engine, Front, Kind, Notes, Via};
use crate::finding::{Code, Finding, Findings, choose_from};
use crate::recipe::{Fields, Recipe, Role, RoleKind, RoleSize, Spanned, unsupported};
use crate::yaml::same_key;

/// In srt-slurm, and not in stoker.
const OTHER_ENGINES: [&str; 3] = ["tilert", "tokenspeed", "llamacpp"];
const OTHER_FRONTENDS: [&str; 4] = ["smg", "llm-d", "tilert-router", "infera"];

/// The frontend of a job that has only services.
const NO_FRONTEND: &str = "none";

/// A role, ready to be placed.
pub(super) struct Configured<'a> {
    pub role: &'a Role,
    pub size: RoleSize,
    pub engine: Box<dyn Engine>,
}

pub(super) struct Roles<'a> {
    pub all: Vec<Configured<'a>>,
    /// Absent in a job without workers.
    pub front: Option<Front>,
    pub via: Via,
}

impl<'a> Roles<'a> {
    /// Reads every role, even after a mistake in one.
    pub fn configure(recipe: &'a Recipe, notes: Notes) -> Option<Self> {
        let sound = check_mix(recipe, notes.findings);
        let kinds: Vec<_> =
            recipe.roles.iter().map(|role| engine_kind(&role.engine, notes.findings)).collect();
        let fronts: Vec<_> =
            kinds.iter().flatten().map(|kind| front(kind, recipe, notes.findings)).collect();
        let front = fronts.first().copied().flatten();
        let via = match front {
            Some(Front::Dynamo) | None => Via::Dynamo,
            Some(Front::Direct) => Via::Direct,
            Some(Front::Router(_)) => Via::Router,
        };
        let configure = |(role, kind): (&'a Role, &Option<&Kind>)| {
            let notes = notes.about(role.kind.name());
            let engine = ((*kind)?.configure)(
                role,
                &Fields::new(&role.engine_options, role.engine.span, notes.findings),
                via,
                notes,
            );
            if !role.extra_args.value.is_empty() && !engine.takes_extra_args() {
                notes.adjust(
                    role.extra_args.span.line,
                    "`extra_args` is left out: only trtllm-serve takes it",
                );
            }
            Some(Configured { role, size: role.size?, engine })
        };
        let all: Vec<_> = recipe.roles.iter().zip(&kinds).map(configure).collect();
        let all = all.into_iter().collect::<Option<Vec<_>>>()?;
        let roles = Self { all, front, via };
        (sound && fronts.iter().all(Option::is_some) && roles.suit_frontend(recipe, notes.findings))
            .then_some(roles)
    }

    fn suit_frontend(&self, recipe: &Recipe, findings: &Findings) -> bool {
        let is_single = matches!(&self.all[..], [only] if only.role.kind == RoleKind::Agg && only.size.workers == 1);
        let Spanned { value: name, span } = &recipe.frontend.kind;
        if self.via == Via::Direct && !is_single {
            let message =
                format!("with `frontend.type: {name}` one aggregated worker serves clients itself");
            let fix = "keep one `agg` worker, or use `dynamo` or the engine's router";
            findings.push(Finding::error(Code::Topology, message, fix).at(*span));
        }
        self.via != Via::Direct || is_single
    }

    /// srtctl looks in the order prefill, agg, decode, and agg never stands beside the others.
    pub fn served_name(&self) -> Option<String> {
        self.all.iter().find_map(|role| role.engine.served_name())
    }

    pub fn colocation(&self) -> Colocation {
        match &self.all[..] {
            [prefill, _decode] => prefill.engine.colocation(),
            _ => Colocation::Never,
        }
    }
}

fn check_mix(recipe: &Recipe, findings: &Findings) -> bool {
    use RoleKind::*;
    let kinds: Vec<_> = recipe.roles.iter().map(|role| role.kind).collect();
    let only_services = recipe.frontend.kind.value == NO_FRONTEND;
    let (message, fix) = match kinds[..] {
        [] if only_services && !recipe.services.is_empty() => return true,
        [] => ("the recipe has no workers", "add `roles`, with `agg`, or `prefill` and `decode`"),
        [.., _, Agg] => (
            "the recipe has both aggregated and disaggregated workers",
            "keep `agg`, or the others",
        ),
        _ => return true,
    };
    let span = recipe.roles.last().map(|role| role.span).unwrap_or_default();
    findings.push(Finding::error(Code::Topology, message, fix).at(span));
    false
}

fn engine_kind(
    Spanned { value: name, span }: &Spanned<String>,
    findings: &Findings,
) -> Option<&'static Kind> {
    let found = ENGINES.into_iter().find(|kind| kind.name == name);
    if OTHER_ENGINES.contains(&name.as_str()) {
        findings.push(unsupported(&format!("the engine `{name}`"), *span));
    } else if found.is_none() && span.line > 0 {
        let fix = choose_from(&name.to_lowercase(), &ENGINES.map(|kind| kind.name));
        let fix = format!("{fix}\nfor any other engine, use `stoker exec`");
        findings.push(
            Finding::error(Code::BadValue, format!("stoker knows no engine `{name}`"), fix)
                .at(*span),
        );
    }
    found
}

fn front(kind: &Kind, recipe: &Recipe, findings: &Findings) -> Option<Front> {
    let Spanned { value: name, span } = &recipe.frontend.kind;
    let is_aggregated = recipe.roles.iter().all(|role| role.kind == RoleKind::Agg);
    match kind.frontends.iter().find(|(known, _)| same_key(known, name)) {
        Some((_, Front::Router(router))) if router.disaggregated_only && is_aggregated => {
            return Some(Front::Direct);
        }
        Some((_, front)) => return Some(*front),
        None if OTHER_FRONTENDS.contains(&name.as_str()) => {
            findings.push(unsupported(&format!("the frontend `{name}`"), *span));
        }
        None => {
            let names: Vec<_> = kind.frontends.iter().map(|(name, _)| *name).collect();
            let message = format!("{} workers cannot run behind the frontend `{name}`", kind.name);
            let fix = format!("set `frontend.type` to one of: {}", names.join(", "));
            findings.push(Finding::error(Code::BadValue, message, fix).at(*span));
        }
    }
    None
}
