/* Millpond's C interface. Generated from ffi/src and ffi/fields.h; to update it, run
 *     UPDATE_HEADER=1 cargo test -p millpond-ffi
 *
 * These rules hold for every function, unless its comment says otherwise.
 *
 * Errors.     A function that can fail returns a status, and MILLPOND_OK is 0. Its last argument,
 *             `error`, may be NULL. Otherwise a failure stores an error there, for the caller to
 *             free, and success leaves `*error` unchanged. Any such function may fail with
 *             MILLPOND_INVALID, for a NULL or wrong argument, and with MILLPOND_PANIC. Functions
 *             that return no status ignore a NULL handle, and return 0 or "".
 * Ownership.  No pointer that you pass is kept after the call. A handle stored in `out` is yours
 *             to free, and is NULL after a failure. Handles may be freed in any order, on any
 *             thread, once no call is using them.
 * Text        is UTF-8 and ends in NUL, unless it comes with a length.
 * Structs     that start with `struct_size` may gain members in a later release. Zero such a struct,
 *             and then set `struct_size` to the struct's sizeof. Other structs never change.
 * Callbacks   get their struct's `user_data`. The function that you pass the struct to takes
 *             ownership of `user_data` even if it fails, unless `struct_size` is wrong. `destroy`
 *             then runs once, after every other callback, on any thread. A callback must return
 *             normally, without an exception, longjmp or pthread_exit. A callback that can fail
 *             returns NULL for success, or else an error, which Millpond frees.
 * Fork.       In the child process, calls that would wait or write fail with MILLPOND_FORKED.
 *             Freeing a handle is safe there.
 * Exit.       A normal exit closes the pipelines that are still open, calls no callback, and prints
 *             any loss.
 */

#ifndef MILLPOND_H
#define MILLPOND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The Arrow C Data Interface: https://arrow.apache.org/docs/format/CDataInterface.html */
#ifndef ARROW_C_DATA_INTERFACE
#define ARROW_C_DATA_INTERFACE

#define ARROW_FLAG_DICTIONARY_ORDERED 1
#define ARROW_FLAG_NULLABLE 2
#define ARROW_FLAG_MAP_KEYS_SORTED 4

struct ArrowSchema {
    const char *format;
    const char *name;
    const char *metadata;
    int64_t flags;
    int64_t n_children;
    struct ArrowSchema **children;
    struct ArrowSchema *dictionary;
    void (*release)(struct ArrowSchema *);
    void *private_data;
};

struct ArrowArray {
    int64_t length;
    int64_t null_count;
    int64_t offset;
    int64_t n_buffers;
    int64_t n_children;
    const void **buffers;
    struct ArrowArray **children;
    struct ArrowArray *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};

#endif  /* ARROW_C_DATA_INTERFACE */

/* The Arrow C Stream Interface: https://arrow.apache.org/docs/format/CStreamInterface.html */
#ifndef ARROW_C_STREAM_INTERFACE
#define ARROW_C_STREAM_INTERFACE

struct ArrowArrayStream {
    int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *out);
    int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *out);
    const char *(*get_last_error)(struct ArrowArrayStream *);
    void (*release)(struct ArrowArrayStream *);
    void *private_data;
};

#endif  /* ARROW_C_STREAM_INTERFACE */

/** Pass this as the length of a text that ends at its first NUL. */
#define MILLPOND_NUL_TERMINATED SIZE_MAX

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

/**
 * Pass this as a timeout for no limit. Any other negative timeout has already run out, as 0 has.
 */
#define MILLPOND_FOREVER -1

/**
 * A flag for a push or a merge. The call copies the rows before it returns, and the caller keeps
 * the array even on success. Use it for memory that Millpond may not keep, such as Go's.
 */
#define MILLPOND_COPY 1

/**
 * The number in the library's soname. A later library with the same number only adds to the
 * interface.
 */
#define MILLPOND_ABI_VERSION 1

/**
 * The acknowledgement of one delivery, not yet settled. One thread uses it at a time.
 */
typedef struct millpond_ack millpond_ack;

/**
 * Collects deliveries, and merges them into larger batches. The ack of a merged batch settles the
 * acks of all its deliveries. A Batcher has no thread and no clock: you pass `now_ns`, counted
 * from any fixed origin. After every push, tick and drain, call millpond_batcher_pop until it
 * gives nothing. One call may use a Batcher at a time, and a concurrent call fails with
 * MILLPOND_INVALID.
 */
typedef struct millpond_batcher millpond_batcher;

/**
 * Settings, and the callbacks that they name. One thread uses a millpond_config at a time.
 *
 * A wrong key or value is reported when the settings are checked or opened, not when it is set.
 */
typedef struct millpond_config millpond_config;

/**
 * Tracks how far a source of your own has been delivered, so that the source knows what it may
 * forget. The cursor passes a delivery only when that delivery and all earlier ones are finally
 * committed. Any number of threads may use a cursor at once.
 */
typedef struct millpond_cursor millpond_cursor;

/**
 * A status, with a message that says what happened and where. Any thread may read it.
 */
typedef struct millpond_error millpond_error;

/**
 * What a sink gets in one write: an Arrow batch for each table, and the order of the rows across
 * the tables. A flush is never empty. The flush, and the memory that its functions return, are
 * valid until the write returns. One thread uses a flush at a time.
 */
typedef struct millpond_flush millpond_flush;

/**
 * Ends the waits of one publisher or simulation. Any number of threads may use it at once, but a
 * signal handler may not.
 */
typedef struct millpond_interrupter millpond_interrupter;

/**
 * The declaration of a struct as a row of one pipeline's table. Any number of threads may use it
 * at once.
 */
typedef struct millpond_layout millpond_layout;

/**
 * A set of egresses with their threads. Any number of threads may use it at once.
 */
typedef struct millpond_pipeline millpond_pipeline;

/**
 * One thread's handle on a pipeline. Each egress gets its records in the order of the calls.
 *
 * A publisher may move between threads. It is an error to make two calls on it at once, whether
 * from two threads or from a callback. A debug build of the library always fails the second call
 * with MILLPOND_INVALID. A release build does not make that check when it publishes rows.
 */
typedef struct millpond_publisher millpond_publisher;

/**
 * The record that a predicate or a router is given. The record, and the memory that its functions
 * return, are valid until the callback returns, and only on the callback's thread.
 */
typedef struct millpond_record millpond_record;

/**
 * Publishes events and telemetry, each stamped with the time of a clock that you advance. A
 * simulation follows the same rules for threads as a millpond_publisher, and its publishes wait
 * and fail as millpond_publish does. The length of a key or a text may be MILLPOND_NUL_TERMINATED.
 */
typedef struct millpond_simulation millpond_simulation;

/**
 * A handle with which a sink reports to its egress. Any number of threads may use it at once, and
 * it may outlive its pipeline.
 */
typedef struct millpond_sink_context millpond_sink_context;

/**
 * The streams of a configuration, with their sinks open. Any number of threads may use the handle
 * at once, but a signal handler may not.
 */
typedef struct millpond_streams millpond_streams;

/**
 * The receipt for one flush. One thread uses it at a time, and it may outlive its pipeline.
 */
typedef struct millpond_ticket millpond_ticket;

/**
 * MILLPOND_OK, or what went wrong. The numbers are permanent, and more may be added.
 */
typedef int32_t millpond_status;

/**
 * The callbacks that run when a delivery is settled. Any of them may be NULL. There are four
 * possible sequences: `commit`; `abort`; a `commit` that fails, then `abort`; and `commit`, then
 * `undo`. `destroy` follows each sequence.
 *
 * The hooks run on the thread that settles the ack, which is usually an egress's thread, and they
 * may run before the push has returned. No lock is held, but a call that would wait for the
 * pipeline fails inside a hook.
 */
typedef struct {
    /**
     * The sizeof of this struct.
     */
    size_t struct_size;
    /**
     * Passed to each callback.
     */
    uintptr_t user_data;
    /**
     * Called when every row of the delivery is confirmed.
     */
    millpond_error *(*commit)(uintptr_t user_data);
    /**
     * Called when some row may not have arrived. `reason` is valid until the hook returns.
     */
    void (*abort)(uintptr_t user_data, const millpond_error *reason);
    /**
     * Reverses a commit, because the commit of a delivery that was merged with this one failed.
     */
    void (*undo)(uintptr_t user_data);
    /**
     * Called last, when the outcome is final.
     */
    void (*destroy)(uintptr_t user_data);
} millpond_ack_hooks;

/**
 * One of MILLPOND_ON_CONFLICT_*.
 */
typedef uint32_t millpond_on_conflict;

/**
 * The settings that say when a Batcher ends a batch.
 */
typedef struct {
    /**
     * The sizeof of this struct.
     */
    size_t struct_size;
    /**
     * A batch is emitted once it has this many rows or more.
     */
    size_t count;
    /**
     * The longest that a row waits, or MILLPOND_FOREVER.
     */
    int64_t timeout_ns;
    /**
     * A batch is emitted once it has this many bytes or more. 0 means 64 MiB.
     */
    size_t max_bytes;
    /**
     * What happens when a delivery gives a column a second type.
     */
    millpond_on_conflict on_conflict;
    /**
     * Must be 0.
     */
    uint32_t reserved;
} millpond_batcher_settings;

/**
 * One of MILLPOND_LEVEL_*.
 */
typedef uint32_t millpond_level;

/**
 * Receives log messages. Without a logger, warnings go to standard error.
 */
typedef struct {
    /**
     * The sizeof of this struct.
     */
    size_t struct_size;
    /**
     * Passed to each callback.
     */
    uintptr_t user_data;
    /**
     * Receives one line, which is valid until the callback returns. Any thread may call it, and
     * several threads may call it at once.
     */
    void (*write)(uintptr_t user_data, millpond_level level, const char *message);
    /**
     * May be NULL.
     */
    void (*destroy)(uintptr_t user_data);
} millpond_logger;

/**
 * One of MILLPOND_PUSHED_*: what became of a delivery that a Batcher took.
 */
typedef uint32_t millpond_pushed;

/**
 * One of MILLPOND_REASON_*: why a batch ended.
 */
typedef uint32_t millpond_reason;

/**
 * A key of the YAML form, and its value as text with no quotes.
 */
typedef struct {
    /**
     * Such as "batch_size".
     */
    const char *key;
    /**
     * Such as "8192".
     */
    const char *value;
} millpond_option;

/**
 * A sink of your own, which receives an egress's flushes. Only `write` is required. All callbacks
 * but `destroy` run on the egress's own thread, with no lock held.
 *
 * After an error with MILLPOND_TRANSIENT, the same call is made again after a pause. Any other
 * error ends the egress: its unconfirmed records are aborted, and publishes that need the egress
 * fail with that error.
 */
typedef struct {
    /**
     * The sizeof of this struct.
     */
    size_t struct_size;
    /**
     * Passed to each callback.
     */
    uintptr_t user_data;
    /**
     * Writes a flush, which is valid until the callback returns. Success confirms its rows, unless
     * the sink has called millpond_flush_take_ticket.
     */
    millpond_error *(*write)(uintptr_t user_data, millpond_flush *flush);
    /**
     * Does timed work. It is called after each write and sync. If it sets `*again_ns`, it is
     * called again after that time.
     */
    millpond_error *(*poll)(uintptr_t user_data, int64_t *again_ns);
    /**
     * Settles every ticket that the sink holds, now or soon. A sink that keeps tickets needs it.
     */
    millpond_error *(*sync)(uintptr_t user_data);
    /**
     * Called once every ticket is settled, unless the egress failed or was cancelled.
     */
    millpond_error *(*close)(uintptr_t user_data);
    /**
     * Frees `user_data`. If close gave up on the sink, this runs when the sink's stuck call
     * finally returns.
     */
    void (*destroy)(uintptr_t user_data);
} millpond_sink;

/**
 * A callback that decides which records an egress takes.
 */
typedef struct {
    /**
     * The sizeof of this struct.
     */
    size_t struct_size;
    /**
     * Passed to each callback.
     */
    uintptr_t user_data;
    /**
     * Returns whether the egress takes the record. It runs on the publisher's thread, so several
     * publishers may call it at once.
     */
    bool (*accepts)(uintptr_t user_data, millpond_record *record);
    /**
     * May be NULL.
     */
    void (*destroy)(uintptr_t user_data);
} millpond_predicate;

/**
 * A callback that decides the folder in which a sink puts each record.
 */
typedef struct {
    /**
     * The sizeof of this struct.
     */
    size_t struct_size;
    /**
     * Passed to each callback.
     */
    uintptr_t user_data;
    /**
     * Calls millpond_record_set_path with the record's folder. If it sets no path, the record is
     * counted as dropped. It runs on the thread of each egress that names this router.
     */
    void (*route)(uintptr_t user_data, millpond_record *record);
    /**
     * May be NULL.
     */
    void (*destroy)(uintptr_t user_data);
} millpond_router;

/**
 * Rows of one table that were published one after another.
 */
typedef struct {
    /**
     * The table's index in the flush.
     */
    size_t table;
    /**
     * The first row, in that table's batch.
     */
    size_t start;
    /**
     * How many rows.
     */
    size_t rows;
} millpond_run;

/**
 * Text or bytes, with no NUL at the end.
 */
typedef struct {
    /**
     * The first byte.
     */
    const char *data;
    /**
     * How many bytes.
     */
    size_t length;
} millpond_slice;

/**
 * One of MILLPOND_TYPE_*.
 */
typedef uint32_t millpond_type;

/**
 * One of MILLPOND_NULLS_*.
 */
typedef uint32_t millpond_nulls;

/**
 * The text for one value of an enum.
 */
typedef struct {
    /**
     * The value. Cast a value above INT64_MAX to int64_t.
     */
    int64_t value;
    /**
     * The text that is published for the value.
     */
    const char *name;
} millpond_enum_name;

/**
 * Describes one member of a struct, or the item of a list. The member need not be aligned. Each
 * offset counts from the start of the struct or item that holds the member. MILLPOND_FIELD and the
 * related macros fill in this struct.
 */
typedef struct millpond_field {
    /**
     * The sizeof of this struct.
     */
    size_t struct_size;
    /**
     * The column's name. The children of a list or a map need none.
     */
    const char *name;
    /**
     * What the member holds.
     */
    millpond_type kind;
    /**
     * How the member shows that it is null.
     */
    millpond_nulls nulls;
    /**
     * The offsetof of the member.
     */
    size_t offset;
    /**
     * The sizeof of the member, which is checked against its type. Only an array or a decimal
     * needs it, and other types may give 0.
     */
    size_t size;
    /**
     * The offsetof of the member's flag, if `nulls` uses a flag.
     */
    size_t flag_offset;
    /**
     * The members of a struct, the item of a list, or the key and the value of a map.
     */
    const struct millpond_field *children;
    /**
     * How many `children` there are.
     */
    size_t child_count;
    /**
     * The sizeof of the struct, or of the one item, that holds the `children`.
     */
    size_t child_size;
    /**
     * The offsetof of the member that counts a list's items, or the bytes of a MILLPOND_TYPE_*_SLICE that
     * is only a pointer.
     */
    size_t count_offset;
    /**
     * The type of the member at `count_offset`: any integer for a list, and an integer as wide as
     * size_t for a slice. It is 0 if there is no such member.
     */
    millpond_type count_kind;
    /**
     * A decimal's digits: at most 19 in 64 bits, and 38 in 128.
     */
    uint16_t precision;
    /**
     * How many of a decimal's digits follow the point.
     */
    uint16_t scale;
    /**
     * Names turn an integer into an enum, whose column is text. A value with no name is written in
     * digits.
     */
    const millpond_enum_name *names;
    /**
     * How many `names` there are.
     */
    size_t name_count;
} millpond_field;

/**
 * One of MILLPOND_EGRESS_*.
 */
typedef uint32_t millpond_egress_state;

/**
 * What became of the records that one egress took:
 * accepted = delivered + dead_lettered + dropped + skipped + in_doubt + lost + retained + pending.
 */
typedef struct {
    /**
     * How much of this struct the library filled in.
     */
    size_t struct_size;
    /**
     * The egress's name.
     */
    const char *name;
    /**
     * The records that the egress accepted.
     */
    uint64_t accepted;
    /**
     * Confirmed by the sink.
     */
    uint64_t delivered;
    /**
     * Rejected by the sink, and confirmed by `error_output`.
     */
    uint64_t dead_lettered;
    /**
     * Left out on purpose, by `on_full: drop`, `required: false`, `max_age` or a router.
     */
    uint64_t dropped;
    /**
     * Given to the sink, and not confirmed.
     */
    uint64_t in_doubt;
    /**
     * Never given to the sink, and never will be.
     */
    uint64_t lost;
    /**
     * Still to be given to the sink, or waiting in a healthy sink for the planned end of its file.
     * It is 0 after close.
     */
    uint64_t pending;
    /**
     * Flushes given to the sink.
     */
    uint64_t batches;
    /**
     * 1 if a simulation's timer warning was given.
     */
    uint64_t timer_warnings;
    /**
     * The depth of the queue.
     */
    uint64_t queued_batches;
    /**
     * The bytes in the queue.
     */
    uint64_t queued_bytes;
    /**
     * The message of the error that ended the egress, or NULL.
     */
    const char *error;
    /**
     * The status of `error`.
     */
    millpond_status status;
    /**
     * Found in the write-ahead log when the pipeline opened. These records also count as accepted.
     */
    uint64_t replayed;
    /**
     * Left in the write-ahead log, unconfirmed, for the next run.
     */
    uint64_t retained;
    /**
     * The error that ended the egress, with its location and its source, or NULL. The report owns
     * it.
     */
    const millpond_error *failure;
    /**
     * Left out because the Delta table already had them.
     */
    uint64_t skipped;
    /**
     * The bytes that the sink has written.
     */
    uint64_t bytes;
    /**
     * The files that the sink has finished.
     */
    uint64_t files;
    /**
     * How often a call of the sink had to be repeated, or the sink was opened again.
     */
    uint64_t retries;
    /**
     * How long the oldest record that is not confirmed has waited. It is 0 if there is none.
     */
    int64_t oldest_unconfirmed_ns;
    /**
     * The latest error that did not end the egress, or NULL. It stays when the sink works again.
     */
    const char *last_error;
    /**
     * Whether the egress's sink is working.
     */
    millpond_egress_state state;
    /**
     * Whether the egress has `required: false`.
     */
    bool best_effort;
} millpond_egress_report;

/**
 * What became of the records of a pipeline. Only the library makes a report, and all the memory
 * that it points to is valid until it is freed. Any thread may read it.
 */
typedef struct {
    /**
     * How much of this struct the library filled in.
     */
    size_t struct_size;
    /**
     * Records whose publish or push succeeded.
     */
    uint64_t published;
    /**
     * Published records that no egress's `when` matched.
     */
    uint64_t unrouted;
    /**
     * Input that never became a record, and went to `error_output`.
     */
    uint64_t rejected;
    /**
     * A report for each egress. If there is an `error_output`, its report comes last.
     */
    const millpond_egress_report *const *egress;
    /**
     * The number of items in `egress`.
     */
    size_t egress_count;
    /**
     * Whether every record was delivered, dead-lettered or dropped on purpose, no sink failed, and no
     * write-ahead log lost synced data. If it is false, `summary` says why.
     */
    bool complete;
    /**
     * The whole report on one line, for people to read.
     */
    const char *summary;
    /**
     * The whole report as JSON, in the form of the command's `--report`.
     */
    const char *json;
    /**
     * All the figures in Prometheus's text format, version 0.0.4.
     */
    const char *prometheus;
    /**
     * Kafka messages that retention removed before they were read.
     */
    uint64_t expired;
    /**
     * Rows that have a value in the column `_rescued`.
     */
    uint64_t rescued;
    /**
     * Rows in which half a surrogate pair became U+FFFD.
     */
    uint64_t repaired;
    /**
     * The size of the write-ahead log, or of the fullest one if streams have several. It is 0 with no log.
     */
    uint64_t log_bytes;
    /**
     * The size of that log at which a publish waits.
     */
    uint64_t log_max_bytes;
    /**
     * The total lag of the Kafka partitions that streams are reading. `json` and `prometheus` list
     * each partition.
     */
    uint64_t kafka_lag;
} millpond_report;

/**
 * One of MILLPOND_VALUE_*.
 */
typedef uint32_t millpond_value_kind;

/**
 * The value of a record's field. The members that its `kind` does not use are 0 or empty.
 */
typedef struct {
    /**
     * Says which members hold the value.
     */
    millpond_value_kind kind;
    /**
     * For a timestamp, how many seconds its column's zone is east of UTC.
     */
    int32_t utc_offset;
    /**
     * See MILLPOND_VALUE_*.
     */
    int64_t integer;
    /**
     * See MILLPOND_VALUE_*.
     */
    double number;
    /**
     * See MILLPOND_VALUE_*.
     */
    millpond_slice bytes;
} millpond_value;

/**
 * MILLPOND_EVENT or MILLPOND_TELEMETRY.
 */
typedef uint32_t millpond_stream_type;

/**
 * Text or bytes in the arena that is passed with the rows.
 */
typedef struct {
    /**
     * The offset of the first byte from the start of the arena.
     */
    uint32_t offset;
    /**
     * How many bytes.
     */
    uint32_t length;
} millpond_span;

/**
 * The time and the key of one record in millpond_simulation_publish_many.
 */
typedef struct {
    /**
     * Simulation seconds.
     */
    double at;
    /**
     * The record's key, in the call's arena.
     */
    millpond_span key;
} millpond_stamp;

/**
 * The delivery is buffered, and its ack is settled with that of its batch.
 */
#define MILLPOND_PUSHED_DEFERRED 1

/**
 * The delivery completed a batch, and is part of that batch.
 */
#define MILLPOND_PUSHED_EMITTED 2

/**
 * The delivery had no rows and nothing was buffered, so its ack has been committed.
 */
#define MILLPOND_PUSHED_COMMITTED 3

/**
 * The push fails, and the rows that came before are kept.
 */
#define MILLPOND_ON_CONFLICT_FAIL 0

/**
 * The batch ends early, and the delivery starts the next.
 */
#define MILLPOND_ON_CONFLICT_SPLIT 1

/**
 * A bool, or any byte: true unless it is 0.
 */
#define MILLPOND_TYPE_BOOL 1

/**
 * An int8_t.
 */
#define MILLPOND_TYPE_I8 2

/**
 * An int16_t.
 */
#define MILLPOND_TYPE_I16 3

/**
 * An int32_t.
 */
#define MILLPOND_TYPE_I32 4

/**
 * An int64_t.
 */
#define MILLPOND_TYPE_I64 5

/**
 * A uint8_t.
 */
#define MILLPOND_TYPE_U8 6

/**
 * A uint16_t.
 */
#define MILLPOND_TYPE_U16 7

/**
 * A uint32_t.
 */
#define MILLPOND_TYPE_U32 8

/**
 * A uint64_t.
 */
#define MILLPOND_TYPE_U64 9

/**
 * A float.
 */
#define MILLPOND_TYPE_F32 10

/**
 * A double.
 */
#define MILLPOND_TYPE_F64 11

/**
 * An int64_t of seconds since 1970, in UTC.
 */
#define MILLPOND_TYPE_TIMESTAMP_S 12

/**
 * An int64_t of milliseconds since 1970, in UTC.
 */
#define MILLPOND_TYPE_TIMESTAMP_MS 13

/**
 * An int64_t of microseconds since 1970, in UTC.
 */
#define MILLPOND_TYPE_TIMESTAMP_US 14

/**
 * An int64_t of nanoseconds since 1970, in UTC.
 */
#define MILLPOND_TYPE_TIMESTAMP_NS 15

/**
 * Text in a char[N], up to its first NUL if it has one.
 */
#define MILLPOND_TYPE_TEXT_ARRAY 16

/**
 * Text behind a `const char *`, up to a NUL.
 */
#define MILLPOND_TYPE_TEXT_CSTRING 17

/**
 * Text behind a millpond_slice.
 */
#define MILLPOND_TYPE_TEXT_SLICE 18

/**
 * Text in the call's arena, at a millpond_span.
 */
#define MILLPOND_TYPE_TEXT_ARENA 19

/**
 * Bytes in a char[N], all N of them.
 */
#define MILLPOND_TYPE_BYTES_ARRAY 20

/**
 * Bytes behind a `const char *`, up to a NUL.
 */
#define MILLPOND_TYPE_BYTES_CSTRING 21

/**
 * Bytes behind a millpond_slice.
 */
#define MILLPOND_TYPE_BYTES_SLICE 22

/**
 * Bytes in the call's arena, at a millpond_span.
 */
#define MILLPOND_TYPE_BYTES_ARENA 23

/**
 * JSON text in a char[N], up to its first NUL if it has one.
 */
#define MILLPOND_TYPE_JSON_ARRAY 24

/**
 * JSON text behind a `const char *`, up to a NUL.
 */
#define MILLPOND_TYPE_JSON_CSTRING 25

/**
 * JSON text behind a millpond_slice.
 */
#define MILLPOND_TYPE_JSON_SLICE 26

/**
 * JSON text in the call's arena, at a millpond_span.
 */
#define MILLPOND_TYPE_JSON_ARENA 27

/**
 * An int32_t of days since 1970.
 */
#define MILLPOND_TYPE_DATE 28

/**
 * An int64_t length of time, in seconds.
 */
#define MILLPOND_TYPE_DURATION_S 29

/**
 * An int64_t length of time, in milliseconds.
 */
#define MILLPOND_TYPE_DURATION_MS 30

/**
 * An int64_t length of time, in microseconds.
 */
#define MILLPOND_TYPE_DURATION_US 31

/**
 * An int64_t length of time, in nanoseconds.
 */
#define MILLPOND_TYPE_DURATION_NS 32

/**
 * 16 bytes, in the order in which a UUID is written.
 */
#define MILLPOND_TYPE_UUID 33

/**
 * A signed integer of `size` bytes, 8 or 16, with a `precision` and a `scale`. See MILLPOND_DECIMAL.
 */
#define MILLPOND_TYPE_DECIMAL 34

/**
 * A struct, whose members are the `children`. See MILLPOND_STRUCT.
 */
#define MILLPOND_TYPE_STRUCT 35

/**
 * A pointer to a struct whose members are the `children`.
 */
#define MILLPOND_TYPE_STRUCT_POINTER 36

/**
 * An array of `size` bytes, whose item is described by the one child. If `count_kind` is set, the
 * count member says how many items are used. See MILLPOND_ARRAY.
 */
#define MILLPOND_TYPE_LIST_ARRAY 37

/**
 * A pointer to items, with their count in another member. See MILLPOND_LIST.
 */
#define MILLPOND_TYPE_LIST_POINTER 38

/**
 * Items in the call's arena, at a millpond_span whose `length` counts items.
 */
#define MILLPOND_TYPE_LIST_ARENA 39

/**
 * Like MILLPOND_TYPE_LIST_POINTER, but an item has two `children`: a key, which is text, and a value.
 */
#define MILLPOND_TYPE_MAP_POINTER 40

/**
 * The keys and values of a map in the call's arena, at a millpond_span whose `length` counts
 * items.
 */
#define MILLPOND_TYPE_MAP_ARENA 41

/**
 * The field is never null.
 */
#define MILLPOND_NULLS_NEVER 0

/**
 * The field is null if the byte at `flag_offset` is 0.
 */
#define MILLPOND_NULLS_VALID_FLAG 1

/**
 * The field is null if the byte at `flag_offset` is not 0.
 */
#define MILLPOND_NULLS_NULL_FLAG 2

/**
 * The field is null if its pointer is NULL.
 */
#define MILLPOND_NULLS_POINTER 3

/**
 * The batch reached its limit of rows.
 */
#define MILLPOND_REASON_SIZE 1

/**
 * The batch reached its limit of bytes.
 */
#define MILLPOND_REASON_BYTES 2

/**
 * A tick or a timeout ended the batch.
 */
#define MILLPOND_REASON_TIMER 3

/**
 * The next rows could not be merged into the batch.
 */
#define MILLPOND_REASON_CONFLICT 4

/**
 * A caller waited for the batch's rows to be confirmed.
 */
#define MILLPOND_REASON_BARRIER 5

/**
 * The batch's publisher, its source or the pipeline closed.
 */
#define MILLPOND_REASON_CLOSE 6

/**
 * Records were lost, or are at risk.
 */
#define MILLPOND_LEVEL_WARNING 1

/**
 * The message is for information, and needs no action.
 */
#define MILLPOND_LEVEL_INFO 2

/**
 * The field is null, or the record has no field of that name.
 */
#define MILLPOND_VALUE_NULL 0

/**
 * `integer` is 0 or 1.
 */
#define MILLPOND_VALUE_BOOL 1

/**
 * `integer` has the value, and `number` has the nearest double.
 */
#define MILLPOND_VALUE_INTEGER 2

/**
 * An integer above INT64_MAX. Cast `integer` to uint64_t. `number` has the nearest double.
 */
#define MILLPOND_VALUE_UNSIGNED 3

/**
 * `number` has the value. A decimal, or an integer of more than 64 bits, also has this kind.
 */
#define MILLPOND_VALUE_NUMBER 4

/**
 * `bytes` has the text, in UTF-8.
 */
#define MILLPOND_VALUE_TEXT 5

/**
 * `bytes` has the bytes.
 */
#define MILLPOND_VALUE_BYTES 6

/**
 * `integer` has nanoseconds since 1970, or the nearest that fit, and `number` has seconds.
 */
#define MILLPOND_VALUE_TIMESTAMP 7

/**
 * A list, a struct, or another type that millpond_value cannot hold.
 */
#define MILLPOND_VALUE_OTHER 8

/**
 * The sink's last call succeeded.
 */
#define MILLPOND_EGRESS_HEALTHY 0

/**
 * The sink's last call gave a transient error, or one call has lasted for `drain_stall_seconds`.
 */
#define MILLPOND_EGRESS_RETRYING 1

/**
 * The sink has failed permanently. A best-effort egress keeps trying to open its sink again.
 */
#define MILLPOND_EGRESS_FAILED 2

/**
 * A record of the table `events`, whose key is its `key`.
 */
#define MILLPOND_EVENT 1

/**
 * A record of the table `telemetry`, whose key is its `path_id`.
 */
#define MILLPOND_TELEMETRY 2

/**
 * Success.
 */
#define MILLPOND_OK 0

/**
 * An argument, a layout or a record is wrong. Nothing was accepted.
 */
#define MILLPOND_INVALID 1

/**
 * The configuration is wrong.
 */
#define MILLPOND_CONFIG 2

/**
 * One column name has two types.
 */
#define MILLPOND_CONFLICT 3

/**
 * The input is past a stated limit.
 */
#define MILLPOND_LIMIT 4

/**
 * A queue is full, and the function is one that does not wait.
 */
#define MILLPOND_FULL 5

/**
 * A sink made no progress for `drain_stall_seconds`.
 */
#define MILLPOND_STALLED 6

/**
 * The pipeline is closed.
 */
#define MILLPOND_CLOSED 7

/**
 * The pipeline was cancelled.
 */
#define MILLPOND_CANCELLED 8

/**
 * The call's own timeout passed.
 */
#define MILLPOND_TIMED_OUT 9

/**
 * Another thread interrupted the wait.
 */
#define MILLPOND_INTERRUPTED 10

/**
 * A sink or an ack hook made a call that would wait for itself.
 */
#define MILLPOND_WOULD_DEADLOCK 11

/**
 * A sink failed permanently.
 */
#define MILLPOND_SINK 12

/**
 * A sink failed, and the same call may succeed later.
 */
#define MILLPOND_TRANSIENT 13

/**
 * A source failed.
 */
#define MILLPOND_SOURCE 14

/**
 * The write-ahead log failed, or is damaged.
 */
#define MILLPOND_WAL 15

/**
 * An ack was freed without being settled, or its commit failed.
 */
#define MILLPOND_ABORTED 16

/**
 * The handle belongs to the parent of this process.
 */
#define MILLPOND_FORKED 17

/**
 * A bug in Millpond, or a failure of the host's predicate or router.
 */
#define MILLPOND_PANIC 18

/**
 * The pipeline is closed, and its report shows records in doubt or lost, or a sink that failed.
 */
#define MILLPOND_INCOMPLETE 19

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Makes an ack that runs these hooks. Any thread may call this.
 */
millpond_status millpond_ack_new(const millpond_ack_hooks *hooks, millpond_ack **out, millpond_error **error);

/**
 * Combines `count` acks into one, and takes ownership of them on success. The new ack commits its
 * members in order. If a commit fails, the earlier members are undone in reverse order, and the
 * member that failed and all later ones are aborted.
 */
millpond_status millpond_ack_composite(millpond_ack *const *members,
                                       size_t count,
                                       millpond_ack **out,
                                       millpond_error **error);

/**
 * Splits an ack in two. `ack` becomes one half, and `out` receives the other. The hooks commit
 * when both halves have committed, and abort when either half aborts.
 */
millpond_status millpond_ack_split(millpond_ack *ack, millpond_ack **out, millpond_error **error);

/**
 * Commits the ack on this thread, and frees it. If a hook fails, the ack is aborted and freed, and
 * the call fails with the hook's error.
 */
millpond_status millpond_ack_commit(millpond_ack *ack, millpond_error **error);

/**
 * Aborts the ack on this thread, with MILLPOND_ABORTED and this message, and frees it.
 */
void millpond_ack_abort(millpond_ack *ack, const char *message);

/**
 * Frees an ack without committing it, which aborts it.
 */
void millpond_ack_free(millpond_ack *ack);

/**
 * Makes an empty Batcher. `log` may be NULL. Fails with MILLPOND_CONFIG if `count` is 0.
 */
millpond_status millpond_batcher_new(const millpond_batcher_settings *settings,
                                     const millpond_logger *log,
                                     millpond_batcher **out,
                                     millpond_error **error);

/**
 * Adds a delivery, which is never split. `array`, `schema`, `ack` and `flags` are as in
 * millpond_push, and `pushed` may be NULL. After a failure with MILLPOND_CONFLICT, the earlier
 * rows are still buffered. A delivery with no rows may be committed at once. If that commit fails,
 * the call fails too, and freeing `ack` then runs no hook.
 */
millpond_status millpond_batcher_push(millpond_batcher *batcher,
                                      const char *table,
                                      struct ArrowArray *array,
                                      const struct ArrowSchema *schema,
                                      millpond_ack *ack,
                                      uint32_t flags,
                                      int64_t now_ns,
                                      millpond_pushed *pushed,
                                      millpond_error **error);

/**
 * Takes the oldest finished batch, or sets `*ack` to NULL if there is none. The caller releases
 * `array` and `schema`, and settles or pushes `ack`, which covers every delivery in the batch.
 * `*table` is valid until the next pop. `schema`, `table` and `reason` may be NULL.
 */
millpond_status millpond_batcher_pop(millpond_batcher *batcher,
                                     struct ArrowArray *array,
                                     struct ArrowSchema *schema,
                                     millpond_ack **ack,
                                     const char **table,
                                     millpond_reason *reason,
                                     millpond_error **error);

/**
 * Gives the time at which to call millpond_batcher_tick, or MILLPOND_FOREVER if there is none.
 */
millpond_status millpond_batcher_deadline(millpond_batcher *batcher,
                                          int64_t *deadline_ns,
                                          millpond_error **error);

/**
 * Ends the batch if its deadline has come.
 */
millpond_status millpond_batcher_tick(millpond_batcher *batcher, int64_t now_ns, millpond_error **error);

/**
 * Ends the batch now, if it has rows, with MILLPOND_REASON_CLOSE.
 */
millpond_status millpond_batcher_drain(millpond_batcher *batcher, millpond_error **error);

/**
 * Aborts every delivery that has not been popped, on this thread. It logs one warning if there
 * were any.
 */
millpond_status millpond_batcher_cancel(millpond_batcher *batcher, millpond_error **error);

/**
 * Calls millpond_batcher_cancel, and frees the handle.
 */
void millpond_batcher_free(millpond_batcher *batcher);

/**
 * Makes settings with no egress, in which every key has its default.
 */
millpond_status millpond_config_new(millpond_config **out, millpond_error **error);

/**
 * Reads YAML text, which later calls may add to. Fails with MILLPOND_CONFIG if it is not YAML.
 */
millpond_status millpond_config_from_yaml(const char *yaml, millpond_config **out, millpond_error **error);

/**
 * Reads a YAML file, whose path need not be UTF-8. Fails with MILLPOND_CONFIG if it cannot.
 */
millpond_status millpond_config_from_file(const char *path, millpond_config **out, millpond_error **error);

/**
 * Sets any key of the YAML form by its dotted path, such as "batching.batch_size" or "egress.0.path". An
 * item of a list is named by its position or by its `name`, and the position after the last adds an item.
 * Environment variables in `value` are not expanded.
 */
millpond_status millpond_config_set(millpond_config *config,
                                    const char *key,
                                    const char *value,
                                    millpond_error **error);

/**
 * Adds an egress after the existing ones. `sink_type` is a `type` of the YAML form, such as "parquet", or
 * "!host NAME" for a registered sink.
 */
millpond_status millpond_config_add_egress(millpond_config *config,
                                           const char *sink_type,
                                           const millpond_option *options,
                                           size_t option_count,
                                           millpond_error **error);

/**
 * How many egresses there are, which is the position that the next one gets.
 */
size_t millpond_config_egress_count(const millpond_config *config);

/**
 * Makes `type: !host NAME` mean this sink. The sink serves one egress of one pipeline.
 */
millpond_status millpond_config_register_sink(millpond_config *config,
                                              const char *name,
                                              const millpond_sink *sink,
                                              millpond_error **error);

/**
 * Makes `when: !host NAME` mean this predicate. The predicate is destroyed once the settings, and every
 * handle that was opened from them, are freed.
 */
millpond_status millpond_config_register_predicate(millpond_config *config,
                                                   const char *name,
                                                   const millpond_predicate *predicate,
                                                   millpond_error **error);

/**
 * Makes `path_router: !host NAME` mean this router. The router is destroyed once the settings are freed
 * and the sinks that use it have ended.
 */
millpond_status millpond_config_register_router(millpond_config *config,
                                                const char *name,
                                                const millpond_router *router,
                                                millpond_error **error);

/**
 * Sets the logger of the pipelines and streams that are opened from now on. The logger is destroyed once
 * the settings, and every handle that was opened from them, are freed.
 */
millpond_status millpond_config_set_logger(millpond_config *config,
                                           const millpond_logger *log,
                                           millpond_error **error);

/**
 * Checks the settings, and opens nothing. Fails with MILLPOND_CONFIG. `yaml` may be NULL, and otherwise
 * receives the settings with every default filled in. That text is valid until the next check, or until
 * the settings are freed.
 */
millpond_status millpond_config_check(millpond_config *config, const char **yaml, millpond_error **error);

/**
 * Frees the settings. Pipelines and streams that were opened from them keep running.
 */
void millpond_config_free(millpond_config *config);

/**
 * Makes a cursor that has passed nothing.
 */
millpond_status millpond_cursor_new(millpond_cursor **out, millpond_error **error);

/**
 * Makes the ack for the source's next delivery. `position` is the source's position after that
 * delivery.
 */
millpond_status millpond_cursor_track(const millpond_cursor *cursor,
                                      uint64_t position,
                                      millpond_ack **out,
                                      millpond_error **error);

/**
 * Returns whether the cursor has passed any delivery. If so, `position` receives the position of
 * the last one.
 */
bool millpond_cursor_position(const millpond_cursor *cursor, uint64_t *position);

/**
 * How many deliveries the cursor has not passed.
 */
size_t millpond_cursor_open_count(const millpond_cursor *cursor);

/**
 * Waits until fewer than `window` deliveries are open, or fails with MILLPOND_TIMED_OUT. Once a
 * delivery has been aborted, every call fails with MILLPOND_ABORTED and the reason for the abort.
 *
 * A file sink confirms its rows when a file ends. millpond_publisher_flush ends the file at once.
 */
millpond_status millpond_cursor_wait_below(const millpond_cursor *cursor,
                                           size_t window,
                                           int64_t timeout_ns,
                                           millpond_error **error);

/**
 * Frees the handle. Its acks stay valid.
 */
void millpond_cursor_free(millpond_cursor *cursor);

/**
 * Returns a short name for a status. The text is static. Any thread may call this.
 */
const char *millpond_status_name(millpond_status status);

/**
 * Makes an error for a callback to return. The result is never NULL. MILLPOND_OK, or a number that
 * is not a status, becomes MILLPOND_SINK. Any thread may call this.
 */
millpond_error *millpond_error_new(millpond_status status, const char *message);

/**
 * Attaches an object of your own to an error that a callback will return. millpond_error_source
 * returns the object from every error that this error causes. `destroy` may be NULL. It runs once,
 * on any thread, when the last of those errors is freed, and it must not call the pipeline.
 */
void millpond_error_set_source(millpond_error *error, uintptr_t user_data, void (*destroy)(uintptr_t user_data));

/**
 * The error's status.
 */
millpond_status millpond_error_status(const millpond_error *error);

/**
 * The error's message, which is valid until the error is freed.
 */
const char *millpond_error_message(const millpond_error *error);

/**
 * The name of the egress that failed, is full or was waited for, or "". After an incomplete close,
 * it names the first egress that failed. The text is valid until the error is freed.
 */
const char *millpond_error_egress(const millpond_error *error);

/**
 * The dotted path of the setting that is wrong, such as "egress.0.batch_size", or "". The text is
 * valid until the error is freed.
 */
const char *millpond_error_key(const millpond_error *error);

/**
 * The configuration file or the input that has the fault, or "". The text is valid until the error
 * is freed.
 */
const char *millpond_error_file(const millpond_error *error);

/**
 * The line of the configuration or of the input, counted from 1, or 0.
 */
uint64_t millpond_error_line(const millpond_error *error);

/**
 * The `user_data` that millpond_error_set_source attached to this error's cause, or 0. It is
 * returned only if it was attached with this same `destroy`, so that no code mistakes another's
 * object for its own. The object stays alive until the error is freed.
 */
size_t millpond_error_source(const millpond_error *error, void (*destroy)(uintptr_t user_data));

/**
 * Frees an error.
 */
void millpond_error_free(millpond_error *error);

/**
 * The number of rows in all tables together.
 */
size_t millpond_flush_rows(const millpond_flush *flush);

/**
 * Why the batch ended.
 */
millpond_reason millpond_flush_reason(const millpond_flush *flush);

/**
 * When the batch ended: in simulation seconds if there is a simulation, and otherwise in seconds
 * since the pipeline opened.
 */
double millpond_flush_at(const millpond_flush *flush);

/**
 * How many tables have rows in the flush.
 */
size_t millpond_flush_table_count(const millpond_flush *flush);

/**
 * The name of the table at this index, or "" if there is no such table.
 */
const char *millpond_flush_table_name(const millpond_flush *flush, size_t table);

/**
 * Exports a table's rows as a struct array, without copying them. The caller releases `array` and
 * `schema`, and may keep them after the write has returned. `schema` may be NULL.
 */
millpond_status millpond_flush_batch(const millpond_flush *flush,
                                     size_t table,
                                     struct ArrowArray *array,
                                     struct ArrowSchema *schema,
                                     millpond_error **error);

/**
 * Copies up to `capacity` runs to `runs`, and returns how many runs the flush has. Together, the
 * runs cover every row once, in publish order.
 */
size_t millpond_flush_runs(const millpond_flush *flush, millpond_run *runs, size_t capacity);

/**
 * Gives every row as a line of JSON, in publish order, as the `jsonl` sink writes them.
 */
millpond_status millpond_flush_json_lines(millpond_flush *flush,
                                          millpond_slice *lines,
                                          millpond_error **error);

/**
 * Takes the flush's ticket, so that the sink can reject rows, or confirm after the write has
 * returned. The sink must then settle the ticket itself. A second call returns NULL.
 */
millpond_ticket *millpond_flush_take_ticket(millpond_flush *flush);

/**
 * Declares that structs of `row_size` bytes, with these fields, are rows of `table`. Any thread
 * may call this, at any time.
 *
 * Fails with MILLPOND_INVALID if a field does not fit the struct, MILLPOND_CONFLICT if another layout
 * of the table gives a column another type, or MILLPOND_LIMIT.
 */
millpond_status millpond_layout_new(const millpond_pipeline *pipeline,
                                    const char *table,
                                    const millpond_field *fields,
                                    size_t field_count,
                                    size_t row_size,
                                    millpond_layout **out,
                                    millpond_error **error);

/**
 * Frees the handle. Rows that were published with it are not affected.
 */
void millpond_layout_free(millpond_layout *layout);

/**
 * Merges `count` record batches into one, whose columns are the union of their columns by name.
 * The caller releases `out_array` and `out_schema`, which must not be among the inputs. Any thread
 * may call this.
 *
 * The arrays, the schemas and `flags` are treated as in millpond_push: the call takes ownership of
 * every array on success, and of none on failure. Fails with MILLPOND_CONFLICT if a column name
 * has two types, or with MILLPOND_LIMIT.
 */
millpond_status millpond_merge(struct ArrowArray *arrays,
                               const struct ArrowSchema *schemas,
                               size_t count,
                               uint32_t flags,
                               struct ArrowArray *out_array,
                               struct ArrowSchema *out_schema,
                               millpond_error **error);

/**
 * Opens the sinks under `egress`, and starts their threads. Fails with MILLPOND_CONFIG, or with a
 * sink's error.
 */
millpond_status millpond_pipeline_open(const millpond_config *config,
                                       millpond_pipeline **out,
                                       millpond_error **error);

/**
 * Like millpond_pipeline_open, straight from YAML text.
 */
millpond_status millpond_pipeline_open_yaml(const char *yaml,
                                            millpond_pipeline **out,
                                            millpond_error **error);

/**
 * Gives the report so far, with the depth of each queue. It does not wait.
 */
millpond_status millpond_pipeline_stats(const millpond_pipeline *pipeline,
                                        millpond_report **out,
                                        millpond_error **error);

/**
 * Stops accepting records, and writes all the records that were accepted. The call gives up on a
 * sink after `drain_stall_seconds` without progress, and on all sinks after `timeout_ns`, which
 * may be MILLPOND_FOREVER. Other threads may still be publishing. A second close gives the same
 * report.
 *
 * Fails with MILLPOND_INCOMPLETE unless every record is accounted for as safe, and with
 * MILLPOND_WOULD_DEADLOCK inside a sink or an ack hook. With MILLPOND_OK and with
 * MILLPOND_INCOMPLETE, `report` receives the final report, which the caller frees. `report` may be
 * NULL.
 */
millpond_status millpond_pipeline_close(const millpond_pipeline *pipeline,
                                        int64_t timeout_ns,
                                        millpond_report **report,
                                        millpond_error **error);

/**
 * Stops at once, aborts the acks of all unconfirmed records, and ends a close that another thread
 * is waiting in. Lost records do not make this call fail. `report` may be NULL, and otherwise
 * receives the final report. Fails with MILLPOND_WOULD_DEADLOCK inside a sink or an ack hook.
 */
millpond_status millpond_pipeline_cancel(const millpond_pipeline *pipeline,
                                         millpond_report **report,
                                         millpond_error **error);

/**
 * Frees the handle. A pipeline that is still open is closed first, and a loss is then only logged.
 */
void millpond_pipeline_free(millpond_pipeline *pipeline);

/**
 * Makes a publisher. Any thread may call this. Fails with MILLPOND_CLOSED.
 */
millpond_status millpond_publisher_new(const millpond_pipeline *pipeline,
                                       millpond_publisher **out,
                                       millpond_error **error);

/**
 * Copies one struct, with its text, for each egress that wants it. After a failure, no egress has
 * the row. The call waits while a queue is full.
 *
 * Fails with MILLPOND_INVALID for text that is not UTF-8 or JSON, MILLPOND_LIMIT past `max_row_bytes`,
 * MILLPOND_STALLED, MILLPOND_TIMED_OUT, MILLPOND_INTERRUPTED or MILLPOND_WOULD_DEADLOCK from the wait,
 * MILLPOND_CLOSED, or the error that ended an egress that wants the row.
 */
millpond_status millpond_publish(millpond_publisher *publisher,
                                 const millpond_layout *layout,
                                 const void *row,
                                 millpond_error **error);

/**
 * Like millpond_publish, but fails with MILLPOND_FULL instead of waiting.
 */
millpond_status millpond_try_publish(millpond_publisher *publisher,
                                     const millpond_layout *layout,
                                     const void *row,
                                     millpond_error **error);

/**
 * Publishes `count` structs that lie `stride` bytes apart. It stops at the first row that fails,
 * for any of the reasons of millpond_publish. `accepted` may be NULL, and otherwise receives the
 * number of rows that were accepted, also after a failure. `arena` holds the bytes of
 * MILLPOND_TYPE_*_ARENA fields, and may be NULL with a length of 0.
 */
millpond_status millpond_publish_many(millpond_publisher *publisher,
                                      const millpond_layout *layout,
                                      const void *rows,
                                      size_t stride,
                                      size_t count,
                                      const void *arena,
                                      size_t arena_length,
                                      size_t *accepted,
                                      millpond_error **error);

/**
 * Like millpond_publish_many, but fails with MILLPOND_FULL instead of waiting.
 */
millpond_status millpond_try_publish_many(millpond_publisher *publisher,
                                          const millpond_layout *layout,
                                          const void *rows,
                                          size_t stride,
                                          size_t count,
                                          const void *arena,
                                          size_t arena_length,
                                          size_t *accepted,
                                          millpond_error **error);

/**
 * Hands a record batch, which is a struct array with no null rows, to each egress that wants its
 * rows. The batch is validated first. The call waits and fails as millpond_publish does.
 *
 * On success, the call takes ownership of `array`, which it marks as released, and of `ack`, which
 * may be NULL. The array's own `release` runs once, on any thread. After a failure, the caller
 * still owns both, unchanged. `schema` is only read. `flags` is 0 or MILLPOND_COPY.
 */
millpond_status millpond_push(millpond_publisher *publisher,
                              const char *table,
                              struct ArrowArray *array,
                              const struct ArrowSchema *schema,
                              millpond_ack *ack,
                              uint32_t flags,
                              millpond_error **error);

/**
 * Like millpond_push, but fails with MILLPOND_FULL instead of waiting.
 */
millpond_status millpond_try_push(millpond_publisher *publisher,
                                  const char *table,
                                  struct ArrowArray *array,
                                  const struct ArrowSchema *schema,
                                  millpond_ack *ack,
                                  uint32_t flags,
                                  millpond_error **error);

/**
 * Reads `stream` to its end, and pushes each of its batches as millpond_push does, with no ack. It
 * stops at the first batch that fails, or with MILLPOND_SOURCE if the stream itself fails.
 * `accepted` may be NULL, and otherwise receives the number of rows that were accepted, also after
 * a failure.
 *
 * The caller still owns the stream, and may release it as soon as the call returns. Millpond
 * releases every array that it has read. With MILLPOND_COPY it does so before it reads the next
 * array, and otherwise later, on any thread.
 */
millpond_status millpond_push_stream(millpond_publisher *publisher,
                                     const char *table,
                                     struct ArrowArrayStream *stream,
                                     uint32_t flags,
                                     uint64_t *accepted,
                                     millpond_error **error);

/**
 * Waits until every record that this publisher has published is confirmed. It fails as the wait of
 * millpond_publish does, or with the error of an egress that could not confirm.
 */
millpond_status millpond_publisher_flush(millpond_publisher *publisher, millpond_error **error);

/**
 * Sets how long each later call may wait before it fails with MILLPOND_TIMED_OUT. The default is
 * MILLPOND_FOREVER, with which only `drain_stall_seconds` limits a wait.
 */
millpond_status millpond_publisher_set_timeout(millpond_publisher *publisher,
                                               int64_t timeout_ns,
                                               millpond_error **error);

/**
 * Makes a handle with which other threads can end this publisher's waits. This counts as a call on
 * the publisher, so make the handle before the wait begins.
 */
millpond_status millpond_publisher_interrupter(millpond_publisher *publisher,
                                               millpond_interrupter **out,
                                               millpond_error **error);

/**
 * Passes the publisher's buffered rows on to the egresses, without waiting, and frees the
 * publisher.
 */
void millpond_publisher_free(millpond_publisher *publisher);

/**
 * Makes the current wait, or the next wait if there is none, fail with MILLPOND_INTERRUPTED.
 */
void millpond_interrupter_interrupt(const millpond_interrupter *interrupter);

/**
 * Withdraws an interruption that has not yet ended a wait.
 */
void millpond_interrupter_clear(const millpond_interrupter *interrupter);

/**
 * Frees the handle.
 */
void millpond_interrupter_free(millpond_interrupter *interrupter);

/**
 * The name of the record's table.
 */
millpond_slice millpond_record_table(const millpond_record *record);

/**
 * Returns the value of a field, or of a dotted path into structs and JSON, such as "value.temp". A
 * wrong argument has the effect of millpond_record_fail.
 */
millpond_value millpond_record_get(millpond_record *record, const char *path);

/**
 * Sets a router's result, which is the record's folder under the sink's `path`. A wrong argument
 * has the effect of millpond_record_fail.
 */
void millpond_record_set_path(millpond_record *record, const char *path, size_t length);

/**
 * Reports that the callback failed. For a predicate, the publish fails with MILLPOND_PANIC and
 * this message, and no egress gets the record. For a router, the egress ends with this message.
 */
void millpond_record_fail(millpond_record *record, const char *message);

/**
 * Frees a report, with all that it points to.
 */
void millpond_report_free(millpond_report *report);

/**
 * Starts the pipeline's one simulation, at time 0. Any thread may call this. Fails with
 * MILLPOND_CONFIG if the settings have no `simulation`, and with MILLPOND_INVALID if it is called
 * a second time.
 */
millpond_status millpond_simulation_new(const millpond_pipeline *pipeline,
                                        millpond_simulation **out,
                                        millpond_error **error);

/**
 * Moves the clock forward. On the way it fires each tick, publishes each lag record, and sleeps to
 * keep the pace. After a failure the clock stays at the time that it had reached, and the call can
 * be made again. Fails with MILLPOND_INVALID if time would go backwards, or as a publish does.
 */
millpond_status millpond_simulation_advance_to(millpond_simulation *simulation,
                                               double seconds,
                                               millpond_error **error);

/**
 * Simulation time, in seconds.
 */
double millpond_simulation_now(const millpond_simulation *simulation);

/**
 * Declares a struct as a `value` of events or of telemetry. It fails as millpond_layout_new does.
 */
millpond_status millpond_simulation_layout(millpond_simulation *simulation,
                                           millpond_stream_type stream,
                                           const millpond_field *fields,
                                           size_t field_count,
                                           size_t row_size,
                                           millpond_layout **out,
                                           millpond_error **error);

/**
 * Publishes a record at the current time, whose value is a struct of a layout from
 * millpond_simulation_layout.
 */
millpond_status millpond_simulation_publish(millpond_simulation *simulation,
                                            const millpond_layout *layout,
                                            const char *key,
                                            size_t key_length,
                                            const void *row,
                                            millpond_error **error);

/**
 * For each of `count` stamps and structs in turn, advances to the stamp's time and publishes the struct
 * under its key. The other arguments are as in millpond_publish_many.
 */
millpond_status millpond_simulation_publish_many(millpond_simulation *simulation,
                                                 const millpond_layout *layout,
                                                 const millpond_stamp *stamps,
                                                 const void *rows,
                                                 size_t stride,
                                                 size_t count,
                                                 const void *arena,
                                                 size_t arena_length,
                                                 size_t *accepted,
                                                 millpond_error **error);

/**
 * Publishes a record at the current time, whose value is a double.
 */
millpond_status millpond_simulation_publish_number(millpond_simulation *simulation,
                                                   millpond_stream_type stream,
                                                   const char *key,
                                                   size_t key_length,
                                                   double value,
                                                   millpond_error **error);

/**
 * Publishes a record at the current time, whose value is an integer.
 */
millpond_status millpond_simulation_publish_integer(millpond_simulation *simulation,
                                                    millpond_stream_type stream,
                                                    const char *key,
                                                    size_t key_length,
                                                    int64_t value,
                                                    millpond_error **error);

/**
 * Publishes a record at the current time, whose value is true or false.
 */
millpond_status millpond_simulation_publish_bool(millpond_simulation *simulation,
                                                 millpond_stream_type stream,
                                                 const char *key,
                                                 size_t key_length,
                                                 bool value,
                                                 millpond_error **error);

/**
 * Publishes a record at the current time, whose value is text.
 */
millpond_status millpond_simulation_publish_text(millpond_simulation *simulation,
                                                 millpond_stream_type stream,
                                                 const char *key,
                                                 size_t key_length,
                                                 const char *value,
                                                 size_t value_length,
                                                 millpond_error **error);

/**
 * Publishes a record at the current time, whose value is JSON text. Fails with MILLPOND_INVALID if
 * the text is not valid JSON.
 */
millpond_status millpond_simulation_publish_json(millpond_simulation *simulation,
                                                 millpond_stream_type stream,
                                                 const char *key,
                                                 size_t key_length,
                                                 const char *value,
                                                 size_t value_length,
                                                 millpond_error **error);

/**
 * Sets the fields `task` and `instance` of all later events, until the next call. The instance is
 * the number at `instance`, or else the text `instance_text`. If the pointers for a field are
 * NULL, the events lack that field, so three NULLs end a task. Telemetry never has these fields.
 */
millpond_status millpond_simulation_set_task(millpond_simulation *simulation,
                                             const char *task,
                                             size_t task_length,
                                             const int64_t *instance,
                                             const char *instance_text,
                                             size_t instance_text_length,
                                             millpond_error **error);

/**
 * Publishes a label at the current time, to the table `labels`. Only an egress with `when: labels`
 * gets it. The label records that the setting at `path` has changed from `old_value` to
 * `new_value`, and `label` says why. `label`, `old_value` and `new_value` are JSON text. All four
 * texts end in NUL, and all but `label` may be NULL.
 */
millpond_status millpond_simulation_publish_label(millpond_simulation *simulation,
                                                  const char *label,
                                                  const char *path,
                                                  const char *old_value,
                                                  const char *new_value,
                                                  millpond_error **error);

/**
 * Like millpond_publisher_flush.
 */
millpond_status millpond_simulation_flush(millpond_simulation *simulation, millpond_error **error);

/**
 * Like millpond_publisher_set_timeout. It also limits the sleep of millpond_simulation_advance_to.
 */
millpond_status millpond_simulation_set_timeout(millpond_simulation *simulation,
                                                int64_t timeout_ns,
                                                millpond_error **error);

/**
 * Like millpond_publisher_interrupter. It also ends the sleep of millpond_simulation_advance_to.
 */
millpond_status millpond_simulation_interrupter(millpond_simulation *simulation,
                                                millpond_interrupter **out,
                                                millpond_error **error);

/**
 * Passes the simulation's buffered records on to the egresses, without waiting, and frees the
 * simulation.
 */
void millpond_simulation_free(millpond_simulation *simulation);

/**
 * Returns the context of the sink whose callback is running on this thread. The caller frees it.
 * Outside a sink's `write`, `poll`, `sync` and `close`, the result may be NULL.
 */
millpond_sink_context *millpond_sink_context_current(void);

/**
 * Reports that a long call, or the work on a ticket, is making progress. A sink that reports this
 * at least once in each `drain_stall_seconds` does not count as stalled.
 */
void millpond_sink_context_note_progress(const millpond_sink_context *context);

/**
 * Adds to the egress's `bytes` and `files` in the stats.
 */
void millpond_sink_context_count_written(const millpond_sink_context *context,
                                         uint64_t bytes,
                                         uint64_t files);

/**
 * Sends a message to the pipeline's logger, with the egress's name in front.
 */
void millpond_sink_context_log(const millpond_sink_context *context,
                               millpond_level level,
                               const char *message);

/**
 * Frees the handle.
 */
void millpond_sink_context_free(millpond_sink_context *context);

/**
 * Opens the sinks of everything under `streams`. Fails with MILLPOND_CONFIG, or with a sink's error.
 */
millpond_status millpond_streams_open(const millpond_config *config,
                                      millpond_streams **out,
                                      millpond_error **error);

/**
 * Reads each source until it ends or is stopped, and closes the pipelines. Call it once.
 *
 * Fails with the error of the first stream that failed, which stops the others, or with
 * MILLPOND_INCOMPLETE. `report` is as in millpond_pipeline_close. After any failure,
 * millpond_streams_stats has the final figures.
 */
millpond_status millpond_streams_run(const millpond_streams *streams,
                                     millpond_report **report,
                                     millpond_error **error);

/**
 * Stops reading, and returns at once. millpond_streams_run delivers what has been read, and then
 * returns.
 */
void millpond_streams_stop(const millpond_streams *streams);

/**
 * Stops reading, and gives up on the records that have not been delivered. `report` may be NULL,
 * and otherwise receives the report. Fails with MILLPOND_WOULD_DEADLOCK inside a sink.
 */
millpond_status millpond_streams_cancel(const millpond_streams *streams,
                                        millpond_report **report,
                                        millpond_error **error);

/**
 * Gives the figures of all the streams together. It does not wait.
 */
millpond_status millpond_streams_stats(const millpond_streams *streams,
                                       millpond_report **out,
                                       millpond_error **error);

/**
 * Frees the handle, and closes the sinks if millpond_streams_run was never called.
 */
void millpond_streams_free(millpond_streams *streams);

/**
 * Marks one row, whose bytes are `raw`, as a row that the sink will never take. When the ticket is
 * confirmed, the row goes to `error_output` with `message`. If there is no `error_output`, the
 * egress ends.
 */
millpond_status millpond_ticket_reject(millpond_ticket *ticket,
                                       const char *message,
                                       const void *raw,
                                       size_t raw_length,
                                       millpond_error **error);

/**
 * Marks this many rows as left out on purpose. They count as dropped.
 */
void millpond_ticket_discard(millpond_ticket *ticket, size_t rows);

/**
 * Says that every row that was not rejected or discarded is safe, and frees the ticket. Ack hooks
 * may run inside this call.
 */
void millpond_ticket_confirm(millpond_ticket *ticket);

/**
 * Says that the rows will never be confirmed, which ends the egress, and frees the ticket.
 */
void millpond_ticket_fail(millpond_ticket *ticket, const char *message);

/**
 * Frees a ticket without settling it. That ends the egress, unless the write that the ticket came
 * with returns a MILLPOND_TRANSIENT error.
 */
void millpond_ticket_free(millpond_ticket *ticket);

/**
 * The MILLPOND_ABI_VERSION of the library that is loaded. Any thread may call this.
 */
uint32_t millpond_abi_version(void);

/**
 * The release, as "major.minor.patch". The text is static. Any thread may call this.
 */
const char *millpond_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MILLPOND_H */
