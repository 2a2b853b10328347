/* Which members compile as which types. This file is only compiled. As it is, it must give no warning. With
 * MISTAKES defined, each marked line must give one error that names the mistake. */
#include <millpond.h>

typedef struct {
    int n;
} inner;

typedef struct {
    bool flag;
    char letter;
    uint8_t byte;
    int32_t i32;
    uint32_t u32, offset, length;
    enum { ONLY } choice;
    int64_t i64;
    long long also_i64;
    uint64_t u64;
    float f32, floats[2], *some, matrix[2][2];
    double f64;
    char eight[8];
    const unsigned char id[16];
    const char *const text;
    size_t size;
    millpond_slice slice;
    millpond_span span;
    inner one, *far, two[2];
} row;

static const millpond_field inner_fields[] = {MILLPOND_FIELD(inner, n, MILLPOND_TYPE_I32)};
static const millpond_enum_name names[] = {{ONLY, "only"}};

#define AS(member, type) MILLPOND_FIELD(row, member, MILLPOND_TYPE_##type)
#define INNER MILLPOND_STRUCT(inner, inner_fields)

const millpond_field fields[] = {
    AS(flag, BOOL), AS(byte, BOOL), AS(letter, I8), AS(letter, U8), AS(i32, I32), AS(i32, DATE), AS(u32, U32),
    AS(choice, I32), AS(choice, U32), AS(i64, I64), AS(also_i64, I64), AS(i64, DURATION_NS), AS(u64, U64),
    AS(u64, TIMESTAMP_NS), AS(f32, F32), AS(f64, F64), AS(eight, TEXT_ARRAY), AS(id, UUID), AS(id, JSON_ARRAY),
    AS(floats, BYTES_ARRAY), AS(text, TEXT_CSTRING), AS(slice, JSON_SLICE), AS(span, BYTES_ARENA),
    MILLPOND_PAIR_FIELD(row, text, size, MILLPOND_TYPE_TEXT_SLICE),
    MILLPOND_PAIR_FIELD(row, offset, length, MILLPOND_TYPE_TEXT_ARENA),
    MILLPOND_FIELD(row, choice, MILLPOND_ENUM(names)),
    MILLPOND_FIELD(row, i64, MILLPOND_DECIMAL(18, 2)),
    MILLPOND_FIELD(row, one, INNER),
    MILLPOND_FIELD(row, far, INNER),
    MILLPOND_FIELD(row, two, MILLPOND_ARRAY(1, INNER)),
    MILLPOND_FIELD(row, matrix, MILLPOND_ARRAY(2, MILLPOND_TYPE_F32)),
    MILLPOND_FIELD(row, some, MILLPOND_LIST(byte, MILLPOND_TYPE_F32)),
#ifdef MISTAKES
    /* WRONG */ AS(i64, F64),
    /* WRONG */ AS(f64, I64),
    /* WRONG */ AS(f64, TIMESTAMP_S),
    /* WRONG */ AS(f32, I32),
    /* WRONG */ AS(i32, I64),
    /* WRONG */ AS(i32, U32),
    /* WRONG */ AS(u32, I32),
    /* WRONG */ AS(u64, I64),
    /* WRONG */ AS(i32, BOOL),
    /* WRONG */ AS(eight, TEXT_CSTRING),
    /* WRONG */ AS(eight, UUID),
    /* WRONG */ AS(text, TEXT_ARRAY),
    /* WRONG */ AS(text, BYTES_ARRAY),
    /* WRONG */ AS(text, U64),
    /* WRONG */ AS(some, TEXT_CSTRING),
    /* WRONG */ AS(i64, TEXT_ARENA),
    /* WRONG */ AS(floats, F64),
    /* WRONG */ MILLPOND_OPTIONAL_FIELD(row, i64, MILLPOND_TYPE_F64, flag),
    /* WRONG */ MILLPOND_PAIR_FIELD(row, i64, also_i64, MILLPOND_TYPE_TEXT_SLICE),
    /* WRONG */ MILLPOND_FIELD(row, f32, MILLPOND_ENUM(names)),
    /* WRONG */ MILLPOND_FIELD(row, f64, MILLPOND_DECIMAL(18, 2)),
    /* WRONG */ MILLPOND_FIELD(row, u64, MILLPOND_DECIMAL(18, 2)),
    /* WRONG */ MILLPOND_FIELD(row, span, INNER),
    /* WRONG */ MILLPOND_FIELD(row, two, INNER),
    /* WRONG */ MILLPOND_FIELD(row, floats, MILLPOND_ARRAY(1, MILLPOND_TYPE_I32)),
    /* WRONG */ MILLPOND_FIELD(row, some, MILLPOND_ARRAY(1, MILLPOND_TYPE_F32)),
    /* WRONG */ MILLPOND_FIELD(row, matrix, MILLPOND_ARRAY(1, MILLPOND_TYPE_F64)),
    /* WRONG */ MILLPOND_FIELD(row, some, MILLPOND_LIST(f32, MILLPOND_TYPE_F32)),
    /* WRONG */ MILLPOND_FIELD(row, some, MILLPOND_LIST(i32, MILLPOND_TYPE_U32)),
#endif
};
