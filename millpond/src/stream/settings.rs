//! The settings that a stream runs with.

use arrow_schema::SchemaRef;
use millpond_connectors::json::PinnedSchema;
use millpond_connectors::json::decode::DecodeOptions;
use millpond_connectors::source::{Framing, Selection, SourceOptions};
use millpond_core::metadata::{JSON_TEXT_COLUMN, KAFKA_MESSAGE_COLUMN, RESCUED_COLUMN};
use millpond_core::position::POSITION_COLUMN;
use millpond_core::{BatcherSettings, Error, ErrorKind, OnConflict, Result};

/// A source and its processors.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamSettings {
    /// The stream's position among the streams that run together.
    pub index: usize,
    /// The source.
    pub input: SourceOptions,
    /// Which part of the source's input the stream takes.
    pub selection: Selection,
    /// The table that the rows carry.
    pub table: String,
    /// The most messages that may be read and not yet confirmed.
    pub window: usize,
    /// Whether a sink confirms rows only when a file ends. The window then does not wait for confirmations.
    pub rolls_files: bool,
    /// Whether a sink may write JSON, and so wants each decoded message's own text.
    pub keeps_text: bool,
    /// How many threads decode.
    pub thread_num: usize,
    /// The longest message.
    pub max_line_bytes: usize,
    /// How deep objects and arrays may nest.
    pub max_depth: usize,
    /// The most columns, nested ones included.
    pub max_columns: usize,
    /// The `json_to_arrow` processor. Without it, messages are opaque.
    pub decode: Option<DecodeSettings>,
    /// The columns that the table already has in the sinks' files. The decoder starts with their types.
    pub known: Option<SchemaRef>,
    /// The `batch` processor.
    pub batch: Option<BatcherSettings>,
}

/// The settings of the `json_to_arrow` processor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DecodeSettings {
    /// The columns whose types are declared.
    pub schema: PinnedSchema,
    /// What happens to a line whose types differ from those of the lines before it.
    pub on_conflict: OnConflict,
    /// The path at which each document has its records, if they stand inside wrappers.
    pub records: Option<String>,
}

/// A number that must be from 1 to `largest`.
pub(crate) struct BoundedSetting {
    pub name: &'static str,
    pub value: usize,
    pub largest: usize,
}

impl StreamSettings {
    /// A stream from `input` with no processors and the default limits.
    pub fn new(input: SourceOptions) -> Self {
        let limits = DecodeOptions::default();
        Self {
            index: 0,
            input,
            selection: Selection::default(),
            table: "events".into(),
            // The window can be this large because a message that awaits confirmation holds no memory.
            window: 100_000_000,
            rolls_files: false,
            keeps_text: false,
            thread_num: std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)),
            max_line_bytes: limits.max_line_bytes,
            max_depth: limits.max_depth,
            max_columns: limits.max_columns,
            decode: None,
            known: None,
            batch: None,
        }
    }

    /// The limits on one message, which have their keys in the `limits` section.
    pub(crate) fn message_limits(&self) -> [BoundedSetting; 3] {
        [
            // Arrow counts a column's text in 31 bits.
            BoundedSetting { name: "max_line_bytes", value: self.max_line_bytes, largest: 1 << 30 },
            // Everything that walks a nested column recurses.
            BoundedSetting { name: "max_depth", value: self.max_depth, largest: 256 },
            BoundedSetting { name: "max_columns", value: self.max_columns, largest: 1_000_000 },
        ]
    }

    /// Refuses a number that is out of its range, and a pin on a column that the stream itself fills.
    pub fn check(&self) -> Result<()> {
        let counts = [
            BoundedSetting { name: "window", value: self.window, largest: usize::MAX },
            BoundedSetting { name: "thread_num", value: self.thread_num, largest: 256 },
        ];
        for BoundedSetting { name, value, largest } in counts.into_iter().chain(self.message_limits()) {
            if !(1..=largest).contains(&value) {
                let bound = if value == 0 { "at least 1".into() } else { format!("at most {largest}") };
                return Err(Error::new(ErrorKind::Config, format!("{name} must be {bound}, not {value}")));
            }
        }
        let Some(decode) = &self.decode else { return Ok(()) };
        let added = self.added_columns();
        for (path, _) in decode.schema.iter() {
            let top_level_key = path.split(['.', '[']).next().unwrap_or_default().trim_matches('"');
            let reason = if added.contains(&path) {
                "the source adds that column"
            } else if top_level_key == RESCUED_COLUMN && decode.on_conflict == OnConflict::Rescue {
                "on_conflict: rescue fills that column"
            } else {
                continue;
            };
            return Err(Error::new(ErrorKind::Config, format!("`{path}` cannot be pinned, since {reason}")));
        }
        Ok(())
    }

    /// The path of `records`. Arrays on the way are always entered, so `[]` is left out of it.
    pub(super) fn records(&self) -> Option<String> {
        self.decode.as_ref()?.records.as_ref().map(|path| path.replace("[]", ""))
    }

    /// The names of the columns that the source adds to each row.
    fn added_columns(&self) -> Vec<&'static str> {
        let SourceOptions::Kafka(options) = &self.input else { return Vec::new() };
        options.columns.iter().map(|column| column.name()).collect()
    }

    pub(super) fn framing(&self) -> Framing {
        Framing {
            json: self.decode.is_some(),
            max_line_bytes: self.max_line_bytes,
            max_depth: self.max_depth,
            records: self.records().map(Into::into),
        }
    }

    pub(super) fn decode_options(&self, has_error_output: bool) -> Option<DecodeOptions> {
        let decode = self.decode.as_ref()?;
        let mut options = DecodeOptions::default();
        options.schema = decode.schema.clone();
        options.known = self.known.clone();
        options.split = decode.on_conflict == OnConflict::Split;
        options.rescue = decode.on_conflict == OnConflict::Rescue;
        options.end_at_rejection = !has_error_output;
        options.max_line_bytes = self.max_line_bytes;
        options.max_depth = self.max_depth;
        let added = self.added_columns();
        options.max_columns = self.max_columns.saturating_sub(added.len() + usize::from(options.rescue));
        options.reserved = added
            .into_iter()
            .chain([JSON_TEXT_COLUMN, KAFKA_MESSAGE_COLUMN, POSITION_COLUMN])
            .map(String::from)
            .collect();
        Some(options)
    }
}
