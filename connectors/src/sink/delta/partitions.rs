//! A table's partition columns, and the values that a row has in them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Fields};
use chrono::DateTime;
use millpond_core::{Error, ErrorKind, Escape, Result, TableBatch, Template};

use super::actions::PartitionValues;
use super::fit::{Fit, MisfitRows};
use super::schema;

/// A folder's name shows at most this much of a key or a value. Readers take both from the log.
const MAX_SHOWN_CHARS: usize = 64;

pub(super) struct PartitionColumn {
    pub name: String,
    /// The template that gives the value, for a column that the rows do not have.
    pub made_of: Option<Template>,
}

pub(super) struct Partitioning {
    /// The entries of `partition_by`, as they were given.
    pub entries: Vec<String>,
    pub columns: Vec<PartitionColumn>,
    /// A template that gives different text for rows of different partitions.
    pub template: Template,
}

impl Partitioning {
    /// Reads entries such as `region` and `day={time:%F}`.
    pub(super) fn parse(entries: &[String]) -> Result<Self> {
        let mut columns: Vec<PartitionColumn> = Vec::new();
        for entry in entries {
            let (name, made_of) = match entry.split_once('=').filter(|(_, made_of)| made_of.contains('{')) {
                Some((name, made_of)) => (name.trim(), Some(Template::parse(made_of.trim())?)),
                None => (entry.as_str(), None),
            };
            let problem = if name.is_empty() || name.contains(['{', '`']) {
                "is neither a column's name nor a new column such as day={time:%F}"
            } else if columns.iter().any(|other| other.name.to_lowercase() == name.to_lowercase()) {
                "is there twice"
            } else {
                columns.push(PartitionColumn { name: name.into(), made_of });
                continue;
            };
            return Err(Error::new(ErrorKind::Config, format!("{entry:?} under partition_by {problem}")));
        }
        let part = |PartitionColumn { name, made_of }: &PartitionColumn| match made_of {
            Some(template) => format!("{template}/"),
            None if name != "table"
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') =>
            {
                format!("{{{name}}}/")
            }
            None => format!("{{`{name}`}}/"),
        };
        Ok(Self {
            template: Template::parse(&String::from_iter(columns.iter().map(part)))?,
            columns,
            entries: entries.into(),
        })
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name)
    }

    /// Returns the batch from which `template` can tell the partitions apart, if one batch has all the
    /// columns for that.
    pub(super) fn keys<'a>(&self, rows: &'a TableBatch, fitted: &'a RecordBatch) -> Option<&'a RecordBatch> {
        let made = self.columns.iter().filter(|column| column.made_of.is_some()).count();
        // An egress's `columns` may have given one field's name to another. Templates see the original field,
        // and plain partition columns see the renamed one.
        let is_projected = !std::ptr::eq(rows.unprojected(), &rows.batch);
        if made == 0 {
            Some(fitted)
        } else {
            (made == self.columns.len() || !is_projected).then(|| rows.unprojected())
        }
    }

    /// Returns the partition values of one row. `fitted` is `rows` in the table's types, and `fields` are
    /// the table's columns.
    pub(super) fn values(
        &self,
        rows: &TableBatch,
        fitted: &RecordBatch,
        row: usize,
        fields: &Fields,
    ) -> Result<PartitionValues> {
        let value = |PartitionColumn { name, made_of }: &PartitionColumn| {
            let text = match (made_of, fitted.column_by_name(name)) {
                (Some(template), _) => {
                    let mut template = template.bind(&rows.table, rows.unprojected());
                    let text = template.render(row, Escape::None).map(String::from);
                    text.map(|text| convert_rendered(name, text, fields)).transpose()?
                }
                (None, Some(column)) if column.is_valid(row) => Some(format_value(name, column, row)?),
                (None, _) => None,
            };
            Ok((name.clone(), text))
        };
        self.columns.iter().map(value).collect()
    }

    /// The folder for the files of a partition. It is empty or ends in `/`.
    pub(super) fn folder(&self, values: &PartitionValues) -> String {
        let harmless = |text: &str| -> String {
            let each = text.chars().take(MAX_SHOWN_CHARS);
            each.map(|c| if c.is_ascii_alphanumeric() || matches!(c, '-' | '.') { c } else { '_' }).collect()
        };
        let part = |PartitionColumn { name, .. }: &PartitionColumn| {
            let value = values.get(name).and_then(Option::as_deref).unwrap_or("__HIVE_DEFAULT_PARTITION__");
            format!("{}={}/", harmless(name), harmless(value))
        };
        self.columns.iter().map(part).collect()
    }
}

/// Finds a partition value that would change if the table's columns changed from `old` to `new`.
pub(super) fn misfit(values: &PartitionValues, old: &Fields, new: &Fields) -> Result<Option<MisfitRows>> {
    let mut fit = Fit::default();
    for (name, text) in values {
        let (Some((_, from)), Some((_, to))) = (old.find(name), new.find(name)) else { continue };
        if from == to {
            continue;
        }
        let value =
            arrow_cast::cast(&StringArray::from(vec![text.as_deref()]), &schema::in_file(from.data_type()));
        let row = value.and_then(|value| RecordBatch::try_from_iter([(name, value)]));
        fit.batch(
            &row.map_err(|error| Error::fatal(error.to_string()))?,
            &vec![schema::field_in_file(to)].into(),
        )?;
    }
    Ok(fit.misfits.pop())
}

/// Converts the text from a template to the column's type. Another tool may have given that column a type
/// other than string.
fn convert_rendered(name: &str, text: String, fields: &Fields) -> Result<String> {
    let Some((_, field)) = fields.find(name).filter(|(_, field)| *field.data_type() != DataType::Utf8) else {
        return Ok(text);
    };
    let texts: ArrayRef = Arc::new(StringArray::from(vec![text.as_str()]));
    match arrow_cast::cast(&texts, field.data_type()) {
        Ok(value) if value.logical_null_count() == 0 => format_value(name, &value, 0),
        _ => Err(Error::fatal(format!(
            "the partition column {name:?} is {}, and cannot hold {text:?}",
            field.data_type()
        ))),
    }
}

/// Formats a partition value as the log stores it.
fn format_value(name: &str, column: &ArrayRef, row: usize) -> Result<String> {
    let text = match column.data_type() {
        DataType::Utf8 => Some(column.as_string::<i32>().value(row).into()),
        DataType::Timestamp(_, zone) => {
            let time =
                DateTime::from_timestamp_micros(column.as_primitive::<TimestampMicrosecondType>().value(row));
            time.map(|time| time.format(if zone.is_some() { "%FT%T%.6fZ" } else { "%F %T%.6f" }).to_string())
        }
        other if other.is_nested() || *other == DataType::Binary => None,
        // Java reads only this spelling of an infinite number.
        _ => array_value_to_string(column, row).ok().map(|text| text.replace("inf", "Infinity")),
    };
    text.ok_or_else(|| {
        let kind = schema::name(column.data_type());
        Error::fatal(format!("the column {name:?} is {kind}, and a partition cannot have this value of it"))
    })
}
