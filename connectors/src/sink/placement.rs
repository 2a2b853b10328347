//! Which partition each row goes to.

use std::collections::HashMap;
use std::sync::Arc;

use millpond_core::{
    BoundTemplate, Error, ErrorKind, Escape, Flush, Logger, Record, Result, Router, TableBatch, Template,
};

use super::commit::Receipt;
use super::path_keys::PathKeys;
use super::{name, s3};

const MAX_NAME_BYTES: usize = 255;
const MAX_ROUTE_BYTES: usize = 1024;
/// Further tables keep their keys only for one flush.
const MAX_TABLES_WITH_KEYS: usize = 8;

/// The number of a partition. They count up from zero in each roll.
pub(super) type Place = u32;
/// The place of a row that goes to no file.
pub(super) const NOWHERE: Place = Place::MAX;

/// The rows that share a file.
pub(super) struct Partition {
    /// Relative to [`Placement::root`]. A folder's is empty or ends in `/`.
    pub path: Arc<str>,
    /// Its table, where tables are kept apart.
    pub table: Option<Arc<str>>,
}

pub(super) struct Placement {
    template: Template,
    router: Option<Router>,
    /// Whether the template names folders rather than files.
    folders: bool,
    /// Whether the names of null and of empty text get an `@` in front where they start a name. Readers of
    /// Parquet pass over a name that starts with `_`, and no text gives an `@` there.
    pub shows_blanks: bool,
    max_partitions: usize,
    partitions: Vec<Partition>,
    places: HashMap<Option<Arc<str>>, HashMap<Arc<str>, Place>>,
    /// For each table.
    keys: HashMap<Arc<str>, PathKeys>,
    /// What files with given names have before their extension.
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
            max_partitions: max_partitions.min(NOWHERE as usize),
            shows_blanks: false,
            partitions: Vec::new(),
            places: HashMap::new(),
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

    /// Indexed by place.
    pub(super) fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// Starts the numbers anew.
    pub(super) fn clear(&mut self) {
        self.partitions.clear();
        self.places.clear();
        self.keys.clear();
    }

    /// The path of a new file of this partition.
    pub(super) fn new_path(&self, place: Place, extension: &str) -> String {
        let Partition { path, table } = &self.partitions[place as usize];
        match path.rsplit_once('.') {
            _ if self.folders => format!("{path}{}", name::rolled(table.as_deref(), extension)),
            Some((stem, extension)) => format!("{stem}{}.{extension}", self.suffix),
            None => path.to_string(),
        }
    }

    /// Has files with given names go beside those that were written so far.
    #[cfg(feature = "parquet")]
    pub(super) fn rename_files(&mut self) {
        self.suffix = format!("_{}", name::unique());
    }

    /// Puts the template's part of a row's path, from the root, into `path`.
    fn spell(&self, template: &mut BoundTemplate<'_>, row: usize, path: &mut String) {
        path.clear();
        path.push_str(&template.render(row, Escape::Path).unwrap_or_default()[self.root().len()..]);
        if self.shows_blanks && path.contains("__") {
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

    fn place_of(&mut self, table: Option<&Arc<str>>, path: &str) -> Result<Place> {
        let known = self.places.entry(table.cloned()).or_default();
        if let Some(&place) = known.get(path) {
            return Ok(place);
        } else if self.partitions.len() >= self.max_partitions {
            return Err(too_many(&self.template, self.max_partitions, path));
        }
        let (path, place) = (Arc::<str>::from(path), self.partitions.len() as Place);
        known.insert(path.clone(), place);
        self.partitions.push(Partition { path, table: table.cloned() });
        Ok(place)
    }

    /// The place of each row of each of the flush's tables. Rows that the router drops, or sends where
    /// no file may go, are marked on the receipt and go [`NOWHERE`].
    pub(super) fn divide(
        &mut self,
        flush: &Flush,
        by_table: bool,
        receipt: &mut Receipt,
        log: &Logger,
    ) -> Result<Vec<Vec<Place>>> {
        let (tables, template) = (flush.tables(), self.template.clone());
        let mut templates: Vec<_> = tables.iter().map(|t| template.bind(&t.table, t.unprojected())).collect();
        let (mut places, mut path) = (vec![Vec::new(); tables.len()], String::new());
        let by_column = if self.router.is_none() { tables } else { &[] };
        for (index, rows) in by_column.iter().enumerate() {
            let (table, batch) = (&rows.table, rows.unprojected());
            let mut keys = self.keys.remove(table).unwrap_or_default();
            let spell = |row| {
                self.spell(&mut templates[index], row, &mut path);
                self.place_of(by_table.then_some(table), &path)
            };
            places[index] = keys.places(&template, batch, spell)?.unwrap_or_default();
            if self.keys.len() < MAX_TABLES_WITH_KEYS {
                self.keys.insert(table.clone(), keys);
            }
        }
        // The others go row by row, and in publish order, which a router may rely on.
        for run in flush.runs() {
            let (table, places) = (&tables[run.table], &mut places[run.table]);
            for row in places.len()..run.start + run.rows {
                self.spell(&mut templates[run.table], row, &mut path);
                places.push(match &self.router {
                    Some(router) if !follow(router, table, row, &mut path, receipt)? => NOWHERE,
                    _ => self.place_of(by_table.then_some(&table.table), &path)?,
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
        Ok(places)
    }
}

fn too_many(template: &Template, most: usize, path: &str) -> Error {
    Error::fatal(format!(
        "the path {template:?} makes more than max_partitions ({most}) files at once, the next in {path:?}; \
         partition by something with fewer values, such as a day, or raise max_partitions"
    ))
}

/// Adds the router's folders for a row to `path`. False if the row goes to no file.
fn follow(
    router: &Router,
    table: &TableBatch,
    row: usize,
    path: &mut String,
    receipt: &mut Receipt,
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

/// Adds the folders that a router chose to `path`, or says why not.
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
