//! A host's receiver of messages.

use std::ffi::c_char;

use millpond_core::{Level, Logger};

use crate::boundary::{Outcome, UserData, c_string, need, sized};

/// One of MILLPOND_LEVEL_*.
pub type millpond_level = u32;

/// Records were lost, or are at risk.
pub const MILLPOND_LEVEL_WARNING: millpond_level = 1;
/// Worth knowing, and needs no action.
pub const MILLPOND_LEVEL_INFO: millpond_level = 2;

/// Where messages go. Without one, warnings go to standard error.
#[repr(C)]
pub struct millpond_logger {
    /// The sizeof of this struct.
    pub struct_size: usize,
    /// Passed to each callback.
    pub user_data: usize,
    /// Gets one line, which lasts for the call. Any thread calls it, and several may at once.
    pub write: Option<extern "C" fn(user_data: usize, level: millpond_level, message: *const c_char)>,
    /// May be NULL.
    pub destroy: Option<extern "C" fn(user_data: usize)>,
}

/// # Safety
/// The header's contract.
pub(crate) unsafe fn read_logger(log: *const millpond_logger) -> Outcome<Logger> {
    // SAFETY: as the caller vouches.
    let log = unsafe { sized(log, "log") }?;
    let user = UserData::new(log.user_data, log.destroy);
    let write = need(log.write, "log.write")?;
    Ok(Logger::new(move |level, message| {
        let level = if level == Level::Warning { MILLPOND_LEVEL_WARNING } else { MILLPOND_LEVEL_INFO };
        if let Some(user) = user.get() {
            write(user, level, c_string(message).as_ptr());
        }
    }))
}
