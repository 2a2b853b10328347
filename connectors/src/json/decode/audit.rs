//! Checks that concern a whole run, whereas the decoder sees one message at a time.
//!
//! The audit stops a run in which a few odd messages have set types that reject all the good messages. It
//! also finds pins whose paths are misspelt. It must be given the parts in order.

use std::collections::HashMap;
use std::sync::Arc;

use millpond_core::{Error, ErrorKind, Logger, Missing, Result};

use super::column_info::{JsonKind, KeyState, TypeOrigin, path_within};
use super::options::DecodeOptions;
use super::part::DecodedPart;
use super::path::ColumnPath;
use super::types::Types;
use super::usage::{ColumnUsage, ESTABLISHED, SchemaRejection, SchemaRejectionCause};

/// A run stops when a type that is not [established](ESTABLISHED) has refused this many messages.
const MOST_REFUSALS: usize = 1000;
/// The most warnings about unseen pins that are logged at once. The rest are only counted.
const MOST_WARNINGS: usize = 10;
/// A column with a longer path is never suggested as the correct spelling of a pin.
const LONGEST_PATH: usize = 256;

/// The messages that have had a value in one column.
#[derive(Clone, Default)]
struct FittingMessages {
    /// The count is exact only up to [`ESTABLISHED`].
    messages: usize,
    /// The source and line of the first such message.
    first: Option<Arc<str>>,
}

/// The messages that a column's type has refused while the type was not established.
#[derive(Default)]
struct RefusedMessages {
    messages: usize,
    has_fraction: bool,
}

/// The message that brought the most new columns.
#[derive(Default)]
struct WidestMessage {
    /// The message's source and line.
    place: String,
    new_columns: usize,
}

/// A pin whose field no message has had so far.
struct UnseenPin {
    field: Missing,
    path: ColumnPath,
}

/// Watches the parts of one stream for types that refuse far more messages than they fit, and for misspelt
/// pins.
pub struct Audit {
    log: Logger,
    max_columns: usize,
    rows: u64,
    /// Indexed by the number of the column.
    fitting: Vec<FittingMessages>,
    /// Keyed by the path of the column.
    refusals: HashMap<String, RefusedMessages>,
    /// How many messages `max_columns` has refused.
    refused_for_room: usize,
    widest: WidestMessage,
    /// Indexed like the pins. An entry becomes `None` when a message has the pin's field.
    unseen_pins: Vec<Option<UnseenPin>>,
    /// The types that were last searched for the unseen pins and for similar names.
    searched: Option<Types>,
}

impl Audit {
    /// Creates an audit for the parts of decoders that have these options.
    pub fn new(options: &DecodeOptions, log: &Logger) -> Self {
        let mut unseen_pins = Vec::new();
        for ((path, _), (written, _)) in options.schema.pins.iter().zip(options.schema.iter()) {
            let name = path.to_string();
            // Quotes that the path does not need are how a user says that the name is not misspelt.
            let deliberate = written.matches('"').count() > name.matches('"').count();
            let field = Missing::new(name, "a pin".to_owned(), deliberate);
            unseen_pins.push(Some(UnseenPin { field, path: path.clone() }));
        }
        Self {
            log: log.clone(),
            max_columns: options.max_columns,
            rows: 0,
            fitting: Vec::new(),
            refusals: HashMap::new(),
            refused_for_room: 0,
            widest: WidestMessage::default(),
            unseen_pins,
            searched: None,
        }
    }

    /// Counts the next part. `place` gives the source and line of one of the part's messages, by index.
    ///
    /// If the run must stop at a message, this cuts the part off before that message and returns the error.
    /// The run never stops at one of the first `skipped` messages, which an earlier run has handled.
    pub fn review(
        &mut self,
        part: &mut DecodedPart,
        skipped: usize,
        place: impl Fn(usize) -> String,
    ) -> Option<Error> {
        let usage = part.usage.as_ref()?;
        let place_of_row = |row: usize| place(part.message_of_row(row));
        self.fitting.resize(usage.types.columns.len(), FittingMessages::default());
        let mut places = HashMap::<u32, Arc<str>>::new();
        for cell in &usage.values {
            let first = &mut self.fitting[cell.column as usize].first;
            if first.is_none() {
                let place = places.entry(cell.row).or_insert_with(|| place_of_row(cell.row as usize).into());
                *first = Some(place.clone());
            }
        }
        let widest = usage.widest;
        if widest.new_columns > self.widest.new_columns {
            self.widest = WidestMessage { place: place_of_row(widest.row), new_columns: widest.new_columns };
        }
        let stop = usage.schema_rejections.iter().find_map(|rejection| {
            let error = self.count_rejection(rejection, usage).filter(|_| rejection.message >= skipped)?;
            Some((rejection.message, error))
        });
        if let Some((message, error)) = stop {
            part.truncate(message);
            return Some(error);
        }
        for cell in &usage.values {
            self.fitting[cell.column as usize].messages += 1;
        }

        self.rows += part.batch.num_rows() as u64;
        self.look_for_pins(&usage.types);
        let overdue =
            self.unseen_pins.iter_mut().flatten().filter_map(|pin| pin.field.warning_if_overdue(self.rows));
        warn(&self.log, overdue.collect());

        if let Some(split) = &part.split {
            if split.error.kind() == ErrorKind::Limit {
                let WidestMessage { place, new_columns: columns } = &self.widest;
                self.log.warn(format_args!(
                    "{place} alone brought {columns} columns, which left no room under max_columns ({}); columns \
                     are counted anew from here, once. If its keys are data, pin their object to `json`",
                    self.max_columns
                ));
            }
            // After a split, the decoder numbers its columns anew.
            self.fitting.clear();
            self.widest.new_columns = 0;
            self.searched = None;
        }
        None
    }

    /// Counts a rejected message. Returns an error if the run must stop at that message.
    fn count_rejection(&mut self, rejection: &SchemaRejection, usage: &ColumnUsage) -> Option<Error> {
        let fitting = &self.fitting;
        let messages = |id: usize| fitting[id].messages + usage.rows_with_value(id, rejection.rows);
        match &rejection.cause {
            SchemaRejectionCause::Type { id, path, known, found, is_earlier } => {
                let count = id.map_or(0, messages);
                if count >= ESTABLISHED {
                    return None;
                }
                let refusals = self.refusals.entry(path.clone()).or_default();
                refusals.messages += 1;
                refusals.has_fraction |= *found == JsonKind::Float64;
                if !refusals.messages.is_multiple_of(MOST_REFUSALS) {
                    return None;
                }
                let pin = match found {
                    JsonKind::Int64 | JsonKind::UInt64 | JsonKind::Float64 if refusals.has_fraction => {
                        "float64"
                    }
                    JsonKind::Int64 => "int64",
                    JsonKind::UInt64 => "uint64",
                    JsonKind::Bool => "bool",
                    JsonKind::Utf8 => "text",
                    JsonKind::Converted => "timestamp",
                    _ => "json",
                };
                let first_message = id.and_then(|id| fitting[id].first.as_deref()).filter(|_| !is_earlier);
                let (source, folder) = match first_message {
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
            SchemaRejectionCause::Columns(columns) => {
                self.refused_for_room += 1;
                if !self.refused_for_room.is_multiple_of(MOST_REFUSALS) {
                    return None;
                }
                let rare = (1..=*columns).filter(|&id| messages(id) < ESTABLISHED).count();
                let WidestMessage { place, new_columns: widest } = &self.widest;
                let message = format!(
                    "max_columns ({}) has refused {} messages, while {rare} columns have had a value in fewer \
                     than {ESTABLISHED}; {place} brought the most, {widest}. If such keys are data, pin their \
                     object to `json`, or else raise max_columns",
                    self.max_columns, self.refused_for_room
                );
                (rare > self.max_columns / 2)
                    .then(|| Error::new(ErrorKind::Limit, message).with_key("limits.max_columns"))
            }
        }
    }

    /// Crosses off the pins that messages have now had, and compares the other pins with the names of new
    /// columns.
    fn look_for_pins(&mut self, types: &Types) {
        let searched = self.searched.replace(types.clone());
        if searched.as_ref().is_some_and(|searched| searched.is(types)) {
            return;
        }
        let first_new = searched.map_or(1, |searched| searched.columns.len());
        let seen_columns =
            || types.columns.iter().enumerate().filter(|(_, info)| info.key_state == KeyState::Seen);
        for (_, info) in seen_columns() {
            if let TypeOrigin::Pin(number) = info.origin {
                self.unseen_pins[number as usize] = None;
            }
        }
        let mut unseen_pins = Vec::from_iter(self.unseen_pins.iter_mut().flatten());
        if unseen_pins.is_empty() {
            return;
        }
        // A column that has a pin of its own does not suggest that another pin is misspelt.
        for (id, _) in
            seen_columns().filter(|(id, info)| *id >= first_new && !matches!(info.origin, TypeOrigin::Pin(_)))
        {
            if let Some(path) = path_within(id, LONGEST_PATH, |id| &types.columns[id]) {
                let name = path.unquoted();
                unseen_pins.iter_mut().for_each(|pin| pin.field.consider(&name));
            }
        }
    }

    /// Call this at the end of the input. It warns of each pin that no message had, and fails if such a pin
    /// looks misspelt.
    pub fn finish(&mut self) -> Result<()> {
        let (mut outcome, mut warnings) = (Ok(()), Vec::new());
        for UnseenPin { field: pin, path } in self.unseen_pins.iter_mut().flatten().filter(|_| self.rows > 0)
        {
            let quoted = path.fully_quoted();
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
