//! A violation of JSON's grammar.

pub(super) struct JsonSyntaxError {
    /// The offset of the first byte that is wrong.
    pub(super) at: usize,
    /// What is wrong, in words for the user.
    pub(super) what: &'static str,
}

impl JsonSyntaxError {
    pub(super) fn new(at: usize, what: &'static str) -> Self {
        Self { at, what }
    }
}
