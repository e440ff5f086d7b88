//! Route templates such as `GET /v1/verify/{id}`, in a tree of path segments.

use std::collections::BTreeMap;

use ahash::AHashMap;

use super::route;
use crate::rules::Cause;
use crate::rules::error::excerpt;

/// Bounds the depth of a search.
const MOST_SEGMENTS: usize = 64;

/// The templates that go on from one path prefix.
#[derive(Debug, Default, PartialEq)]
pub struct Templates {
    literals: AHashMap<Box<[u8]>, Templates>,
    parameter: Option<Box<Templates>>,
    /// The canonical text of those that end here, by method. The empty method stands for any.
    ends: BTreeMap<Box<[u8]>, String>,
}

impl Templates {
    pub fn insert(&mut self, written: &str) -> Result<(), Cause> {
        let bad = |reason| Err(Cause::BadRoute { route: excerpt(written), reason });
        if written.contains('*') {
            return bad("a template has no wildcards; `{name}` stands for one segment");
        }
        let template = canonical(written)?;
        let (method, path) = route::split(template.as_bytes());
        if segments(path).count() > MOST_SEGMENTS {
            return bad("it has more than 64 segments");
        }
        let mut place = self;
        for segment in segments(path) {
            place = match parameter_name(segment) {
                Some(_) => place.parameter.get_or_insert_default(),
                None if segment.contains(&b'{') || segment.contains(&b'}') || segment == b":" => {
                    return bad("a parameter is a whole segment, written `{name}` or `:name`");
                }
                None => place.literals.entry(segment.into()).or_default(),
            };
        }
        match place.ends.insert(method.into(), template.clone()) {
            Some(_) => bad("it is a duplicate: an earlier template fits the same routes"),
            None => Ok(()),
        }
    }

    /// The most specific template for a normal path: from the left, a literal segment beats a parameter.
    pub fn fit(&self, method: &[u8], path: &[u8]) -> Option<&[u8]> {
        if !path.starts_with(b"/") {
            return None;
        }
        let as_get = method == b"HEAD" && self.search(segments(path), &[method]).is_none();
        self.search(segments(path), &[if as_get { b"GET" } else { method }, b""]).map(str::as_bytes)
    }

    fn search<'p>(&self, mut segments: impl Iterator<Item = &'p [u8]> + Clone, methods: &[&[u8]]) -> Option<&str> {
        let Some(segment) = segments.next() else {
            // Byte by byte, because `memcmp` takes 150 ns over an empty box on some processors.
            let end = |method: &&[u8]| self.ends.iter().find(|(known, _)| known.iter().eq(*method));
            return methods.iter().find_map(end).map(|(_, template)| template.as_str());
        };
        let by_literal = self.literals.get(segment).and_then(|next| next.search(segments.clone(), methods));
        by_literal.or_else(|| self.parameter.as_ref()?.search(segments, methods))
    }

    /// A rule's value, spelled as the calls that it is meant for are after normalising.
    pub fn rule_value(&self, written: &str) -> Result<String, Cause> {
        let value = canonical(written)?;
        Ok(self.with_same_shape(&value).map_or(value, str::to_owned))
    }

    /// The template that differs from a canonical value at most in the names of its parameters.
    pub fn with_same_shape(&self, value: &str) -> Option<&str> {
        let (method, path) = route::split(value.as_bytes());
        let place = segments(path).try_fold(self, |place, segment| match parameter_name(segment) {
            Some(_) => place.parameter.as_deref(),
            None => place.literals.get(segment),
        });
        place?.ends.get(method).map(String::as_str)
    }
}

/// Normalises a template or a rule's value, and writes its parameters as `{name}`.
fn canonical(written: &str) -> Result<String, Cause> {
    let bad = |reason| Err(Cause::BadRoute { route: excerpt(written), reason });
    if written.contains(['?', '#']) {
        return bad("routes are matched without their query and fragment");
    }
    let (method, path) = route::split(written.trim_ascii().as_bytes());
    let normal = match path.trim_ascii_start().starts_with(b"/") {
        true => route::respell(written.as_bytes()),
        // Calls are matched with their method in upper case, so `options *` must be too.
        false if written.contains('*') => {
            let upper_case_method = method.iter().map(u8::to_ascii_uppercase);
            upper_case_method.chain(written.trim_ascii().bytes().skip(method.len())).collect()
        }
        false => return bad("expected `/path` or `METHOD /path`"),
    };
    let parts = normal.split(|byte| *byte == b'/').map(|part| match parameter_name(part) {
        Some(name) => format!("{{{}}}", String::from_utf8_lossy(name)),
        None => String::from_utf8_lossy(part).into_owned(),
    });
    Ok(parts.collect::<Vec<_>>().join("/"))
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty())
}

fn parameter_name(segment: &[u8]) -> Option<&[u8]> {
    let ([b':', name @ ..] | [b'{', name @ .., b'}']) = segment else { return None };
    let is_word = name.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    (is_word && !name.is_empty()).then_some(name)
}
