//! Judges a whole run, where the decoder judges one message.
//!
//! It stops a run in which a few odd messages have the good ones rejected, and it finds pins whose
//! paths are misspelt. It is given the parts in their order.

use std::collections::HashMap;
use std::sync::Arc;

use millpond_core::{Error, ErrorKind, Logger, Missing, Result};

use super::evidence::{Evidence, Ground, Objection, WELL_FOUNDED};
use super::path::{Path, Step};
use super::types::{Kind, Origin, Presence, Types};
use super::{DecodeOptions, Part};

/// A run stops when a type that is not well founded has refused this many messages.
const MOST_REFUSALS: usize = 1000;
/// Past this many at once, pins that no message has had are only counted.
const MOST_WARNINGS: usize = 10;
/// A longer path is not near that of a pin.
const LONGEST_PATH: usize = 256;

/// The messages that have had a value in one column.
#[derive(Clone, Default)]
struct Support {
    /// It stops growing soon after [`WELL_FOUNDED`].
    messages: usize,
    first: Option<Arc<str>>,
}

/// What a column's type has refused while it was not well founded.
#[derive(Default)]
struct Refusals {
    messages: usize,
    has_fraction: bool,
}

/// Adds up what the parts of one stream show: types that refuse more than they take, and misspelt pins.
pub struct Audit {
    log: Logger,
    max_columns: usize,
    rows: u64,
    /// By the number of the column.
    support: Vec<Support>,
    /// By the path of the column.
    refusals: HashMap<String, Refusals>,
    refused_for_room: usize,
    /// The place of the message that brought the most columns, and how many.
    widest: (String, usize),
    /// The pins that no message has had, with their paths, by their numbers.
    missing: Vec<Option<(Missing, Path)>>,
    /// The last types that were searched for those pins and for names near them.
    searched: Option<Types>,
}

impl Audit {
    /// For the decoders of these options.
    pub fn new(options: &DecodeOptions, log: &Logger) -> Self {
        let missing = |((path, _), (written, _)): (&(Path, _), (&str, &str))| {
            let (name, setting) = (path.to_string(), "a pin".to_owned());
            let deliberate = written.matches('"').count() > name.matches('"').count();
            Some((Missing::new(name, setting, deliberate), path.clone()))
        };
        Self {
            log: log.clone(),
            max_columns: options.max_columns,
            rows: 0,
            support: Vec::new(),
            refusals: HashMap::new(),
            refused_for_room: 0,
            widest: (String::new(), 0),
            missing: options.schema.pins.iter().zip(options.schema.iter()).map(missing).collect(),
            searched: None,
        }
    }

    /// Takes in the next part. `place` names one of its messages by index.
    ///
    /// If the run must stop at a message, this cuts the part off before it and gives the error. It never
    /// stops at one of the first `skipped`, which an earlier run has dealt with.
    pub fn review(
        &mut self,
        part: &mut Part,
        skipped: usize,
        place: impl Fn(usize) -> String,
    ) -> Option<Error> {
        let evidence = part.evidence.as_ref()?;
        let place_of_row = |row: usize| {
            place(
                part.rejected
                    .iter()
                    .fold(row, |index, (rejected, _)| index + usize::from(*rejected <= index)),
            )
        };
        self.support.resize(evidence.types.shapes.len(), Support::default());
        let mut places = HashMap::new();
        for &(id, row) in &evidence.values {
            let first = || Arc::clone(places.entry(row).or_insert_with(|| place_of_row(row as usize).into()));
            self.support[id as usize].first.get_or_insert_with(first);
        }
        if evidence.widest.1 > self.widest.1 {
            self.widest = (place_of_row(evidence.widest.0), evidence.widest.1);
        }
        let stop = evidence.objections.iter().find_map(|objection| {
            let error = self.weigh(objection, evidence).filter(|_| objection.message >= skipped)?;
            Some((objection.message, error))
        });
        if let Some((message, error)) = stop {
            part.truncate(message);
            return Some(error);
        }
        evidence.values.iter().for_each(|&(id, _)| self.support[id as usize].messages += 1);

        self.rows += part.batch.num_rows() as u64;
        self.look_for_pins(&evidence.types);
        let overdue =
            self.missing.iter_mut().flatten().filter_map(|(pin, _)| pin.warning_if_overdue(self.rows));
        warn(&self.log, overdue.collect());

        if let Some(split) = &part.split {
            if split.error.kind() == ErrorKind::Limit {
                let (place, columns) = &self.widest;
                self.log.warn(format_args!(
                    "{place} alone brought {columns} columns, which left no room under max_columns ({}); columns \
                     are counted anew from here, once. If its keys are data, pin their object to `json`",
                    self.max_columns
                ));
            }
            // The columns are numbered anew.
            (self.support, self.widest.1, self.searched) = (Vec::new(), 0, None);
        }
        None
    }

    /// Counts a rejection, and gives the error if the run must stop at it.
    fn weigh(&mut self, objection: &Objection, evidence: &Evidence) -> Option<Error> {
        let support = &self.support;
        let messages = |id: usize| support[id].messages + evidence.rows_with_value(id, objection.rows).len();
        match &objection.ground {
            Ground::Type { id, path, known, found, is_earlier } => {
                let count = Some(id.map_or(0, messages)).filter(|&count| count < WELL_FOUNDED)?;
                let refusals = self.refusals.entry(path.clone()).or_default();
                refusals.messages += 1;
                refusals.has_fraction |= *found == Kind::Float64;
                if !refusals.messages.is_multiple_of(MOST_REFUSALS) {
                    return None;
                }
                let pin = match found {
                    Kind::Int64 | Kind::UInt64 | Kind::Float64 if refusals.has_fraction => "float64",
                    Kind::Int64 => "int64",
                    Kind::UInt64 => "uint64",
                    Kind::Bool => "bool",
                    Kind::Utf8 => "text",
                    Kind::Converted => "timestamp",
                    _ => "json",
                };
                let teacher = id.and_then(|id| support[id].first.as_deref()).filter(|_| !is_earlier);
                let (source, folder) = match teacher {
                    Some(place) => (place, ""),
                    None => ("the rows already written", ", and write to a new folder"),
                };
                let pins =
                    if pin == "json" { String::new() } else { format!("to `{pin}` to take those, or ") };
                let message = format!(
                    "column `{path}` took the type {known} from {source}; that type has fitted {count} and \
                     refused {} of the messages. Pin it {pins}to `json` to take every value{folder}",
                    refusals.messages
                );
                Some(Error::new(ErrorKind::Conflict, message))
            }
            Ground::Columns(columns) => {
                self.refused_for_room += 1;
                if !self.refused_for_room.is_multiple_of(MOST_REFUSALS) {
                    return None;
                }
                let rare = (1..=*columns).filter(|&id| messages(id) < WELL_FOUNDED).count();
                let (place, widest) = &self.widest;
                let message = format!(
                    "max_columns ({}) has refused {} messages, while {rare} columns have had a value in fewer \
                     than {WELL_FOUNDED}; {place} brought the most, {widest}. If such keys are data, pin their \
                     object to `json`, or else raise max_columns",
                    self.max_columns, self.refused_for_room
                );
                (rare > self.max_columns / 2)
                    .then(|| Error::new(ErrorKind::Limit, message).with_key("limits.max_columns"))
            }
        }
    }

    fn look_for_pins(&mut self, types: &Types) {
        let searched = self.searched.replace(types.clone());
        if searched.as_ref().is_some_and(|searched| searched.is(types)) {
            return;
        }
        let first_new = searched.map_or(1, |searched| searched.shapes.len());
        let came = || types.shapes.iter().enumerate().filter(|(_, shape)| shape.presence == Presence::Came);
        for (_, shape) in came() {
            if let Origin::Pin(number) = shape.origin {
                self.missing[number as usize] = None;
            }
        }
        let mut missing = Vec::from_iter(self.missing.iter_mut().flatten());
        if missing.is_empty() {
            return;
        }
        // A column that has a pin of its own is no evidence that another pin is misspelt.
        for (id, _) in
            came().filter(|(id, shape)| *id >= first_new && !matches!(shape.origin, Origin::Pin(_)))
        {
            if let Some(path) = Path::within(id, LONGEST_PATH, |id| &types.shapes[id]) {
                let name = path.plain();
                missing.iter_mut().for_each(|(pin, _)| pin.consider(&name));
            }
        }
    }

    /// At the end of the input: warns of each pin that no message had, and fails if one looks misspelt.
    pub fn finish(&mut self) -> Result<()> {
        let (mut outcome, mut warnings) = (Ok(()), Vec::new());
        for (pin, path) in self.missing.iter_mut().flatten().filter(|_| self.rows > 0) {
            let quoted = String::from_iter(path.0.iter().enumerate().map(|(index, step)| match step {
                Step::Key(key) => {
                    format!("{}{}", if index > 0 { "." } else { "" }, serde_json::Value::from(&**key))
                }
                Step::Item => "[]".into(),
            }));
            match pin.failure(format_args!("in double quotes, as in {quoted}")) {
                Some(error) if outcome.is_ok() => outcome = Err(error),
                _ => warnings.extend(pin.take_warning()),
            }
        }
        warn(&self.log, warnings);
        outcome
    }
}

fn warn(log: &Logger, warnings: Vec<String>) {
    warnings.iter().take(MOST_WARNINGS).for_each(|warning| log.warn(warning));
    if let Some(more @ 1..) = warnings.len().checked_sub(MOST_WARNINGS) {
        log.warn(format_args!("{more} more pins name a field that no record has had so far"));
    }
}
