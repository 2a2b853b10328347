//! The table of benchmarks.

mod json_decode;
mod json_encode;
#[cfg(feature = "kafka")]
mod kafka;
mod merge;
pub mod publish;
mod publish_book;
mod publish_peers;
pub mod wal;

use crate::pair::Pair;
use crate::shapes::{Mixed, long_text, narrow, wide};

/// One benchmark.
pub struct Row {
    /// The name that selects it in `ratios`.
    pub name: &'static str,
    /// What Millpond is measured against.
    pub peer: &'static str,
    /// Makes the data and both sides.
    pub pair: fn() -> Pair,
}

const fn row(name: &'static str, peer: &'static str, pair: fn() -> Pair) -> Row {
    Row { name, peer, pair }
}

const BUILDERS: &str = "presized arrow-rs builders, batches over a channel";
const SLICES: &str = "presized arrow-rs builders, inlined in a loop over the same slices";
const READER: &str = "arrow-json, schema given";

/// Every benchmark, in the order in which they run.
pub const ROWS: &[Row] = &[
    row("publish", BUILDERS, publish::single),
    row("publish_cstring", "Millpond's own publish", publish::c_strings),
    row("publish_book", BUILDERS, publish_book::pair),
    row("routed", "Millpond with one egress and no `when`", publish::routed),
    row("publish_many", SLICES, publish::many),
    row("publish_many_rust", SLICES, publish::many_from_rust),
    row("sim", "Millpond's own publish", publish::simulation),
    row("wal", "a BufWriter of the same frames, with the same bytes synced", wal::periodic),
    row("merge_small", "arrow-rs: union schema, null arrays, concat_batches", merge::small),
    row("merge_tuned", "arrow-rs: cached plans, shared null arrays, concat", merge::tuned),
    row("merge_large", "memcpy of the output", merge::large),
    row("json_decode", READER, json_decode::event8),
    row("json_encode", "arrow-json", json_encode::event8),
    row("publish_memcpy", "memcpy of the structs and their text", publish::memcpy),
    row("publish_narrow", BUILDERS, || publish::mixed(narrow(), 256)),
    row("publish_wide", BUILDERS, || publish::mixed(wide(), 24)),
    row("publish_text", BUILDERS, || publish::mixed(long_text(), 48)),
    row("json_decode_narrow", READER, || json_decode::batches(Mixed::batch(&narrow()), 16)),
    row("json_decode_wide", READER, || json_decode::batches(Mixed::batch(&wide()), 2)),
    row("json_decode_text", READER, || json_decode::batches(Mixed::batch(&long_text()), 8)),
    row("json_encode_narrow", "arrow-json", || json_encode::batches(vec![Mixed::batch(&narrow()); 16])),
    row("json_encode_wide", "arrow-json", || json_encode::batches(vec![Mixed::batch(&wide()); 2])),
    row("json_encode_text", "arrow-json", || json_encode::batches(vec![Mixed::batch(&long_text()); 8])),
    #[cfg(feature = "kafka")]
    row("kafka", "rdkafka, messages encoded beforehand", kafka::event8),
];
