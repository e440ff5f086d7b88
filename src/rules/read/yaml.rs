//! YAML as a compact tree that keeps each value's text and position.
//!
//! An alias is a copy of a handle, so nothing is expanded here. What it would expand to is counted against a budget.

use std::sync::Arc;

use ahash::AHashMap;
use granit_parser::{Event, Marker, Parser, ScalarStyle};

use crate::rules::error::excerpt;
use crate::rules::{Cause, Location, RuleError};

const MIB: usize = 1 << 20;
pub const LARGEST_FILE: usize = 64 * MIB;
/// Lists and maps inside one another, through aliases too. It bounds every recursion over the tree.
const DEEPEST: usize = 160;
/// How much weight aliases may add to a file. Weights are rough sizes in bytes once loaded.
const ALIAS_BUDGET: usize = 128 * MIB;
const SCALAR_WEIGHT: usize = 16;
const COLLECTION_WEIGHT: usize = 192;

pub fn check_size(bytes: usize) -> Result<(), Cause> {
    if bytes > LARGEST_FILE { Err(Cause::TooLarge(LARGEST_FILE / MIB)) } else { Ok(()) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    /// An unquoted scalar, which may spell a number or a boolean.
    Plain,
    Quoted,
    List,
    Map,
}

/// A scalar is a range of the tree's text. A collection is a range of its items, a map's keys and values in turn.
#[derive(Clone, Copy)]
struct Item {
    kind: Kind,
    start: u32,
    end: u32,
    line: u32,
    column: u32,
}

/// What a value amounts to with its aliases expanded.
#[derive(Clone, Copy)]
struct Extent {
    weight: usize,
    depth: usize,
}

/// A collection whose end has not been read yet.
struct Open {
    item: Item,
    anchor: usize,
    first_pending: usize,
    extent: Extent,
}

pub struct Tree {
    file: Arc<str>,
    text: String,
    items: Vec<Item>,
    documents: Vec<Item>,
}

impl Tree {
    pub fn parse(file: &str, source: &str) -> Result<Self, RuleError> {
        let file: Arc<str> = file.into();
        check_size(source.len()).map_err(|cause| cause.at(&Location { file: file.clone(), line: 0, column: 0 }))?;
        let fail = |cause: Cause, mark: &Marker| {
            cause.at(&Location { file: file.clone(), line: mark.line() as u32, column: mark.col() as u32 + 1 })
        };
        let mut builder = Builder::default();
        for event in Parser::new_from_str(source.strip_prefix('\u{FEFF}').unwrap_or(source)) {
            let (event, span) = event.map_err(|error| {
                let hint = no_break_space_hint(source, error.marker().line()).unwrap_or_default();
                fail(Cause::Syntax(excerpt(error.info()) + &hint), error.marker())
            })?;
            builder.accept(event, &span.start).map_err(|cause| fail(cause, &span.start))?;
        }
        Ok(Self { file, text: builder.text, items: builder.items, documents: builder.pending })
    }

    pub fn documents(&self) -> impl Iterator<Item = Yaml<'_>> {
        self.documents.iter().map(|item| Yaml { tree: self, item })
    }
}

/// Text pasted from a web page can hold these. They look like spaces, and the parser stumbles on that line or the next
/// that is not a comment.
fn no_break_space_hint(source: &str, error_line: usize) -> Option<String> {
    let has_content = |(_, text): &(usize, &str)| text.trim_ascii_start().chars().next().is_some_and(|it| it != '#');
    let lines = (1..).zip(source.lines()).take(error_line).filter(has_content);
    let last_two = lines.fold([None, None], |[_, last], line| [last, Some(line)]);
    let (line, _) = last_two.into_iter().flatten().find(|(_, text)| text.contains('\u{A0}'))?;
    Some(format!("; line {line} has a no-break space (U+00A0), which YAML does not read as a space"))
}

#[derive(Default)]
struct Builder {
    text: String,
    items: Vec<Item>,
    /// Finished documents, then the children so far of each open collection.
    pending: Vec<Item>,
    open: Vec<Open>,
    anchors: AHashMap<usize, (Item, Extent)>,
    aliased_weight: usize,
}

impl Builder {
    fn accept(&mut self, event: Event<'_>, mark: &Marker) -> Result<(), Cause> {
        let item = |kind| Item { kind, start: 0, end: 0, line: mark.line() as u32, column: mark.col() as u32 + 1 };
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let tagged = |name| tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag(name));
                let kind = if !matches!(style, ScalarStyle::Plain { .. }) || tagged("str") {
                    Kind::Quoted
                } else if matches!(&*value, "" | "~" | "null" | "Null" | "NULL") {
                    Kind::Null
                } else {
                    Kind::Plain
                };
                let start = self.text.len() as u32;
                self.text.push_str(if kind == Kind::Null { "" } else { &value });
                let extent = Extent { weight: SCALAR_WEIGHT + value.len(), depth: 0 };
                self.finish(Item { start, end: self.text.len() as u32, ..item(kind) }, anchor_id, extent);
            }
            Event::SequenceStart { anchor_id, .. } => self.start(item(Kind::List), anchor_id)?,
            Event::MappingStart { anchor_id, .. } => self.start(item(Kind::Map), anchor_id)?,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some(Open { item, anchor, first_pending, extent }) = self.open.pop() {
                    let start = self.items.len() as u32;
                    self.items.extend(self.pending.drain(first_pending..));
                    self.finish(Item { start, end: self.items.len() as u32, ..item }, anchor, extent);
                }
            }
            Event::Alias { anchor_id, .. } => {
                let (item, extent) = *self.anchors.get(&anchor_id).ok_or(Cause::AliasLoop)?;
                self.check_depth(extent)?;
                self.aliased_weight += extent.weight;
                if self.aliased_weight > ALIAS_BUDGET {
                    return Err(Cause::TooManyAliases(ALIAS_BUDGET / MIB));
                }
                self.finish(item, 0, extent);
            }
            _ => {}
        }
        Ok(())
    }

    fn check_depth(&self, extent: Extent) -> Result<(), Cause> {
        if self.open.len() + extent.depth > DEEPEST { Err(Cause::TooDeep(DEEPEST)) } else { Ok(()) }
    }

    fn start(&mut self, item: Item, anchor: usize) -> Result<(), Cause> {
        let extent = Extent { weight: COLLECTION_WEIGHT, depth: 1 };
        self.check_depth(extent)?;
        self.open.push(Open { item, anchor, first_pending: self.pending.len(), extent });
        Ok(())
    }

    /// `anchor` is 0 for a value that has none.
    fn finish(&mut self, item: Item, anchor: usize, extent: Extent) {
        if anchor != 0 {
            self.anchors.insert(anchor, (item, extent));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.extent.weight += extent.weight;
            parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
        }
        self.pending.push(item);
    }
}

/// One value in a [`Tree`].
#[derive(Clone, Copy)]
pub struct Yaml<'a> {
    tree: &'a Tree,
    item: &'a Item,
}

impl<'a> Yaml<'a> {
    pub fn kind(self) -> Kind {
        self.item.kind
    }

    pub fn location(self) -> Location {
        Location { file: self.tree.file.clone(), line: self.item.line, column: self.item.column }
    }

    /// A scalar as written, empty for null. `None` for a collection.
    pub fn text(self) -> Option<&'a str> {
        let is_scalar = !matches!(self.kind(), Kind::List | Kind::Map);
        is_scalar.then(|| &self.tree.text[self.item.start as usize..self.item.end as usize])
    }

    /// A list's items, or a map's keys and values in turn.
    pub fn children(self) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator {
        let is_collection = matches!(self.kind(), Kind::List | Kind::Map);
        let range = if is_collection { self.item.start as usize..self.item.end as usize } else { 0..0 };
        self.tree.items[range].iter().map(move |item| Self { tree: self.tree, item })
    }
}
