//! The columns that pins make.
//!
//! A pin such as `id.host` makes its nested columns before any message. If messages have a key
//! `"id.host"` instead, that key's column gets the pin, and the nested ones leave the schema.

use std::sync::Arc;

use super::guide::Guide;
use super::path::Step;
use super::tree::{ROW, Tree};
use super::types::{Kind, Origin, Presence, Shape, Types};

impl Tree {
    /// The types before any line.
    pub(super) fn pinned(guide: Guide) -> Types {
        let row = Shape { kind: Kind::Struct, ..Shape::unknown(ROW, "") };
        let guide = Arc::new(guide);
        let mut tree = Self::new(&Types::new(vec![row], guide.clone(), Some(0)));
        for (number, (path, _)) in guide.pins.iter().enumerate() {
            let mut id = ROW;
            for step in &path.0 {
                let (kind, name) = match step {
                    Step::Key(key) => (Kind::Struct, key.as_str()),
                    Step::Item => (Kind::List, "item"),
                };
                let parent = &mut tree.columns[id];
                (parent.shape.kind, parent.shape.origin) = (kind, Origin::AbovePin);
                let known = parent.by_name.get(name.as_bytes()).copied();
                let awaited = Shape { presence: Presence::Awaited, ..Shape::unknown(id, name) };
                id = known.unwrap_or_else(|| tree.add(awaited));
            }
            guide.pin(&mut tree.columns[id].shape, path, number);
        }
        tree.snapshot()
    }

    /// The column of the key `name` in the object `parent`, which a message has.
    pub(super) fn column_of_key(&mut self, parent: usize, name: &[u8]) -> Option<usize> {
        let id = *self.columns[parent].by_name.get(name)?;
        match self.columns[id].shape.presence {
            Presence::Came | Presence::Displaced => {}
            Presence::Awaited => self.arrive(id),
            Presence::Withdrawn => return None,
        }
        Some(id)
    }

    /// A list's items have no key, so they come with their list.
    fn arrive(&mut self, id: usize) {
        self.change(id).presence = Presence::Came;
        if self.columns[id].shape.kind == Kind::List {
            self.arrive(self.columns[id].children[0]);
        }
    }

    /// Gives a new column the pin that spells its path, unless the pin's own nested column has come.
    pub(super) fn adopt_pin(&mut self, id: usize) {
        let guide = self.types().guide.clone();
        let Some(path) = self.path_within(id, guide.longest) else { return };
        for number in guide.pins_spelling(&path) {
            let is_own = |id: &usize| self.columns[*id].shape.origin == Origin::Pin(number as u32);
            let own = (0..id).find(is_own).filter(|&own| self.columns[own].shape.presence != Presence::Came);
            if let Some(own) = own {
                guide.pin(&mut self.columns[id].shape, &path, number);
                self.columns[id].clear();
                return self.withdraw(own);
            }
        }
    }

    /// Withdraws a column that has not come, and those above it that are there for it alone.
    fn withdraw(&mut self, mut id: usize) {
        let is_withdrawn = |tree: &Self, id: usize| tree.columns[id].shape.presence == Presence::Withdrawn;
        while self.columns[id].shape.presence == Presence::Awaited
            && self.columns[id].children.iter().all(|&child| is_withdrawn(self, child))
        {
            self.change(id).presence = Presence::Withdrawn;
            id = self.columns[id].shape.parent;
        }
    }
}
