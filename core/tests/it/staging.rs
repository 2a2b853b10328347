//! Random packed structs, from the host's memory to columns.
//!
//! Each struct array and each text has an allocation of exactly its size, and padding and the
//! values of nulls are left uninitialised. So Miri and AddressSanitizer see any stray read.

use std::mem::MaybeUninit;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use fastrand::Rng;
use millpond::*;

use crate::probe::*;

/// The bytes of each field, or none for a null.
type Values = Vec<Option<Vec<u8>>>;

/// Half the layouts have text of one form that is never null, as the quickest path needs.
fn random_layout(rng: &mut Rng) -> (Vec<RawField>, usize) {
    let usual = rng.bool().then(|| [Form::Slice, Form::Arena][rng.usize(..2)]);
    let (count, mut size) = (rng.usize(1..8), 0);
    let field = |index: usize| {
        let forms = [Form::Slice, Form::Arena, Form::CString, Form::Array(rng.usize(1..40))];
        let form = usual.unwrap_or(forms[rng.usize(..4)]);
        let fixed = [FieldType::U8, FieldType::I16, FieldType::U32, FieldType::I64, FieldType::Bool];
        let is_text = rng.u8(..3) == 0;
        let kind = if is_text { FieldType::Text(form) } else { fixed[rng.usize(..5)].clone() };
        let mut field =
            RawField::new(index.to_string(), kind.clone(), size + rng.usize(..2) * rng.usize(..10));
        size = field.offset + kind.width();
        if rng.u8(..3) == 0 && !(is_text && usual.is_some()) {
            field.nulls = if rng.bool() { Nulls::ValidFlag(size) } else { Nulls::NullFlag(size) };
            size += 1;
        }
        field
    };
    let fields = Vec::from_iter((0..count).map(field));
    (fields, size)
}

/// Structs, and the memory that they point to.
#[derive(Default)]
struct Memory {
    structs: Box<[MaybeUninit<u8>]>,
    texts: Vec<Vec<u8>>,
    arena: Vec<u8>,
}

impl Memory {
    fn put<T>(&mut self, at: usize, value: T) {
        // SAFETY: the slice has room for a `T`.
        unsafe { self.structs[at..at + size_of::<T>()].as_mut_ptr().cast::<T>().write_unaligned(value) }
    }

    fn put_bytes(&mut self, at: usize, bytes: &[u8]) {
        bytes.iter().enumerate().for_each(|(index, &byte)| self.put(at + index, byte));
    }

    fn keep(&mut self, text: &[u8]) -> *const u8 {
        self.texts.push(text.to_vec());
        self.texts.last().unwrap().as_ptr()
    }

    fn put_text(&mut self, at: usize, form: Form, rng: &mut Rng) -> Vec<u8> {
        let longest = if let Form::Array(len) = form { len } else { [12, 33, 33, 300][rng.usize(..4)] };
        let mut text = Vec::from_iter((0..rng.usize(..=longest)).map(|_| rng.u8(1..128)));
        if text.len() >= 2 && rng.u8(..8) == 0 {
            let place = rng.usize(..text.len() - 1);
            text[place..place + 2].copy_from_slice("é".as_bytes());
        }
        let ended = [&text[..], &[0]].concat();
        match form {
            Form::Counted(_) | Form::Framed(_) => unreachable!("these layouts have no such form"),
            Form::Array(len) => self.put_bytes(at, &ended[..ended.len().min(len)]),
            Form::Arena => {
                self.put(at, [self.arena.len() as u32, text.len() as u32]);
                self.arena.extend(&text);
            }
            Form::CString | Form::Slice => {
                let start = self.keep(if form == Form::Slice { &text } else { &ended });
                let is_unset = form == Form::Slice && text.is_empty() && rng.bool();
                self.put(at, if is_unset { std::ptr::null() } else { start });
                if form == Form::Slice {
                    self.put(at + size_of::<usize>(), text.len());
                }
            }
        }
        text
    }

    fn put_field(&mut self, row: usize, field: &RawField, rng: &mut Rng) -> Option<Vec<u8>> {
        if let Nulls::ValidFlag(flag) | Nulls::NullFlag(flag) = field.nulls {
            let set = rng.bool();
            self.put(row + flag, u8::from(set) * rng.u8(1..));
            if set == matches!(field.nulls, Nulls::NullFlag(_)) {
                return None;
            }
        }
        if let FieldType::Text(form) = field.kind {
            return Some(self.put_text(row + field.offset, form, rng));
        }
        let bytes = Vec::from_iter((0..field.kind.width()).map(|_| rng.u8(..) * rng.u8(..2)));
        self.put_bytes(row + field.offset, &bytes);
        Some(if field.kind == FieldType::Bool { vec![u8::from(bytes[0] != 0)] } else { bytes })
    }
}

fn arrived(out: &Probe) -> Vec<Values> {
    let value = |column: &dyn Array, row: usize| match column.data_type().primitive_width() {
        _ if column.is_null(row) => None,
        Some(width) => Some(column.to_data().buffers()[0][row * width..][..width].to_vec()),
        None => Some(match column.as_boolean_opt() {
            Some(booleans) => vec![u8::from(booleans.value(row))],
            None => column.as_string::<i32>().value(row).into(),
        }),
    };
    let mut all = Vec::new();
    for flush in out.flushes.all() {
        let columns = flush.tables().iter().flat_map(|table| table.batch.columns());
        columns.for_each(|column| column.to_data().validate_full().unwrap());
        all.extend(rows(&flush).map(|(table, row)| {
            Vec::from_iter(table.batch.columns().iter().map(|column| value(column, row)))
        }));
    }
    all
}

#[test]
fn random_packed_structs_arrive_as_they_were_by_every_path() {
    for seed in 0..if cfg!(miri) { 4 } else { 400 } {
        let rng = &mut Rng::with_seed(seed);
        let outs = Vec::from_iter((0..1 + seed % 2).map(|_| Probe::default()));
        let mut rig = Rig::new(outs.iter().enumerate().map(|(index, out)| {
            out.egress(&index.to_string(), |b| b.batch_size = [5, 40, 1000][rng.usize(..3)])
        }));
        let layouts = ["a", "b"].map(|table| {
            let (fields, size) = random_layout(rng);
            (rig.pipeline.raw_layout(table, &fields, size).unwrap(), fields)
        });
        let mut expected: Vec<Values> = Vec::new();
        for _ in 0..if cfg!(miri) { 8 } else { 30 } {
            let ((layout, fields), count) =
                (&layouts[rng.usize(..2)], [1, 1, 7, if cfg!(miri) { 3 } else { 50 }][rng.usize(..4)]);
            let size = layout.size();
            let mut memory = Memory { structs: Box::new_uninit_slice(count * size), ..Memory::default() };
            for row in 0..count {
                expected.push(fields.iter().map(|field| memory.put_field(row * size, field, rng)).collect());
            }
            // SAFETY: the structs have just been made from this layout's fields.
            let rows = unsafe { RawRows::new(memory.structs.as_ptr().cast(), size, count, &memory.arena) };
            // Publish as the C ABI does, which tries a single row in place first, with no arena.
            if count > 1 || !rig.publisher.publish_in_place(layout, rows) {
                rig.publisher.publish_raw(layout, rows, true).unwrap();
            }
        }
        _ = rig.close();
        outs.iter().for_each(|out| assert_eq!(arrived(out), expected, "seed {seed}"));
    }
}

#[test]
fn a_bad_text_among_many_rows_stops_the_call_exactly_there() {
    // The last two are UTF-8 only when joined.
    let bad: [&[&[u8]]; 3] = [&[b"\xff"], &[&[0x80; 100]], &[b"a\xc3", b"\xa9"]];
    for (texts, place) in bad.into_iter().flat_map(|texts| [(texts, 0), (texts, 23), (texts, 38)]) {
        let out = Probe::default();
        let mut rig = Rig::new([out.egress("out", |_| ())]);
        let field = RawField::new("text", FieldType::Text(Form::Arena), 0);
        let layout = rig.pipeline.raw_layout("a", &[field], 8).unwrap();
        let mut all = vec!["né".as_bytes(); 40];
        all[place..place + texts.len()].copy_from_slice(texts);
        let span = |end: &mut u32, text: &&[u8]| {
            Some([std::mem::replace(end, *end + text.len() as u32), text.len() as u32])
        };
        let (spans, arena) = (Vec::from_iter(all.iter().scan(0, span)), all.concat());
        // SAFETY: each struct is one span of the arena.
        let rows = unsafe { RawRows::new(spans.as_ptr().cast(), 8, 40, &arena) };
        let partial = rig.publisher.publish_raw(&layout, rows, true).unwrap_err();
        assert!(partial.accepted == place && partial.error.message().contains("not UTF-8"), "{partial}");
        assert!(rig.close().is_complete());
        assert_eq!(arrived(&out), vec![vec![Some("né".into())]; place]);
    }
}
