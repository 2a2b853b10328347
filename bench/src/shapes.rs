//! Rows of other shapes than `Event8`, to show that no figure depends on that one.

use std::ffi::CString;
use std::mem::offset_of;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use fastrand::Rng;
use millpond_ffi::{MILLPOND_TYPE_F64, MILLPOND_TYPE_I64, MILLPOND_TYPE_TEXT_SLICE};

use crate::event8::{BATCH_ROWS, Text};
use crate::member::Member;

/// A C struct of `I` integers, `F` floats and `T` texts.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs, reason = "the names say it all")]
pub struct Mixed<const I: usize, const F: usize, const T: usize> {
    pub integers: [i64; I],
    pub floats: [f64; F],
    pub texts: [Text; T],
}

/// Three numbers.
pub fn narrow() -> Vec<Mixed<2, 1, 0>> {
    Mixed::rows(|_| String::new())
}

/// 64 fields, of which 8 are texts of 5 to 20 letters.
pub fn wide() -> Vec<Mixed<28, 28, 8>> {
    Mixed::rows(|rng| (0..rng.usize(5..=20)).map(|_| rng.alphanumeric()).collect())
}

/// An integer, and about 300 bytes of words in several scripts.
pub fn long_text() -> Vec<Mixed<1, 0, 1>> {
    const WORDS: [&str; 6] = ["température ", "давление ", "水位計 ", "ροή ", "level ", "🌊 "];
    Mixed::rows(|rng| (0..rng.usize(20..=40)).map(|_| WORDS[rng.usize(..WORDS.len())]).collect())
}

impl<const I: usize, const F: usize, const T: usize> Mixed<I, F, T> {
    /// The rows of one batch. Their text is never freed.
    pub fn rows(text: fn(&mut Rng) -> String) -> Vec<Self> {
        let mut rng = Rng::with_seed(64);
        let row = |_| Self {
            integers: [(); I].map(|()| rng.i64(0..1_000_000)),
            floats: [(); F].map(|()| f64::from(rng.u32(..1_000_000)) / 100.0),
            texts: [(); T]
                .map(|()| text(&mut rng).leak())
                .map(|text| Text { ptr: text.as_ptr(), len: text.len() }),
        };
        (0..BATCH_ROWS).map(row).collect()
    }

    /// The name of each column.
    pub fn names() -> impl Iterator<Item = String> {
        (0..I + F + T).map(|index| format!("field_{index}"))
    }

    /// The fields of the struct.
    pub fn members() -> Vec<Member> {
        let run =
            |kind, first: usize, width: usize, count| (0..count).map(move |at| (kind, first + width * at));
        let places = run(MILLPOND_TYPE_I64, offset_of!(Self, integers), 8, I)
            .chain(run(MILLPOND_TYPE_F64, offset_of!(Self, floats), 8, F))
            .chain(run(MILLPOND_TYPE_TEXT_SLICE, offset_of!(Self, texts), size_of::<Text>(), T));
        let member = |(name, (kind, offset))| Member {
            name: CString::new(name).expect("it has no NUL"),
            kind,
            offset,
            valid: None,
        };
        Self::names().zip(places).map(member).collect()
    }

    /// Converts `rows` to an Arrow batch.
    pub fn batch(rows: &[Self]) -> RecordBatch {
        let integers =
            |at| Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.integers[at]))) as ArrayRef;
        let floats =
            |at| Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.floats[at]))) as ArrayRef;
        // SAFETY: the rows' text is never freed.
        let text = |text: Text| unsafe { text.checked() }.expect("UTF-8");
        let texts = |at| {
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| text(row.texts[at])))) as ArrayRef
        };
        let columns = (0..I).map(integers).chain((0..F).map(floats)).chain((0..T).map(texts));
        RecordBatch::try_from_iter(Self::names().zip(columns)).expect("the columns are equally long")
    }
}
