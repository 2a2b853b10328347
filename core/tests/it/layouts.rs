//! Structs of every kind, from the host's memory to columns.

use std::sync::Arc;
use std::time::SystemTime;

use arrow_array::*;
use arrow_schema::TimeUnit;
use millpond::*;
use millpond_derive::Row;

use crate::probe::*;

fn batch(out: &Probe) -> RecordBatch {
    let batch = merge(&Vec::from_iter(out.flushes.all().iter().map(|flush| flush.tables()[0].batch.clone())))
        .unwrap();
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
    batch
}

fn publish_raw<T>(rig: &mut Rig, layout: &RawLayout, rows: &[T], arena: &[u8]) -> Result<(), Partial> {
    // SAFETY: each test passes the structs that its layout describes.
    let rows = unsafe { RawRows::new(rows.as_ptr().cast(), size_of::<T>(), rows.len(), arena) };
    rig.publisher.publish_raw(layout, rows, true)
}

fn field(name: &str, kind: FieldType, offset: usize, nulls: Nulls) -> RawField {
    RawField::new(name, kind, offset).with_nulls(nulls)
}

#[test]
fn a_derived_row_arrives_with_every_type() {
    #[derive(Row)]
    struct Everything<'a> {
        flag: bool,
        small: i8,
        maybe: Option<u16>,
        maybe_flag: Option<bool>,
        ratio: f32,
        #[row(rename = "when")]
        at: SystemTime,
        text: String,
        note: Option<&'a str>,
        blob: Vec<u8>,
        r#type: Json<&'a str>,
        #[row(skip)]
        _scratch: (),
    }
    let rows = Vec::from_iter((0..if cfg!(miri) { 40 } else { 300u16 }).map(|n| Everything {
        flag: n % 3 == 0,
        small: n as i8,
        maybe: (n % 5 != 0).then_some(n),
        maybe_flag: (n % 7 != 0).then_some(n % 2 == 0),
        ratio: f32::from(n) / 2.0,
        at: SystemTime::UNIX_EPOCH + millis(n.into()),
        // Every short length, in ASCII and not.
        text: if n < 100 {
            "abcdefghij".repeat(10)[..n.into()].into()
        } else {
            "é".repeat(usize::from(n) % 40)
        },
        note: (n % 2 == 0).then_some(["", "x"][usize::from(n % 4 / 2)]),
        blob: vec![0xff; usize::from(n) % 50],
        r#type: Json("{\"a\": [1]}"),
        _scratch: (),
    }));
    let out = Probe::default();
    let mut rig = Rig::new([out.egress("out", |b| b.batch_size = 131)]);
    rig.publisher.publish_many(&rig.pipeline.layout("all").unwrap(), &rows).unwrap();
    _ = rig.close();
    let (got, each) = (batch(&out), || rows.iter());
    let expected: [(&str, ArrayRef); 10] = [
        ("flag", Arc::new(BooleanArray::from_iter(each().map(|row| Some(row.flag))))),
        ("small", Arc::new(Int8Array::from_iter_values(each().map(|row| row.small)))),
        ("maybe", Arc::new(UInt16Array::from_iter(each().map(|row| row.maybe)))),
        ("maybe_flag", Arc::new(BooleanArray::from_iter(each().map(|row| row.maybe_flag)))),
        ("ratio", Arc::new(Float32Array::from_iter_values(each().map(|row| row.ratio)))),
        (
            "when",
            Arc::new(
                TimestampNanosecondArray::from_iter_values(each().map(|row| Timestamp::from(row.at).0))
                    .with_timezone("UTC"),
            ),
        ),
        ("text", Arc::new(StringArray::from_iter_values(each().map(|row| &row.text)))),
        ("note", Arc::new(StringArray::from_iter(each().map(|row| row.note)))),
        ("blob", Arc::new(BinaryArray::from_iter_values(each().map(|row| &row.blob)))),
        ("type", Arc::new(StringArray::from_iter_values(each().map(|row| row.r#type.0)))),
    ];
    assert_eq!(got.num_columns(), expected.len());
    expected.iter().for_each(|(name, column)| assert_eq!(&got[*name], column, "{name}"));
    assert!(metadata::is_json(got.schema().field(9)) && !got.schema().field(0).is_nullable());
}

#[test]
fn a_long_slice_of_derived_rows_arrives_up_to_the_first_that_is_refused() {
    #[derive(Row)]
    struct Note<'a> {
        id: Option<u32>,
        text: &'a str,
    }
    let (count, text) = (if cfg!(miri) { 520 } else { 2060 }, "x".repeat(2000));
    for refused in [0, 300, 512, count - 1, count] {
        let rows = Vec::from_iter((0..count).map(|n| Note {
            id: (n % 3 != 0).then_some(n as u32),
            text: &text[..if n == refused { 2000 } else { n % 40 }],
        }));
        let out = Probe::default();
        let mut rig = Rig::with([out.egress("out", |_| ())], |options| options.limits.max_row_bytes = 1000);
        let outcome = rig.publisher.publish_many(&rig.pipeline.layout("notes").unwrap(), &rows);
        let stop = outcome.err().map(|partial| (partial.accepted, partial.error.kind()));
        assert_eq!(stop, (refused < count).then_some((refused, ErrorKind::Limit)));
        assert_eq!(rig.close().egress[0].delivered, refused as u64);
        if refused > 0 {
            let (got, each) = (batch(&out), || rows[..refused].iter());
            assert_eq!(*got["id"], UInt32Array::from_iter(each().map(|row| row.id)));
            assert_eq!(*got["text"], StringArray::from_iter_values(each().map(|row| row.text)));
        }
    }
}

#[test]
fn a_packed_c_struct_arrives_in_every_form_of_text() {
    #[repr(C, packed)]
    struct Packed(u8, i64, [u8; 4], *const std::ffi::c_char, [u32; 2], u8, i16);
    let fields = [
        field("at", FieldType::Timestamp(TimeUnit::Second), 1, Nulls::NullFlag(0)),
        field("code", FieldType::Text(Form::Array(4)), 9, Nulls::Never),
        field("raw", FieldType::Bytes(Form::Array(4)), 9, Nulls::Never),
        field("name", FieldType::Text(Form::CString), 13, Nulls::NullPointer),
        field("note", FieldType::Text(Form::Arena), 21, Nulls::ValidFlag(29)),
        field("last", FieldType::I16, 30, Nulls::Never),
    ];
    let out = Probe::default();
    let mut rig = Rig::new([out.egress("out", |_| ())]);
    let layout = rig.pipeline.raw_layout("c", &fields, size_of::<Packed>()).unwrap();
    let rows = [
        Packed(0, 7, *b"ABCD", c"caf\xc3\xa9".as_ptr(), [2, 3], 9, -1),
        Packed(1, 8, *b"A\0\xff\xff", std::ptr::null(), [u32::MAX, u32::MAX], 0, 2),
        Packed(0, 9, [0; 4], c"".as_ptr(), [4, 2], 1, 3),
    ];
    let refused = publish_raw(&mut rig, &layout, &rows, b"hello").unwrap_err();
    assert_eq!(refused.accepted, 2);
    assert_error(Err::<(), _>(refused.error), ErrorKind::Invalid, &["\"note\"", "arena of 5 bytes"]);
    _ = rig.close();
    let expected: [ArrayRef; 6] = [
        Arc::new(TimestampSecondArray::from(vec![Some(7), None]).with_timezone("UTC")),
        Arc::new(StringArray::from(vec!["ABCD", "A"])),
        Arc::new(BinaryArray::from_vec(vec![b"ABCD", b"A\0\xff\xff"])),
        Arc::new(StringArray::from(vec![Some("café"), None])),
        Arc::new(StringArray::from(vec![Some("llo"), None])),
        Arc::new(Int16Array::from(vec![-1, 2])),
    ];
    assert_eq!(batch(&out).columns(), expected);
}

#[test]
fn a_struct_smaller_than_a_word_arrives() {
    let out = Probe::default();
    let mut rig = Rig::new([out.egress("out", |_| ())]);
    let layout = rig.pipeline.raw_layout("c", &[field("n", FieldType::U8, 2, Nulls::Never)], 3).unwrap();
    publish_raw(&mut rig, &layout, &[[0u8, 0, 1], [0, 0, 2]], &[]).unwrap();
    _ = rig.close();
    assert_eq!(batch(&out)["n"].as_ref(), &UInt8Array::from(vec![1, 2]));
}

#[test]
fn a_row_that_fails_at_its_last_field_leaves_nothing_in_any_lane() {
    #[repr(C)]
    struct Texts(u64, *const u8, usize);
    for egresses in [1, 2] {
        let outs = Vec::from_iter((0..egresses).map(|_| Probe::default()));
        let mut rig =
            Rig::new(outs.iter().enumerate().map(|(index, out)| out.egress(&index.to_string(), |_| ())));
        let fields = [
            field("id", FieldType::U64, 0, Nulls::Never),
            field("text", FieldType::Text(Form::Slice), 8, Nulls::Never),
        ];
        let layout = rig.pipeline.raw_layout("t", &fields, size_of::<Texts>()).unwrap();
        let mut publish = |id, text: &[u8]| {
            publish_raw(&mut rig, &layout, &[Texts(id, text.as_ptr(), text.len())], &[])
                .map_err(|partial| partial.error)
        };
        publish(0, b"first").unwrap();
        for len in 1..if cfg!(miri) { 6 } else { 40 } {
            for at in 0..len {
                let mut text = vec![b'a'; len];
                text[at] = 0xc3;
                assert_error(
                    publish(9, &text),
                    ErrorKind::Invalid,
                    &["\"text\"", &format!("not UTF-8 at byte {at};")],
                );
            }
        }
        publish(1, b"next").unwrap();
        let mut with_null = |len| {
            publish_raw(&mut rig, &layout, &[Texts(2, std::ptr::null(), len)], &[])
                .map_err(|partial| partial.error)
        };
        assert_error(with_null(1), ErrorKind::Invalid, &["null pointer"]);
        with_null(0).unwrap();
        assert_eq!(rig.close().published, 3);
        outs.iter().for_each(|out| {
            assert_eq!(batch(out)["text"].as_ref(), &StringArray::from(vec!["first", "next", ""]))
        });
    }
}

#[test]
fn rows_of_any_size_up_to_the_limit_arrive_and_larger_ones_are_refused() {
    #[derive(Row)]
    struct Long<'a> {
        text: &'a str,
    }
    let (out, limit) = (Probe::default(), if cfg!(miri) { 1000 } else { 200_000 });
    let mut rig =
        Rig::with([out.egress("out", |b| b.batch_size = 7)], |options| options.limits.max_row_bytes = limit);
    let (layout, text) = (rig.pipeline.layout("long").unwrap(), "0123456789".repeat(limit / 5));
    let mut rng = fastrand::Rng::with_seed(2);
    // A frame of this layout has 12 bytes before its text.
    let texts = Vec::from_iter(
        (0..60).map(|_| &text[..rng.usize(..limit - 12) >> rng.u8(..8)]).chain([&text[..limit - 12]]),
    );
    texts.iter().for_each(|text| rig.publisher.publish(&layout, &Long { text }).unwrap());
    assert_error(
        rig.publisher.publish(&layout, &Long { text: &text[..limit - 11] }),
        ErrorKind::Limit,
        &["max_row_bytes"],
    );
    _ = rig.close();
    assert_eq!(batch(&out)["text"].as_ref(), &StringArray::from(texts));
}

#[test]
fn a_bad_layout_is_refused_with_its_field() {
    let rig = Rig::with([Probe::default().egress("out", |_| ())], |options| {
        (options.limits.max_layouts, options.limits.max_columns) = (3, 2)
    });
    let declare = |fields: &[RawField]| rig.pipeline.raw_layout("t", fields, 8).map(drop);
    let number = |name, offset| field(name, FieldType::I32, offset, Nulls::Never);
    assert_error(declare(&[]), ErrorKind::Invalid, &["no fields"]);
    assert_error(declare(&[number("a", 5)]), ErrorKind::Invalid, &["\"a\"", "past the struct"]);
    assert_error(declare(&[number("a", usize::MAX)]), ErrorKind::Invalid, &["past the struct"]);
    assert_error(declare(&[number("a", 0), number("a", 4)]), ErrorKind::Invalid, &["field 1", "earlier"]);
    assert_error(
        declare(&[field("a", FieldType::I32, 0, Nulls::ValidFlag(8))]),
        ErrorKind::Invalid,
        &["null flag"],
    );
    assert_error(
        declare(&[field("a", FieldType::I64, 0, Nulls::NullPointer)]),
        ErrorKind::Invalid,
        &["not a pointer"],
    );
    assert_error(declare(&[number("id", 0)]), ErrorKind::Conflict, &["id", "UInt64", "Int32"]);
    assert_error(declare(&[number("a", 0), number("b", 4)]), ErrorKind::Limit, &["max_columns"]);
    [0, 0, 0, 4].into_iter().for_each(|offset| declare(&[number("a", offset)]).unwrap());
    assert_error(declare(&[number("a", 1)]), ErrorKind::Limit, &["max_layouts"]);
}

#[test]
fn a_layout_of_another_pipeline_is_refused() {
    let [mut one, other] = [(); 2].map(|()| Rig::new([Probe::default().egress("out", |_| ())]));
    one.publish([0]).unwrap();
    assert_error(
        one.publisher.publish(&other.layout, &Id { id: 1 }),
        ErrorKind::Invalid,
        &["another pipeline"],
    );
}
