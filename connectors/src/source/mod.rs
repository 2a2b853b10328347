//! The sources that a stream reads its messages from. The Kafka source is in [`crate::kafka`].
//!
//! Files and standard input take the same path, so they are all read alike:
//!
//! ```text
//! listing ─► input (waits, decompresses, converts UTF-16) ─► frame (finds the messages) ─► Chunk
//! ```

mod chunk;
mod file_positions;
mod files;
mod frame;
mod input;
mod interface;
mod listing;
mod memory;
mod message;
mod options;
mod outputs;
mod payload;
mod position;
mod selection;
mod unsupported;
mod utf16;
mod value_end;
mod wrapper;
mod wrapper_hint;

pub use chunk::Chunk;
pub use frame::Framing;
pub use interface::{Next, POLL_TIMEOUT, Rest, Source};
pub use message::{Content, Message};
pub use options::SourceOptions;
pub(crate) use outputs::is_claimed;
pub use outputs::{Claim, Output};
pub use payload::push_records;
pub use position::{InputPosition, StreamStart};
pub use selection::{Selection, open};
pub use wrapper_hint::WrapperCheck;
