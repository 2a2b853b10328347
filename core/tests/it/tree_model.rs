//! Random layout trees, structs that fit them, and the plain values that those structs stand for.
//!
//! The tests of the log and the layout fuzz target use this file too. Any byte that a layout does not require
//! to be initialised is left uninitialised, so that Miri detects a read of it.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, StructArray, make_array};
use arrow_schema::{DataType, TimeUnit};
use millpond_core::{
    FieldType, Form, Integer, Items, Nulls, Publisher, RawField, RawLayout, RawRows, Visit, Walker,
};

const ARENA_BYTES: usize = if cfg!(miri) { 1 << 10 } else { 32 << 10 };
const POINTER: usize = size_of::<usize>();

/// A value, however it was stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Plain {
    Null,
    Bytes(Vec<u8>),
    /// The members of a struct, or the items of a list.
    Several(Vec<Plain>),
}

/// The rows of an array, after Arrow has checked it in full.
pub fn read(array: &dyn Array) -> Vec<Plain> {
    array.to_data().validate_full().unwrap();
    (0..array.len()).map(|row| value(array, row)).collect()
}

pub fn read_batch(batch: &RecordBatch) -> Vec<Plain> {
    read(&StructArray::from(batch.clone()))
}

fn value(array: &dyn Array, row: usize) -> Plain {
    let items = |items: &dyn Array| Plain::Several((0..items.len()).map(|item| value(items, item)).collect());
    match array.data_type() {
        _ if array.is_null(row) => Plain::Null,
        DataType::Struct(_) => {
            Plain::Several(array.as_struct().columns().iter().map(|c| value(c, row)).collect())
        }
        DataType::List(_) => items(&array.as_list::<i32>().value(row)),
        DataType::Map(..) => items(&array.as_map().value(row)),
        DataType::Boolean => Plain::Bytes(vec![array.as_boolean().value(row).into()]),
        DataType::Utf8 => Plain::Bytes(array.as_string::<i32>().value(row).into()),
        DataType::Binary => Plain::Bytes(array.as_binary::<i32>().value(row).into()),
        DataType::FixedSizeBinary(_) => Plain::Bytes(array.as_fixed_size_binary().value(row).into()),
        fixed => {
            let one = make_array(array.to_data()).slice(row, 1).to_data();
            Plain::Bytes(one.buffers()[0][..fixed.primitive_width().unwrap()].into())
        }
    }
}

/// Calls `publish` a few times, each time with some rows of which the last may be invalid, and returns the
/// values of the valid rows. On an error, `publish` returns how many rows it accepted, and the message.
pub fn publish_some(
    sample: &mut Sample,
    most_rows: usize,
    mut publish: impl FnMut(RawRows, usize) -> Result<(), (usize, String)>,
) -> Vec<Plain> {
    let mut good = Vec::new();
    for _ in 0..if cfg!(miri) { 3 } else { 8 } {
        let count = sample.one_of(&[1, 1, 1, 2, if cfg!(miri) { 3 } else { 40 }]).min(most_rows);
        let may_spoil = sample.pick(3) == 1;
        let (rows, values, spoilt) = sample.rows(count, may_spoil);
        match (publish(rows, count), spoilt) {
            (Ok(()), None) => {}
            (Err((accepted, error)), Some(path)) if error.contains(&format!("{path}\"")) => {
                assert_eq!(accepted, values.len());
            }
            (outcome, spoilt) => panic!("{outcome:?} for {spoilt:?} of {:?}", sample.fields),
        }
        good.extend(values);
    }
    good
}

/// Publishes as the C ABI does.
pub fn publish(publisher: &mut Publisher, layout: &RawLayout, sample: &mut Sample) -> Vec<Plain> {
    publish_some(sample, usize::MAX, |rows, count| {
        match count == 1 && publisher.publish_in_place(layout, rows) {
            true => Ok(()),
            false => {
                publisher.publish_raw(layout, rows, true).map_err(|at| (at.accepted, at.error.to_string()))
            }
        }
    })
}

/// Structs of one layout, with all that they point to.
pub struct Sample<'p> {
    /// Gives a number below its argument.
    pick: &'p mut dyn FnMut(usize) -> usize,
    pub fields: Vec<RawField>,
    pub size: usize,
    allocations: Vec<*mut [MaybeUninit<u8>]>,
    arena: *mut u8,
    arena_len: usize,
    /// Whether a value is still to be made invalid, and the path of the value that was.
    spoils: bool,
    spoilt: Option<String>,
}

impl Drop for Sample<'_> {
    fn drop(&mut self) {
        // SAFETY: Each allocation came from `Box::into_raw`.
        self.allocations.iter().for_each(|&memory| drop(unsafe { Box::from_raw(memory) }));
    }
}

/// # Safety
/// `at` is writable for a `T`.
unsafe fn put<T>(at: *mut u8, value: T) {
    // SAFETY: `at` is writable for a `T`, and no alignment is assumed.
    unsafe { at.cast::<T>().write_unaligned(value) }
}

fn low_bytes(number: i64, integer: Integer) -> Vec<u8> {
    let mut bytes = number.to_le_bytes()[..integer.bytes].to_vec();
    if cfg!(target_endian = "big") {
        bytes.reverse();
    }
    bytes
}

/// A walker that yields the items in runs of two. `data` points to their address and their stride.
unsafe extern "C-unwind" fn walk(data: *const c_void, length: usize, visit: Visit, state: *mut c_void) {
    // SAFETY: `Sample::fill_list` made the data, and `length` items.
    unsafe {
        let (first, stride) = data.cast::<(*mut u8, usize)>().read_unaligned();
        _ = (0..length).step_by(2).all(|at| visit(state, first.add(at * stride).cast(), 2.min(length - at)));
    }
}

impl<'p> Sample<'p> {
    pub fn new(pick: &'p mut dyn FnMut(usize) -> usize) -> Self {
        let arena = Box::into_raw(vec![MaybeUninit::new(0u8); ARENA_BYTES].into_boxed_slice());
        let (fields, allocations) = (Vec::new(), vec![arena]);
        let mut sample = Self {
            pick,
            fields,
            size: 0,
            allocations,
            arena: arena.cast(),
            arena_len: 0,
            spoils: false,
            spoilt: None,
        };
        let depth = sample.pick(4);
        (sample.fields, sample.size) = sample.members(depth);
        sample
    }

    fn pick(&mut self, below: usize) -> usize {
        (self.pick)(below)
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.pick(choices.len())].clone()
    }

    /// Takes `width` bytes at the end of a struct of `size`, sometimes after a gap.
    fn take(&mut self, size: &mut usize, width: usize) -> usize {
        *size += self.one_of(&[0, 0, 0, 1, 3, 40]) + width;
        *size - width
    }

    fn members(&mut self, depth: usize) -> (Vec<RawField>, usize) {
        let mut size = 0;
        let mut fields = Vec::from_iter(
            (0..=self.pick(4)).map(|index| self.field(&format!("f{index}"), &mut size, depth)),
        );
        let turn = self.pick(fields.len());
        fields.rotate_left(turn);
        (fields, size)
    }

    fn integer(&mut self) -> Integer {
        Integer { bytes: 1 << self.pick(4), signed: self.pick(2) == 1 }
    }

    fn form(&mut self, size: &mut usize) -> Form {
        match self.pick(6) {
            0 => Form::Counted(self.take(size, POINTER)),
            1 => Form::Array(4 + self.pick(40)),
            _ => self.one_of(&[Form::Slice, Form::Slice, Form::Arena, Form::CString]),
        }
    }

    fn items(&mut self, size: &mut usize) -> Items {
        let count = self.integer();
        match self.pick(8) {
            0 => Items::Filled { capacity: 1 + self.pick(4), count_at: self.take(size, count.bytes), count },
            1 => Items::Counted { count_at: self.take(size, count.bytes), count },
            2..5 => Items::Array(1 + self.pick(4)),
            _ => self.one_of(&[Items::Slice, Items::Range, Items::Arena, Items::Walk]),
        }
    }

    fn field(&mut self, name: &str, size: &mut usize, depth: usize) -> RawField {
        use FieldType::*;
        let mut stride = 0;
        let kind = match self.pick(if depth == 0 { 8 } else { 16 }) {
            0..3 => self.one_of(&[Bool, I8, U16, I32, U64, F32, F64, Date, Uuid, Duration(TimeUnit::Second)]),
            3 => self.one_of(&[Decimal64 { precision: 9, scale: 2 }, Decimal128 { precision: 30, scale: 0 }]),
            4 => Enum {
                integer: self.integer(),
                names: vec![(2, "two".into()), (0, "né".into()), (2, "deux".into())],
            },
            5..8 => match self.form(size) {
                // JSON cannot be cut short when the arena is full.
                Form::Arena => self.one_of(&[Text, Bytes])(Form::Arena),
                form => self.one_of(&[Text, Text, Bytes, Json])(form),
            },
            8..11 => match (self.members(depth - 1), self.pick(4)) {
                ((fields, size), 0) => StructPointer { fields, size },
                ((fields, size), _) => Struct { fields, size },
            },
            11 => {
                let key = Text(self.form(&mut stride));
                let key = RawField::new("", key.clone(), self.take(&mut stride, key.width())).into();
                let value = self.field("", &mut stride, depth - 1).into();
                Map { items: self.items(size), stride, key, value }
            }
            _ => {
                let item = self.field("", &mut stride, depth - 1).into();
                List { items: self.items(size), stride, item }
            }
        };
        let nulls = match self.pick(8) {
            5 => Nulls::ValidFlag(self.take(size, 1)),
            6 => Nulls::NullFlag(self.take(size, 1)),
            7 if matches!(
                kind,
                StructPointer { .. }
                    | Text(Form::CString | Form::Counted(_))
                    | List { items: Items::Slice | Items::Range | Items::Counted { .. }, .. }
            ) =>
            {
                Nulls::NullPointer
            }
            _ => Nulls::Never,
        };
        let offset = self.take(size, kind.width());
        RawField::new(name, kind, offset).with_nulls(nulls)
    }

    /// Makes `count` structs, and returns them with their values. If `may_spoil` is true, one value of the
    /// last struct may be invalid, and its path is returned too.
    fn rows(&mut self, count: usize, may_spoil: bool) -> (RawRows<'_>, Vec<Plain>, Option<String>) {
        let (fields, size) = (self.fields.clone(), self.size);
        let first = self.allocate(count * size);
        let row = |index: usize| {
            self.spoils = may_spoil && index + 1 == count;
            // SAFETY: The address is that of one of the `count` structs.
            unsafe { self.fill_members(&fields, first.add(index * size), "") }
        };
        let mut values = Vec::from_iter((0..count).map(row));
        values.truncate(count - usize::from(self.spoilt.is_some()));
        // SAFETY: the structs were filled as their layout says, and stay so while `self` is borrowed.
        let rows =
            unsafe { RawRows::new(first, size, count, std::slice::from_raw_parts(self.arena, ARENA_BYTES)) };
        self.arena_len = 0;
        (rows, values, self.spoilt.take())
    }

    fn allocate(&mut self, bytes: usize) -> *mut u8 {
        self.allocations.push(Box::into_raw(Box::new_uninit_slice(bytes)));
        self.allocations[self.allocations.len() - 1].cast()
    }

    /// Room for up to `count` items in the arena: their offset, and how many fit.
    fn allocate_in_arena(&mut self, count: usize, stride: usize) -> (usize, usize) {
        let (start, count) = (self.arena_len, count.min((ARENA_BYTES - self.arena_len) / stride));
        self.arena_len += count * stride;
        (start, count)
    }

    fn spoil(&mut self, path: &str) -> bool {
        let spoils = self.spoils && self.pick(3) == 0;
        if spoils {
            (self.spoils, self.spoilt) = (false, Some(path.into()));
        }
        spoils
    }

    /// # Safety
    /// `row` is writable for the struct that has these fields. The other `fill` methods require the same.
    unsafe fn fill_members(&mut self, fields: &[RawField], row: *mut u8, path: &str) -> Plain {
        let dot = if path.is_empty() { "" } else { "." };
        // SAFETY: Each field belongs to the struct at `row`.
        Plain::Several(
            fields.iter().map(|f| unsafe { self.fill(f, row, &format!("{path}{dot}{}", f.name)) }).collect(),
        )
    }

    unsafe fn fill(&mut self, field: &RawField, row: *mut u8, path: &str) -> Plain {
        let is_null = field.nulls != Nulls::Never && self.pick(3) == 0;
        // SAFETY: the field and its flag are inside the struct, and each type is written at its own width.
        unsafe {
            let at = row.add(field.offset);
            match field.nulls {
                Nulls::ValidFlag(flag) => put(row.add(flag), if is_null { 0u8 } else { 7 }),
                Nulls::NullFlag(flag) => put(row.add(flag), u8::from(is_null)),
                Nulls::NullPointer if is_null => put(at, std::ptr::null::<u8>()),
                _ => {}
            }
            match &field.kind {
                _ if is_null => Plain::Null,
                FieldType::Text(form) | FieldType::Bytes(form) | FieldType::Json(form) => {
                    self.fill_text(field, *form, row, path)
                }
                FieldType::Struct { fields, .. } => self.fill_members(fields, at, path),
                FieldType::StructPointer { fields, size } => {
                    let target = self.allocate(*size);
                    put(at, target);
                    self.fill_members(fields, target, path)
                }
                &FieldType::List { items, stride, ref item } => {
                    let (first, count) = self.fill_list(field, items, stride, row, path);
                    let item = |index: usize| {
                        self.fill(item, first.add(index * stride), &format!("{path}[{index}]"))
                    };
                    Plain::Several((0..count).map(item).collect())
                }
                &FieldType::Map { items, stride, ref key, ref value } => {
                    let (first, count) = self.fill_list(field, items, stride, row, path);
                    let named = |name: &str, field: &RawField| {
                        RawField::new(name, field.kind.clone(), field.offset).with_nulls(field.nulls)
                    };
                    let pair = [named("key", key), named("value", value)];
                    let entry = |index: usize| {
                        self.fill_members(&pair, first.add(index * stride), &format!("{path}[{index}]"))
                    };
                    Plain::Several((0..count).map(entry).collect())
                }
                kind => {
                    let (stored, value) = self.number(kind, path);
                    at.copy_from(stored.as_ptr(), stored.len());
                    Plain::Bytes(value)
                }
            }
        }
    }

    /// The bytes of a fixed-width value in the struct, and in its column.
    fn number(&mut self, kind: &FieldType, path: &str) -> (Vec<u8>, Vec<u8>) {
        let bytes = Vec::from_iter((0..kind.width()).map(|_| self.pick(256) as u8 & [0, 255][self.pick(2)]));
        match *kind {
            FieldType::Bool => (bytes.clone(), vec![u8::from(bytes[0] != 0)]),
            FieldType::Decimal64 { precision, .. } | FieldType::Decimal128 { precision, .. } => {
                let past = 10i128.pow(precision.into());
                let digits = if self.spoil(path) { past } else { self.one_of(&[0, 1999, past - 1]) };
                let digits = digits * self.one_of(&[1, -1]);
                let wide = digits.to_ne_bytes().to_vec();
                (if kind.width() == 8 { (digits as i64).to_ne_bytes().into() } else { wide.clone() }, wide)
            }
            FieldType::Enum { integer, .. } => {
                let all_ones = if integer.signed {
                    "-1".into()
                } else {
                    (u64::MAX >> (64 - 8 * integer.bytes)).to_string()
                };
                let (number, name) = self.one_of(&[(0, "né"), (1, "1"), (2, "two"), (-1, &all_ones)]);
                (low_bytes(number, integer), name.into())
            }
            _ => (bytes.clone(), bytes),
        }
    }

    unsafe fn fill_text(&mut self, field: &RawField, form: Form, row: *mut u8, path: &str) -> Plain {
        let (is_json, is_bytes) =
            (matches!(field.kind, FieldType::Json(_)), matches!(field.kind, FieldType::Bytes(_)));
        let len = match form {
            Form::Array(len) if is_bytes => len,
            Form::Array(len) => len - self.pick(2) * self.pick(len + 1),
            _ => self.one_of(&[0, 1, 5, 16, 31, 32, 33, 100]),
        };
        let mut len = len.max(if is_json { 2 } else { 0 });
        let mut span = 0;
        if form == Form::Arena {
            (span, len) = self.allocate_in_arena(len, 1);
        }
        let mut text = Vec::from_iter((0..len).map(|at| b'a' + (at % 26) as u8));
        if len >= 4 && self.pick(4) == 0 {
            text[len - 3..len - 1].copy_from_slice("é".as_bytes());
        }
        if is_json {
            (text[0], text[len - 1]) = (b'"', b'"');
        }
        if len > 0 && (is_bytes || self.spoil(path)) {
            text[0] = if is_json && self.pick(2) == 0 { b'{' } else { 0xff };
        }
        // SAFETY: the field and its length are inside the struct, and the text has room where it goes.
        unsafe {
            let at = row.add(field.offset);
            let is_ended = form == Form::CString || matches!(form, Form::Array(room) if len < room);
            let start = match form {
                Form::Array(_) => at,
                Form::Arena => self.arena.add(span),
                _ => self.allocate(len + usize::from(is_ended)),
            };
            start.copy_from([&text[..], &[0]].concat().as_ptr(), len + usize::from(is_ended));
            match form {
                Form::Arena => put(at, [span as u32, len as u32]),
                Form::Array(_) | Form::Framed(_) => {}
                _ => put(at, start),
            }
            match form {
                Form::Slice => put(at.add(POINTER), len),
                Form::Counted(length_at) => put(row.add(length_at), len),
                _ => {}
            }
        }
        Plain::Bytes(text)
    }

    /// Makes a list point to room for some items, and returns that room and their count.
    unsafe fn fill_list(
        &mut self,
        field: &RawField,
        items: Items,
        stride: usize,
        row: *mut u8,
        path: &str,
    ) -> (*mut u8, usize) {
        let is_long = !cfg!(miri) && !path.contains('[') && self.pick(40) == 1;
        let mut count = if is_long { 127 } else { self.pick(4) };
        let can_be_bad = match items {
            Items::Counted { count, .. } => count.signed || field.nulls != Nulls::NullPointer,
            _ => !matches!(items, Items::Array(_) | Items::Walk),
        };
        let is_bad = can_be_bad && self.spoil(path);
        let mut first = self.allocate(count * stride);
        // SAFETY: the list's members are inside the struct.
        unsafe {
            let at = row.add(field.offset);
            let put_count = |count_at: usize, integer: Integer, count: i64| {
                row.add(count_at).copy_from(low_bytes(count, integer).as_ptr(), integer.bytes)
            };
            match items {
                Items::Array(all) => (first, count) = (at, all),
                Items::Filled { capacity, count_at, count: integer } => {
                    (first, count) = (at, count.min(capacity));
                    put_count(count_at, integer, if is_bad { capacity + 1 } else { count } as i64);
                }
                Items::Counted { count_at, count: integer } => {
                    // A count of all ones is invalid if it is signed. An unsigned count is made invalid by a
                    // null pointer.
                    let is_unset = is_bad && !integer.signed;
                    put(at, if is_unset { std::ptr::null_mut() } else { first });
                    put_count(count_at, integer, if is_bad { -1 } else { count as i64 });
                }
                Items::Slice => {
                    put(at, first);
                    put(at.add(POINTER), if is_bad { usize::MAX / 3 } else { count });
                }
                Items::Range if is_bad => put(at, [first, first.wrapping_sub(stride)]),
                Items::Range => put(at, [first, first.add(count * stride)]),
                Items::Arena => {
                    let start;
                    (start, count) = self.allocate_in_arena(count, stride);
                    first = self.arena.add(start);
                    put(at, if is_bad { [ARENA_BYTES as u32, 1] } else { [start as u32, count as u32] });
                }
                Items::Walk => {
                    let data = self.allocate(2 * POINTER);
                    put(data, (first, stride));
                    put(at, Walker { data: data.cast(), length: count, walk });
                }
                Items::Framed { .. } => unreachable!("only a log has that form"),
            }
        }
        (first, if is_bad { 0 } else { count })
    }
}
