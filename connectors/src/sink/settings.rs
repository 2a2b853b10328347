//! What the configuration needs to know about a type of sink.

use std::time::Duration;

use arrow_schema::SchemaRef;
use millpond_core::settings::HostRef;
use millpond_core::{Logger, OnConflict, Result, Router, Sink, Template};

use crate::recorded;
use crate::source::Output;
use crate::widening::FactsByPath;

/// The settings of one type of sink. Only `open` is required.
///
/// The struct that implements this trait also derives serde's traits and `JsonSchema`, as
/// [`millpond_core::settings`] describes, and its fields are the sink's keys.
pub trait SinkSettings {
    /// Opens the sink. A destination that cannot work should fail here.
    fn open(&self, log: &Logger) -> Result<Box<dyn Sink>>;

    /// Refuses settings that cannot work, without touching a file or opening a connection.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Takes over the settings that the sink shares with its egress or its stream.
    fn inherit(&mut self, _inherited: &InheritedSettings) {}

    /// The most memory that the sink takes beside its copies of a flush. `None` if the sink states no bound.
    fn memory_bound(&self) -> Option<u64> {
        None
    }

    /// The templates that the sink fills in for each record, so that a misspelt field in one is noticed.
    fn templates(&self) -> Vec<Template> {
        Vec::new()
    }

    /// The sink's `path_router`, whose name the configuration looks up before the sink is opened.
    fn router_mut(&mut self) -> Option<&mut HostRef<Router>> {
        None
    }

    /// Whether the sink may write JSON. A stream then sends the text of each message along.
    fn may_write_json(&self) -> bool {
        true
    }

    /// The files that the sink writes the rows of `table` to. A stream must not read them.
    fn output(&self, _table: &str) -> Option<Output> {
        None
    }

    /// The only file that the sink appends to, if there is one. No other egress may append to that file.
    fn appended_file(&self) -> Option<&str> {
        None
    }

    /// Whether the sink keeps a row in which a column has a second type.
    fn keeps_conflicts(&self) -> bool {
        false
    }

    /// The columns that the destination already has for `table`. `None` if it cannot be read, which the
    /// sink reports when it opens.
    fn known_columns(&self, _table: &str) -> Option<SchemaRef> {
        None
    }

    /// What the destination knows about the values in those columns.
    fn known_facts(&self, _table: &str) -> Option<FactsByPath> {
        None
    }

    /// Where the sink records its position in each source, if the sink does so.
    fn position_store(&self) -> Option<PositionStore<'_>> {
        None
    }

    /// The positions that the sink has recorded for `table`. Unless `may_wait`, the destination is not read
    /// and the positions are empty.
    fn recorded_positions(&self, _table: &str, _may_wait: bool) -> Option<Result<recorded::TableProgress>> {
        None
    }
}

/// The settings of an egress, and of its stream, that concern its sink.
#[derive(Default)]
pub struct InheritedSettings {
    /// Whether the egress has `required: false`.
    pub is_best_effort: bool,
    /// The egress's `max_age`.
    pub max_age: Option<Duration>,
    /// The text of the egress's `when`, if the egress is in a stream.
    pub stream_predicate: Option<String>,
    /// The `on_conflict` of the stream's processors.
    pub on_conflict: OnConflict,
}

/// Where a sink records its positions. Two egresses of one stream must not share a store.
#[derive(PartialEq)]
pub struct PositionStore<'a> {
    /// The path of the table.
    pub path: &'a str,
    /// The name under which the table keeps the positions.
    pub app_id: &'a str,
}
