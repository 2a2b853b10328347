//! The JSON decoder: bytes to Arrow columns in one pass, with no tree of values.
//!
//! ```text
//! decoder   one message after another; decides what a failure means
//!   parse     objects and lists: guesses each key, and appends each value to its column
//!     quick     the hot loop, for a right guess and a plain value (with scan and text)
//!     learn     all else: new columns, widenings and conflicts (with number and convert)
//!     rescue    the values that are in conflict, where those are kept
//!   syntax    only after a failure: what exactly is wrong, and which keys are doubled
//!   tree      the columns, and the journal that takes a bad line back; layout makes them arrays
//!   types     what has been learned, in a form that threads share
//!   guide     what it is told beforehand: earlier rows' types, and pins, whose columns are in pinned
//! audit     adds up each part's evidence, and judges the run as a whole
//! ```
//!
//! What a decoder makes of a message depends only on the message and on its [`Types`]. So a decoder
//! that adopts another's types goes on exactly as that one would have.

mod audit;
mod column;
mod convert;
mod decoder;
mod evidence;
mod guide;
mod layout;
mod learn;
mod number;
mod parse;
mod path;
mod pin;
mod pinned;
mod quick;
mod rescue;
mod scan;
mod syntax;
mod text;
mod tree;
mod types;
mod widen;

pub use audit::Audit;
#[cfg(feature = "kafka")]
pub(crate) use convert::parse_time;
pub(crate) use decoder::too_long;
pub use decoder::{DecodeOptions, Decoder, Part, Split};
pub use number::scaled_number;
pub use pin::PinnedSchema;
pub use syntax::standardise;
pub use types::Types;
pub use widen::{widen, widens};
