//! A *dataset* is a set of files that are read together, and so have one schema: the files of a folder, or
//! those of one table in it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use millpond_core::{Error, Logger, Result};
use parquet::basic::Compression;

use super::columns::{ColumnConflict, ColumnRules, DatasetColumns, Proposal};
use super::layout::{FileLayout, FileLayouts};
use super::options::ParquetOptions;
use super::survey::{self, FilePattern, Survey, SurveyedFile};
use crate::sink::store::StoreReader;
use crate::sink::warnings::Warnings;

/// How often the sink checks whether another process has changed the folder's schema.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A review skips at most this many of the sink's own files.
const MAX_REVIEWED: usize = 100;
/// JSON keys that are really data show up as very many columns, nearly all empty. `max_empty_cells` applies
/// only to files with more columns than this.
const WIDE_COLUMNS: usize = 1000;
const MAX_COLUMNS: usize = 100_000;

/// What the datasets of one sink have in common.
pub(super) struct DatasetContext {
    pub options: ParquetOptions,
    pub root: String,
    pub rules: ColumnRules,
    pub codec: Compression,
    /// Reads the folder. It is `None` for files with given names, which are read on their own.
    pub contents: Option<Box<dyn StoreReader>>,
    pub log: Logger,
    pub warnings: Warnings,
}

/// The rows of a flush that came while the dataset had no column at all.
pub(super) struct BlankRows {
    pub flush: u64,
    pub rows: usize,
}

/// The last time that the layout of ending files was fixed.
struct FixedLayout {
    /// When the folder was checked for that.
    checked: Instant,
    /// The last flush for which the layout holds.
    flush: u64,
    layout: Arc<FileLayout>,
}

pub(super) struct Dataset {
    table: Option<Arc<str>>,
    pub columns: DatasetColumns,
    layouts: Option<FileLayouts>,
    /// Whether the columns may have changed since `layouts` was made.
    is_stale: bool,
    /// The paths of the objects that have had no member.
    empty: Vec<String>,
    pattern: FilePattern,
    /// The file whose path sorts first.
    first: Option<SurveyedFile>,
    fixed_layout: Option<FixedLayout>,
    /// If a file of this roll now sorts first: its path, and the paths of some of the roll's later files.
    unreviewed: Vec<String>,
    /// False once the files have a column with two types, and so no single schema.
    has_one_schema: bool,
    /// The number of the dataset's partitions in this roll.
    pub partition_count: usize,
    /// The number of its values in this roll.
    values: usize,
    pub blank_rows: Vec<BlankRows>,
}

impl Dataset {
    /// Starts with the columns that the folder has.
    pub(super) fn open(table: Option<Arc<str>>, context: &mut DatasetContext) -> Self {
        let ParquetOptions { path, path_router, .. } = &context.options;
        let mut dataset = Self {
            pattern: FilePattern::new(path, &context.root, path_router.is_some(), table.as_deref()),
            table,
            columns: DatasetColumns::new(&context.rules),
            layouts: None,
            is_stale: true,
            empty: Vec::new(),
            first: None,
            fixed_layout: None,
            unreviewed: Vec::new(),
            has_one_schema: context.contents.is_some(),
            partition_count: 0,
            values: 0,
            blank_rows: Vec::new(),
        };
        dataset.check_folder(context);
        dataset
    }

    /// Joins the columns that the folder has gained. A folder that cannot be read causes only a warning.
    pub(super) fn check_folder(&mut self, context: &mut DatasetContext) {
        let Some(contents) = context.contents.take_if(|_| self.has_one_schema) else { return };
        if let Err(error) = self.survey(&*contents, context) {
            let root = context.root.clone();
            context.warnings.once(
                "survey",
                format_args!(
                    "the run goes on without knowing all the columns that {root:?} already has: {error}"
                ),
            );
        }
        context.contents = Some(contents);
    }

    fn survey(&mut self, contents: &dyn StoreReader, context: &mut DatasetContext) -> Result<()> {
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
        let mut adopt = |file: Result<SurveyedFile>| match file {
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
        let covers = first.as_ref().is_ok_and(SurveyedFile::covers_folder);
        // Where types disagree, the type that is adopted first stays, and that should be the latest one. A
        // first file that covers its folder has the latest types. Any other first file is adopted last.
        let (early, late) = if covers { (Some(first), None) } else { (None, Some(first)) };
        let early = early.and_then(&mut adopt);
        // Even a first file that covered its folder may be out of date, if the files that sorted before it
        // were deleted. So the last file is always read too.
        let walked = survey.walk(true, |other| {
            if other != path {
                adopt(survey.read(other));
            }
            if covers { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        self.first = early.or(late.and_then(adopt));
        if let Some((file, reason)) = conflict {
            let root = context.root.clone();
            context.warnings.once(
                "old conflict",
                format_args!(
                    "{file:?} in {root:?} cannot be read together with the files that come after it: {reason}"
                ),
            );
        }
        walked.and(unread.map_or(Ok(()), Err))
    }

    /// Works out how `batch` would change the columns.
    ///
    /// # Errors
    /// Fails if no file could have the batch's columns, or if this roll's files would be mostly empty.
    pub(super) fn propose(&self, batch: &RecordBatch, context: &DatasetContext) -> Result<Proposal> {
        let proposal = self.columns.propose(batch)?;
        let columns = proposal.changed.as_ref().unwrap_or(&self.columns).leaves();
        let (files, most) = (self.partition_count, context.options.max_empty_cells);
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
    pub(super) fn accept(&mut self, proposal: Proposal) -> Vec<ColumnConflict> {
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

    /// Returns the current layouts. They are the same `Arc`s for as long as the schema stays the same.
    pub(super) fn layouts(&mut self, context: &DatasetContext) -> Result<FileLayouts> {
        if let Some(layouts) = self.layouts.clone().filter(|_| !self.is_stale) {
            return Ok(layouts);
        }
        self.empty.clear();
        let schema = self.columns.encoded_schema(&mut self.empty);
        let layouts = match self.layouts.take() {
            Some(same) if *same.groups.schema == schema => same,
            _ => {
                let file = self.columns.file_schema(&schema);
                let groups = FileLayout::new(schema, context.codec)?;
                let file = if *groups.schema == file {
                    groups.clone()
                } else {
                    FileLayout::new(file, context.codec)?
                };
                FileLayouts { groups, file }
            }
        };
        self.is_stale = false;
        Ok(self.layouts.insert(layouts).clone())
    }

    /// Fixes the schema of the files that end before the next flush. If the folder's final files have another
    /// schema, it returns the path of the schema file that must be written first.
    pub(super) fn fix_layout(&mut self, flush: u64, context: &mut DatasetContext) -> Result<Option<String>> {
        let layout = self.layouts(context)?.file;
        if let Some(last) = &mut self.fixed_layout {
            let is_current = Arc::ptr_eq(&last.layout, &layout) && last.checked.elapsed() < CHECK_INTERVAL;
            if last.flush == flush || is_current {
                last.flush = flush;
                return Ok(None);
            }
        }
        self.check_folder(context);
        let layout = self.layouts(context)?.file;
        self.fixed_layout = Some(FixedLayout { checked: Instant::now(), flush, layout });
        self.warn_of_columns(context);
        self.schema_file(context)
    }

    /// Checks the folder once a roll's files are final. One of them may now sort before a file with other
    /// columns that another writer finished meanwhile. If so, it returns the path of a schema file to write.
    pub(super) fn review(&mut self, context: &mut DatasetContext) -> Result<Option<String>> {
        let own = std::mem::take(&mut self.unreviewed);
        let Some(contents) = context.contents.as_deref().filter(|_| !own.is_empty()) else { return Ok(None) };
        let (survey, mut paths) = (Survey { contents, pattern: &self.pattern }, Vec::new());
        // If the folder cannot be read, a warning has already been given.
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

    /// Returns the path for a new schema file, if the first file lacks something that the current columns
    /// have.
    fn schema_file(&mut self, context: &mut DatasetContext) -> Result<Option<String>> {
        let layout = self.layouts(context)?.file;
        let is_behind =
            |first: &&SurveyedFile| !self.columns.is_shown_by(&first.schema, &first.facts, &layout.schema);
        let Some(first) = self.first.as_ref().filter(is_behind) else { return Ok(None) };
        let (path, root) =
            (survey::schema_file_path(&first.path, self.table.as_deref()), context.root.clone());
        context.warnings.once(
            "drift",
            format_args!(
                "the columns of {root:?} have changed since its earlier files ended, and {path:?} has the present \
                 ones. pyarrow reads the folder as it is; DuckDB needs union_by_name = true, and Polars \
                 use_pyarrow=True"
            ),
        );
        Ok(Some(path))
    }

    fn warn_of_columns(&self, context: &mut DatasetContext) {
        if let Some(path) = self.empty.first() {
            let message = "Parquet cannot hold an object that has never had a member, so files leave out";
            context.warnings.once("empty", format_args!("{message} {path:?}"));
        }
        if let Some([one, other]) = self.columns.case_twins() {
            context.warnings.once(
                "case",
                format_args!(
                    "the columns {one:?} and {other:?} differ only in case: pyarrow and Polars keep them apart, but \
                     DuckDB renames one and Spark refuses the files"
                ),
            );
        }
    }

    /// Notes a file that is about to be written, which may be the one that sorts first.
    pub(super) fn add_file(&mut self, path: &str, layout: &FileLayout) {
        let is_first = self.has_one_schema && self.first.as_ref().is_none_or(|first| *path < *first.path);
        if is_first {
            let (schema, facts) = (layout.schema.clone(), self.columns.lasting_facts());
            self.first = Some(SurveyedFile { path: path.into(), schema, facts });
        }
        if is_first || !self.unreviewed.is_empty() {
            // Only the paths that sort first are kept.
            self.unreviewed.insert(self.unreviewed.partition_point(|own| **own < *path), path.into());
            self.unreviewed.truncate(MAX_REVIEWED);
        }
    }

    /// Forgets all columns, and stops maintaining the folder's schema.
    pub(super) fn split(&mut self, context: &DatasetContext) {
        (self.columns, self.is_stale) = (DatasetColumns::new(&context.rules), true);
        (self.first, self.has_one_schema) = (None, false);
    }

    /// Resets the counts for the next roll.
    pub(super) fn reset(&mut self) {
        (self.partition_count, self.values) = (0, 0);
    }
}
