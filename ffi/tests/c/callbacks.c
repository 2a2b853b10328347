/* Sinks with their tickets, predicates and routers. */
#include <glob.h>

#include "probes.h"

#define SINK(data, ...) ((millpond_sink){sizeof(millpond_sink), (uintptr_t)(data), __VA_ARGS__})
static const char one_sink[] = "egress: [{type: !host sink, name: mine, flush_interval: off}]";

static millpond_error *inspect(uintptr_t kept, millpond_flush *flush) {
    CHECK(millpond_flush_rows(flush) == 4 && millpond_flush_table_count(flush) == 2);
    CHECK(millpond_flush_reason(flush) == MILLPOND_REASON_BARRIER && millpond_flush_at(flush) > 0);
    SAME(millpond_flush_table_name(flush, 1), "batches");
    SAME(millpond_flush_table_name(flush, 2), "");
    millpond_run runs[3] = {[2] = {9, 9, 9}};
    CHECK(millpond_flush_runs(flush, runs, 2) == 3 && runs[1].table == 1 && runs[1].rows == 2 &&
          runs[2].rows == 9);
    CHECK(millpond_flush_runs(flush, runs, 3) == 3 && runs[2].table == 0 && runs[2].start == 1);
    FAILS(millpond_flush_batch(flush, 2, (struct ArrowArray *)kept, NULL, ERR), MILLPOND_INVALID,
          "no table 2");
    struct ArrowSchema schema;
    OK(millpond_flush_batch(flush, 0, (struct ArrowArray *)kept, &schema, ERR));
    SAME(schema.children[0]->format, "i");
    schema.release(&schema);
    return NULL;
}

TEST(a_sink_sees_each_table_in_order_and_may_keep_its_batch) {
    struct ArrowArray kept = {0};
    rig on = open_rig(configure(one_sink, SINK(&kept, .write = inspect)));
    host_batch batch;
    make_batch(&batch, "a", (int32_t[]){0, 0}, 2);
    OK(publish_number(&on, 11));
    OK(push_batch(&on, &batch, NULL, 0));
    OK(publish_number(&on, 12));
    OK(millpond_publisher_flush(on.publisher, ERR));
    free_rig(&on);
    const int32_t *values = (const int32_t *)kept.children[0]->buffers[1] + kept.children[0]->offset;
    CHECK(kept.length == 2 && values[0] == 11 && values[1] == 12);
    kept.release(&kept);
}

typedef struct {
    millpond_ticket *_Atomic ticket;
    atomic_int polls, syncs, closes;
} ticket_holder;

static millpond_error *keep_ticket(uintptr_t self, millpond_flush *flush) {
    millpond_ticket *ticket = millpond_flush_take_ticket(flush);
    CHECK(ticket && !millpond_flush_take_ticket(flush));
    ((ticket_holder *)self)->ticket = ticket;
    return NULL;
}

static millpond_error *poll_thrice(uintptr_t self, int64_t *again_ns) {
    if (++((ticket_holder *)self)->polls < 3) *again_ns = MILLISECOND;
    return NULL;
}

static millpond_error *confirm_held(uintptr_t self) {
    ((ticket_holder *)self)->syncs++;
    millpond_ticket_confirm(atomic_exchange(&((ticket_holder *)self)->ticket, NULL));
    return NULL;
}

static millpond_error *count_close(uintptr_t self) {
    ((ticket_holder *)self)->closes++;
    return NULL;
}

/* A pipeline whose sink holds the ticket of three rows, which `ack` covers. */
static rig holding(ticket_holder *sink, ack_recorder *ack, const char *error_output) {
    millpond_config *config =
        configure(one_sink, SINK(sink, keep_ticket, poll_thrice, confirm_held, count_close, NULL));
    OK(millpond_config_set(config, "egress.mine.batch_size", "3", ERR));
    if (error_output) {
        OK(millpond_config_set(config, "error_output.type", "jsonl", ERR));
        OK(millpond_config_set(config, "error_output.path", error_output, ERR));
    }
    rig on = open_rig(config);
    host_batch batch;
    make_batch(&batch, "a", (int32_t[]){1, 2, 3}, 3);
    OK(push_batch(&on, &batch, recording_ack(ack), MILLPOND_COPY));
    WAIT_UNTIL(sink->ticket && sink->polls >= 3);
    CHECK(!ack->calls[0]);
    return on;
}

TEST(a_sink_that_keeps_its_ticket_confirms_at_a_barrier) {
    ticket_holder sink = {0};
    ack_recorder ack = {0};
    rig on = holding(&sink, &ack, NULL);
    OK(millpond_publisher_flush(on.publisher, ERR));
    SAME(ack.calls, "cd");
    CHECK(sink.syncs > 0 && sink.closes == 0);
    free_rig(&on);
    CHECK(sink.closes == 1);
}

TEST(rejected_and_discarded_rows_are_counted_from_any_thread) {
    ticket_holder sink = {0};
    ack_recorder ack = {0};
    rig on = holding(&sink, &ack, "rejected.ndjson");
    millpond_ticket *ticket = atomic_exchange(&sink.ticket, NULL);
    OK(millpond_ticket_reject(ticket, "too odd", "three", 5, ERR));
    millpond_ticket_discard(ticket, 1);
    millpond_ticket_confirm(ticket);
    millpond_report *report;
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, &report, ERR));
    CHECK(report->egress[0]->delivered == 1 && report->egress[0]->dead_lettered == 1 &&
          report->egress[0]->dropped == 1);
    SAME(read_file("rejected.ndjson"), "{\"error\":\"too odd\",\"source\":\"mine\",\"raw\":\"three\"}\n");
    SAME(ack.calls, "cd");
    millpond_report_free(report);
    free_rig(&on);
}

TEST(a_ticket_that_is_failed_or_freed_aborts_its_deliveries) {
    for (int freed = 0; freed < 2; freed++) {
        static ticket_holder sinks[2];
        ack_recorder ack = {0};
        rig on = holding(&sinks[freed], &ack, NULL);
        millpond_ticket *ticket = atomic_exchange(&sinks[freed].ticket, NULL);
        freed ? millpond_ticket_free(ticket) : millpond_ticket_fail(ticket, "the disk left");
        FAILS(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, NULL, ERR), MILLPOND_INCOMPLETE,
              "3 in doubt");
        SAME(ack.calls, "ad");
        CONTAINS(ack.reason, freed ? "ticket" : "the disk left");
        CHECK(sinks[freed].closes == 0);
        free_rig(&on);
    }
}

static millpond_error *fail_by_turns(uintptr_t writes, millpond_flush *flush) {
    (void)flush;
    const int write = ++*(int *)writes;
    return write == 2 ? NULL
                      : millpond_error_new(write == 1 ? MILLPOND_TRANSIENT : MILLPOND_OK, "no \xff route");
}

TEST(a_transient_error_is_retried_and_any_other_ends_the_egress) {
    int writes = 0;
    rig on = open_rig(configure(one_sink, SINK(&writes, .write = fail_by_turns)));
    OK(publish_number(&on, 1));
    OK(millpond_publisher_flush(on.publisher, ERR));
    CHECK(writes == 2);
    OK(publish_number(&on, 2));
    FAILS(millpond_publisher_flush(on.publisher, ERR), MILLPOND_SINK, "no \xef\xbf\xbd route");
    FAILS(publish_number(&on, 3), MILLPOND_SINK, "mine");
    free_rig(&on);
}

static millpond_error *close_from_inside(uintptr_t on, millpond_flush *flush) {
    (void)flush;
    FAILS(millpond_pipeline_close(((rig *)on)->pipeline, MILLPOND_FOREVER, NULL, ERR),
          MILLPOND_WOULD_DEADLOCK, "close");
    return NULL;
}

TEST(close_from_a_sink_fails_at_once) {
    rig on = open_rig(configure(one_sink, SINK(&on, .write = close_from_inside)));
    OK(publish_number(&on, 1));
    OK(millpond_publisher_flush(on.publisher, ERR));
    free_rig(&on);
}

static bool is(millpond_slice slice, const char *text) {
    return slice.length == strlen(text) && memcmp(slice.data, text, slice.length) == 0;
}

static bool read_each_kind(uintptr_t user_data, millpond_record *record) {
    (void)user_data;
    const int64_t n = millpond_record_get(record, "n").integer;
    if (n == 2) millpond_record_fail(record, "two is beyond me");
    if (n == 3) millpond_record_get(record, NULL);
    const millpond_value escaped = millpond_record_get(record, "json.text");
    CHECK(is(millpond_record_table(record), "kinds"));
    CHECK(millpond_record_get(record, "absent").kind == MILLPOND_VALUE_NULL);
    CHECK(millpond_record_get(record, "json.list").kind == MILLPOND_VALUE_OTHER);
    CHECK(millpond_record_get(record, "json.yes").kind == MILLPOND_VALUE_BOOL);
    CHECK(millpond_record_get(record, "json.half").number == 0.5);
    const millpond_value big = millpond_record_get(record, "json.big"),
                         time = millpond_record_get(record, "time");
    CHECK(big.kind == MILLPOND_VALUE_UNSIGNED && (uint64_t)big.integer == UINT64_MAX);
    CHECK(time.kind == MILLPOND_VALUE_TIMESTAMP && time.integer == 1500 * MILLISECOND && time.number == 1.5);
    CHECK(is(millpond_record_get(record, "raw").bytes, "\xfe\xff"));
    CHECK(escaped.kind == MILLPOND_VALUE_TEXT && is(escaped.bytes, "a\nb"));
    return n != 0;
}

static void count_destroy(uintptr_t count) { ++*(int *)count; }

TEST(a_predicate_reads_each_kind_of_value_and_may_fail_a_publish) {
    typedef struct {
        int32_t n;
        int64_t time;
        char raw[2];
        const char *json;
    } row;
    const millpond_field fields[] = {MILLPOND_FIELD(row, n, MILLPOND_TYPE_I32),
                                     MILLPOND_FIELD(row, time, MILLPOND_TYPE_TIMESTAMP_MS),
                                     MILLPOND_FIELD(row, raw, MILLPOND_TYPE_BYTES_ARRAY),
                                     MILLPOND_FIELD(row, json, MILLPOND_TYPE_JSON_CSTRING)};
    int destroyed = 0;
    const millpond_predicate predicate = {sizeof predicate, (uintptr_t)&destroyed, read_each_kind,
                                          count_destroy};
    millpond_config *config =
        configure("egress: [{type: drop}, {type: drop, when: !host pick}]", (millpond_sink){0});
    OK(millpond_config_register_predicate(config, "pick", &predicate, ERR));
    rig on = open_rig(config);
    millpond_layout *layout;
    OK(millpond_layout_new(on.pipeline, "kinds", fields, COUNT(fields), sizeof(row), &layout, ERR));
    row one = {
        0,
        1500,
        {'\xfe', '\xff'},
        "{\"text\": \"a\\nb\", \"list\": [], \"yes\": true, \"half\": 0.5, \"big\": 18446744073709551615}"};
    for (; one.n < 2; one.n++) OK(millpond_publish(on.publisher, layout, &one, ERR));
    FAILS(millpond_publish(on.publisher, layout, &one, ERR), MILLPOND_PANIC, "two is beyond me");
    one.n++;
    FAILS(millpond_publish(on.publisher, layout, &one, ERR), MILLPOND_PANIC, "`path` is NULL");

    millpond_report *report;
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, &report, ERR));
    CHECK(report->egress[0]->delivered == 2 && report->egress[1]->delivered == 1 && destroyed == 0);
    millpond_report_free(report);
    free_rig(&on);
    millpond_layout_free(layout);
    CHECK(destroyed == 1);
}

static void route_odd(uintptr_t user_data, millpond_record *record) {
    (void)user_data;
    if (millpond_record_get(record, "n").integer % 2)
        millpond_record_set_path(record, "odd", MILLPOND_NUL_TERMINATED);
}

TEST(a_router_chooses_the_folder_or_drops_the_record) {
    millpond_config *config =
        configure("egress: [{type: jsonl, path: out/, path_router: !host odd}]", (millpond_sink){0});
    OK(millpond_config_register_router(config, "odd",
                                       &(millpond_router){sizeof(millpond_router), 0, route_odd, NULL}, ERR));
    rig on = open_rig(config);
    for (int n = 1; n <= 3; n++) OK(publish_number(&on, n));
    millpond_report *report;
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, &report, ERR));
    CHECK(report->egress[0]->dropped == 1);
    glob_t files;
    CHECK(glob("out/odd/*", 0, NULL, &files) == 0 && files.gl_pathc == 1);
    SAME(read_file(files.gl_pathv[0]), "{\"n\":1}\n{\"n\":3}\n");
    globfree(&files);
    millpond_report_free(report);
    free_rig(&on);
}
