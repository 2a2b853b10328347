/* Callbacks that record their calls, and a pipeline that uses them. */
#ifndef PROBES_H
#define PROBES_H

#include <stdatomic.h>

#include "check.h"

#define MILLISECOND INT64_C(1000000)

/* A sink that keeps the JSON lines of what it is given. */
typedef struct {
    char lines[1 << 14];
    atomic_int writes, destroyed;
    /* While this is set, a write does not return. */
    atomic_bool stuck;
} recorder;

millpond_sink recording(recorder *into);

/* An ack that records its hooks as letters: commit, abort, undo, destroy. */
typedef struct {
    char calls[8], reason[256];
    bool commit_fails;
    atomic_bool done;
} ack_recorder;

millpond_ack *recording_ack(ack_recorder *by);

typedef struct {
    int32_t n;
} number;

extern const millpond_field number_field;

/* Settings that are read from `yaml`, in which `!host sink` is `sink`. */
millpond_config *configure(const char *yaml, millpond_sink sink);

/* A pipeline with one publisher, and `number` as the table "numbers". */
typedef struct {
    millpond_pipeline *pipeline;
    millpond_publisher *publisher;
    millpond_layout *layout;
} rig;

/* This frees `config`. */
rig open_rig(millpond_config *config);
/* One egress to `into`, with no timer, and with `keys` such as ", batch_size: 1". */
rig recorded_rig(recorder *into, const char *keys);
millpond_status publish_number(rig *to, int32_t n);
void free_rig(rig *old);

/* A batch of one nullable int32 column, which counts its releases. It may not move. */
typedef struct {
    struct ArrowArray array, column, *columns[1];
    struct ArrowSchema schema, field, *fields[1];
    const void *buffers[1], *column_buffers[3];
    atomic_int releases;
} host_batch;

void make_batch(host_batch *batch, const char *name, const void *values, int64_t count);
millpond_status push_batch(rig *to, host_batch *batch, millpond_ack *ack, uint32_t flags);

#endif
