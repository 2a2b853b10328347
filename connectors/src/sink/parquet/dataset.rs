//! Files that are read together, and so have one schema: those of a folder, or of one table in it.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use millpond_core::{Error, Logger, Result};
use parquet::basic::Compression;

use super::ParquetOptions;
use super::columns::{Columns, Proposal, Rules};
use super::layout::{Layout, Layouts};
use super::survey::{self, Known, Pattern, Survey};
use crate::sink::store::Contents;

/// How long the sink goes without looking whether another process has changed the folder's schema.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// A review passes over at most this many of the sink's own files.
const MAX_REVIEWED: usize = 100;
/// Keys that are really data show as very many columns, nearly all empty. Narrower files have no
/// limit on empty cells.
const WIDE_COLUMNS: usize = 1000;
const MAX_COLUMNS: usize = 100_000;

/// What the datasets of one sink have in common.
pub(super) struct Context {
    pub options: ParquetOptions,
    pub root: String,
    pub rules: Rules,
    pub codec: Compression,
    /// None for files with given names, which are read on their own.
    pub contents: Option<Box<dyn Contents>>,
    pub log: Logger,
    /// What has been warned of.
    pub said: HashSet<&'static str>,
}

impl Context {
    pub(super) fn warn_once(&mut self, subject: &'static str, message: impl Display) {
        if self.said.insert(subject) {
            self.log.warn(message);
        }
    }
}

pub(super) struct Dataset {
    table: Option<Arc<str>>,
    pub columns: Columns,
    layouts: Option<Layouts>,
    /// Whether the columns may have changed since `layouts` was made.
    is_stale: bool,
    /// Objects that have had no member.
    empty: Vec<String>,
    pattern: Pattern,
    /// The file whose path sorts first.
    first: Option<Known>,
    /// When the folder was last looked at before a file ended, and the layout that it then got.
    settled: Option<(Instant, u64, Arc<Layout>)>,
    /// If a file of this roll has come to sort first: that one, and some that followed it.
    unreviewed: Vec<String>,
    /// False once its files have columns of two types, and so no one schema.
    has_one_schema: bool,
    /// Its partitions in this roll, and their values.
    pub partitions: usize,
    values: usize,
    /// For each flush that came while there was no column at all: its number, and its rows.
    pub blank_rows: Vec<(u64, usize)>,
}

impl Dataset {
    /// Starts with the columns that the folder has.
    pub(super) fn open(table: Option<Arc<str>>, context: &mut Context) -> Self {
        let ParquetOptions { path, path_router, .. } = &context.options;
        let mut dataset = Self {
            pattern: Pattern::new(path, &context.root, path_router.is_some(), table.as_deref()),
            table,
            columns: Columns::new(&context.rules),
            layouts: None,
            is_stale: true,
            empty: Vec::new(),
            first: None,
            settled: None,
            unreviewed: Vec::new(),
            has_one_schema: context.contents.is_some(),
            partitions: 0,
            values: 0,
            blank_rows: Vec::new(),
        };
        dataset.look(context);
        dataset
    }

    /// Joins the columns that the folder has gained.
    pub(super) fn look(&mut self, context: &mut Context) {
        let Some(contents) = context.contents.take_if(|_| self.has_one_schema) else { return };
        if let Err(error) = self.survey(&*contents, context) {
            let root = context.root.clone();
            context.warn_once(
                "survey",
                format_args!(
                    "the run goes on without knowing all the columns that {root:?} already has: {error}"
                ),
            );
        }
        context.contents = Some(contents);
    }

    fn survey(&mut self, contents: &dyn Contents, context: &mut Context) -> Result<()> {
        let survey = Survey { contents, pattern: &self.pattern };
        let Some(path) = survey.first()? else {
            self.first = None;
            return Ok(());
        };
        if self.first.as_ref().is_some_and(|first| first.path == path) {
            return Ok(());
        }
        self.is_stale = true;
        let (mut unread, mut conflict) = (None, None);
        let mut adopt = |file: Result<Known>| match file {
            Ok(file) => {
                let reason = self.columns.adopt(&file.schema, &file.facts);
                conflict = conflict.take().or(reason.map(|reason| (file.path.clone(), reason)));
                Some(file)
            }
            Err(error) => {
                unread.get_or_insert(error);
                None
            }
        };
        let first = survey.read(path.clone());
        let covers = first.as_ref().is_ok_and(Known::covers_folder);
        // Where types disagree, the one that is adopted first stays. That should be the latest.
        let (early, late) = if covers { (Some(first), None) } else { (None, Some(first)) };
        let early = early.and_then(&mut adopt);
        // Even a first file that covered its folder may be out of date, if those before it were deleted.
        let walked = survey.walk(true, |other| {
            if other != path {
                adopt(survey.read(other));
            }
            if covers { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        self.first = early.or(late.and_then(adopt));
        if let Some((file, reason)) = conflict {
            let root = context.root.clone();
            context.warn_once(
                "old conflict",
                format_args!(
                    "{file:?} in {root:?} cannot be read together with the files that come after it: {reason}"
                ),
            );
        }
        walked.and(unread.map_or(Ok(()), Err))
    }

    /// What `batch` would do to the columns.
    ///
    /// # Errors
    /// No file could have its columns, or this roll's files would be mostly empty.
    pub(super) fn propose(&self, batch: &RecordBatch, context: &Context) -> Result<Proposal> {
        let proposal = self.columns.propose(batch)?;
        let columns = proposal.changed.as_ref().unwrap_or(&self.columns).leaves();
        let (files, most) = (self.partitions, context.options.max_empty_cells);
        let empty = columns.saturating_mul(files).saturating_sub(self.values + proposal.values);
        let problem = if columns > MAX_COLUMNS {
            format!("the files would have {columns} columns, past the limit of {MAX_COLUMNS}")
        } else if columns > WIDE_COLUMNS && empty > most {
            format!(
                "{files} files of {columns} columns would have {empty} cells with no value, past max_empty_cells ({most})"
            )
        } else {
            return Ok(proposal);
        };
        Err(Error::fatal(format!(
            "{problem}; if keys are really data, pin the object that has them to json, or else use fewer \
             partitions or raise the limit"
        )))
    }

    /// Takes on the columns of a proposal, and returns its conflicts.
    pub(super) fn accept(&mut self, proposal: Proposal) -> Vec<(usize, String)> {
        self.values += proposal.values;
        if let Some(columns) = proposal.changed {
            (self.columns, self.is_stale) = (columns, true);
        }
        proposal.conflicts
    }

    /// Whether there is no column, not even one that is always null. No file can hold such rows.
    pub(super) fn is_blank(&self) -> bool {
        self.columns.fields().is_empty()
    }

    /// The same layouts are returned for as long as the schema stays the same.
    pub(super) fn layouts(&mut self, context: &Context) -> Result<Layouts> {
        if let Some(layouts) = self.layouts.clone().filter(|_| !self.is_stale) {
            return Ok(layouts);
        }
        self.empty.clear();
        let schema = self.columns.encoded_schema(&mut self.empty);
        let layouts = match self.layouts.take() {
            Some(same) if *same.groups.schema == schema => same,
            _ => {
                let file = self.columns.file_schema(&schema);
                let groups = Layout::new(schema, context.codec)?;
                let file =
                    if *groups.schema == file { groups.clone() } else { Layout::new(file, context.codec)? };
                Layouts { groups, file }
            }
        };
        self.is_stale = false;
        Ok(self.layouts.insert(layouts).clone())
    }

    /// Settles the schema of the files that end before the next flush. If final files have another, it
    /// returns the path of the schema file that must be written first.
    pub(super) fn settle(&mut self, flush: u64, context: &mut Context) -> Result<Option<String>> {
        let layout = self.layouts(context)?.file;
        if let Some((looked, at_flush, settled)) = &mut self.settled
            && (*at_flush == flush || Arc::ptr_eq(settled, &layout) && looked.elapsed() < LOOK_AGAIN_AFTER)
        {
            *at_flush = flush;
            return Ok(None);
        }
        self.look(context);
        let layout = self.layouts(context)?.file;
        self.settled = Some((Instant::now(), flush, layout.clone()));
        self.warn_of_columns(context);
        self.schema_file(context)
    }

    /// Called once a roll's files are final. One of them may have come in front of a file that another
    /// writer ended meanwhile, with other columns. If so, it returns the path of a schema file.
    pub(super) fn review(&mut self, context: &mut Context) -> Result<Option<String>> {
        let own = std::mem::take(&mut self.unreviewed);
        let Some(contents) = context.contents.as_deref().filter(|_| !own.is_empty()) else { return Ok(None) };
        let (survey, mut paths) = (Survey { contents, pattern: &self.pattern }, Vec::new());
        // A folder that cannot be read has been warned of.
        _ = survey.walk(false, |path| {
            let is_own = own.contains(&path);
            paths.push(path);
            if is_own { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        let other = paths.pop().filter(|last| !own.contains(last)).and_then(|path| survey.read(path).ok());
        let Some(other) = other else { return Ok(None) };
        self.columns.adopt(&other.schema, &other.facts);
        self.is_stale = true;
        if paths.is_empty() {
            self.first = Some(other);
        }
        self.schema_file(context)
    }

    /// The path of a schema file, if the first file lacks something of the present columns.
    fn schema_file(&mut self, context: &mut Context) -> Result<Option<String>> {
        let layout = self.layouts(context)?.file;
        let is_behind =
            |first: &&Known| !self.columns.is_shown_by(&first.schema, &first.facts, &layout.schema);
        let Some(first) = self.first.as_ref().filter(is_behind) else { return Ok(None) };
        let (path, root) =
            (survey::schema_file_path(&first.path, self.table.as_deref()), context.root.clone());
        context.warn_once(
            "drift",
            format_args!(
                "the columns of {root:?} have changed since its earlier files ended, and {path:?} has the present \
                 ones. pyarrow reads the folder as it is; DuckDB needs union_by_name = true, and Polars \
                 use_pyarrow=True"
            ),
        );
        Ok(Some(path))
    }

    fn warn_of_columns(&self, context: &mut Context) {
        if let Some(path) = self.empty.first() {
            let message = "Parquet cannot hold an object that has never had a member, so files leave out";
            context.warn_once("empty", format_args!("{message} {path:?}"));
        }
        if let Some([one, other]) = self.columns.case_twins() {
            context.warn_once(
                "case",
                format_args!(
                    "the columns {one:?} and {other:?} differ only in case: pyarrow and Polars keep them apart, but \
                     DuckDB renames one and Spark refuses the files"
                ),
            );
        }
    }

    /// Notes a file that is about to be written, which may be the one that sorts first.
    pub(super) fn add_file(&mut self, path: &str, layout: &Layout) {
        let is_first = self.has_one_schema && self.first.as_ref().is_none_or(|first| *path < *first.path);
        if is_first {
            let (schema, facts) = (layout.schema.clone(), self.columns.lasting_facts());
            self.first = Some(Known { path: path.into(), schema, facts });
        }
        if is_first || !self.unreviewed.is_empty() {
            // Those that sort first are kept.
            self.unreviewed.insert(self.unreviewed.partition_point(|own| **own < *path), path.into());
            self.unreviewed.truncate(MAX_REVIEWED);
        }
    }

    /// Starts with no column, and leaves the folder's schema alone from here on.
    pub(super) fn split(&mut self, context: &Context) {
        (self.columns, self.is_stale) = (Columns::new(&context.rules), true);
        (self.first, self.has_one_schema) = (None, false);
    }

    /// Starts the counts of a roll anew.
    pub(super) fn rest(&mut self) {
        (self.partitions, self.values) = (0, 0);
    }
}
