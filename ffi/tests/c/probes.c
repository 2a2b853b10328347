#include "probes.h"

static millpond_error *record_lines(uintptr_t user_data, millpond_flush *flush) {
    recorder *self = (recorder *)user_data;
    self->writes++;
    WAIT_UNTIL(!self->stuck);
    millpond_slice lines;
    OK(millpond_flush_json_lines(flush, &lines, ERR));
    CHECK(strlen(self->lines) + lines.length < sizeof self->lines);
    strncat(self->lines, lines.data, lines.length);
    return NULL;
}

static void destroy_recorder(uintptr_t user_data) { ((recorder *)user_data)->destroyed++; }

millpond_sink recording(recorder *into) {
    return (millpond_sink){sizeof(millpond_sink), (uintptr_t)into, .write = record_lines,
                           .destroy = destroy_recorder};
}

static ack_recorder *note(uintptr_t user_data, const char *letter) {
    ack_recorder *self = (ack_recorder *)user_data;
    strcat(self->calls, letter);
    return self;
}

static millpond_error *on_commit(uintptr_t user_data) {
    return note(user_data, "c")->commit_fails ? millpond_error_new(MILLPOND_SOURCE, "the offset is gone")
                                              : NULL;
}

static void on_abort(uintptr_t user_data, const millpond_error *reason) {
    ack_recorder *self = note(user_data, "a");
    snprintf(self->reason, sizeof self->reason, "%s", millpond_error_message(reason));
}

static void on_undo(uintptr_t user_data) { note(user_data, "u"); }
static void on_destroy(uintptr_t user_data) { note(user_data, "d")->done = true; }

millpond_ack *recording_ack(ack_recorder *by) {
    const millpond_ack_hooks hooks = {sizeof hooks, (uintptr_t)by, on_commit, on_abort, on_undo, on_destroy};
    millpond_ack *ack;
    OK(millpond_ack_new(&hooks, &ack, ERR));
    return ack;
}

const millpond_field number_field = MILLPOND_FIELD(number, n, MILLPOND_TYPE_I32);

millpond_config *configure(const char *yaml, millpond_sink sink) {
    millpond_config *config;
    OK(millpond_config_from_yaml(yaml, &config, ERR));
    if (sink.write) OK(millpond_config_register_sink(config, "sink", &sink, ERR));
    return config;
}

rig open_rig(millpond_config *config) {
    rig made;
    OK(millpond_pipeline_open(config, &made.pipeline, ERR));
    millpond_config_free(config);
    OK(millpond_publisher_new(made.pipeline, &made.publisher, ERR));
    OK(millpond_layout_new(made.pipeline, "numbers", &number_field, 1, sizeof(number), &made.layout, ERR));
    return made;
}

rig recorded_rig(recorder *into, const char *keys) {
    char yaml[256];
    snprintf(yaml, sizeof yaml, "egress: [{type: !host sink, flush_interval: off%s}]", keys);
    return open_rig(configure(yaml, recording(into)));
}

millpond_status publish_number(rig *to, int32_t n) {
    return millpond_publish(to->publisher, to->layout, &(number){n}, ERR);
}

void free_rig(rig *old) {
    millpond_publisher_free(old->publisher);
    millpond_layout_free(old->layout);
    millpond_pipeline_free(old->pipeline);
}

static void release_schema(struct ArrowSchema *schema) {
    (void)schema;
    CHECK(!"a schema is only read");
}

static void release_array(struct ArrowArray *array) {
    /* Only a root has this, and only a root may be released by its consumer. */
    ((host_batch *)array->private_data)->releases++;
    array->release = NULL;
}

void make_batch(host_batch *batch, const char *name, const void *values, int64_t count) {
    *batch = (host_batch){
        .array = {count, 0, 0, 1, 1, batch->buffers, batch->columns, NULL, release_array, batch},
        .column = {count, 0, 0, 2, 0, batch->column_buffers, NULL, NULL, release_array, NULL},
        .columns = {&batch->column},
        .schema = {"+s", NULL, NULL, 0, 1, batch->fields, NULL, release_schema, NULL},
        .field = {"i", name, NULL, ARROW_FLAG_NULLABLE, 0, NULL, NULL, release_schema, NULL},
        .fields = {&batch->field},
        .column_buffers = {NULL, values},
    };
}

millpond_status push_batch(rig *to, host_batch *batch, millpond_ack *ack, uint32_t flags) {
    return millpond_push(to->publisher, "batches", &batch->array, &batch->schema, ack, flags, ERR);
}
