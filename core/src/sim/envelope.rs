//! What a simulation puts around each value: four fields of its own, and then the value.
//!
//! Values of one table differ in shape from record to record, and a column has one type. So each
//! kind of value has a column of its own, of which a record fills one. JSON sinks write whichever
//! that is as `value`.

use crate::column::{FieldType, Form, Notes, RawField};
use crate::metadata::{JSON_DIGITS, JSON_KEY, JSON_UTC, VARIANT};

/// The name of the value. A struct has it as its column's name too.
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
        ["event", "telemetry"][self as usize]
    }

    pub(super) fn table(self) -> &'static str {
        ["events", "telemetry"][self as usize]
    }

    pub(super) fn key_name(self) -> &'static str {
        ["key", "path_id"][self as usize]
    }
}

/// Where an envelope's values lie in a row.
pub(crate) struct Envelope<'a> {
    pub stream: StreamType,
    /// The zone of `timestamp`.
    pub zone: Option<&'a str>,
    /// The offset of `sim_ts`, which the nanoseconds of `timestamp` follow.
    pub clock_at: usize,
    pub key: (Form, usize),
}

impl Envelope<'_> {
    /// The fields of a whole row, whose value is `value`.
    pub(crate) fn around(&self, value: RawField) -> Vec<RawField> {
        let marks = [(VARIANT, VALUE), (JSON_KEY, VALUE)];
        let marks = if value.name == VALUE { &marks[..1] } else { &marks };
        let mut fields = stamp_fields(self.stream.name(), self.zone, self.clock_at);
        fields.push(RawField::new(self.stream.key_name(), FieldType::Text(self.key.0), self.key.1));
        fields.push(RawField { notes: Notes { nullable: true, ..metadata(marks) }, ..value });
        fields
    }
}

/// Notes that give a column this metadata.
pub(super) fn metadata(entries: &[(&str, &str)]) -> Notes {
    let metadata = entries.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    Notes { metadata, ..Notes::default() }
}

/// The fields `stream_type`, `sim_ts` and `timestamp`, with which each record of a simulation starts.
pub(super) fn stamp_fields(stream_type: &str, zone: Option<&str>, clock_at: usize) -> Vec<RawField> {
    let zone = zone.map(|zone| if zone == UTC_OFFSET { "UTC" } else { zone }.into());
    vec![
        RawField::new("stream_type", FieldType::Constant(stream_type.into()), 0),
        RawField {
            notes: Notes { is_clock: true, ..Notes::default() },
            ..RawField::new("sim_ts", FieldType::F64, clock_at)
        },
        RawField {
            notes: metadata(&[(JSON_UTC, UTC_OFFSET), (JSON_DIGITS, "3")]),
            ..RawField::new("timestamp", FieldType::ZonedTime(zone), clock_at + 8)
        },
    ]
}
