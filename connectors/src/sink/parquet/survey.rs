//! Finds out what a folder already holds: the schemas of its files, and which file readers see first.
//!
//! In every folder that the sink writes to, it keeps this rule: the file whose path sorts first has the
//! columns of all the others. A few footers therefore tell what many files hold.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use chrono::Utc;
use millpond_core::{Error, Escape, Result, SinkContext, Stopwatch, Template};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::statistics::Statistics;

use super::columns::FACTS_KEY;
use super::facts::{self, FactsByPath};
use super::types::{item, item_path, member_path};
use crate::sink::name;
use crate::sink::store::StoreReader;

/// A walk through a folder ends after this long.
const MAX_WALK: Duration = Duration::from_secs(10);
/// This much of a file's end is read first. It holds most footers whole.
const USUAL_FOOTER_BYTES: u64 = 64 << 10;
const MAX_FOOTER_BYTES: usize = 256 << 20;
/// The start of a schema file's name. It sorts before any name that starts with a letter or with two digits.
const SCHEMA_FILE: &str = "0-";

/// A file, as its footer describes it.
pub(super) struct SurveyedFile {
    pub path: String,
    pub schema: SchemaRef,
    pub facts: FactsByPath,
}

impl SurveyedFile {
    /// Whether the file was written with all the columns that its folder then held, as a first file must be.
    pub(super) fn covers_folder(&self) -> bool {
        self.schema.metadata().contains_key(FACTS_KEY)
    }
}

/// Returns the path for a *schema file*: a file with no rows that sorts just before `first`.
pub(super) fn schema_file_path(first: &str, table: Option<&str>) -> String {
    let (folder, name) = first.split_at(first.rfind('/').map_or(0, |slash| slash + 1));
    // The number counts down with the clock, and stays below the last one if the clock steps back.
    let by_clock = 9_999_999_999_999_999 - Utc::now().timestamp_micros();
    let rank = rank(name).map_or(by_clock, |last| by_clock.min(last - 1));
    format!(
        "{folder}{SCHEMA_FILE}{rank:016}-{:016x}-schema{}",
        name::random(),
        name::ending(table, "parquet")
    )
}

/// Returns the number in the name of a schema file.
fn rank(name: &str) -> Option<i64> {
    name.strip_prefix(SCHEMA_FILE).filter(|rest| rest.contains("-schema"))?.get(..16)?.parse().ok()
}

/// One level of folders under the root.
enum FolderLevel {
    Named(String),
    StartingWith(String),
}

/// Describes which files belong to the same dataset as the files that a sink writes.
pub(super) struct FilePattern {
    levels: Vec<FolderLevel>,
    /// Whether a router makes further levels.
    goes_deeper: bool,
    /// The end of the files' names.
    ending: String,
    /// A folder that is named by a bare value may belong to another program, so only files with Millpond's
    /// names count in it.
    own_names_only: bool,
}

impl FilePattern {
    /// Returns the pattern of the files under `root` that `path` can produce, for all tables or for one.
    pub(super) fn new(path: &Template, root: &str, has_router: bool, table: Option<&str>) -> Self {
        let (source, no_rows) = (path.to_string(), RecordBatch::new_empty(Arc::new(Schema::empty())));
        let (mut levels, mut open_braces, mut names_table) = (Vec::new(), 0, false);
        let below_root = if path.is_literal() { usize::MAX } else { root.matches('/').count() };
        // These two date formats contain slashes, and so make folders of their own.
        let below = Vec::from_iter(source.split('/').skip(below_root))
            .join("/")
            .replace("%D", "%m/%d/%y")
            .replace("%x", "%m/%d/%y");
        for part in below.split('/').filter(|part| !part.is_empty()) {
            // A time's format may have slashes, and so span several levels.
            let in_format = open_braces > 0;
            open_braces += part.matches('{').count() as isize - part.matches('}').count() as isize;
            let fixed = Template::parse(part).ok().filter(|part| !in_format && !part.varies_by_row());
            let level = match fixed {
                Some(fixed) => {
                    names_table |= !fixed.is_literal();
                    let mut bound = fixed.bind(table.unwrap_or(""), &no_rows);
                    FolderLevel::Named(format!("{}/", bound.render(0, Escape::Path).unwrap_or_default()))
                }
                None if in_format => FolderLevel::StartingWith(String::new()),
                None => FolderLevel::StartingWith(part.split(['{', '}']).next().unwrap_or_default().into()),
            };
            levels.push(level);
        }
        let is_bare =
            |level: &FolderLevel| matches!(level, FolderLevel::StartingWith(start) if start.is_empty());
        let own_names_only = has_router || levels.first().is_some_and(is_bare);
        let ending = name::ending(table.filter(|_| !names_table), "parquet");
        Self { levels, goes_deeper: has_router, ending, own_names_only }
    }

    fn takes(&self, name: &str, depth: usize) -> bool {
        // Readers skip names that start with these characters.
        let is_hidden = name.starts_with(['.', '_']);
        match (name.ends_with('/'), self.levels.get(depth)) {
            (true, Some(FolderLevel::StartingWith(start))) => !is_hidden && name.starts_with(start),
            (true, _) => !is_hidden && self.goes_deeper,
            (false, Some(_)) => false,
            (false, None) => {
                let is_own = name::starts_unique(name) || rank(name).is_some();
                !is_hidden && name.ends_with(&self.ending) && (is_own || !self.own_names_only)
            }
        }
    }
}

pub(super) struct Survey<'a> {
    pub contents: &'a dyn StoreReader,
    pub pattern: &'a FilePattern,
}

impl Survey<'_> {
    /// The path that sorts first.
    pub(super) fn first(&self) -> Result<Option<String>> {
        let mut first = None;
        self.walk(false, |path| {
            first = Some(path);
            ControlFlow::Break(())
        })?;
        Ok(first)
    }

    /// Calls `visit` with each file's path in order, or in reverse order if `backwards`, until it breaks.
    pub(super) fn walk(
        &self,
        backwards: bool,
        mut visit: impl FnMut(String) -> ControlFlow<()>,
    ) -> Result<()> {
        let (mut ahead, clock) = (vec![(String::new(), 0)], Stopwatch::start());
        while let Some((path, depth)) = ahead.pop() {
            if clock.elapsed() > MAX_WALK {
                return Err(Error::fatal(format!("its files take more than {MAX_WALK:?} to go through")));
            } else if !path.is_empty() && !path.ends_with('/') {
                if visit(path).is_break() {
                    break;
                }
            } else if let Some(FolderLevel::Named(name)) = self.pattern.levels.get(depth) {
                ahead.push((path + name, depth + 1));
            } else {
                let mut names = self.contents.list(&path)?;
                note_progress();
                names.retain(|name| self.pattern.takes(name, depth));
                names.sort_unstable_by(|a, b| if backwards { a.cmp(b) } else { b.cmp(a) });
                ahead.extend(names.into_iter().map(|name| (format!("{path}{name}"), depth + 1)));
            }
        }
        Ok(())
    }

    pub(super) fn read(&self, path: String) -> Result<SurveyedFile> {
        let invalid =
            |error| Error::fatal(format!("{path:?} is not a Parquet file that can be read: {error}"));
        let mut tail = self.contents.tail(&path, USUAL_FOOTER_BYTES)?;
        note_progress();
        let length =
            FooterTail::try_new(tail.last_chunk().unwrap_or(&[0; 8])).map_err(invalid)?.metadata_length() + 8;
        if (tail.len() + 1..=MAX_FOOTER_BYTES).contains(&length) {
            tail = self.contents.tail(&path, length as u64)?;
        }
        let footer = tail.len().checked_sub(length).map_or(&[][..], |start| &tail[start..tail.len() - 8]);
        let footer = ParquetMetaDataReader::decode_metadata(footer).map_err(invalid)?;
        let file = footer.file_metadata();
        let schema =
            parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata()).map_err(invalid)?;
        let mut facts = schema
            .metadata()
            .get(FACTS_KEY)
            .and_then(|facts| serde_json::from_str(facts).ok())
            .unwrap_or_default();
        let mut leaves = 0..;
        schema
            .fields()
            .iter()
            .for_each(|field| add_facts(field, field.name(), &footer, &mut leaves, &mut facts));
        Ok(SurveyedFile { path, schema: Arc::new(schema), facts })
    }
}

/// Reports progress, so that a walk through a slow store is not mistaken for a stall.
fn note_progress() {
    SinkContext::current().inspect(SinkContext::note_progress);
}

/// Adds the facts that the statistics give about the 64-bit integers in `field`. `leaves` yields the index of
/// each of its leaves in turn.
fn add_facts(
    field: &Field,
    path: &str,
    footer: &ParquetMetaData,
    leaves: &mut std::ops::RangeFrom<usize>,
    found: &mut FactsByPath,
) {
    if let DataType::Struct(members) = field.data_type() {
        return members
            .iter()
            .for_each(|member| add_facts(member, &member_path(path, member.name()), footer, leaves, found));
    } else if let Some(item) = item(field.data_type()) {
        return add_facts(item, &item_path(path), footer, leaves, found);
    }
    let (leaf, data_type) = (leaves.next().unwrap_or_default(), field.data_type());
    let value = |bits: &i64| {
        if *data_type == DataType::UInt64 { i128::from(*bits as u64) } else { i128::from(*bits) }
    };
    for chunk in footer.row_groups().iter().filter_map(|group| group.columns().get(leaf)) {
        if let Some(Statistics::Int64(bounds)) = chunk.statistics().filter(|_| data_type.is_integer()) {
            facts::add(
                found,
                path,
                facts::of_integers(bounds.min_opt().map_or(0, value), bounds.max_opt().map_or(0, value)),
            );
        }
    }
}
