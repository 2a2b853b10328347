/* Layouts, and publishing structs. */
#include "probes.h"

static millpond_layout *declare(rig *on, const millpond_field *fields, size_t count, size_t size) {
    millpond_layout *layout;
    OK(millpond_layout_new(on->pipeline, "rows", fields, count, size, &layout, ERR));
    return layout;
}

TEST(every_fixed_type_of_a_packed_struct_arrives_with_its_value) {
    typedef struct __attribute__((packed)) {
        bool b;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
        float f32;
        double f64;
        int64_t s, ms, us, ns;
    } row;
    const millpond_field fields[] = {
        MILLPOND_FIELD(row, b, MILLPOND_TYPE_BOOL),
        MILLPOND_FIELD(row, i8, MILLPOND_TYPE_I8),
        MILLPOND_FIELD(row, i16, MILLPOND_TYPE_I16),
        MILLPOND_FIELD(row, i32, MILLPOND_TYPE_I32),
        MILLPOND_FIELD(row, i64, MILLPOND_TYPE_I64),
        MILLPOND_FIELD(row, u8, MILLPOND_TYPE_U8),
        MILLPOND_FIELD(row, u16, MILLPOND_TYPE_U16),
        MILLPOND_FIELD(row, u32, MILLPOND_TYPE_U32),
        MILLPOND_FIELD(row, u64, MILLPOND_TYPE_U64),
        MILLPOND_FIELD(row, f32, MILLPOND_TYPE_F32),
        MILLPOND_FIELD(row, f64, MILLPOND_TYPE_F64),
        MILLPOND_FIELD(row, s, MILLPOND_TYPE_TIMESTAMP_S),
        MILLPOND_FIELD(row, ms, MILLPOND_TYPE_TIMESTAMP_MS),
        MILLPOND_FIELD(row, us, MILLPOND_TYPE_TIMESTAMP_US),
        MILLPOND_FIELD(row, ns, MILLPOND_TYPE_TIMESTAMP_NS),
    };
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    millpond_layout *layout = declare(&on, fields, COUNT(fields), sizeof(row));
    const row extremes = {true,      INT8_MIN,   INT16_MIN,  INT32_MIN,  INT64_MIN,
                          UINT8_MAX, UINT16_MAX, UINT32_MAX, UINT64_MAX, 1.5f,
                          -2.25,     1,          1,          1,          1};
    OK(millpond_publish(on.publisher, layout, &extremes, ERR));
    OK(millpond_publisher_flush(on.publisher, ERR));
    SAME(seen.lines,
         "{\"b\":true,\"i8\":-128,\"i16\":-32768,\"i32\":-2147483648,\"i64\":-9223372036854775808,"
         "\"u8\":255,\"u16\":65535,\"u32\":4294967295,\"u64\":18446744073709551615,\"f32\":1.5,"
         "\"f64\":-2.25,\"s\":\"1970-01-01T00:00:01Z\",\"ms\":\"1970-01-01T00:00:00.001Z\","
         "\"us\":\"1970-01-01T00:00:00.000001Z\",\"ns\":\"1970-01-01T00:00:00.000000001Z\"}\n");
    millpond_layout_free(layout);
    free_rig(&on);
}

TEST(text_bytes_and_json_arrive_from_each_form) {
    typedef struct {
        char array[3];
        const char *string;
        millpond_slice slice;
        millpond_span span;
        const char *pair;
        size_t pair_length;
    } row;
    const struct {
        millpond_type array, string, slice, span;
        const char *line;
    } kinds[] = {
        {MILLPOND_TYPE_TEXT_ARRAY, MILLPOND_TYPE_TEXT_CSTRING, MILLPOND_TYPE_TEXT_SLICE,
         MILLPOND_TYPE_TEXT_ARENA,
         "{\"array\":\"123\",\"string\":\"4\",\"slice\":\"56\",\"span\":\"8\",\"pair\":\"9\"}\n"},
        {MILLPOND_TYPE_JSON_ARRAY, MILLPOND_TYPE_JSON_CSTRING, MILLPOND_TYPE_JSON_SLICE,
         MILLPOND_TYPE_JSON_ARENA, "{\"array\":123,\"string\":4,\"slice\":56,\"span\":8,\"pair\":9}\n"},
        {MILLPOND_TYPE_BYTES_ARRAY, MILLPOND_TYPE_BYTES_CSTRING, MILLPOND_TYPE_BYTES_SLICE,
         MILLPOND_TYPE_BYTES_ARENA,
         "{\"array\":\"313233\",\"string\":\"34\",\"slice\":\"3536\",\"span\":\"38\",\"pair\":\"39\"}\n"},
    };
    for (size_t i = 0; i < COUNT(kinds); i++) {
        const millpond_field fields[] = {
            MILLPOND_FIELD(row, array, kinds[i].array),
            MILLPOND_FIELD(row, string, kinds[i].string),
            MILLPOND_FIELD(row, slice, kinds[i].slice),
            MILLPOND_FIELD(row, span, kinds[i].span),
            MILLPOND_PAIR_FIELD(row, pair, pair_length, kinds[i].slice),
        };
        recorder seen = {0};
        rig on = recorded_rig(&seen, "");
        millpond_layout *layout = declare(&on, fields, COUNT(fields), sizeof(row));
        char *text = strdup("567890");
        const row one = {{'1', '2', '3'}, "4", {text, 2}, {3, 1}, text + 4, 1};
        OK(millpond_publish_many(on.publisher, layout, &one, sizeof one, 1, text, 6, NULL, ERR));
        memset(text, 'x', 6);
        free(text);
        millpond_layout_free(layout);
        free_rig(&on);
        SAME(seen.lines, kinds[i].line);
    }
}

TEST(a_field_is_null_by_either_flag_or_by_its_pointer) {
    typedef struct {
        int32_t a, b;
        const char *c;
        bool has_a, lacks_b;
    } row;
    const millpond_field fields[] = {
        MILLPOND_OPTIONAL_FIELD(row, a, MILLPOND_TYPE_I32, has_a),
        MILLPOND_NAMED_FIELD("bee", row, b, MILLPOND_TYPE_I32, MILLPOND_NULLS_NULL_FLAG,
                             offsetof(row, lacks_b)),
        MILLPOND_NULLABLE_FIELD(row, c, MILLPOND_TYPE_TEXT_CSTRING),
    };
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    millpond_layout *layout = declare(&on, fields, COUNT(fields), sizeof(row));
    const row rows[] = {{1, 2, "é", true, false}, {1, 2, NULL, false, true}};
    OK(millpond_try_publish_many(on.publisher, layout, rows, sizeof *rows, 2, NULL, 0, NULL, ERR));
    millpond_layout_free(layout);
    free_rig(&on);
    SAME(seen.lines, "{\"a\":1,\"bee\":2,\"c\":\"é\"}\n{}\n");
}

TEST(a_bad_row_is_refused_whole_and_those_around_it_are_right) {
    typedef struct {
        int32_t n;
        millpond_span span;
        const char *text;
    } row;
    const millpond_field fields[] = {MILLPOND_FIELD(row, n, MILLPOND_TYPE_I32),
                                     MILLPOND_FIELD(row, span, MILLPOND_TYPE_JSON_ARENA),
                                     MILLPOND_FIELD(row, text, MILLPOND_TYPE_TEXT_CSTRING)};
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    millpond_layout *layout = declare(&on, fields, COUNT(fields), sizeof(row));
    const struct {
        row bad;
        const char *message;
    } cases[] = {{{0, {0, 1}, "ab\xff"}, "row 1: field \"text\" of table \"rows\" is not UTF-8 at byte 2"},
                 {{0, {0, 1}, NULL}, "is a null pointer"},
                 {{0, {1, 1}, ""}, "is not JSON"},
                 {{0, {UINT32_MAX, 2}, ""}, "outside the arena"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const row rows[] = {{7, {0, 1}, "ok"}, cases[i].bad, {8, {0, 1}, "never"}};
        size_t accepted = 99;
        FAILS(millpond_publish_many(on.publisher, layout, rows, sizeof *rows, 3, "1{", 2, &accepted, ERR),
              MILLPOND_INVALID, cases[i].message);
        CHECK(accepted == 1);
        OK(millpond_publisher_flush(on.publisher, ERR));
        SAME(seen.lines, "{\"n\":7,\"span\":1,\"text\":\"ok\"}\n");
        seen.lines[0] = '\0';
    }
    millpond_layout_free(layout);
    free_rig(&on);
}

TEST(rows_may_lie_further_apart_than_their_size_and_no_closer) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    const int32_t values[] = {1, -1, 2, -1, 3};
    size_t accepted = 99;
    FAILS(millpond_publish_many(on.publisher, on.layout, values, 2, 3, NULL, 0, &accepted, ERR),
          MILLPOND_INVALID, "stride of 2");
    CHECK(accepted == 0);
    FAILS(millpond_publish_many(on.publisher, on.layout, values, 4, SIZE_MAX, NULL, 0, NULL, ERR),
          MILLPOND_INVALID, "stride");
    OK(millpond_publish_many(on.publisher, on.layout, NULL, 4, 0, NULL, 0, NULL, ERR));
    OK(millpond_publish_many(on.publisher, on.layout, values, 8, 3, NULL, 0, &accepted, ERR));
    CHECK(accepted == 3);
    free_rig(&on);
    SAME(seen.lines, "{\"n\":1}\n{\"n\":2}\n{\"n\":3}\n");
}

TEST(a_bad_layout_is_refused_with_the_field_and_the_cause) {
    const size_t size = sizeof(millpond_field);
    const struct {
        millpond_field field;
        millpond_status status;
        const char *message;
    } cases[] = {
        {{size, "n", MILLPOND_TYPE_I64, 0, 0, 4, 0}, MILLPOND_INVALID,
         "\"n\" has 4 bytes, and its type, I64, has 8"},
        {{size, "n", MILLPOND_TYPE_F32, 0, 0, 4, 0}, MILLPOND_CONFLICT, "`n`"},
        {MILLPOND_FIELD(number, n, 0), MILLPOND_INVALID, "not a MILLPOND_TYPE_*"},
        {MILLPOND_NULLABLE_FIELD(number, n, MILLPOND_TYPE_I32), MILLPOND_INVALID, "is not a pointer"},
        {{size, "n", MILLPOND_TYPE_I32, 9, 0, 0, 0}, MILLPOND_INVALID, "not a MILLPOND_NULLS_*"},
        {{size, "n", MILLPOND_TYPE_I32, 0, 1, 0, 0}, MILLPOND_INVALID, "past the struct's size"},
        {{size, "n", MILLPOND_TYPE_I32, 0, SIZE_MAX, 0, 0}, MILLPOND_INVALID, "past the struct's size"},
        {{size, "n", MILLPOND_TYPE_I32, MILLPOND_NULLS_VALID_FLAG, 0, 0, 4}, MILLPOND_INVALID, "null flag"},
        {{size, "t", MILLPOND_TYPE_TEXT_ARRAY, 0, 0, 0, 0}, MILLPOND_INVALID, "array of no bytes"},
        {{size, NULL, MILLPOND_TYPE_I32, 0, 0, 0, 0}, MILLPOND_INVALID, "`fields[0].name` is NULL"},
        {{size, "\xc3", MILLPOND_TYPE_I32, 0, 0, 0, 0}, MILLPOND_INVALID, "not UTF-8"},
        {{offsetof(millpond_field, flag_offset), "n", MILLPOND_TYPE_I32, 0, 0, 0, 0}, MILLPOND_INVALID, "struct_size"},
    };
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    millpond_layout *layout;
    for (size_t i = 0; i < COUNT(cases); i++) {
        layout = on.layout;
        FAILS(millpond_layout_new(on.pipeline, "numbers", &cases[i].field, 1, sizeof(number), &layout, ERR),
              cases[i].status, cases[i].message);
        CHECK(layout == NULL);
    }
    const millpond_field twice[] = {number_field, number_field};
    FAILS(millpond_layout_new(on.pipeline, "t", twice, 2, sizeof(number), &layout, ERR), MILLPOND_INVALID,
          "earlier field");
    free_rig(&on);
}

TEST(a_layout_of_another_pipeline_is_refused) {
    recorder first = {0}, second = {0};
    rig one = recorded_rig(&first, ""), other = recorded_rig(&second, "");
    FAILS(millpond_publish(one.publisher, other.layout, &(number){1}, ERR), MILLPOND_INVALID,
          "another pipeline");
    free_rig(&one);
    free_rig(&other);
}
