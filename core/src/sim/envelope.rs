//! The envelope of a simulation's record: four fields of the simulation's own, and then the value.
//!
//! The values of one table differ in type from record to record, but a column has one type. So each kind of
//! value has its own column, and a record fills one of them. JSON sinks write that column as `value`.

use crate::column::{FieldNotes, FieldType, Form, RawField};
use crate::metadata::{JSON_DIGITS, JSON_KEY, JSON_UTC, VARIANT};

/// The JSON key of every value, and the column name of a value that is a struct.
pub(crate) const VALUE: &str = "value";
const UTC_OFFSET: &str = "+00:00";

/// Which of a simulation's two tables a record belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamType {
    /// The table `events`, whose records have a `key`.
    Event,
    /// The table `telemetry`, whose records have a `path_id`.
    Telemetry,
}

impl StreamType {
    pub(crate) const ALL: [Self; 2] = [Self::Event, Self::Telemetry];

    /// The value of the column `stream_type`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Event => "event",
            Self::Telemetry => "telemetry",
        }
    }

    pub(super) fn table(self) -> &'static str {
        match self {
            Self::Event => "events",
            Self::Telemetry => "telemetry",
        }
    }

    pub(super) fn key_name(self) -> &'static str {
        match self {
            Self::Event => "key",
            Self::Telemetry => "path_id",
        }
    }
}

/// Where an envelope's values lie in a row.
pub(crate) struct Envelope<'a> {
    pub stream: StreamType,
    /// The zone of `timestamp`.
    pub zone: Option<&'a str>,
    /// The offset of `sim_ts`. The nanoseconds of `timestamp` follow it.
    pub clock_at: usize,
    /// The form and the offset of `key` or `path_id`.
    pub key_form: Form,
    pub key_at: usize,
}

impl Envelope<'_> {
    /// The fields of a whole row, whose value is `value`.
    pub(crate) fn around(&self, value: RawField) -> Vec<RawField> {
        let marks = [(VARIANT, VALUE), (JSON_KEY, VALUE)];
        let marks = if value.name == VALUE { &marks[..1] } else { &marks };
        let mut fields = stamp_fields(self.stream.name(), self.zone, self.clock_at);
        fields.push(RawField::new(self.stream.key_name(), FieldType::Text(self.key_form), self.key_at));
        fields.push(RawField { notes: FieldNotes { nullable: true, ..metadata(marks) }, ..value });
        fields
    }
}

/// Notes that give a column this metadata.
pub(super) fn metadata(entries: &[(&str, &str)]) -> FieldNotes {
    let metadata = entries.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    FieldNotes { metadata, ..FieldNotes::default() }
}

/// The fields `stream_type`, `sim_ts` and `timestamp`, with which each record of a simulation starts.
pub(super) fn stamp_fields(stream_type: &str, zone: Option<&str>, clock_at: usize) -> Vec<RawField> {
    let zone = zone.map(|zone| if zone == UTC_OFFSET { "UTC" } else { zone }.into());
    vec![
        RawField::new("stream_type", FieldType::Constant(stream_type.into()), 0),
        RawField {
            notes: FieldNotes { is_clock: true, ..FieldNotes::default() },
            ..RawField::new("sim_ts", FieldType::F64, clock_at)
        },
        RawField {
            notes: metadata(&[(JSON_UTC, UTC_OFFSET), (JSON_DIGITS, "3")]),
            ..RawField::new("timestamp", FieldType::ZonedTime(zone), clock_at + 8)
        },
    ]
}
