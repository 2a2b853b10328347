#include "_cgo_export.h"

/* How many callbacks into Go are running on this thread. A goroutine stays on its thread during a callback. */
static _Thread_local int depth;

#define IN_GO(statement)                                                                                     \
    depth++;                                                                                                 \
    statement;                                                                                               \
    depth--

bool bridge_in_callback(void) { return depth > 0; }

static millpond_error *sink_write(uintptr_t handle, millpond_flush *flush) {
    IN_GO(millpond_error *error = goMillpondWrite(handle, flush));
    return error;
}

static millpond_error *sink_poll(uintptr_t handle, int64_t *again_ns) {
    IN_GO(millpond_error *error = goMillpondPoll(handle, again_ns));
    return error;
}

static millpond_error *sink_sync(uintptr_t handle) {
    IN_GO(millpond_error *error = goMillpondSync(handle));
    return error;
}

static millpond_error *sink_close(uintptr_t handle) {
    IN_GO(millpond_error *error = goMillpondClose(handle));
    return error;
}

millpond_sink bridge_sink(uintptr_t handle, bool polls, bool syncs) {
    return (millpond_sink){sizeof(millpond_sink),    handle,     sink_write,       polls ? sink_poll : NULL,
                           syncs ? sink_sync : NULL, sink_close, goMillpondDestroy};
}

static bool accepts(uintptr_t handle, millpond_record *record) {
    IN_GO(bool accepted = goMillpondAccepts(handle, record));
    return accepted;
}

millpond_predicate bridge_predicate(uintptr_t handle) {
    return (millpond_predicate){sizeof(millpond_predicate), handle, accepts, goMillpondDestroy};
}

static void route(uintptr_t handle, millpond_record *record) { IN_GO(goMillpondRoute(handle, record)); }

millpond_router bridge_router(uintptr_t handle) {
    return (millpond_router){sizeof(millpond_router), handle, route, goMillpondDestroy};
}

static millpond_error *ack_commit(uintptr_t handle) {
    IN_GO(millpond_error *error = goMillpondCommit(handle));
    return error;
}

static void ack_abort(uintptr_t handle, const millpond_error *reason) {
    IN_GO(goMillpondAbort(handle, (millpond_error *)reason));
}

static void ack_undo(uintptr_t handle) { IN_GO(goMillpondUndo(handle)); }

static void ack_settled(uintptr_t handle) { IN_GO(goMillpondSettled(handle)); }

millpond_ack_hooks bridge_ack_hooks(uintptr_t handle) {
    return (millpond_ack_hooks){
        sizeof(millpond_ack_hooks), handle, ack_commit, ack_abort, ack_undo, ack_settled};
}

static void log_write(uintptr_t handle, millpond_level level, const char *message) {
    IN_GO(goMillpondLog(handle, level, (char *)message));
}

millpond_logger bridge_logger(uintptr_t handle) {
    return (millpond_logger){sizeof(millpond_logger), handle, log_write, goMillpondDestroy};
}

void bridge_set_source(millpond_error *error, uintptr_t handle) {
    millpond_error_set_source(error, handle, goMillpondDestroy);
}

uintptr_t bridge_source(const millpond_error *error) {
    return millpond_error_source(error, goMillpondDestroy);
}
