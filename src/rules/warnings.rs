//! Rules that load, but cannot do what they seem to say. Every check takes time linear in the number of rules.

use std::{fmt, ptr};

use ahash::AHashSet;

use super::error::excerpt;
use super::from_request::DescriptorTemplate;
use super::matching::{KeyType, Level, route, wildcard};
use super::spelling::nearest;
use super::{Domain, Limit, Location, Node, RESERVED_KEYS, Refusal, RuleSet};
use crate::limit::Algorithm;

/// How many rules of a general branch are looked for in each specific one.
const RULES_COMPARED: usize = 64;

/// A suggestion is a pass over every name, so only the first few warnings of a domain get one.
const MOST_SUGGESTIONS: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub struct Warning {
    pub location: Location,
    pub doubt: Doubt,
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.location, self.doubt)
    }
}

/// Text taken from the rules is already shortened and safe to print.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Doubt {
    #[error("`{rule}` never matches: the wildcard `{wildcard}` at {at} is tried first and takes all of its values")]
    HiddenByWildcard { rule: String, wildcard: String, at: Location },
    #[error(
        "`{rule}` hides the more general `{general}`: matching never goes back, so `{descriptor}` gets no limit \
         instead of the one at {at}; repeat that rule here"
    )]
    HidesGeneralRule { rule: String, general: String, descriptor: String, at: Location },
    #[error("`{rule}` never matches: that route is first turned into the template `{template}`")]
    HiddenByTemplate { rule: String, template: String },
    #[error("`{rule}` misses the routes that are first turned into the template `{template}`")]
    PatternMissesTemplate { rule: String, template: String },
    #[error("`{rule}` never matches: add it to the key's `templates`, or its parameters are read as plain text")]
    MissingTemplate { rule: String },
    #[error("`{0}` never matches: a descriptor with only this key carries a value for the call")]
    ReservedKey(String),
    #[error("`replaces` names `{name}`, but no limit in this domain has that name{}", suggest(meant))]
    ReplacesNothing { name: String, meant: Option<String> },
    #[error("`{0}` is exempt, so its limits never apply")]
    ExemptWithLimits(String),
    #[error("`{flag}` does nothing on `{rule}`, which has no limit: nested rules do not inherit it")]
    FlagWithoutLimit { flag: &'static str, rule: String },
    #[error("every call that states no cost is refused: `cost` is {cost} and the limit holds {most}")]
    CostNeverFits { cost: u64, most: u64 },
    #[error("`keys` gives `{key}` a type, but no rule has that key{}", suggest(meant))]
    UnusedKey { key: String, meant: Option<String> },
    #[error("`from_request` builds a descriptor with the keys `{0}`, which lead to no limit")]
    UnusedDescriptor(String),
    #[error(
        "the refusal's `body` is sent as JSON but is not valid JSON; put ${{rule}} and ${{request_id}} between \
         double quotes, or set another `content_type`"
    )]
    BrokenJson,
}

fn suggest(meant: &Option<String>) -> String {
    meant.as_ref().map(|meant| format!("; did you mean `{meant}`?")).unwrap_or_default()
}

impl RuleSet {
    /// In order of file and line.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for domain in self.domains() {
            let limits = domain.nodes().flat_map(|node| &node.limits);
            let names = limits.filter_map(|limit| limit.name.as_deref()).collect();
            let mut review = Review { domain, names, suggestions: 0, warnings: &mut warnings };
            review.settings();
            review.level(&domain.root, &mut Vec::new());
        }
        warnings.sort_by(|one, other| one.location.cmp(&other.location));
        // A rule that aliases repeat has one place in the file.
        warnings.dedup();
        warnings
    }
}

struct Review<'a> {
    domain: &'a Domain,
    names: AHashSet<&'a str>,
    suggestions: usize,
    warnings: &'a mut Vec<Warning>,
}

impl<'a> Review<'a> {
    fn warn(&mut self, location: &Location, doubt: Doubt) {
        self.warnings.push(Warning { location: location.clone(), doubt });
    }

    fn may_suggest(&mut self) -> bool {
        self.suggestions += 1;
        self.suggestions <= MOST_SUGGESTIONS
    }

    fn settings(&mut self) {
        let domain = self.domain;
        self.refusal(domain.refusal.as_ref(), &domain.location);
        let used: AHashSet<&str> = domain.nodes().map(|node| node.key.as_str()).collect();
        if !used.iter().any(|key| key.contains('*')) {
            let typed = domain.keys.iter().filter(|(_, rules)| rules.key_type != KeyType::Text);
            let mut typed: Vec<_> = typed.map(|(key, _)| String::from_utf8_lossy(key)).collect();
            typed.sort();
            for key in typed.iter().filter(|key| !used.contains(&***key)) {
                let meant = self.may_suggest().then(|| nearest(key, used.iter().copied())).flatten().map(excerpt);
                self.warn(&domain.location, Doubt::UnusedKey { key: excerpt(&**key), meant });
            }
        }
        let templates = domain.from_request.iter().flat_map(|from_request| &from_request.descriptors);
        for template in templates.take(RULES_COMPARED).filter(|template| !is_used(domain, template)) {
            let keys = template.keys().collect::<Vec<_>>().join(&b',');
            self.warn(&domain.location, Doubt::UnusedDescriptor(excerpt(keys)));
        }
    }

    /// `above` holds the rules that lead to this level.
    fn level(&mut self, level: &'a Level, above: &mut Vec<&'a Node>) {
        for node in &level.nodes {
            let doubt = self.never_matches(level, node).or_else(|| self.hides_general_rule(level, node, above));
            above.push(node);
            for doubt in doubt.into_iter().chain(self.idle_setting(node, above)) {
                self.warn(&node.location, doubt);
            }
            node.limits.iter().for_each(|limit| self.limit(limit));
            if let Some(children) = &node.children {
                self.level(children, above);
            }
            above.pop();
        }
    }

    fn key_type(&self, node: &Node) -> &'a KeyType {
        self.domain.key_type(node.key.as_bytes())
    }

    fn never_matches(&self, level: &Level, node: &Node) -> Option<Doubt> {
        if ptr::eq(level, &self.domain.root) && node.decides() && RESERVED_KEYS.contains(&node.key.as_str()) {
            return Some(Doubt::ReservedKey(name(node)));
        }
        if let Some(template) = self.template_over_pattern(node) {
            return Some(Doubt::PatternMissesTemplate { rule: name(node), template });
        }
        if is_pattern(node) || node.value.is_empty() {
            let first = level.covering_wildcard(node).filter(|first| !ptr::eq(*first, node))?;
            // Every wildcard is tried before a key-only rule, but among wildcards only the earlier hides the later.
            let hides = !is_pattern(node) || ptr::from_ref(first) < ptr::from_ref(node);
            let at = first.location.clone();
            return hides.then(|| Doubt::HiddenByWildcard { rule: name(node), wildcard: name(first), at });
        }
        let key_type @ KeyType::Route(templates) = self.key_type(node) else { return None };
        let counted = key_type.read(node.value.as_bytes()).value;
        if *counted != *node.value.as_bytes() {
            return Some(Doubt::HiddenByTemplate { rule: name(node), template: excerpt(counted) });
        }
        let lacks_template = node.value.contains("/{") && templates.with_same_shape(&node.value).is_none();
        lacks_template.then(|| Doubt::MissingTemplate { rule: name(node) })
    }

    /// The template that a route which fits the pattern is turned into, if the pattern does not match that.
    fn template_over_pattern(&self, node: &Node) -> Option<String> {
        let KeyType::Route(templates) = self.key_type(node) else { return None };
        let sample = node.value.contains('*').then(|| node.value.replace('*', "X"))?;
        let (method, path) = route::split(sample.as_bytes());
        let template = templates.fit(method, path)?;
        (!wildcard::matches(node.value.as_bytes(), template)).then(|| excerpt(template))
    }

    fn hides_general_rule(&self, level: &'a Level, node: &'a Node, above: &[&Node]) -> Option<Doubt> {
        let wildcard = || level.covering_wildcard(node).filter(|_| !is_pattern(node));
        let general =
            (!node.value.is_empty()).then(|| wildcard().or_else(|| level.key_only(node.key.as_bytes())))??;
        let mut below = Vec::new();
        let missed = self.first_gap(node, general, &mut below, &mut { RULES_COMPARED })?;
        let entries: Vec<_> = above.iter().chain([&node]).chain(&below).map(|node| node.to_string()).collect();
        Some(Doubt::HidesGeneralRule {
            rule: name(node),
            general: name(general),
            descriptor: excerpt(entries.join(",")),
            at: missed.location.clone(),
        })
    }

    /// A limited rule at or under `general` that has no counterpart under `specific`. `path` is left leading to it.
    fn first_gap(
        &self,
        specific: &Node,
        general: &'a Node,
        path: &mut Vec<&'a Node>,
        budget: &mut usize,
    ) -> Option<&'a Node> {
        // A rule that counts nothing and leads nowhere is the usual way to let a value through.
        if !counts(specific) && specific.children.is_none() {
            return None;
        }
        if counts(general) && !specific.decides() {
            return Some(general);
        }
        for child in general.children() {
            *budget = budget.checked_sub(1)?;
            path.push(child);
            let missed = match specific.children.as_ref().and_then(|own| own.counterpart(child, self.key_type(child))) {
                Some(own) => self.first_gap(own, child, path, budget),
                None => first_counting(child, path, budget),
            };
            if missed.is_some() {
                return missed;
            }
            path.pop();
        }
        None
    }

    /// `path` ends with `node`.
    fn idle_setting(&self, node: &Node, path: &[&Node]) -> Option<Doubt> {
        if node.limits.is_empty() {
            let flags = [("shadow_mode", node.shadow_mode), ("quota_mode", node.quota_mode)];
            let (flag, _) = flags.into_iter().find(|(_, is_set)| *is_set)?;
            return Some(Doubt::FlagWithoutLimit { flag, rule: name(node) });
        }
        // A respelt route is not exempt, so there the limits do have a use.
        let has_route = || path.iter().any(|node| matches!(self.key_type(node), KeyType::Route(_)));
        (node.exempt && counts(node) && !has_route()).then(|| Doubt::ExemptWithLimits(name(node)))
    }

    fn limit(&mut self, limit: &Limit) {
        self.refusal(limit.refusal.as_ref(), &limit.location);
        for name in &limit.replaces {
            if !self.names.contains(name.as_str()) {
                let meant = self.may_suggest().then(|| nearest(name, self.names.iter().copied())).flatten();
                self.warn(&limit.location, Doubt::ReplacesNothing { name: excerpt(name), meant: meant.map(excerpt) });
            }
        }
        let most = match limit.algorithm {
            None | Some(Algorithm::Balance { .. }) => return,
            Some(Algorithm::TokenBucket { burst: Some(burst), .. }) => burst,
            Some(_) => limit.plans.iter().map(|(_, amount)| *amount).fold(limit.amount, u64::max),
        };
        if most > 0 && limit.cost > most {
            self.warn(&limit.location, Doubt::CostNeverFits { cost: limit.cost, most });
        }
    }

    fn refusal(&mut self, refusal: Option<&Refusal>, location: &Location) {
        if refusal.is_some_and(Refusal::is_broken_json) {
            self.warn(location, Doubt::BrokenJson);
        }
    }
}

fn name(node: &Node) -> String {
    excerpt(node.to_string())
}

fn is_pattern(node: &Node) -> bool {
    node.key.contains('*') || node.value.contains('*')
}

fn counts(node: &Node) -> bool {
    node.limits.iter().any(|limit| limit.algorithm.is_some())
}

/// `node` or the first rule under it that counts. `path` is left leading to it.
fn first_counting<'a>(node: &'a Node, path: &mut Vec<&'a Node>, budget: &mut usize) -> Option<&'a Node> {
    if counts(node) {
        return Some(node);
    }
    for child in node.children() {
        *budget = budget.checked_sub(1)?;
        path.push(child);
        if let Some(found) = first_counting(child, path, budget) {
            return Some(found);
        }
        path.pop();
    }
    None
}

/// Whether some values for the template's keys would reach a limit or an exemption.
fn is_used(domain: &Domain, template: &DescriptorTemplate) -> bool {
    fn reaches(nodes: &[Node], keys: &[&[u8]]) -> bool {
        let [key, rest @ ..] = keys else { return false };
        let mut fitting = nodes.iter().filter(|node| wildcard::matches(node.key.as_bytes(), key));
        fitting.any(|node| if rest.is_empty() { node.decides() } else { reaches(node.children(), rest) })
    }
    let keys: Vec<_> = template.keys().collect();
    RESERVED_KEYS.iter().any(|reserved| keys == [reserved.as_bytes()]) || reaches(&domain.root.nodes, &keys)
}
