//! The input's first line is a template, and the others are texts for the field `a`. Each text must
//! render as a single harmless name, and no two texts may render as the same name.
#![no_main]

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, TimestampSecondArray};
use millpond_core::{Escape, Template};

fn check_names(batch: &RecordBatch, texts: &[Option<&str>], escape: Escape) {
    let template = Template::parse("{a}").unwrap();
    let (mut bound, mut seen) = (template.bind("t", batch), HashMap::new());
    for (row, text) in texts.iter().enumerate() {
        let name = bound.render(row, escape).unwrap().to_owned();
        let harmless = |c: char| match escape {
            Escape::Topic => c.is_ascii_alphanumeric() || "._-".contains(c),
            _ => c.is_alphanumeric() || "._-%~".contains(c),
        };
        assert!((1..=120).contains(&name.len()) && !name.starts_with('.') && name.chars().all(harmless));
        assert_eq!(*seen.entry(name).or_insert(text), text, "two texts have one name");
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.split('\n');
    let source = lines.next().unwrap_or_default();
    let texts = Vec::from_iter([Some("plain"), None].into_iter().chain(lines.take(16).map(Some)));
    let seconds = [0, i64::MAX, i64::MIN, -1, 253_402_300_800].into_iter().cycle().take(texts.len());
    let batch = RecordBatch::try_from_iter([
        ("a", Arc::new(StringArray::from(texts.clone())) as ArrayRef),
        ("timestamp", Arc::new(TimestampSecondArray::from_iter_values(seconds).with_timezone("+09:00"))),
    ])
    .unwrap();
    check_names(&batch, &texts, Escape::Path);
    check_names(&batch, &texts, Escape::Topic);

    let Ok(template) = Template::parse(source) else { return };
    let mut bound = template.bind("../t", &batch);
    for row in 0..texts.len() {
        let path = bound.render(row, Escape::Path).unwrap();
        assert!(path.starts_with(template.prefix()));
        // Only a time's format may add folders of its own.
        assert!(source.contains(':') || path.matches('/').count() <= source.matches('/').count());
    }
});
