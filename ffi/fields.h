/*
 * Each of the next five macros initialises one millpond_field, which describes a member of a
 * struct. `type` is a MILLPOND_TYPE_*, or one of the compound types below. From C11 on, with GCC or
 * Clang, a member whose C type does not match `type` does not compile.
 */

/** A member of the struct `row` that is never null. */
#define MILLPOND_FIELD(row, member, type) \
    MILLPOND_DETAIL_FIELD(#member, row, member, MILLPOND_NULLS_NEVER, 0, type)

/** A member that is null unless the bool member `valid` is true. */
#define MILLPOND_OPTIONAL_FIELD(row, member, type, valid) \
    MILLPOND_DETAIL_FIELD(#member, row, member, MILLPOND_NULLS_VALID_FLAG, offsetof(row, valid), type)

/** A C string, a slice, a list or a struct that is null if its pointer is NULL. */
#define MILLPOND_NULLABLE_FIELD(row, member, type) \
    MILLPOND_DETAIL_FIELD(#member, row, member, MILLPOND_NULLS_POINTER, 0, type)

/** A member with a column name of your choice. `nulls` and `flag_offset` are as in
 * millpond_field. */
#define MILLPOND_NAMED_FIELD(name, row, member, type, nulls, flag_offset) \
    MILLPOND_DETAIL_FIELD(name, row, member, nulls, flag_offset, type)

/** A slice or a span that is stored as two separate members, with `length` right after `member`. */
#define MILLPOND_PAIR_FIELD(row, member, length, type) \
    MILLPOND_DETAIL_INIT(#member, MILLPOND_NULLS_NEVER, offsetof(row, member), 0, type, \
                         offsetof(row, length) + sizeof(((row *)0)->length) - offsetof(row, member) + \
                             MILLPOND_DETAIL_CHECK_PAIR(((row *)0)->member, ((row *)0)->length, type), \
                         NULL, 0, 0, 0, 0, 0, 0, NULL, 0)

/*
 * The compound types need GCC or Clang. MILLPOND_ARRAY and MILLPOND_LIST expand to compound
 * literals, so they work only in C, and an array of fields that uses them inside a function may not
 * be static.
 */

/** A struct of type `inner`, or a pointer to one, whose members the array `fields` describes. */
#define MILLPOND_STRUCT(inner, fields) 0, MILLPOND_DETAIL_STRUCT, inner, fields

/** A fixed array of `item`. `dimensions` must be a literal digit from 1 to 8. */
#define MILLPOND_ARRAY(dimensions, item) 0, MILLPOND_DETAIL_ARRAY_##dimensions, item

/** A pointer to `item`s, or an array that is partly used. The integer member `count` counts the
 * items. */
#define MILLPOND_LIST(count, item) 0, MILLPOND_DETAIL_LIST, count, item

/** An enum or an integer, which is published as text. `names` is an array of millpond_enum_name. */
#define MILLPOND_ENUM(names) 0, MILLPOND_DETAIL_ENUM, names

/** A signed integer of 64 or 128 bits that has `precision` digits, of which `scale` follow the point. */
#define MILLPOND_DECIMAL(precision, scale) 0, MILLPOND_DETAIL_DECIMAL, precision, scale

/*
 * The MILLPOND_DETAIL_* macros implement the macros above, and may change.
 *
 * A compound type expands to a 0, the name of the macro that describes it, and that macro's own
 * arguments. A plain type is a single argument. MILLPOND_DETAIL_MACRO therefore picks the second
 * argument, or MILLPOND_DETAIL_PLAIN if there is none. In all of these macros, `m` is an expression
 * for the member or the item, and is never evaluated.
 */
#define MILLPOND_DETAIL_SECOND(first, second, ...) second
#define MILLPOND_DETAIL_MACRO(...) MILLPOND_DETAIL_SECOND(__VA_ARGS__, MILLPOND_DETAIL_PLAIN, 0)
#define MILLPOND_DETAIL_FIELD(name, row, member, nulls, flag, ...) \
    MILLPOND_DETAIL_MACRO(__VA_ARGS__) \
    (name, nulls, offsetof(row, member), flag, row, ((row *)0)->member, __VA_ARGS__)

#define MILLPOND_DETAIL_INIT(name, nulls, offset, flag, kind, size, ...) \
    { sizeof(millpond_field), (name), (kind), (nulls), (offset), (size), (flag), __VA_ARGS__ }

#define MILLPOND_DETAIL_PLAIN(name, nulls, offset, flag, row, m, type) \
    MILLPOND_DETAIL_INIT(name, nulls, offset, flag, type, sizeof(m) + MILLPOND_DETAIL_CHECK_PLAIN(m, type), \
                         NULL, 0, 0, 0, 0, 0, 0, NULL, 0)

#define MILLPOND_DETAIL_ENUM(name, nulls, offset, flag, row, m, zero, self, names) \
    MILLPOND_DETAIL_INIT(name, nulls, offset, flag, MILLPOND_DETAIL_INTEGER_TYPE(m), \
                         sizeof(m) + MILLPOND_DETAIL_CHECK(m, MILLPOND_DETAIL_IS_INTEGER(m)), NULL, 0, 0, 0, \
                         0, 0, 0, (names), sizeof(names) / sizeof *(names))

#define MILLPOND_DETAIL_DECIMAL(name, nulls, offset, flag, row, m, zero, self, precision, scale) \
    MILLPOND_DETAIL_INIT(name, nulls, offset, flag, MILLPOND_TYPE_DECIMAL, \
                         sizeof(m) + MILLPOND_DETAIL_CHECK(m, MILLPOND_DETAIL_IS_DECIMAL(m)), NULL, 0, 0, 0, \
                         0, (precision), (scale), NULL, 0)

#define MILLPOND_DETAIL_STRUCT(name, nulls, offset, flag, row, m, zero, self, inner, fields) \
    MILLPOND_DETAIL_INIT(name, nulls, offset, flag, \
                         MILLPOND_DETAIL_DECAYS(m) ? MILLPOND_TYPE_STRUCT_POINTER : MILLPOND_TYPE_STRUCT, \
                         sizeof(m) + MILLPOND_DETAIL_CHECK(m, MILLPOND_DETAIL_IS_STRUCT(m, inner)), (fields), \
                         sizeof(fields) / sizeof *(fields), sizeof(inner), 0, 0, 0, 0, NULL, 0)

#define MILLPOND_DETAIL_LIST(name, nulls, offset, flag, row, m, zero, self, count, ...) \
    MILLPOND_DETAIL_INIT( \
        name, nulls, offset, flag, \
        MILLPOND_DETAIL_IS_POINTER(m) ? MILLPOND_TYPE_LIST_POINTER : MILLPOND_TYPE_LIST_ARRAY, \
        sizeof(m) + MILLPOND_DETAIL_CHECK(count, MILLPOND_DETAIL_IS_INTEGER(((row *)0)->count)), \
        (const millpond_field[]){MILLPOND_DETAIL_MACRO(__VA_ARGS__)(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__)}, \
        1, sizeof((m)[0]), offsetof(row, count), MILLPOND_DETAIL_INTEGER_TYPE(((row *)0)->count), 0, 0, NULL, 0)

#define MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, item) \
    { sizeof(millpond_field), (name), MILLPOND_TYPE_LIST_ARRAY, (nulls), (offset), \
      sizeof(m) + MILLPOND_DETAIL_CHECK(m, !MILLPOND_DETAIL_IS_POINTER(m)), (flag), \
      (const millpond_field[]){item}, 1, sizeof((m)[0]), 0, 0, 0, 0, NULL, 0 }

/* A macro cannot call itself, so each number of dimensions has its own macro. */
#define MILLPOND_DETAIL_ARRAY_1(name, nulls, offset, flag, row, m, zero, self, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_MACRO(__VA_ARGS__)(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))
#define MILLPOND_DETAIL_ARRAY_2(name, nulls, offset, flag, row, m, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_ARRAY_1(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))
#define MILLPOND_DETAIL_ARRAY_3(name, nulls, offset, flag, row, m, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_ARRAY_2(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))
#define MILLPOND_DETAIL_ARRAY_4(name, nulls, offset, flag, row, m, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_ARRAY_3(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))
#define MILLPOND_DETAIL_ARRAY_5(name, nulls, offset, flag, row, m, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_ARRAY_4(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))
#define MILLPOND_DETAIL_ARRAY_6(name, nulls, offset, flag, row, m, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_ARRAY_5(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))
#define MILLPOND_DETAIL_ARRAY_7(name, nulls, offset, flag, row, m, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_ARRAY_6(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))
#define MILLPOND_DETAIL_ARRAY_8(name, nulls, offset, flag, row, m, ...) \
    MILLPOND_DETAIL_ARRAY_OF(name, nulls, offset, flag, m, \
                             MILLPOND_DETAIL_ARRAY_7(NULL, 0, 0, 0, row, (m)[0], __VA_ARGS__))

/* __builtin_classify_type gives 1 to 4 for an integer, 5 for a pointer or an array, and 8 for a
 * float. */
#define MILLPOND_DETAIL_IS_INTEGER(m) \
    (__builtin_classify_type(m) >= 1 && __builtin_classify_type(m) <= 4 && sizeof(m) <= 8)
#define MILLPOND_DETAIL_IS_FLOAT(m) (__builtin_classify_type(m) == 8)
#define MILLPOND_DETAIL_DECAYS(m) (__builtin_classify_type(m) == 5)
#define MILLPOND_DETAIL_IS_POINTER(m) \
    (MILLPOND_DETAIL_DECAYS(m) && __builtin_types_compatible_p(__typeof__(m), __typeof__(((void)0, (m)))))
#define MILLPOND_DETAIL_INTEGER_TYPE(m) \
    (millpond_type)(((__typeof__(m))-1 < (__typeof__(m))1 ? MILLPOND_TYPE_I8 : MILLPOND_TYPE_U8) + \
                    (sizeof(m) == 8 ? 3 : sizeof(m) / 2))

/* Each check is an expression whose value is 0. */
#if defined(__GNUC__) && defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

#define MILLPOND_DETAIL_CHECK(m, holds) \
    (0 * sizeof(struct { _Static_assert(holds, #m " is not of the type that its field declares"); char c; }))

#define MILLPOND_DETAIL_IS_STRUCT(m, inner) \
    (MILLPOND_DETAIL_IS_POINTER(m) ? _Generic((m), inner *: 1, const inner *: 1, default: 0) \
                                   : _Generic((m), inner: 1, default: 0))
#define MILLPOND_DETAIL_IS_DECIMAL(m) \
    (sizeof(m) == 8 ? _Generic((m), long: 1, long long: 1, default: 0) \
                    : sizeof(m) == 16 && !MILLPOND_DETAIL_IS_FLOAT(m) && !MILLPOND_DETAIL_DECAYS(m))

/* A set of types is a 64-bit mask with one bit for each MILLPOND_TYPE_*. */
#define MILLPOND_DETAIL_BIT(type) (UINT64_C(1) << MILLPOND_TYPE_##type)
#define MILLPOND_DETAIL_FORM(form) \
    (MILLPOND_DETAIL_BIT(TEXT_##form) | MILLPOND_DETAIL_BIT(BYTES_##form) | MILLPOND_DETAIL_BIT(JSON_##form))
#define MILLPOND_DETAIL_WITH_TIMES(type) \
    (MILLPOND_DETAIL_BIT(type) | 15 * MILLPOND_DETAIL_BIT(TIMESTAMP_S) | 15 * MILLPOND_DETAIL_BIT(DURATION_S))

/* An enum is compatible with unsigned int but not with another enum, so this one tells the two
 * apart. */
enum millpond_detail_enum { millpond_detail_enumerator };

#define MILLPOND_DETAIL_IS_CHARS(m) \
    _Generic((m), char *: 1, const char *: 1, signed char *: 1, const signed char *: 1, unsigned char *: 1, \
             const unsigned char *: 1, void *: 1, const void *: 1, default: 0)
#define MILLPOND_DETAIL_NUMBER_TYPES(m) \
    _Generic((m), bool: MILLPOND_DETAIL_BIT(BOOL) | MILLPOND_DETAIL_BIT(I8) | MILLPOND_DETAIL_BIT(U8), \
             char: MILLPOND_DETAIL_BIT(BOOL) | MILLPOND_DETAIL_BIT(I8) | MILLPOND_DETAIL_BIT(U8), \
             signed char: MILLPOND_DETAIL_BIT(BOOL) | MILLPOND_DETAIL_BIT(I8), \
             unsigned char: MILLPOND_DETAIL_BIT(BOOL) | MILLPOND_DETAIL_BIT(U8), \
             short: MILLPOND_DETAIL_BIT(I16), unsigned short: MILLPOND_DETAIL_BIT(U16), \
             int: MILLPOND_DETAIL_BIT(I32) | MILLPOND_DETAIL_BIT(DATE), \
             unsigned: MILLPOND_DETAIL_BIT(U32) | MILLPOND_DETAIL_BIT(DATE) | \
                 _Generic((m), enum millpond_detail_enum: 0, default: MILLPOND_DETAIL_BIT(I32)), \
             long: sizeof(long) == 8 ? MILLPOND_DETAIL_WITH_TIMES(I64) : MILLPOND_DETAIL_BIT(I32), \
             unsigned long: sizeof(long) == 8 ? MILLPOND_DETAIL_WITH_TIMES(U64) : MILLPOND_DETAIL_BIT(U32), \
             long long: MILLPOND_DETAIL_WITH_TIMES(I64), unsigned long long: MILLPOND_DETAIL_WITH_TIMES(U64), \
             float: MILLPOND_DETAIL_BIT(F32), double: MILLPOND_DETAIL_BIT(F64), default: 0)
#define MILLPOND_DETAIL_TYPES(m) \
    (MILLPOND_DETAIL_IS_POINTER(m) \
         ? (MILLPOND_DETAIL_IS_CHARS(m) ? MILLPOND_DETAIL_FORM(CSTRING) : 0) \
         : MILLPOND_DETAIL_BIT(BYTES_ARRAY) | (sizeof(m) == 16 ? MILLPOND_DETAIL_BIT(UUID) : 0) | \
               (MILLPOND_DETAIL_IS_CHARS(m) ? MILLPOND_DETAIL_FORM(ARRAY) \
                : MILLPOND_DETAIL_IS_INTEGER(m) || MILLPOND_DETAIL_IS_FLOAT(m) \
                    ? MILLPOND_DETAIL_NUMBER_TYPES(m) \
                    : MILLPOND_DETAIL_FORM(SLICE) | MILLPOND_DETAIL_FORM(ARENA)))

/*
 * Gives `type` if it is a constant, and otherwise 0, which passes every check. Only a constant 0
 * makes a null pointer constant, and only a null pointer constant gives the conditional the type
 * `int *`.
 */
#define MILLPOND_DETAIL_CONSTANT(type) \
    _Generic(1 ? (void *)((uintptr_t)(type) * 0) : (int *)0, int *: (type), default: 0)
#define MILLPOND_DETAIL_CHECK_TYPE(m, type, types) \
    MILLPOND_DETAIL_CHECK(m, ((types) | 1) >> (MILLPOND_DETAIL_CONSTANT(type) & 63) & 1)
#define MILLPOND_DETAIL_CHECK_PLAIN(m, type) MILLPOND_DETAIL_CHECK_TYPE(m, type, MILLPOND_DETAIL_TYPES(m))
#define MILLPOND_DETAIL_CHECK_PAIR(m, length, type) \
    MILLPOND_DETAIL_CHECK_TYPE(m, type, \
                               !MILLPOND_DETAIL_IS_INTEGER(length) ? 0 \
                               : MILLPOND_DETAIL_IS_POINTER(m) && sizeof(length) == sizeof(size_t) \
                                   ? MILLPOND_DETAIL_FORM(SLICE) \
                               : MILLPOND_DETAIL_IS_INTEGER(m) && sizeof(m) == 4 ? MILLPOND_DETAIL_FORM(ARENA) \
                                                                                 : 0)

#else

#define MILLPOND_DETAIL_CHECK(m, holds) 0
#define MILLPOND_DETAIL_CHECK_PLAIN(m, type) 0
#define MILLPOND_DETAIL_CHECK_PAIR(m, length, type) 0

#endif
