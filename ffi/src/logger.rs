//! A host's logger.

use std::ffi::c_char;

use millpond_core::{Level, Logger};

use crate::arguments::not_null;
use crate::c_string::c_string;
use crate::growing::{impl_growing, read_growing};
use crate::status::FfiResult;
use crate::user_data::UserData;

/// One of MILLPOND_LEVEL_*.
pub type millpond_level = u32;

/// Records were lost, or are at risk.
pub const MILLPOND_LEVEL_WARNING: millpond_level = 1;
/// The message is for information, and needs no action.
pub const MILLPOND_LEVEL_INFO: millpond_level = 2;

/// Receives log messages. Without a logger, warnings go to standard error.
#[repr(C)]
pub struct millpond_logger {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Receives one line, which is valid until the callback returns. Any thread may call it, and
    /// several threads may call it at once.
    pub write: Option<extern "C" fn(user_data: usize, level: millpond_level, message: *const c_char)>,
    /// May be NULL.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

impl_growing!(millpond_logger.destroy: usize);

/// # Safety
/// `log` is null or readable for its `struct_size`.
pub(crate) unsafe fn read_logger(log: *const millpond_logger) -> FfiResult<Logger> {
    // SAFETY: `log` is null or readable for its `struct_size`.
    let log = unsafe { read_growing(log, "log") }?;
    let user = UserData::new(log.user_data, log.destroy);
    let write = not_null(log.write, "log.write")?;
    Ok(Logger::new(move |level, message| {
        let level = if level == Level::Warning { MILLPOND_LEVEL_WARNING } else { MILLPOND_LEVEL_INFO };
        if let Some(user) = user.get() {
            write(user, level, c_string(message).as_ptr());
        }
    }))
}
