//! Creates the columns of pins.
//!
//! A pin such as `id.host` creates its nested columns before any message arrives. If the messages turn out to
//! have a single key `"id.host"` instead, that key's column gets the pin, and the nested columns leave the
//! schema.

use std::sync::Arc;

use super::column_info::{ColumnInfo, JsonKind, KeyState, ROW, TypeOrigin};
use super::hints::TypeHints;
use super::path::ColumnPathStep;
use super::tree::ColumnTree;
use super::types::Types;

impl ColumnTree {
    /// Returns the types that a decoder starts with, which have only the pinned columns.
    pub(super) fn initial_types(hints: TypeHints) -> Types {
        let row = ColumnInfo { kind: JsonKind::Struct, ..ColumnInfo::unknown(ROW, "") };
        let hints = Arc::new(hints);
        let mut tree = Self::new(&Types::new(vec![row], hints.clone(), Some(0)));
        for (number, (path, _)) in hints.pins.iter().enumerate() {
            let mut id = ROW;
            for step in &path.0 {
                let (kind, name) = match step {
                    ColumnPathStep::Key(key) => (JsonKind::Struct, key.as_str()),
                    ColumnPathStep::Item => (JsonKind::List, "item"),
                };
                let parent = &mut tree.columns[id];
                (parent.info.kind, parent.info.origin) = (kind, TypeOrigin::AbovePin);
                let known = parent.by_name.get(name.as_bytes()).copied();
                let unseen = ColumnInfo { key_state: KeyState::Unseen, ..ColumnInfo::unknown(id, name) };
                id = known.unwrap_or_else(|| tree.add(unseen));
            }
            hints.pin(&mut tree.columns[id].info, path, number);
        }
        tree.snapshot()
    }

    /// Finds the column for the key `name` of the object `parent`, and records that a message has had the
    /// key.
    pub(super) fn column_of_key(&mut self, parent: usize, name: &[u8]) -> Option<usize> {
        let id = *self.columns[parent].by_name.get(name)?;
        match self.columns[id].info.key_state {
            KeyState::Seen | KeyState::AlwaysRescued => {}
            KeyState::Unseen => self.mark_seen(id),
            KeyState::Superseded => return None,
        }
        Some(id)
    }

    /// Marks a column as seen. A list's items have no key of their own, so they are marked with their list.
    fn mark_seen(&mut self, id: usize) {
        self.change(id).key_state = KeyState::Seen;
        if self.columns[id].info.kind == JsonKind::List {
            self.mark_seen(self.columns[id].children[0]);
        }
    }

    /// Gives the new column `id` a pin that names its path, unless a message has already had the nested
    /// column that the pin created.
    pub(super) fn adopt_pin(&mut self, id: usize) {
        let hints = self.types().hints.clone();
        let Some(path) = self.path_within(id, hints.longest) else { return };
        for number in hints.pins_naming(&path) {
            let has_pin = |id: &usize| self.columns[*id].info.origin == TypeOrigin::Pin(number as u32);
            if let Some(nested) = (0..id).find(has_pin)
                && self.columns[nested].info.key_state != KeyState::Seen
            {
                hints.pin(&mut self.columns[id].info, &path, number);
                self.columns[id].clear();
                return self.supersede(nested);
            }
        }
    }

    /// Takes an unseen column out of the schema, along with the parents that exist only for that column.
    fn supersede(&mut self, mut id: usize) {
        let is_superseded = |tree: &Self, id: usize| tree.columns[id].info.key_state == KeyState::Superseded;
        while self.columns[id].info.key_state == KeyState::Unseen
            && self.columns[id].children.iter().all(|&child| is_superseded(self, child))
        {
            self.change(id).key_state = KeyState::Superseded;
            id = self.columns[id].info.parent;
        }
    }
}
