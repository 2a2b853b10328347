//! Carries each message's key, time and headers from a Kafka source to a Kafka sink.
//!
//! The source puts them into one hidden struct column, which travels with the rows. The struct's members are
//! named like the source's visible columns, so that an egress's `columns` can drop each of them.

use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, Int64Builder, MapBuilder, StringBuilder,
};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, MapArray, StructArray};
use arrow_schema::Field;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::MetadataColumn;
use super::headers::MessageHeader;

const IS_TOMBSTONE: &str = "\0is_tombstone";

/// Builds the hidden column in a source.
pub(super) struct CopiedMetadataBuilder {
    keys: BinaryBuilder,
    times: Int64Builder,
    headers: MapBuilder<StringBuilder, BinaryBuilder>,
    tombstones: BooleanBuilder,
}

impl CopiedMetadataBuilder {
    pub(super) fn new() -> Self {
        Self {
            keys: BinaryBuilder::new(),
            times: Int64Builder::new(),
            headers: MapBuilder::new(None, StringBuilder::new(), BinaryBuilder::new()),
            tombstones: BooleanBuilder::new(),
        }
    }

    /// Adds one row for `message`.
    pub(super) fn push(&mut self, message: &BorrowedMessage<'_>, headers: &[MessageHeader<'_>]) {
        self.keys.append_option(message.key());
        self.times.append_option(message.timestamp().to_millis());
        self.tombstones.append_value(message.payload().is_none());
        for MessageHeader { name, value } in headers {
            self.headers.keys().append_value(name);
            self.headers.values().append_option(value.as_ref());
        }
        self.headers.append(true).expect("each header has a name and a value");
    }

    pub(super) fn finish(mut self) -> StructArray {
        let rows = self.keys.len();
        let members: [(&str, ArrayRef); 5] = [
            (MetadataColumn::Key.name(), Arc::new(self.keys.finish())),
            // A user can drop the key under either of its two names. This member holds no data, and its
            // absence tells the sink that the key was dropped under the second name.
            (MetadataColumn::KeyBytes.name(), Arc::new(BooleanArray::new_null(rows))),
            (MetadataColumn::Timestamp.name(), Arc::new(self.times.finish())),
            (MetadataColumn::Headers.name(), Arc::new(self.headers.finish())),
            (IS_TOMBSTONE, Arc::new(self.tombstones.finish())),
        ];
        let with_field = |(name, array): (&str, ArrayRef)| {
            (Arc::new(Field::new(name, array.data_type().clone(), true)), array)
        };
        Vec::from(members.map(with_field)).into()
    }
}

/// Reads the hidden column in a sink. A member is `None` if the rows did not come from Kafka, or if the
/// egress has dropped that member.
pub(super) struct CopiedMetadata<'a> {
    pub keys: Option<&'a BinaryArray>,
    times: Option<&'a Int64Array>,
    headers: Option<&'a MapArray>,
    tombstones: Option<&'a BooleanArray>,
}

impl<'a> CopiedMetadata<'a> {
    pub(super) fn new(column: Option<&'a StructArray>) -> Self {
        let member = |name: &str| column?.column_by_name(name);
        let keys = member(MetadataColumn::KeyBytes.name()).and(member(MetadataColumn::Key.name()));
        Self {
            keys: keys.and_then(AsArray::as_binary_opt),
            times: member(MetadataColumn::Timestamp.name()).and_then(AsArray::as_primitive_opt),
            headers: member(MetadataColumn::Headers.name()).and_then(AsArray::as_map_opt),
            tombstones: member(IS_TOMBSTONE).and_then(AsArray::as_boolean_opt),
        }
    }

    /// Returns the message's time in milliseconds since 1970.
    pub(super) fn time(&self, row: usize) -> Option<i64> {
        self.times.filter(|times| times.is_valid(row)).map(|times| times.value(row))
    }

    pub(super) fn is_tombstone(&self, row: usize) -> bool {
        self.tombstones.is_some_and(|tombstones| tombstones.is_valid(row) && tombstones.value(row))
    }

    pub(super) fn headers(&self, row: usize) -> impl Iterator<Item = MessageHeader<'a>> + use<'a> {
        let headers = self.headers.and_then(|map| {
            let (names, values) = (map.keys().as_string_opt::<i32>()?, map.values().as_binary_opt::<i32>()?);
            let entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
            Some(entries.map(move |entry| MessageHeader {
                name: names.value(entry).into(),
                value: values.is_valid(entry).then(|| values.value(entry).into()),
            }))
        });
        headers.into_iter().flatten()
    }
}
