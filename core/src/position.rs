//! The position of a row in its source, by which a sink can tell a repeat from a new row.
//!
//! A stream puts each row's position into a hidden column, which goes through batching, merging, predicates
//! and the log as any column does. The rows that a log feeds need no such column. Their numbers in a track
//! are consecutive, so each cut only records its first number.

use std::fmt;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, FixedSizeBinaryArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use sha2::{Digest, Sha256};

use crate::{Error, Result};

/// The name of the hidden column. An egress takes it out before a sink sees the batch.
pub const POSITION_COLUMN: &str = "\0millpond:position";
/// The bytes of one position in that column. Logs store them, so their form must stay.
const WIDTH: usize = 40;

/// The kind of a source. Logs store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    /// A partition of a Kafka topic, as one group reads it.
    Kafka = 1,
    /// An input file.
    File = 2,
    /// The records that one track of a write-ahead log has for one egress.
    Track = 3,
}

/// Names a sequence of rows that has the same order each time it is read.
///
/// Tables store its text, such as `kafka:3f9a0c1d5e7b2a64c08d11e2:7`, so that form must stay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceId([u8; 16]);

impl SourceId {
    /// Makes the identifier of a source. `index` tells apart sources with the same `names`, as a partition's
    /// number does. Only its low 24 bits are used.
    pub fn new(kind: SourceKind, names: &[&[u8]], index: u32) -> Self {
        let mut hasher = Sha256::new();
        for name in names {
            hasher.update((name.len() as u64).to_le_bytes());
            hasher.update(name);
        }
        let mut bytes = [0; 16];
        bytes[..4].copy_from_slice(&(index << 8 | kind as u32).to_le_bytes());
        bytes[4..].copy_from_slice(&hasher.finalize()[..12]);
        Self(bytes)
    }

    /// The index that the identifier was made with.
    pub fn index(self) -> u32 {
        u32::from_le_bytes([self.0[1], self.0[2], self.0[3], 0])
    }

    /// The source that has the same names, and another index.
    pub fn with_index(mut self, index: u32) -> Self {
        self.0[1..4].copy_from_slice(&index.to_le_bytes()[..3]);
        self
    }

    /// What kind of source it names.
    pub fn kind(self) -> SourceKind {
        match self.0[0] {
            1 => SourceKind::Kafka,
            2 => SourceKind::File,
            _ => SourceKind::Track,
        }
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind() {
            SourceKind::Kafka => "kafka:",
            SourceKind::File => "file:",
            SourceKind::Track => "log:",
        })?;
        self.0[4..].iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        write!(f, ":{}", self.index())
    }
}

/// Orders the rows of one source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ordinal {
    /// Rises when the source may use its numbers again, as a Kafka partition may under a new leader.
    pub epoch: u32,
    /// An offset, or a record's number from 1.
    pub number: u64,
    /// How many rows of the same message come before this one.
    pub part: u32,
}

impl Ordinal {
    /// The ordinal of the row that comes `rows` later, if each row has its own number.
    pub fn plus(self, rows: u64) -> Self {
        Self { number: self.number + rows, ..self }
    }
}

/// A row's place in its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// The source.
    pub source: SourceId,
    /// The row's place in the source.
    pub ordinal: Ordinal,
    /// For a file, a hash of its records up to and including this one. It is 0 for other sources.
    pub checksum: u64,
}

impl Position {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.source.0);
        out.extend_from_slice(&self.ordinal.number.to_le_bytes());
        out.extend_from_slice(&self.checksum.to_le_bytes());
        out.extend_from_slice(&self.ordinal.epoch.to_le_bytes());
        out.extend_from_slice(&self.ordinal.part.to_le_bytes());
    }

    /// The position of a row in the hidden column, if the row has one.
    pub(crate) fn read(column: &FixedSizeBinaryArray, row: usize) -> Option<Self> {
        if column.is_null(row) {
            return None;
        }
        let (source, rest) = column.value(row).split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (epoch, part) =
            (u32::from_le_bytes(*rest.first_chunk()?), u32::from_le_bytes(*rest.last_chunk()?));
        let ordinal = Ordinal { epoch, number: u64::from_le_bytes(*number), part };
        Some(Self { source: SourceId(*source), ordinal, checksum: u64::from_le_bytes(*checksum) })
    }
}

/// `batch` with the hidden column. `positions` has one for each row.
pub fn with_positions<'a>(
    batch: &RecordBatch,
    positions: impl Iterator<Item = &'a Position>,
) -> Result<RecordBatch> {
    let mut bytes = Vec::with_capacity(WIDTH * batch.num_rows());
    positions.for_each(|position| position.write(&mut bytes));
    let column = FixedSizeBinaryArray::new(WIDTH as i32, bytes.into(), None);
    let field = Arc::new(Field::new(POSITION_COLUMN, column.data_type().clone(), true));
    let fields = Vec::from_iter(batch.schema_ref().fields().iter().cloned().chain([field]));
    RecordBatch::try_new(Schema::new(fields).into(), [batch.columns(), &[Arc::new(column)]].concat())
        .map_err(|error| Error::invalid(format!("cannot give the rows their positions: {error}")))
}

/// The index of the hidden column, if the schema has it.
pub(crate) fn column_index(schema: &Schema) -> Option<usize> {
    let has_width = |field: &Field| *field.data_type() == DataType::FixedSizeBinary(WIDTH as i32);
    schema.fields().iter().rposition(|field| has_width(field) && field.name() == POSITION_COLUMN)
}

/// Takes the hidden column out of `batch`.
pub(crate) fn take_column(batch: &mut RecordBatch) -> Option<FixedSizeBinaryArray> {
    column_index(batch.schema_ref()).map(|index| batch.remove_column(index).as_fixed_size_binary().clone())
}

/// Records that follow each other in a track of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrackRecords {
    /// The track.
    pub source: SourceId,
    /// The number of the first record, from 1.
    pub first: u64,
    /// How many records there are.
    pub rows: usize,
}

impl TrackRecords {
    /// Takes up to `rows` records off the front of `list`, in which the last entry is the earliest.
    pub(crate) fn take(list: &mut Vec<Self>, rows: usize) -> Option<Self> {
        let next = list.last_mut().filter(|_| rows > 0)?;
        let taken = Self { rows: next.rows.min(rows), ..*next };
        (next.first, next.rows) = (next.first + taken.rows as u64, next.rows - taken.rows);
        list.pop_if(|rest| rest.rows == 0);
        Some(taken)
    }
}
