//! The source whose messages are given in the configuration.

use millpond_core::Result;

use super::{Chunk, Framing, InputPosition, Next, Rest, Source, push_records};

pub(super) const ORIGIN: &str = "memory";

pub(super) struct MemorySource {
    messages: std::vec::IntoIter<String>,
    /// How many messages have been put into chunks. A message's number serves as its line.
    given: u64,
    framing: Framing,
    from: Option<InputPosition>,
}

impl MemorySource {
    pub(super) fn new(messages: &[String], framing: Framing, from: Option<InputPosition>) -> Self {
        Self { messages: Vec::from(messages).into_iter(), given: 0, framing, from }
    }
}

impl Source for MemorySource {
    fn next(&mut self) -> Result<Next> {
        let mut chunk = Chunk::new(ORIGIN);
        while !chunk.is_full()
            && let Some(message) = self.messages.next()
        {
            self.given += 1;
            if self.framing.records.is_some() {
                push_records(&mut chunk, Some(message.as_bytes()), self.given, &self.framing, 0);
            } else {
                chunk.push(Some(message.as_bytes()), self.given, self.framing.max_line_bytes);
            }
        }
        if let Some(from) = &mut self.from {
            from.mark_earlier(&mut chunk);
        }
        Ok(if chunk.messages().is_empty() { Next::End } else { Next::Chunk(chunk) })
    }

    fn rest(&self) -> Option<Rest> {
        (self.messages.len() > 0).then(|| Rest {
            input: ORIGIN.into(),
            line: self.given + 1,
            is_finite: true,
        })
    }
}
