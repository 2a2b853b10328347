/* Arrow arrays that are unusual, and arrays that are wrong. */
#include "probes.h"

static void accepted(host_batch *batch, const char *lines) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    ack_recorder ack = {0};
    OK(push_batch(&on, batch, recording_ack(&ack), 0));
    free_rig(&on);
    SAME(seen.lines, lines);
    SAME(ack.calls, "cd");
    CHECK(batch->releases == 1);
}

static void refused(host_batch *batch, millpond_status status, const char *message) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    const struct ArrowArray before = batch->array;
    FAILS(push_batch(&on, batch, NULL, 0), status, message);
    FAILS(push_batch(&on, batch, NULL, MILLPOND_COPY), status, message);
    free_rig(&on);
    CHECK(memcmp(&before, &batch->array, sizeof before) == 0 && batch->releases == 0 && seen.writes == 0);
}

static void make_text(host_batch *batch, const int32_t *offsets, const char *data, int64_t count) {
    make_batch(batch, "a", offsets, count);
    batch->field.format = "u";
    batch->column.n_buffers = 3;
    batch->column_buffers[2] = data;
}

/* Makes the column of `items` the one child of the column of `batch`, which takes `format`. */
static void nest(host_batch *batch, const char *format, int64_t n_buffers, host_batch *items) {
    batch->field.format = format;
    batch->field.n_children = batch->column.n_children = 1;
    batch->field.children = items->fields;
    batch->column.children = items->columns;
    batch->column.n_buffers = n_buffers;
}

TEST(misaligned_buffers_are_accepted) {
    _Alignas(8) char bytes[1 + 3 * sizeof(int32_t)];
    memcpy(bytes + 1, (int32_t[]){0, 1, 3}, sizeof bytes - 1);
    host_batch batch;
    make_batch(&batch, "a", bytes + 1, 3);
    accepted(&batch, "{\"a\":0}\n{\"a\":1}\n{\"a\":3}\n");
    make_text(&batch, NULL, "xyz", 2);
    batch.column_buffers[1] = bytes + 1;
    accepted(&batch, "{\"a\":\"x\"}\n{\"a\":\"yz\"}\n");
}

TEST(empty_arrays_may_have_null_buffers) {
    host_batch batch;
    make_batch(&batch, "a", NULL, 0);
    accepted(&batch, "");
    make_text(&batch, NULL, NULL, 0);
    batch.column.offset = 5;
    accepted(&batch, "");
    make_text(&batch, (int32_t[]){0, 0}, NULL, 1);
    accepted(&batch, "{\"a\":\"\"}\n");
}

TEST(an_unknown_null_count_is_counted_and_offsets_add_up_across_levels) {
    host_batch batch;
    make_batch(&batch, "a", (int32_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, 3);
    batch.array.null_count = batch.column.null_count = -1;
    batch.array.offset = 2;
    batch.column.offset = batch.column.length = 5;
    batch.column_buffers[0] = (uint8_t[]){0x80, 0x02};
    accepted(&batch, "{\"a\":7}\n{}\n{\"a\":9}\n");
}

TEST(a_batch_with_null_rows_is_refused) {
    host_batch batch;
    make_batch(&batch, "a", (int32_t[]){1, 2}, 2);
    batch.array.null_count = -1;
    batch.buffers[0] = (uint8_t[]){0x01};
    refused(&batch, MILLPOND_INVALID, "null rows");
}

TEST(offsets_that_point_outside_the_data_are_refused) {
    host_batch batch, items;
    const int32_t wrong[][3] = {{0, 1 << 30, 2}, {-4, 0, 2}, {0, 1, -1}};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        make_text(&batch, wrong[i], "ab", 2);
        refused(&batch, MILLPOND_INVALID, "column \"a\": its offsets");
    }
    make_text(&batch, wrong[0], "ab", 2);
    batch.array.length = 1;
    refused(&batch, MILLPOND_INVALID, "its offsets");

    make_batch(&items, "item", (int32_t[]){1, 2}, 2);
    make_batch(&batch, "a", (int32_t[]){0, 3}, 1);
    nest(&batch, "+l", 2, &items);
    refused(&batch, MILLPOND_INVALID, "it has 2 items, and its parent needs 3");
    nest(&batch, "+w:3", 1, &items);
    refused(&batch, MILLPOND_INVALID, "its parent needs 3");
    batch.column_buffers[2] = (int32_t[]){3};
    nest(&batch, "+vl", 3, &items);
    refused(&batch, MILLPOND_INVALID, "column \"a\"");
}

TEST(keys_type_ids_and_runs_that_point_outside_the_values_are_refused) {
    host_batch batch, items, ends;
    make_batch(&items, "values", (int32_t[]){1, 2}, 2);
    make_batch(&batch, "a", (int32_t[]){2}, 1);
    batch.field.dictionary = &items.field;
    refused(&batch, MILLPOND_INVALID, "its dictionary: it is NULL");
    batch.column.dictionary = &items.column;
    refused(&batch, MILLPOND_INVALID, "out of bounds");

    make_batch(&batch, "a", (int32_t[]){2}, 1);
    nest(&batch, "+ud:4", 2, &items);
    batch.column_buffers[0] = (int8_t[]){4};
    refused(&batch, MILLPOND_INVALID, "Offsets");
    batch.column_buffers[0] = (int8_t[]){5};
    nest(&batch, "+us:4", 1, &items);
    refused(&batch, MILLPOND_INVALID, "Type Ids");

    make_batch(&ends, "run_ends", (int32_t[]){1, 2}, 2);
    ends.field.flags = 0;
    make_batch(&batch, "a", NULL, 3);
    nest(&batch, "+r", 0, &items);
    batch.field.n_children = batch.column.n_children = 2;
    batch.field.children = (struct ArrowSchema *[]){&ends.field, &items.field};
    batch.column.children = (struct ArrowArray *[]){&ends.column, &items.column};
    refused(&batch, MILLPOND_INVALID, "column \"a\"");
}

TEST(text_that_is_not_utf8_is_refused) {
    host_batch batch;
    make_text(&batch, (int32_t[]){0, 1, 2}, "é", 2);
    refused(&batch, MILLPOND_INVALID, "column \"a\"");
}

/* Each is one change to a batch of two numbers. */
#define BROKEN(change, status, message)                                                                      \
    do {                                                                                                     \
        host_batch batch;                                                                                    \
        make_batch(&batch, "a", (int32_t[]){1, 2}, 2);                                                       \
        change;                                                                                              \
        refused(&batch, status, message);                                                                    \
    } while (0)

TEST(an_array_whose_counts_or_pointers_are_wrong_is_refused) {
    BROKEN(batch.array.length = -1, MILLPOND_INVALID, "length -1");
    BROKEN(batch.array.length = 3, MILLPOND_INVALID, "its parent needs 3");
    BROKEN(batch.array.offset = INT64_MAX, MILLPOND_LIMIT, "items");
    BROKEN(batch.array.length = INT64_C(1) << 31, MILLPOND_LIMIT, "2147483647 rows");
    BROKEN(batch.array.n_children = 0, MILLPOND_INVALID, "0 children");
    BROKEN(batch.array.children = NULL, MILLPOND_INVALID, "NULL");
    BROKEN(batch.columns[0] = NULL, MILLPOND_INVALID, "NULL");
    BROKEN(batch.column.release = NULL, MILLPOND_INVALID, "released");
    BROKEN(batch.column.n_buffers = 1, MILLPOND_INVALID, "1 buffers");
    BROKEN(batch.column.buffers = NULL, MILLPOND_INVALID, "buffer 1 is NULL");
    BROKEN(batch.column.null_count = 1, MILLPOND_INVALID, "buffer 0 is NULL");
    BROKEN((batch.column.null_count = 1, batch.column_buffers[0] = "\1", batch.field.flags = 0),
           MILLPOND_INVALID, "non-nullable");
    BROKEN((batch.field.format = "w:2000000000", batch.array.length = batch.column.length = 99),
           MILLPOND_LIMIT, "bytes");
}

TEST(a_schema_that_is_wrong_or_too_large_is_refused) {
    BROKEN(batch.schema = batch.field, MILLPOND_INVALID, "record batch");
    BROKEN(batch.schema.release = NULL, MILLPOND_INVALID, "released");
    BROKEN(batch.schema.n_children = -1, MILLPOND_INVALID, "-1 children");
    BROKEN(batch.schema.children = NULL, MILLPOND_INVALID, "NULL");
    BROKEN(batch.field.format = NULL, MILLPOND_INVALID, "no format");
    BROKEN(batch.field.format = "tsx:", MILLPOND_INVALID, "cannot be read");
    BROKEN(batch.field.format = "w:-1", MILLPOND_INVALID, "negative");
    BROKEN(batch.field.format = "+l", MILLPOND_INVALID, "cannot have 0 children");
    BROKEN(batch.field.name = "\xff", MILLPOND_INVALID, "not UTF-8");
    BROKEN(batch.field.metadata = "\xff\xff\xff\xff", MILLPOND_INVALID, "metadata");
    BROKEN((batch.field.format = "f", batch.field.dictionary = &batch.field), MILLPOND_INVALID,
           "cannot index");
    BROKEN(batch.fields[0] = &batch.schema, MILLPOND_LIMIT, "64 levels");

    /* Each level has the next one twice, which makes 2^40 fields. */
    host_batch wide;
    make_batch(&wide, "a", NULL, 0);
    struct ArrowSchema levels[40], *children[40][2];
    for (size_t i = 0; i < COUNT(levels); i++) {
        children[i][0] = children[i][1] = i + 1 < COUNT(levels) ? &levels[i + 1] : &wide.field;
        levels[i] = wide.schema;
        levels[i].n_children = 2;
        levels[i].children = children[i];
    }
    wide.fields[0] = levels;
    refused(&wide, MILLPOND_LIMIT, "fields");
}
