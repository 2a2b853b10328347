/* The C functions that the Go package needs because cgo cannot express them. */
#pragma once

#include <millpond.h>
#include <stdlib.h>

/* Each of these makes callbacks that call the Go value of a cgo.Handle, and that delete the handle at the
 * end. */
millpond_sink bridge_sink(uintptr_t handle, bool polls, bool syncs);
millpond_predicate bridge_predicate(uintptr_t handle);
millpond_router bridge_router(uintptr_t handle);
millpond_ack_hooks bridge_ack_hooks(uintptr_t handle);
millpond_logger bridge_logger(uintptr_t handle);

/* These attach and read the cgo.Handle of the Go error that caused a library error. bridge_source returns 0 if
 * there is none. */
void bridge_set_source(millpond_error *error, uintptr_t handle);
uintptr_t bridge_source(const millpond_error *error);

/* Whether this thread is inside a callback from the library into Go. */
bool bridge_in_callback(void);

/* This is returned by value, since an out-parameter would cost Go an allocation. */
typedef struct {
    size_t accepted;
    millpond_error *error;
} bridge_outcome;

/* The bytes are passed as `char` and the handles as numbers, so that cgo has no pointers to check. */
static inline bridge_outcome bridge_publish(uintptr_t publisher, uintptr_t layout, const char *rows,
                                            size_t stride, size_t count, const char *arena,
                                            size_t arena_length, bool waits) {
    bridge_outcome outcome = {0, NULL};
    (waits ? millpond_publish_many : millpond_try_publish_many)(
        (millpond_publisher *)publisher, (const millpond_layout *)layout, rows, stride, count, arena,
        arena_length, &outcome.accepted, &outcome.error);
    return outcome;
}

static inline bridge_outcome bridge_simulate(millpond_simulation *simulation, const millpond_layout *layout,
                                             const millpond_stamp *stamps, const char *rows, size_t stride,
                                             size_t count, const char *arena, size_t arena_length) {
    bridge_outcome outcome = {0, NULL};
    millpond_simulation_publish_many(simulation, layout, stamps, rows, stride, count, arena, arena_length,
                                     &outcome.accepted, &outcome.error);
    return outcome;
}
