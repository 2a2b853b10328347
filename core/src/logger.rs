//! Where Millpond's own messages go.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;
use std::sync::Arc;

use crate::sync::callback;

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// Records were lost, or are at risk.
    Warning,
    /// The message is worth knowing, and needs no action.
    Info,
}

type LogReceiver = dyn Fn(Level, &str) + Send + Sync;

/// The receiver of messages. The default prints warnings to standard error.
///
/// A message is always one line: control characters in it are escaped.
#[derive(Clone, Default)]
pub struct Logger(Option<Arc<LogReceiver>>);

impl Logger {
    /// Sends every message to `receiver`, which any thread may call.
    pub fn new(receiver: impl Fn(Level, &str) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(receiver)))
    }

    /// Logs a warning.
    #[doc(hidden)]
    pub fn warn(&self, message: impl fmt::Display) {
        self.write(Level::Warning, &message.to_string());
    }

    /// Logs something that needs no action.
    #[doc(hidden)]
    pub fn info(&self, message: impl fmt::Display) {
        self.write(Level::Info, &message.to_string());
    }

    pub(crate) fn write(&self, level: Level, message: &str) {
        let line = one_line(message);
        // A logger that fails has nowhere to report that, and must not stop a delivery.
        let _ = callback("the log", || {
            // At exit, the objects that the receiver writes to may be gone.
            match self.0.as_ref().filter(|_| !crate::os::is_exiting()) {
                Some(receiver) => receiver(level, &line),
                None if level == Level::Warning => crate::os::without_sigpipe(|| {
                    let _ = std::io::stderr().write_all(format!("millpond: warning: {line}\n").as_bytes());
                }),
                None => {}
            }
            Ok(())
        });
    }
}

impl fmt::Debug for Logger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Logger")
    }
}

/// Escapes every character that could end a line or control a terminal.
pub fn one_line(text: &str) -> Cow<'_, str> {
    let unsafe_char =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(unsafe_char) {
        return text.into();
    }
    let mut line = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if unsafe_char(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line.into()
}

#[cfg(all(test, not(loom)))]
mod tests {
    #[test]
    fn control_characters_are_escaped_and_other_text_is_kept() {
        assert_eq!(super::one_line("é\n\u{1b}[31m\0"), "é\\n\\u{1b}[31m\\u{0}");
    }
}
