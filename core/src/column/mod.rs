//! From a host's structs to Arrow columns, in two steps on two threads.
//!
//! The publisher *stages* a row: it copies the struct's fields and all that they point to into one
//! self-contained frame. The egress thread *transposes* frames into columns, a few kilobytes at a
//! time. The caller pays for one short sequential write, however many columns there are, and rows
//! of different layouts keep their order for free.
//!
//! ```text
//! frame:  length │ layout │ words        │ ends           │ parts
//!          u32   │  u32   │ 8 bytes each │ a u32 per part │
//! ```
//!
//! The words are the 8-byte pieces of the struct that hold its fixed-width fields and their null flags. A
//! *part* is a value whose length varies. Its end is an offset from the start of the frame, and the top bit
//! of that offset means null. A part holds text, bytes, or the frame of a struct that is optional or behind a
//! pointer. A part may also hold the items of a list. Items that are plain numbers, or structs of those, are
//! *packed*: they are copied as they lay in the host. Any other item is a frame of its own.
//!
//! Many rows of one call may instead go as a *block*, which is already laid out in columns.
//!
//! Each file uses only the files above it:
//!
//! | file | job |
//! |---|---|
//! | `field`, `check` | The tree of fields that a host declares, and its validation |
//! | `plan`, `shape` | That tree compiled, once, when it is declared |
//! | `host`, `cells`, `row` | Reading the host's memory, and lending a Rust struct as such memory |
//! | `frame` | Reading a frame |
//! | `copy`, `fault`, `encode`, `verify`, `block` | Writing and checking a frame, or a block |
//! | `stage` | The entry points: one row or many in a ring, or one in scratch memory |
//! | `buffers`, `transpose` | From frames and blocks to Arrow |

mod block;
mod buffers;
pub(crate) mod cells;
mod check;
pub(crate) mod copy;
mod encode;
mod fault;
mod field;
mod frame;
mod host;
mod plan;
pub(crate) mod row;
mod shape;
mod stage;
mod transpose;
mod verify;

pub(crate) use block::Block;
pub(crate) use encode::SLACK;

pub(crate) use field::FieldNotes;
pub use field::{FieldType, Form, Integer, Items, MAX_DEPTH, Nulls, RawField};
pub(crate) use frame::{ColumnReader, Frame, FrameValue};
pub(crate) use host::RawRow;
pub use host::{RawRows, Visit, Walker};
pub(crate) use plan::{PlanColumn, PlanNode, StructPlan, ValuePlace};
pub use row::{Date, Decimal, Decimal128, Json, Row, Timestamp, Uuid};
pub(crate) use shape::{C_STRINGS, LayoutShape, MIXED, NO_TEXTS, SLICES, TextForms};
pub(crate) use stage::{Scratch, stage_row, stage_rows};
pub(crate) use transpose::{FrameChunk, Transposer};
