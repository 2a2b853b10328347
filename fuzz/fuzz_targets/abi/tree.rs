//! Any graph of `millpond_field`s, cycles included, and a row of any bytes.

use arbitrary::Arbitrary;
use millpond_ffi::*;

const FIELDS: usize = 6;
const NAMES: [&std::ffi::CStr; FIELDS] = [c"a", c"b", c"c", c"d", c"e", c"id"];

#[derive(Arbitrary, Debug)]
struct FieldSpec {
    kind: u8,
    nulls: u8,
    /// The offsets of the member, its flag and its count.
    offsets: [u8; 3],
    size: u8,
    child_size: u8,
    first_child: u8,
    child_count: u8,
    count_kind: u8,
    digits: [u8; 2],
    is_enum: bool,
}

#[derive(Arbitrary, Debug)]
pub struct FieldGraph {
    nodes: [FieldSpec; FIELDS],
    roots: u8,
    /// The row's bytes, which also serve as its arena.
    pub row: [u8; 64],
}

impl FieldGraph {
    /// Whether some field would read the row's bytes as a pointer.
    pub fn has_pointers(&self) -> bool {
        const POINTERS: [millpond_type; 9] = [
            MILLPOND_TYPE_TEXT_CSTRING,
            MILLPOND_TYPE_TEXT_SLICE,
            MILLPOND_TYPE_BYTES_CSTRING,
            MILLPOND_TYPE_BYTES_SLICE,
            MILLPOND_TYPE_JSON_CSTRING,
            MILLPOND_TYPE_JSON_SLICE,
            MILLPOND_TYPE_STRUCT_POINTER,
            MILLPOND_TYPE_LIST_POINTER,
            MILLPOND_TYPE_MAP_POINTER,
        ];
        self.nodes.iter().any(|node| POINTERS.contains(&node.kind()))
    }

    /// Calls `declare` with the fields, and the number of them that are at the top level of the
    /// row.
    pub fn with_fields<T>(&self, declare: impl FnOnce(*const millpond_field, usize) -> T) -> T {
        let names = [millpond_enum_name { value: 0, name: c"zero".as_ptr() }];
        let mut fields: [millpond_field; FIELDS] = Default::default();
        let first = fields.as_mut_ptr();
        for (index, node) in self.nodes.iter().enumerate() {
            let [offset, flag_offset, count_offset] = node.offsets.map(|offset| usize::from(offset % 64));
            let field = millpond_field {
                struct_size: size_of::<millpond_field>(),
                name: NAMES[index].as_ptr(),
                kind: node.kind(),
                nulls: (node.nulls % 5).into(),
                offset,
                size: usize::from(node.size % 33),
                flag_offset,
                children: first.wrapping_add(usize::from(node.first_child) % (FIELDS - 1)),
                child_count: usize::from(node.child_count % 3),
                child_size: usize::from(node.child_size % 33),
                count_offset,
                count_kind: (node.count_kind % 11).into(),
                precision: (node.digits[0] % 40).into(),
                scale: (node.digits[1] % 40).into(),
                names: names.as_ptr(),
                name_count: node.is_enum.into(),
            };
            // SAFETY: `fields` has an item for each node, so the index is in bounds.
            unsafe { first.add(index).write(field) };
        }
        declare(first, usize::from(self.roots % 3))
    }
}

impl FieldSpec {
    fn kind(&self) -> millpond_type {
        millpond_type::from(self.kind) % (MILLPOND_TYPE_MAP_ARENA + 2)
    }
}
