//! A mistake in a configuration, with the key and the line at which it was made.

use millpond_core::settings::clip;
use millpond_core::{Error, ErrorKind};

/// A mistake in a configuration. Each caller that passes it up adds its own key with [`Self::within`].
pub(crate) struct Mistake {
    /// The keys and list positions that lead to the mistake, outermost first.
    pub path: Vec<String>,
    /// The line of the YAML text. `None` if the line is not yet known, or if a call made the mistake.
    pub line: Option<usize>,
    message: String,
}

impl Mistake {
    pub fn new(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { path: Vec::new(), line, message: message.into() }
    }

    /// A mistake in the value of `key`.
    pub fn at(key: &str, message: impl ToString) -> Self {
        Self::new(None, message.to_string()).within(key)
    }

    pub fn within(mut self, step: impl ToString) -> Self {
        self.path.insert(0, step.to_string());
        self
    }

    /// The error for the user. `file` is the name of the YAML file, if the text came from one.
    pub fn into_error(self, file: Option<&str>) -> Error {
        let key = Vec::from_iter(self.path.iter().map(|step| clip(step))).join(".");
        let mut error = Error::new(ErrorKind::Config, self.message);
        if !key.is_empty() {
            error = error.at(&key).with_key(&key);
        }
        let place = match (file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (None, Some(line)) => format!("line {line}"),
            (Some(file), None) if key.is_empty() => file.into(),
            // A key with no line was set by a call, so the file is not to blame.
            (_, None) => return error,
        };
        error.at(place).with_line(file, self.line.map(|line| line as u64))
    }
}

impl From<String> for Mistake {
    fn from(message: String) -> Self {
        Self::new(None, message)
    }
}

impl From<&str> for Mistake {
    fn from(message: &str) -> Self {
        Self::new(None, message)
    }
}

impl From<Error> for Mistake {
    fn from(error: Error) -> Self {
        Self::new(None, error.message())
    }
}
