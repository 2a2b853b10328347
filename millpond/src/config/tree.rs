//! Settings as they were given, before any check. YAML text and the builder's calls both make this tree.

use millpond_core::settings::{Scalar, quote};

use super::mistake::Mistake;

/// How deep mappings and lists may nest.
pub(super) const MAX_DEPTH: usize = 32;

/// The user chooses the keys of these mappings, so a dot in such a key does not end a step of a path.
const OPEN_MAPPINGS: [&str; 4] = ["schema", "properties", "headers", "rename"];

/// A value with its line. It has no `Debug`, because its text may be a secret.
#[derive(Clone, Default)]
pub(crate) struct ConfigNode {
    pub value: NodeValue,
    /// The line of the YAML text, or `None` if a call made the node.
    pub line: Option<usize>,
}

#[derive(Clone, Default)]
pub(crate) enum NodeValue {
    #[default]
    Null,
    /// A single value. Its key decides what it means, so quotes in YAML make no difference.
    Scalar(Scalar),
    /// `!host NAME` or `!python NAME`, written as a YAML tag.
    HostTag {
        name: String,
        is_python: bool,
    },
    List(Vec<ConfigNode>),
    Mapping(Vec<MappingEntry>),
}

#[derive(Clone)]
pub(crate) struct MappingEntry {
    pub key: String,
    /// The line of the key, on which the value need not start.
    pub line: Option<usize>,
    pub node: ConfigNode,
}

impl From<NodeValue> for ConfigNode {
    fn from(value: NodeValue) -> Self {
        Self { value, line: None }
    }
}

impl ConfigNode {
    pub fn is_null(&self) -> bool {
        matches!(self.value, NodeValue::Null)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let NodeValue::Mapping(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    pub(super) fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake::new(self.line, message)
    }

    /// Says what the node should have been. The message never quotes the node's text, which may be a secret.
    pub(super) fn expected(&self, what: &str) -> Mistake {
        let found = match self.value {
            NodeValue::Null => "nothing",
            NodeValue::Scalar(_) => "a single value",
            NodeValue::HostTag { .. } => "a host function",
            NodeValue::List(_) => "a list",
            NodeValue::Mapping(_) => "a mapping",
        };
        self.mistake(format!("expected {what}, found {found}"))
    }

    /// Adds the key and the name of each `!python NAME` at or under this node, whose own key is `key`.
    pub fn find_python_names(&self, key: &str, found: &mut Vec<(String, String)>) {
        match &self.value {
            NodeValue::HostTag { name, is_python: true } => found.push((key.into(), name.clone())),
            NodeValue::List(items) => items.iter().for_each(|item| item.find_python_names(key, found)),
            NodeValue::Mapping(entries) => {
                entries.iter().for_each(|entry| entry.node.find_python_names(&entry.key, found));
            }
            _ => {}
        }
    }

    /// Finds the line of a mistake that was noticed in the typed settings, which have no lines.
    pub(super) fn locate(&self, mut mistake: Mistake) -> Mistake {
        let mut node = Some(self);
        mistake.line = self.line;
        mistake.path.retain(|step| {
            let Some(parent) = node else { return true };
            node = match &parent.value {
                NodeValue::List(items) => step.parse().ok().and_then(|position: usize| items.get(position)),
                // A list of one was written as the item alone, so the user's path has no position.
                _ if step == "0" => return false,
                _ => parent.get(step).or_else(|| parent.get("config")?.get(step)).or_else(|| {
                    // The path of a pinned type may be spread over nested mappings.
                    step.split('.').try_fold(parent, |node, key| node.get(key))
                }),
            };
            mistake.line = node.map_or(mistake.line, |node| node.line);
            true
        });
        mistake
    }

    /// The node at a dotted path, which is made if it is not there. A step into a list is a position or
    /// the `name` of an item, and the position after the last adds an item.
    pub fn reach(&mut self, path: &str) -> Result<&mut Self, Mistake> {
        if path.split('.').count() > MAX_DEPTH {
            return Err(Mistake::at(path, format!("a key may have at most {MAX_DEPTH} parts")));
        }
        let (mut node, mut steps) = (self, path.split('.'));
        while let Some(step) = steps.next() {
            let is_open = OPEN_MAPPINGS.contains(&step) && !matches!(node.value, NodeValue::List(_));
            node = node.child(step, step.parse().ok()).map_err(|message| Mistake::at(path, message))?;
            if is_open && steps.clone().next().is_some() {
                let users_key = Vec::from_iter(steps).join(".");
                return node.child(&users_key, None).map_err(|message| Mistake::at(path, message));
            }
        }
        Ok(node)
    }

    /// Takes one step of [`Self::reach`]. `position` is the step as a number, if it may lead into a list.
    fn child(&mut self, step: &str, position: Option<usize>) -> Result<&mut Self, String> {
        if self.is_null() {
            self.value =
                if position.is_some() { NodeValue::List(Vec::new()) } else { NodeValue::Mapping(Vec::new()) };
        }
        match &mut self.value {
            NodeValue::Mapping(entries) => {
                let at = entries.iter().position(|entry| entry.key == step).unwrap_or(entries.len());
                if at == entries.len() {
                    entries.push(MappingEntry { key: step.into(), line: None, node: Self::default() });
                }
                Ok(&mut entries[at].node)
            }
            NodeValue::List(items) => {
                let is_named = |item: &Self| {
                    let name = item.get("name").map(|name| &name.value);
                    matches!(name, Some(NodeValue::Scalar(Scalar::Text(name))) if name == step)
                };
                let at = position.or_else(|| items.iter().position(is_named));
                let at = at.ok_or_else(|| format!("no item of the list has the name {}", quote(step)))?;
                if at == items.len() {
                    items.push(Self::default());
                }
                let next = items.len();
                items.get_mut(at).ok_or_else(|| format!("the list's next free position is {next}, not {at}"))
            }
            _ => Err(format!("{} is set inside a single value", quote(step))),
        }
    }
}
