//! Converting a frame's decimals to the types that their table already has. Each library picks its own
//! precision and scale, and pandas picks them again for each frame.

use arrow_array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow_cast::cast;
use arrow_schema::{DataType, FieldRef, Schema};

/// Casts each column of `batch` to the decimal types of `known`, if the cast changes no value.
pub fn with_known_decimals(batch: &RecordBatch, known: &Schema) -> RecordBatch {
    let convert = |(field, array): (&FieldRef, &ArrayRef)| {
        let converted = known.fields().find(field.name()).and_then(|(_, known)| {
            let wanted = Some(field_like(field, known)).filter(|wanted| wanted != field)?;
            let converted = cast(array, wanted.data_type()).ok()?;
            // Casting back reveals a value that was rounded, or that did not fit and became null.
            (cast(&converted, array.data_type()).ok()?.to_data() == array.to_data())
                .then_some((wanted, converted))
        });
        converted.unwrap_or_else(|| (field.clone(), array.clone()))
    };
    let columns = Vec::from_iter(batch.schema_ref().fields().iter().zip(batch.columns()).map(convert));
    if columns.iter().map(|(field, _)| field).eq(batch.schema_ref().fields()) {
        return batch.clone();
    }
    let mut converted = RecordBatch::from(StructArray::from(columns));
    converted.schema_metadata_mut().clone_from(batch.schema_ref().metadata());
    converted
}

/// Returns `field` with each of its decimal types replaced by the one that `known` has in the same place.
fn field_like(field: &FieldRef, known: &FieldRef) -> FieldRef {
    use DataType::*;
    let data_type = match (field.data_type(), known.data_type()) {
        (Struct(members), Struct(known)) => {
            let member = |member: &FieldRef| {
                known
                    .find(member.name())
                    .map_or_else(|| member.clone(), |(_, known)| field_like(member, known))
            };
            Struct(members.iter().map(member).collect())
        }
        (List(item), List(known) | LargeList(known)) => List(field_like(item, known)),
        (LargeList(item), List(known) | LargeList(known)) => LargeList(field_like(item, known)),
        (given, known) if given.is_decimal() && known.is_decimal() => known.clone(),
        _ => return field.clone(),
    };
    field.as_ref().clone().with_data_type(data_type).into()
}
