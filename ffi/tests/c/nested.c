/* Arrays, nested structs, lists, enums, decimals and the other types with a meaning. */
#include "probes.h"

typedef struct {
    int16_t x;
    const char *label;
} point;

static const millpond_field point_fields[] = {
    MILLPOND_FIELD(point, x, MILLPOND_TYPE_I16),
    MILLPOND_NULLABLE_FIELD(point, label, MILLPOND_TYPE_TEXT_CSTRING),
};
#define POINT MILLPOND_STRUCT(point, point_fields)

/* Publishes the rows through a new pipeline, and gives the status of that. */
#define PUBLISH(seen, keys, fields, rows)                                                                    \
    publish_rows(seen, keys, fields, COUNT(fields), rows, sizeof *(rows), COUNT(rows))

static millpond_status publish_rows(recorder *seen, const char *keys, const millpond_field *fields,
                                    size_t field_count, const void *rows, size_t size, size_t count) {
    rig on = recorded_rig(seen, keys);
    millpond_layout *layout;
    millpond_status status =
        millpond_layout_new(on.pipeline, "rows", fields, field_count, size, &layout, ERR);
    if (!status) status = millpond_publish_many(on.publisher, layout, rows, size, count, NULL, 0, NULL, ERR);
    millpond_layout_free(layout);
    free_rig(&on);
    return status;
}

TEST(arrays_of_any_dimensions_and_structs_keep_their_shape) {
    typedef struct {
        uint8_t cube[2][1][3];
        char words[2][3];
        point inner, maybe, pair[2];
        const point *far;
        bool has_maybe;
    } row;
    const millpond_field fields[] = {
        MILLPOND_FIELD(row, cube, MILLPOND_ARRAY(3, MILLPOND_TYPE_U8)),
        MILLPOND_FIELD(row, words, MILLPOND_ARRAY(1, MILLPOND_TYPE_TEXT_ARRAY)),
        MILLPOND_NAMED_FIELD("in", row, inner, POINT, MILLPOND_NULLS_NEVER, 0),
        MILLPOND_OPTIONAL_FIELD(row, maybe, POINT, has_maybe),
        MILLPOND_FIELD(row, pair, MILLPOND_ARRAY(1, POINT)),
        MILLPOND_NULLABLE_FIELD(row, far, POINT),
    };
    const row rows[] = {
        {{{{1, 2, 3}}, {{4, 5, 6}}},
         {"a", {'b', 'c', 'd'}},
         {7, "i"},
         {8},
         {{9, "p"}, {10}},
         &(point){11},
         true},
        {.maybe = {0, (const char *)1}},
    };
    recorder seen = {0};
    OK(PUBLISH(&seen, "", fields, rows));
    SAME(seen.lines,
         "{\"cube\":[[[1,2,3]],[[4,5,6]]],\"words\":[\"a\",\"bcd\"],\"in\":{\"x\":7,\"label\":\"i\"},"
         "\"maybe\":{\"x\":8},\"pair\":[{\"x\":9,\"label\":\"p\"},{\"x\":10}],\"far\":{\"x\":11}}\n"
         "{\"cube\":[[[0,0,0]],[[0,0,0]]],\"words\":[\"\",\"\"],\"in\":{\"x\":0},"
         "\"pair\":[{\"x\":0},{\"x\":0}]}\n");
}

typedef struct {
    int8_t count;
    const point *points;
    const char *const *words;
    size_t word_count;
    const float (*pairs)[2];
    int32_t some[3];
    uint16_t used;
} lists;

static const millpond_field list_fields[] = {
    MILLPOND_FIELD(lists, points, MILLPOND_LIST(count, POINT)),
    MILLPOND_NULLABLE_FIELD(lists, words, MILLPOND_LIST(word_count, MILLPOND_TYPE_TEXT_CSTRING)),
    MILLPOND_FIELD(lists, pairs, MILLPOND_LIST(count, MILLPOND_ARRAY(1, MILLPOND_TYPE_F32))),
    MILLPOND_FIELD(lists, some, MILLPOND_LIST(used, MILLPOND_TYPE_I32)),
};

TEST(a_list_is_a_pointer_or_an_array_with_a_count_anywhere_in_the_struct) {
    const lists rows[] = {
        {1, &(point){1, "a"}, (const char *[]){"x", "é"}, 2, (const float[][2]){{0.5f, 1}}, {7, 8, 9}, 2},
        {0},
    };
    recorder seen = {0};
    OK(PUBLISH(&seen, "", list_fields, rows));
    SAME(seen.lines, "{\"points\":[{\"x\":1,\"label\":\"a\"}],\"words\":[\"x\",\"é\"],\"pairs\":[[0.5,1.0]],"
                     "\"some\":[7,8]}\n"
                     "{\"points\":[],\"pairs\":[],\"some\":[]}\n");
}

TEST(a_bad_list_is_refused_with_its_path_and_leaves_nothing_behind) {
    const char *const word = "w";
    const float pairs[2][2] = {{0}};
    const struct {
        lists bad;
        millpond_status status;
        const char *message;
    } cases[] = {
        {{.count = 1, .pairs = pairs}, MILLPOND_INVALID, "\"points\""},
        {{.count = -1, .points = &(point){0}, .pairs = pairs}, MILLPOND_INVALID, "\"points\""},
        {{.count = 2, .points = (point[]){{0}, {0, "\xff"}}, .pairs = pairs},
         MILLPOND_INVALID,
         "points[1].label"},
        {{.words = &word, .word_count = SIZE_MAX / 2}, MILLPOND_LIMIT, "\"words\""},
        {{.used = 4}, MILLPOND_INVALID, "\"some\""},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const lists rows[] = {{.used = 1}, cases[i].bad};
        recorder seen = {0};
        FAILS(PUBLISH(&seen, "", list_fields, rows), cases[i].status, cases[i].message);
        SAME(seen.lines, "{\"points\":[],\"pairs\":[],\"some\":[0]}\n");
    }
}

TEST(enums_decimals_uuids_dates_and_durations_have_their_meaning_and_a_when_sees_it) {
    typedef enum { DOWN = -1, UP = 1 } way;
    typedef struct {
        way way;
        uint64_t ways[2];
        int64_t price;
        __int128 large;
        uint8_t id[16];
        int32_t day;
        int64_t took;
        point at;
    } row;
    const millpond_enum_name ways[] = {{DOWN, "down"}, {UP, "up"}};
    const millpond_field fields[] = {
        MILLPOND_FIELD(row, way, MILLPOND_ENUM(ways)),
        MILLPOND_FIELD(row, ways, MILLPOND_ARRAY(1, MILLPOND_ENUM(ways))),
        MILLPOND_FIELD(row, price, MILLPOND_DECIMAL(6, 2)),
        MILLPOND_FIELD(row, large, MILLPOND_DECIMAL(38, 1)),
        MILLPOND_FIELD(row, id, MILLPOND_TYPE_UUID),
        MILLPOND_FIELD(row, day, MILLPOND_TYPE_DATE),
        MILLPOND_FIELD(row, took, MILLPOND_TYPE_DURATION_MS),
        MILLPOND_FIELD(row, at, POINT),
    };
    const row rows[] = {{DOWN, {UP, 7}, -1250, (__int128)1 << 70, {0xab, [15] = 1}, 365, 1500, {3}},
                        {.way = UP, .at = {3}},
                        {.way = DOWN},
                        {.price = 1000000}};
    recorder seen = {0};
    FAILS(PUBLISH(&seen, ", when: 'way == \"down\" and at.x == 3'", fields, rows), MILLPOND_INVALID,
          "\"price\"");
    SAME(seen.lines,
         "{\"way\":\"down\",\"ways\":[\"up\",\"7\"],\"price\":-12.50,\"large\":118059162071741130342.4,"
         "\"id\":\"ab000000-0000-0000-0000-000000000001\",\"day\":\"1971-01-01\",\"took\":\"PT1.5S\","
         "\"at\":{\"x\":3}}\n");
}

typedef struct chain {
    const struct chain *next;
} chain;

TEST(a_wrong_tree_of_fields_is_refused_with_its_path) {
    static const millpond_field endless[1] = {
        MILLPOND_NULLABLE_FIELD(chain, next, MILLPOND_STRUCT(chain, endless))};
    const chain rows[] = {{NULL}};
    recorder seen = {0};
    FAILS(PUBLISH(&seen, "", endless, rows), MILLPOND_LIMIT, "next.next.next");

    const size_t size = sizeof(millpond_field);
    const millpond_field byte = {size, "b", MILLPOND_TYPE_U8}, odd = {size, "o", 99};
    const millpond_enum_name unnamed = {0, NULL};
    const struct {
        millpond_field field[1];
        const char *message;
    } cases[] = {
        {{{size, "f", MILLPOND_TYPE_STRUCT, .children = &odd, 1, 8}}, "\"f.o\" has type 99"},
        {{{size, "f", MILLPOND_TYPE_STRUCT, .children = NULL, 1, 8}}, "`fields[0].children[0]` is NULL"},
        {{{size, "f", MILLPOND_TYPE_LIST_ARENA, .children = &odd, 1, 1}}, "\"f[]\" has type 99"},
        {{{size, "f", MILLPOND_TYPE_LIST_ARENA}}, "has 0 children, and its type needs 1"},
        {{{size, "f", MILLPOND_TYPE_MAP_ARENA, .children = &byte, 1, 1}}, "needs 2"},
        {{{size, "f", MILLPOND_TYPE_LIST_POINTER, .children = &byte, 1, 1}},
         "a count that is not an integer"},
        {{{size, "f", MILLPOND_TYPE_LIST_ARRAY, .size = 8, .children = &byte, 1, 0}}, "items of no bytes"},
        {{{size, "f", MILLPOND_TYPE_LIST_ARRAY, .size = 8, .children = &byte, 1, 3}}, "has 8 bytes"},
        {{{size, "f", MILLPOND_TYPE_DECIMAL, .size = 4}}, "a decimal has 8 or 16"},
        {{{size, "f", MILLPOND_TYPE_DECIMAL, .size = 8, .precision = 266}}, "precision"},
        {{{size, "f", MILLPOND_TYPE_F32, .names = &unnamed, 1}}, "is not an integer"},
        {{{size, "f", MILLPOND_TYPE_U8, .names = &unnamed, 1}}, "`fields[0].names[0].name` is NULL"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        FAILS(PUBLISH(&seen, "", cases[i].field, rows), MILLPOND_INVALID, cases[i].message);
    }

    /* Each level names the one below four times, which makes a billion fields. */
    millpond_field levels[16][4];
    for (size_t i = 0; i < 64; i++) {
        levels[i / 4][i % 4] =
            i < 4 ? byte
                  : (millpond_field){size, "s", MILLPOND_TYPE_STRUCT, .children = levels[i / 4 - 1], 4, 8};
    }
    FAILS(PUBLISH(&seen, "", levels[15], rows), MILLPOND_LIMIT, "262144 fields");
}

TEST(fields_of_the_first_release_which_are_shorter_still_serve) {
    const struct {
        size_t struct_size;
        const char *name;
        uint32_t kind, nulls;
        size_t offset, size, flag_offset;
    } fields[] = {{sizeof *fields, "a", MILLPOND_TYPE_I32, 0, 0},
                  {sizeof *fields, "b", MILLPOND_TYPE_I32, 0, 4}};
    recorder seen = {0};
    OK(publish_rows(&seen, "", (const millpond_field *)fields, 2, (int32_t[]){1, 2}, 8, 1));
    SAME(seen.lines, "{\"a\":1,\"b\":2}\n");
}
