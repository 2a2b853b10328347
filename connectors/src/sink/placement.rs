//! Assigns each row to a partition, by the sink's path template and its router.

use std::collections::HashMap;
use std::sync::Arc;

use millpond_core::{
    BoundTemplate, Error, ErrorKind, Escape, Flush, Logger, Record, Result, Router, TableBatch, Template,
};

use super::commit::FlushReceipt;
use super::partition_id::{NO_PARTITION, PartitionId};
use super::path_keys::PathKeys;
use super::{name, s3};

const MAX_NAME_BYTES: usize = 255;
const MAX_ROUTE_BYTES: usize = 1024;
/// Only this many tables keep their path keys from one flush to the next.
const MAX_TABLES_WITH_KEYS: usize = 8;

/// The path of the rows that share a file.
pub(super) struct PartitionPath {
    /// The path relative to [`Placement::root`]. The path of a folder is empty or ends in `/`.
    pub path: Arc<str>,
    /// The rows' table, if tables are kept apart.
    pub table: Option<Arc<str>>,
}

pub(super) struct Placement {
    template: Template,
    router: Option<Router>,
    /// Whether the template names folders rather than files.
    folders: bool,
    /// Whether an `@` is put before a name that starts with the placeholder for null or for empty text. Those
    /// placeholders start with `_`, and readers of Parquet skip such names. No value is rendered with a
    /// leading `@`.
    pub escapes_placeholders: bool,
    max_partitions: usize,
    partitions: Vec<PartitionPath>,
    partition_ids: HashMap<Option<Arc<str>>, HashMap<Arc<str>, PartitionId>>,
    /// The path keys of each table.
    keys: HashMap<Arc<str>, PathKeys>,
    /// The text that is put before the extension of files with given names.
    suffix: String,
    warned_of_time: bool,
}

impl Placement {
    pub(super) fn new(
        template: &Template,
        router: Option<&Router>,
        folders: bool,
        max_partitions: usize,
    ) -> Self {
        Self {
            template: template.clone(),
            router: router.cloned(),
            folders,
            max_partitions: max_partitions.min(NO_PARTITION as usize),
            escapes_placeholders: false,
            partitions: Vec::new(),
            partition_ids: HashMap::new(),
            keys: HashMap::new(),
            suffix: String::new(),
            warned_of_time: false,
        }
    }

    pub(super) fn names_folders(&self) -> bool {
        self.folders
    }

    /// The whole path, if it is the same for every row.
    pub(super) fn fixed(&self) -> Option<&str> {
        self.template.is_literal().then(|| self.template.prefix())
    }

    /// The deepest folder that holds every file.
    pub(super) fn root(&self) -> &str {
        let prefix = self.template.prefix();
        if self.folders && self.fixed().is_some() {
            return prefix;
        }
        &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)]
    }

    /// The partitions, indexed by their ids.
    pub(super) fn partitions(&self) -> &[PartitionPath] {
        &self.partitions
    }

    /// Forgets the partitions, so that their ids start at zero again.
    pub(super) fn clear(&mut self) {
        self.partitions.clear();
        self.partition_ids.clear();
        self.keys.clear();
    }

    /// The path of a new file of this partition.
    pub(super) fn new_path(&self, partition_id: PartitionId, extension: &str) -> String {
        let PartitionPath { path, table } = &self.partitions[partition_id as usize];
        match path.rsplit_once('.') {
            _ if self.folders => format!("{path}{}", name::rolled(table.as_deref(), extension)),
            Some((stem, extension)) => format!("{stem}{}.{extension}", self.suffix),
            None => path.to_string(),
        }
    }

    /// Gives files with given names a new suffix, so that they do not replace the files written so far.
    #[cfg(feature = "parquet")]
    pub(super) fn rename_files(&mut self) {
        self.suffix = format!("_{}", name::unique());
    }

    /// Renders the template for one row into `path`, relative to the root.
    fn render_path(&self, template: &mut BoundTemplate<'_>, row: usize, path: &mut String) {
        path.clear();
        path.push_str(&template.render(row, Escape::Path).unwrap_or_default()[self.root().len()..]);
        if self.escapes_placeholders && path.contains("__") {
            let is_blank = |name: &str| {
                ["__HIVE_DEFAULT_PARTITION__", "__EMPTY__"].iter().any(|blank| name.starts_with(blank))
            };
            *path = path
                .split_inclusive('/')
                .flat_map(|name| [if is_blank(name) { "@" } else { "" }, name])
                .collect();
        }
        if self.folders && !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
    }

    fn partition_of(&mut self, table: Option<&Arc<str>>, path: &str) -> Result<PartitionId> {
        let known = self.partition_ids.entry(table.cloned()).or_default();
        if let Some(&partition_id) = known.get(path) {
            return Ok(partition_id);
        } else if self.partitions.len() >= self.max_partitions {
            return Err(too_many_partitions(&self.template, self.max_partitions, path));
        }
        let (path, partition_id) = (Arc::<str>::from(path), self.partitions.len() as PartitionId);
        known.insert(path.clone(), partition_id);
        self.partitions.push(PartitionPath { path, table: table.cloned() });
        Ok(partition_id)
    }

    /// Returns the partition of each row, for each of the flush's tables. A row that the router drops, or
    /// gives an invalid path, is marked on the receipt and gets [`NO_PARTITION`].
    pub(super) fn divide(
        &mut self,
        flush: &Flush,
        by_table: bool,
        receipt: &mut FlushReceipt,
        log: &Logger,
    ) -> Result<Vec<Vec<PartitionId>>> {
        let (tables, template) = (flush.tables(), self.template.clone());
        let mut templates: Vec<_> = tables.iter().map(|t| template.bind(&t.table, t.unprojected())).collect();
        let (mut partition_ids, mut path) = (vec![Vec::new(); tables.len()], String::new());
        let by_column = if self.router.is_none() { tables } else { &[] };
        for (index, rows) in by_column.iter().enumerate() {
            let (table, batch) = (&rows.table, rows.unprojected());
            let mut keys = self.keys.remove(table).unwrap_or_default();
            let render_path = |row| {
                self.render_path(&mut templates[index], row, &mut path);
                self.partition_of(by_table.then_some(table), &path)
            };
            partition_ids[index] = keys.partitions(&template, batch, render_path)?.unwrap_or_default();
            if self.keys.len() < MAX_TABLES_WITH_KEYS {
                self.keys.insert(table.clone(), keys);
            }
        }
        // The remaining rows are placed one by one. They go in publish order, which a router may rely on.
        for run in flush.runs() {
            let (table, partition_ids) = (&tables[run.table], &mut partition_ids[run.table]);
            for row in partition_ids.len()..run.start + run.rows {
                self.render_path(&mut templates[run.table], row, &mut path);
                partition_ids.push(match &self.router {
                    Some(router) if !apply_router(router, table, row, &mut path, receipt)? => NO_PARTITION,
                    _ => self.partition_of(by_table.then_some(&table.table), &path)?,
                });
            }
        }
        if let Some(field) = templates.iter().find_map(BoundTemplate::not_a_time)
            && !std::mem::replace(&mut self.warned_of_time, true)
        {
            log.warn(format_args!(
                "the path {:?} formats the field {field:?} as a time, and a record's value is not one, so each \
                 such value gets a path of its own; declare the field as a timestamp, or pin it to one",
                self.template
            ));
        }
        Ok(partition_ids)
    }
}

fn too_many_partitions(template: &Template, most: usize, path: &str) -> Error {
    Error::fatal(format!(
        "the path {template:?} makes more than max_partitions ({most}) files at once, the next in {path:?}; \
         partition by something with fewer values, such as a day, or raise max_partitions"
    ))
}

/// Asks the router for a row's folders, and adds them to `path`. Returns false if the row goes to no file.
fn apply_router(
    router: &Router,
    table: &TableBatch,
    row: usize,
    path: &mut String,
    receipt: &mut FlushReceipt,
) -> Result<bool> {
    let Some(route) = router(&Record::new(&table.table, table.unprojected(), row)) else {
        receipt.discard(1);
        return Ok(false);
    };
    let Err(reason) = push_route(&route, path) else { return Ok(true) };
    let start: String = route.chars().take(200).collect();
    receipt.reject(&format!("path_router returned {start:?}, which {reason}"), table, [row])?;
    Ok(false)
}

/// Refuses a path that no sink could use, without touching a file.
pub(super) fn check(template: &Template, router: Option<&Router>, folders: bool) -> Result<()> {
    let path = template.to_string();
    let problem = if path.is_empty() {
        "is empty"
    } else if template.prefix().contains("://") && !s3::is_url(&path) {
        "is a URL, and this sink writes only local files and s3://"
    } else if router.is_some() && !folders {
        "must be a folder, ending in /, for a path_router to choose folders in it"
    } else {
        return template.check_names();
    };
    Err(Error::new(ErrorKind::Config, format!("the path {path:?} {problem}")))
}

/// Adds the folders that a router chose to `path`. The error says why they are not allowed.
fn push_route(route: &str, path: &mut String) -> Result<(), String> {
    if route.starts_with('/') || route.split('/').any(|name| name == "..") {
        return Err("leaves the sink's folder".into());
    } else if route.contains(char::is_control) {
        return Err("has a control character".into());
    } else if route.len() > MAX_ROUTE_BYTES || route.split('/').any(|name| name.len() > MAX_NAME_BYTES) {
        return Err(format!(
            "is past the limit of {MAX_NAME_BYTES} bytes a name and {MAX_ROUTE_BYTES} in all"
        ));
    }
    for name in route.split('/').filter(|name| !matches!(*name, "" | ".")) {
        path.push_str(name);
        path.push('/');
    }
    Ok(())
}
