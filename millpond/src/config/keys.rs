//! Key tables. A section lists its keys once, and reading, printing and the JSON Schema all
//! follow that list.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashSet;
use std::mem::discriminant;

use millpond_core::Batching;
use serde_json::{Map, Value as Json, json};

use super::host::Registry;
use super::node::{Entry, Fault, Node, Value, quote};

/// What a key needs to know besides its own node.
pub(crate) struct Context<'a> {
    pub registry: &'a Registry,
    /// What an egress starts from.
    pub batching: Batching,
    /// Whether `history` and `live` mean anything.
    pub goes_live: bool,
    /// Whether `labels` means a simulation's labels. Otherwise it is the name of a field.
    pub simulates: bool,
    /// What the egresses read so far use, and no other may: names, and files that are appended to.
    pub claimed: RefCell<HashSet<String>>,
}

impl<'a> Context<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self {
            registry,
            batching: Batching::default(),
            goes_live: false,
            simulates: false,
            claimed: RefCell::default(),
        }
    }
}

/// One way to write a value: a size, a duration, a list of something.
pub(crate) trait Form<T> {
    fn read(&self, node: &Node, context: &Context) -> Result<T, Fault>;

    /// Text that reads back as `value`, or `None` to leave the key out.
    fn show(&self, value: &T) -> Option<Node>;

    fn schema(&self) -> Json;

    /// Whether null is a value of its own. Otherwise it is the same as leaving the key out.
    fn reads_null(&self) -> bool {
        false
    }
}

/// A form tied to the field that it fills.
trait Slot {
    fn read(&mut self, node: &Node, context: &Context) -> Result<(), Fault>;
    fn show(&self) -> Option<Node>;
    fn schema(&self) -> Json;
}

impl<T, F: Form<T>> Slot for (F, &mut T) {
    fn read(&mut self, node: &Node, context: &Context) -> Result<(), Fault> {
        if !node.is_null() || self.0.reads_null() {
            *self.1 = self.0.read(node, context)?;
        }
        Ok(())
    }

    fn show(&self) -> Option<Node> {
        self.0.show(self.1)
    }

    fn schema(&self) -> Json {
        self.0.schema()
    }
}

pub(crate) struct Key<'a> {
    pub name: &'static str,
    help: &'static str,
    required: bool,
    slot: Box<dyn Slot + 'a>,
}

/// A key that may be left out. What `field` holds now is its default.
pub(crate) fn key<'a, T>(
    name: &'static str,
    form: impl Form<T> + 'a,
    field: &'a mut T,
    help: &'static str,
) -> Key<'a> {
    Key { name, help, required: false, slot: Box::new((form, field)) }
}

impl Key<'_> {
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }
}

/// A mapping with a fixed set of keys.
pub(crate) trait Section: Clone {
    fn keys(&mut self) -> Vec<Key<'_>>;

    /// Runs once the keys are read: what concerns several of them is checked or filled in here.
    fn finish(&mut self) -> Result<(), String> {
        Ok(())
    }
}

/// Makes a variant with its defaults.
pub(crate) type Make<T> = fn() -> T;

/// An enum whose variant, and so whose keys, `type:` chooses.
pub(crate) trait Typed: Section + 'static {
    /// What a message calls it.
    const NOUN: &'static str;
    /// Of two names for one variant, the first is printed.
    const TYPES: &'static [(&'static str, Make<Self>)];

    fn of_type(node: &Node) -> Result<Self, Fault> {
        let name = node.scalar("a type's name").map_err(|fault| fault.within("type"))?;
        let found = Self::TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        let noun = format!("{} type", Self::NOUN);
        found.map(|(_, make)| make()).ok_or_else(|| node.fault(unknown(&noun, name, &type_names::<Self>())))
    }

    fn type_name(&self) -> Option<&'static str> {
        let same = |make: &Make<Self>| discriminant(&make()) == discriminant(self);
        Self::TYPES.iter().find(|(_, make)| same(make)).map(|(name, _)| *name)
    }
}

pub(crate) fn type_names<T: Typed>() -> Vec<&'static str> {
    T::TYPES.iter().map(|(name, _)| *name).collect()
}

/// Refuses a name, with the nearest known one if any is near, and the whole list.
pub(crate) fn unknown(noun: &str, name: &str, known: &[&str]) -> String {
    let typed: String = name.chars().take(80).flat_map(char::to_lowercase).collect();
    let nearest = known.iter().map(|known| (strsim::jaro_winkler(&typed, known), known));
    let nearest = nearest.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0));
    let hint = nearest.map(|(_, known)| format!("; did you mean `{known}`?")).unwrap_or_default();
    let list = if known.is_empty() { "none".into() } else { known.join(", ") };
    format!("unknown {noun} {}{hint} (known: {list})", quote(name))
}

/// The entries of one mapping, on their way into a key table.
pub(crate) struct Fields<'a> {
    node: &'a Node,
    entries: Cow<'a, [Entry]>,
}

impl<'a> Fields<'a> {
    pub fn of(node: &'a Node) -> Result<Self, Fault> {
        match &node.value {
            Value::Map(entries) => Ok(Self { node, entries: entries.into() }),
            Value::Null => Ok(Self { node, entries: Cow::default() }),
            _ => Err(node.expected("a mapping")),
        }
    }

    /// Splits off `type`, and puts the options under `config` beside the others.
    pub fn typed<T: Typed>(node: &'a Node) -> Result<(Node, Self), Fault> {
        let mut fields = Self::of(node)?;
        let Some(kind) = node.get("type").filter(|kind| !kind.is_null()) else {
            let misspelt = fields.entries.iter().find(|entry| strsim::osa_distance(&entry.key, "type") == 1);
            return Err(match misspelt {
                Some(entry) => Fault::new(&entry.place, unknown("key", &entry.key, &["type"])),
                None => {
                    node.fault(format!("`type` is missing; it is one of {}", type_names::<T>().join(", ")))
                }
            });
        };
        fields.retain(|key| key != "type" && key != "config");
        if let Some(config) = node.get("config") {
            for entry in Fields::of(config).map_err(|fault| fault.within("config"))?.entries.iter() {
                fields.entries.to_mut().push(entry.clone());
            }
        }
        Ok((kind.clone(), fields))
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.entries.to_mut().retain(|entry| keep(&entry.key));
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.key == key && !entry.node.is_null())
    }

    pub fn read(&self, mut keys: Vec<Key<'_>>, context: &Context) -> Result<(), Fault> {
        // Unknown keys come first: a misspelt key explains a missing one.
        let names: Vec<_> = keys.iter().map(|key| key.name).collect();
        if let Some(entry) = self.entries.iter().find(|entry| !names.contains(&&*entry.key)) {
            return Err(Fault::new(&entry.place, unknown("key", &entry.key, &names)));
        }
        for key in &mut keys {
            if key.required && !self.has(key.name) {
                return Err(self.node.fault(format!("`{}` is missing. {}", key.name, key.help)));
            }
            let mut given = self.entries.iter().filter(|entry| entry.key == key.name);
            if let Some(entry) = given.next() {
                key.slot.read(&entry.node, context).map_err(|fault| fault.within(key.name))?;
            }
            if let Some(again) = given.next() {
                let message = format!("`{}` is given twice, beside `type` and under `config`", key.name);
                return Err(Fault::new(&again.place, message));
            }
        }
        Ok(())
    }
}

/// The keys with their values, after `type` if there is one.
pub(crate) fn show(kind: Option<Node>, keys: &[Key<'_>]) -> Node {
    let values = keys.iter().filter_map(|key| Some(Entry::new(key.name, key.slot.show()?)));
    Value::Map(kind.map(|kind| Entry::new("type", kind)).into_iter().chain(values).collect()).into()
}

pub(crate) fn object_schema(keys: &[Key<'_>]) -> Json {
    let mut properties = Map::new();
    for key in keys {
        let mut property = key.slot.schema();
        property["description"] = key.help.into();
        if let (false, Some(Node { value: Value::Text(text), .. })) = (key.required, key.slot.show()) {
            property["default"] = serde_json::from_str(&text).unwrap_or(text.into());
        }
        properties.insert(key.name.into(), property);
    }
    let mut schema = json!({"type": "object", "properties": properties, "additionalProperties": false});
    let required: Vec<_> = keys.iter().filter(|key| key.required).map(|key| key.name).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

/// One alternative per variant. `shared` holds the keys that every variant has, which the definition
/// `shared` must describe.
pub(crate) fn typed_schema<T: Typed>(shared: &[Key<'_>]) -> Json {
    let alternatives = T::TYPES.iter().filter(|(name, make)| make().type_name() == Some(name));
    let alternatives = alternatives.map(|(first, make)| {
        let names = T::TYPES.iter().filter(|(_, make)| make().type_name() == Some(first));
        let names: Vec<_> = names.map(|(name, _)| *name).collect();
        let any_case = |name: &&str| -> String {
            name.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())).collect()
        };
        let pattern = format!("^({})$", names.iter().map(any_case).collect::<Vec<_>>().join("|"));
        let options = object_schema(&make().keys());
        let mut schema = options.clone();
        schema["properties"]["type"] = json!({"type": "string", "pattern": pattern, "examples": names});
        schema["properties"]["config"] = options.clone();
        schema["required"] = json!(["type"]);
        if let Some(required) = options.get("required") {
            schema["anyOf"] = json!([{"required": required}, {"required": ["config"]}]);
        }
        for key in shared {
            schema["properties"][key.name] =
                json!({"$ref": format!("#/definitions/shared/properties/{}", key.name)});
        }
        schema
    });
    json!({"anyOf": alternatives.collect::<Vec<_>>()})
}

/// A section as the value of a key.
pub(crate) struct Nested;

impl<T: Section + Default> Form<T> for Nested {
    fn read(&self, node: &Node, context: &Context) -> Result<T, Fault> {
        let mut section = T::default();
        Fields::of(node)?.read(section.keys(), context)?;
        section.finish().map_err(|message| node.fault(message))?;
        Ok(section)
    }

    fn show(&self, value: &T) -> Option<Node> {
        Some(show(None, &value.clone().keys()))
    }

    fn schema(&self) -> Json {
        object_schema(&T::default().keys())
    }

    fn reads_null(&self) -> bool {
        true
    }
}

/// A mapping with a `type`.
pub(crate) struct ByType;

impl<T: Typed> Form<T> for ByType {
    fn read(&self, node: &Node, context: &Context) -> Result<T, Fault> {
        let (kind, fields) = Fields::typed::<T>(node)?;
        let mut variant = T::of_type(&kind)?;
        fields.read(variant.keys(), context)?;
        variant.finish().map_err(|message| node.fault(message))?;
        Ok(variant)
    }

    fn show(&self, value: &T) -> Option<Node> {
        Some(show(value.type_name().map(Node::text), &value.clone().keys()))
    }

    fn schema(&self) -> Json {
        typed_schema::<T>(&[])
    }
}

/// A list. One item may stand without the brackets.
pub(crate) struct List<F>(pub F);

impl<T, F: Form<T>> Form<Vec<T>> for List<F> {
    fn read(&self, node: &Node, context: &Context) -> Result<Vec<T>, Fault> {
        let Value::List(items) = &node.value else { return Ok(vec![self.0.read(node, context)?]) };
        let item = |(i, item)| self.0.read(item, context).map_err(|fault| fault.within(i));
        items.iter().enumerate().map(item).collect()
    }

    fn show(&self, value: &Vec<T>) -> Option<Node> {
        let items: Vec<_> = value.iter().filter_map(|item| self.0.show(item)).collect();
        (!items.is_empty()).then(|| Value::List(items).into())
    }

    fn schema(&self) -> Json {
        let item = self.0.schema();
        let list = json!({"type": "array", "items": item});
        // A section spelt out twice would double the file at each level of lists.
        if item["type"] == "object" || item["anyOf"].is_array() {
            list
        } else {
            json!({"anyOf": [list, item]})
        }
    }
}

/// A value with no default.
pub(crate) struct Maybe<F>(pub F);

impl<T, F: Form<T>> Form<Option<T>> for Maybe<F> {
    fn read(&self, node: &Node, context: &Context) -> Result<Option<T>, Fault> {
        self.0.read(node, context).map(Some)
    }

    fn show(&self, value: &Option<T>) -> Option<Node> {
        self.0.show(value.as_ref()?)
    }

    fn schema(&self) -> Json {
        self.0.schema()
    }

    fn reads_null(&self) -> bool {
        self.0.reads_null()
    }
}
