//! The JSON decoder. It turns bytes into Arrow columns in one pass, and builds no tree of values.
//!
//! | file | job |
//! |---|---|
//! | `decoder` | Takes one message after another, decides what a failure means, and returns a `part` |
//! | `parse` | Walks objects and lists, guesses each key, and appends each value to its column |
//! | `fast_path`, `scan`, `text` | The hot loop, for a correctly guessed key with a plain value |
//! | `learn`, `convert`, `number` | The slow path: new columns, widening, pinned types and conflicts |
//! | `rescue` | Keeps conflicting values, for `on_conflict: rescue` |
//! | `syntax` | Runs after a failure, to find the exact error or a duplicate key |
//! | `tree`, `column` | The columns being filled, and the journal that undoes a bad message |
//! | `arrays` | Turns the filled columns into Arrow arrays |
//! | `types`, `column_info` | The learned types, in a form that threads can share |
//! | `hints`, `pin`, `pinned_columns`, `path` | Types known in advance, from pins and from rows written earlier |
//! | `usage`, `audit` | Counts how often each type fits, and stops a run whose types came from odd messages |
//! | `widen` | Converts earlier batches after a column has widened |
//!
//! The result for a message depends only on the message and on the decoder's [`Types`]. A decoder that
//! adopts another decoder's types therefore continues exactly as the other would have.

mod arrays;
mod audit;
mod column;
mod column_info;
mod convert;
mod decoder;
mod fast_path;
mod hints;
mod learn;
mod number;
mod options;
mod parse;
mod part;
mod path;
mod pin;
mod pinned_columns;
mod rescue;
mod scan;
mod syntax;
mod syntax_error;
mod text;
mod tree;
mod types;
mod usage;
mod widen;

pub use audit::Audit;
#[cfg(feature = "kafka")]
pub(crate) use convert::parse_time;
pub use decoder::Decoder;
pub(crate) use decoder::too_long;
pub use number::scaled_number;
pub use options::DecodeOptions;
pub use part::{DecodedPart, Split};
pub use pin::PinnedSchema;
pub use syntax::standardise;
pub use types::Types;
pub use widen::{widen, widens};
