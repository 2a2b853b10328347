//! An Arrow schema together with its Parquet form.

use std::io::Write;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use millpond_core::{Result, metadata};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, LogicalType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::errors::failure;
use super::types;

/// The layout that row groups are encoded with, and the layout of the files. The files may leave out columns
/// that are in their paths.
#[derive(Clone)]
pub(in crate::sink) struct FileLayouts {
    pub groups: Arc<FileLayout>,
    pub file: Arc<FileLayout>,
}

/// An Arrow schema, with its Parquet columns and the properties of a file that has them.
pub(in crate::sink) struct FileLayout {
    pub schema: SchemaRef,
    pub columns: SchemaDescriptor,
    pub codec: Compression,
    properties: Arc<WriterProperties>,
}

impl FileLayout {
    pub(in crate::sink) fn new(schema: Schema, codec: Compression) -> Result<Arc<Self>> {
        let plain = ArrowSchemaConverter::new().convert(&schema).map_err(failure)?;
        let mut logical = Vec::new();
        schema.fields().iter().for_each(|field| find_logical_types(field, &mut logical));
        let root = mark(&plain.root_schema_ptr(), &mut logical.into_iter()).map_err(failure)?;
        let mut properties = WriterProperties::builder().set_compression(codec).build();
        add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
        let (columns, properties) = (SchemaDescriptor::new(root), Arc::new(properties));
        Ok(Arc::new(Self { schema: Arc::new(schema), columns, codec, properties }))
    }

    /// Returns a layout with only the columns at `indices`.
    pub(super) fn project(&self, indices: &[usize]) -> Result<Arc<Self>> {
        Self::new(self.schema.project(indices).map_err(failure)?, self.codec)
    }

    pub(super) fn writer<W: Write + Send>(&self, out: W) -> Result<SerializedFileWriter<W>> {
        SerializedFileWriter::new(out, self.columns.root_schema_ptr(), self.properties.clone())
            .map_err(failure)
    }
}

/// For each leaf of `field`, appends the Parquet logical type of its extension type, if it has one.
fn find_logical_types(field: &Field, found: &mut Vec<Option<LogicalType>>) {
    match (field.data_type(), types::item(field.data_type())) {
        (DataType::Struct(members), _) => members.iter().for_each(|member| find_logical_types(member, found)),
        (_, Some(item)) => find_logical_types(item, found),
        _ if metadata::is_uuid(field) => {
            found.push(Some(LogicalType::Uuid));
        }
        (text, _) => {
            found.push((types::is_text(text) && metadata::is_json(field)).then_some(LogicalType::Json))
        }
    }
}

/// Returns a copy of `node` in which each leaf has the next logical type from `logical`.
fn mark(
    node: &TypePtr,
    logical: &mut impl Iterator<Item = Option<LogicalType>>,
) -> parquet::errors::Result<TypePtr> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(|field| mark(field, logical)).collect::<Result<_, _>>()?;
            Type::GroupType { basic_info: basic_info.clone(), fields }
        }
        Type::PrimitiveType { basic_info, physical_type, type_length, .. } => {
            let Some(logical) = logical.next().flatten() else { return Ok(node.clone()) };
            let leaf = Type::primitive_type_builder(node.name(), *physical_type).with_length(*type_length);
            leaf.with_repetition(basic_info.repetition()).with_logical_type(Some(logical)).build()?
        }
    }))
}
