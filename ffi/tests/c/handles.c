/* Null arguments, struct sizes, and the life of each handle. */
#include "probes.h"

#define NO(call) FAILS(call, MILLPOND_INVALID, "is NULL")

TEST(the_library_is_the_one_of_the_header) {
    CHECK(millpond_abi_version() == MILLPOND_ABI_VERSION);
    CHECK(strchr(millpond_version(), '.'));
    for (int status = 0; status <= MILLPOND_INCOMPLETE; status++)
        CHECK(strcmp(millpond_status_name(status), "unknown"));
    SAME(millpond_status_name(-1), "unknown");
}

TEST(a_null_handle_is_an_error_for_each_call_that_can_fail) {
    union {
        millpond_config *config;
        millpond_pipeline *pipeline;
        millpond_publisher *publisher;
        millpond_layout *layout;
        millpond_report *report;
        millpond_interrupter *interrupter;
        millpond_simulation *simulation;
        millpond_streams *streams;
        millpond_batcher *batcher;
        millpond_ack *ack;
    } out;
    NO(millpond_config_new(NULL, ERR));
    NO(millpond_config_from_yaml(NULL, &out.config, ERR));
    NO(millpond_config_from_file(NULL, &out.config, ERR));
    NO(millpond_config_set(NULL, "a", "b", ERR));
    NO(millpond_config_add_egress(NULL, "drop", NULL, 0, ERR));
    NO(millpond_config_register_sink(NULL, "a", NULL, ERR));
    NO(millpond_config_register_predicate(NULL, "a", NULL, ERR));
    NO(millpond_config_register_router(NULL, "a", NULL, ERR));
    NO(millpond_config_set_logger(NULL, NULL, ERR));
    NO(millpond_config_check(NULL, NULL, ERR));
    NO(millpond_pipeline_open(NULL, &out.pipeline, ERR));
    NO(millpond_pipeline_open_yaml(NULL, &out.pipeline, ERR));
    NO(millpond_pipeline_stats(NULL, &out.report, ERR));
    NO(millpond_pipeline_close(NULL, 0, &out.report, ERR));
    NO(millpond_pipeline_cancel(NULL, &out.report, ERR));
    NO(millpond_layout_new(NULL, "t", &number_field, 1, 4, &out.layout, ERR));
    NO(millpond_publisher_new(NULL, &out.publisher, ERR));
    NO(millpond_try_publish(NULL, NULL, NULL, ERR));
    NO(millpond_try_publish_many(NULL, NULL, NULL, 0, 0, NULL, 0, NULL, ERR));
    NO(millpond_push(NULL, NULL, NULL, NULL, NULL, 0, ERR));
    NO(millpond_try_push(NULL, NULL, NULL, NULL, NULL, 0, ERR));
    NO(millpond_publisher_flush(NULL, ERR));
    NO(millpond_publisher_set_timeout(NULL, 0, ERR));
    NO(millpond_publisher_interrupter(NULL, &out.interrupter, ERR));
    NO(millpond_ack_new(NULL, &out.ack, ERR));
    NO(millpond_ack_composite(NULL, 1, &out.ack, ERR));
    NO(millpond_ack_split(NULL, &out.ack, ERR));
    NO(millpond_ack_commit(NULL, ERR));
    NO(millpond_cursor_new(NULL, ERR));
    NO(millpond_cursor_track(NULL, 0, &out.ack, ERR));
    NO(millpond_cursor_wait_below(NULL, 0, 0, ERR));
    NO(millpond_batcher_new(NULL, NULL, &out.batcher, ERR));
    NO(millpond_batcher_push(NULL, NULL, NULL, NULL, NULL, 0, 0, NULL, ERR));
    NO(millpond_batcher_pop(NULL, NULL, NULL, NULL, NULL, NULL, ERR));
    NO(millpond_batcher_deadline(NULL, NULL, ERR));
    NO(millpond_batcher_tick(NULL, 0, ERR));
    NO(millpond_batcher_drain(NULL, ERR));
    NO(millpond_batcher_cancel(NULL, ERR));
    NO(millpond_merge(NULL, NULL, 1, 0, &(struct ArrowArray){0}, NULL, ERR));
    NO(millpond_merge(NULL, NULL, 0, 0, NULL, NULL, ERR));
    NO(millpond_flush_batch(NULL, 0, &(struct ArrowArray){0}, NULL, ERR));
    NO(millpond_flush_json_lines(NULL, NULL, ERR));
    NO(millpond_ticket_reject(NULL, NULL, NULL, 0, ERR));
    NO(millpond_simulation_new(NULL, &out.simulation, ERR));
    NO(millpond_simulation_advance_to(NULL, 0, ERR));
    NO(millpond_simulation_layout(NULL, MILLPOND_EVENT, NULL, 0, 0, &out.layout, ERR));
    NO(millpond_simulation_publish(NULL, NULL, "", 0, NULL, ERR));
    NO(millpond_simulation_publish_many(NULL, NULL, NULL, NULL, 0, 0, NULL, 0, NULL, ERR));
    NO(millpond_simulation_publish_number(NULL, MILLPOND_EVENT, "", 0, 0, ERR));
    NO(millpond_simulation_publish_integer(NULL, MILLPOND_EVENT, "", 0, 0, ERR));
    NO(millpond_simulation_publish_bool(NULL, MILLPOND_EVENT, NULL, MILLPOND_NUL_TERMINATED, 0, ERR));
    NO(millpond_simulation_publish_text(NULL, MILLPOND_EVENT, "", 0, NULL, 1, ERR));
    NO(millpond_simulation_publish_json(NULL, MILLPOND_EVENT, "", 0, "1", 1, ERR));
    NO(millpond_simulation_flush(NULL, ERR));
    NO(millpond_simulation_set_timeout(NULL, 0, ERR));
    NO(millpond_simulation_interrupter(NULL, &out.interrupter, ERR));
    NO(millpond_streams_open(NULL, &out.streams, ERR));
    NO(millpond_streams_run(NULL, NULL, ERR));
    NO(millpond_streams_cancel(NULL, NULL, ERR));
    NO(millpond_streams_stats(NULL, &out.report, ERR));
    CHECK(millpond_publisher_flush(NULL, NULL) == MILLPOND_INVALID);
}

TEST(a_null_argument_beside_a_good_handle_is_an_error_and_changes_nothing) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    millpond_layout *layout;
    host_batch batch;
    make_batch(&batch, "a", NULL, 0);
    NO(millpond_publish(NULL, on.layout, &(number){1}, ERR));
    NO(millpond_publish(on.publisher, NULL, &(number){1}, ERR));
    NO(millpond_publish(on.publisher, on.layout, NULL, ERR));
    NO(millpond_publish_many(on.publisher, on.layout, &(number){1}, 4, 1, NULL, 8, NULL, ERR));
    NO(millpond_push(on.publisher, NULL, &batch.array, &batch.schema, NULL, 0, ERR));
    NO(millpond_push(on.publisher, "t", NULL, &batch.schema, NULL, 0, ERR));
    NO(millpond_push(on.publisher, "t", &batch.array, NULL, NULL, 0, ERR));
    NO(millpond_layout_new(on.pipeline, NULL, &number_field, 1, 4, &layout, ERR));
    NO(millpond_layout_new(on.pipeline, "t", NULL, 1, 4, &layout, ERR));
    NO(millpond_publisher_new(on.pipeline, NULL, ERR));
    NO(millpond_pipeline_stats(on.pipeline, NULL, ERR));
    OK(publish_number(&on, 2));
    free_rig(&on);
    SAME(seen.lines, "{\"n\":2}\n");
    CHECK(batch.array.release && batch.releases == 0);
}

TEST(calls_that_cannot_fail_ignore_a_null_handle) {
    millpond_ack_abort(NULL, NULL), millpond_ack_free(NULL), millpond_batcher_free(NULL);
    millpond_config_free(NULL), millpond_cursor_free(NULL), millpond_error_free(NULL);
    millpond_interrupter_interrupt(NULL), millpond_interrupter_clear(NULL), millpond_interrupter_free(NULL);
    millpond_layout_free(NULL), millpond_pipeline_free(NULL), millpond_publisher_free(NULL);
    millpond_record_set_path(NULL, NULL, 1), millpond_record_fail(NULL, NULL), millpond_report_free(NULL);
    millpond_simulation_free(NULL), millpond_streams_stop(NULL), millpond_streams_free(NULL);
    millpond_ticket_discard(NULL, 1), millpond_ticket_confirm(NULL), millpond_ticket_fail(NULL, NULL);
    millpond_ticket_free(NULL);
    CHECK(!millpond_flush_rows(NULL) && !millpond_flush_reason(NULL) && millpond_flush_at(NULL) == 0);
    CHECK(!millpond_flush_table_count(NULL) && !millpond_flush_runs(NULL, NULL, 1) &&
          !millpond_flush_take_ticket(NULL));
    CHECK(!millpond_config_egress_count(NULL) && !millpond_cursor_position(NULL, NULL) &&
          !millpond_cursor_open_count(NULL));
    CHECK(millpond_simulation_now(NULL) == 0 && !millpond_record_table(NULL).length);
    CHECK(millpond_record_get(NULL, "a").kind == MILLPOND_VALUE_NULL);
    SAME(millpond_flush_table_name(NULL, 0), "");
    SAME(millpond_error_message(NULL), "");
}

TEST(a_short_struct_is_refused_unread_and_a_longer_one_must_end_in_zeros) {
    millpond_config *config;
    OK(millpond_config_new(&config, ERR));
    void *stub = malloc(sizeof(size_t));
    *(size_t *)stub = sizeof(size_t);
    millpond_ack *ack;
    millpond_batcher *batcher;
    FAILS(millpond_config_register_sink(config, "a", stub, ERR), MILLPOND_INVALID, "struct_size of 8");
    FAILS(millpond_config_register_predicate(config, "a", stub, ERR), MILLPOND_INVALID, "struct_size");
    FAILS(millpond_config_register_router(config, "a", stub, ERR), MILLPOND_INVALID, "struct_size");
    FAILS(millpond_config_set_logger(config, stub, ERR), MILLPOND_INVALID, "struct_size");
    FAILS(millpond_ack_new(stub, &ack, ERR), MILLPOND_INVALID, "struct_size");
    FAILS(millpond_batcher_new(stub, NULL, &batcher, ERR), MILLPOND_INVALID, "struct_size");
    *(size_t *)stub = SIZE_MAX;
    FAILS(millpond_ack_new(stub, &ack, ERR), MILLPOND_INVALID, "struct_size");
    free(stub);

    recorder seen = {0};
    struct {
        millpond_sink known;
        uint64_t later;
    } longer = {recording(&seen), 1};
    longer.known.struct_size = sizeof longer;
    FAILS(millpond_config_register_sink(config, "a", &longer.known, ERR), MILLPOND_INVALID, "later version");
    longer.later = 0;
    OK(millpond_config_register_sink(config, "a", &longer.known, ERR));
    CHECK(seen.destroyed == 0);
    millpond_config_free(config);
    CHECK(seen.destroyed == 1);
}

TEST(a_callback_is_destroyed_once_when_its_registration_fails) {
    recorder seen = {0};
    millpond_sink sink = recording(&seen);
    NO(millpond_config_register_sink(NULL, "a", &sink, ERR));
    NO(millpond_config_register_sink(NULL, NULL, &sink, ERR));
    sink.write = NULL;
    FAILS(millpond_config_register_sink(NULL, "a", &sink, ERR), MILLPOND_INVALID, "`sink.write` is NULL");
    CHECK(seen.destroyed == 3);
}

TEST(after_close_calls_fail_and_the_report_stays_the_same) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, ", name: mine, when: n > 1");
    OK(publish_number(&on, 1));
    OK(publish_number(&on, 2));
    millpond_report *first, *second;
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, &first, ERR));
    CHECK(seen.destroyed == 1);

    millpond_publisher *late;
    ack_recorder ack = {0};
    millpond_ack *refused = recording_ack(&ack);
    host_batch batch;
    make_batch(&batch, "n", (int32_t[]){5}, 1);
    FAILS(publish_number(&on, 3), MILLPOND_CLOSED, "closed");
    FAILS(push_batch(&on, &batch, refused, 0), MILLPOND_CLOSED, "closed");
    FAILS(millpond_publisher_flush(on.publisher, ERR), MILLPOND_CLOSED, "closed");
    FAILS(millpond_publisher_new(on.pipeline, &late, ERR), MILLPOND_CLOSED, "closed");
    CHECK(batch.array.release && batch.releases == 0 && !ack.calls[0]);
    millpond_ack_free(refused);
    SAME(ack.calls, "ad");

    OK(millpond_pipeline_cancel(on.pipeline, &second, ERR));
    free_rig(&on);
    SAME(first->json, second->json);
    CONTAINS(first->json,
             "{\"published\":2,\"unrouted\":1,\"rejected\":0,\"egress\":[{\"name\":\"mine\",\"accepted\":1,");
    SAME(first->summary, "2 published, 1 unrouted; mine: 1 delivered");
    CHECK(first->complete && first->published == 2 && first->unrouted == 1 && first->egress_count == 1);
    CHECK(first->struct_size == sizeof *first && first->egress[0]->struct_size == sizeof **first->egress);
    CHECK(first->egress[0]->delivered == 1 && first->egress[0]->batches == 1 && !first->egress[0]->error);
    millpond_report_free(first);
    millpond_report_free(second);
}

TEST(handles_may_be_freed_in_any_order_and_the_row_still_arrives) {
    for (int order = 0; order < 120; order++) {
        recorder seen = {0};
        millpond_config *config = configure("egress: [{type: !host sink}]", recording(&seen));
        rig on;
        millpond_interrupter *interrupter;
        OK(millpond_pipeline_open(config, &on.pipeline, ERR));
        OK(millpond_publisher_new(on.pipeline, &on.publisher, ERR));
        OK(millpond_layout_new(on.pipeline, "t", &number_field, 1, sizeof(number), &on.layout, ERR));
        OK(millpond_publisher_interrupter(on.publisher, &interrupter, ERR));
        OK(publish_number(&on, 1));
        int left[] = {0, 1, 2, 3, 4};
        for (int count = 5, digits = order; count > 0; digits /= count--) {
            switch (left[digits % count]) {
            case 0: millpond_config_free(config); break;
            case 1: millpond_pipeline_free(on.pipeline); break;
            case 2: millpond_publisher_free(on.publisher); break;
            case 3: millpond_layout_free(on.layout); break;
            default: millpond_interrupter_interrupt(interrupter), millpond_interrupter_free(interrupter);
            }
            left[digits % count] = left[count - 1];
        }
        SAME(seen.lines, "{\"n\":1}\n");
        CHECK(seen.destroyed == 1);
    }
}

TEST(yaml_a_file_and_calls_give_the_same_settings) {
    const char *yaml = "batching: {batch_size: 7}\negress: [{type: jsonl, path: 'a b.ndjson'}]\n";
    FILE *file = fopen("\xff.yaml", "w");
    CHECK(fputs(yaml, file) >= 0 && fclose(file) == 0);
    millpond_config *forms[3];
    OK(millpond_config_from_yaml(yaml, &forms[0], ERR));
    OK(millpond_config_from_file("\xff.yaml", &forms[1], ERR));
    OK(millpond_config_new(&forms[2], ERR));
    OK(millpond_config_add_egress(forms[2], "jsonl", &(millpond_option){"path", "a b.ndjson"}, 1, ERR));
    OK(millpond_config_set(forms[2], "batching.batch_size", "7", ERR));
    CHECK(millpond_config_egress_count(forms[2]) == 1);
    const char *printed[3];
    for (int i = 0; i < 3; i++) {
        OK(millpond_config_check(forms[i], &printed[i], ERR));
        SAME(printed[i], printed[0]);
    }
    CONTAINS(printed[0], "batch_size: 7");

    OK(millpond_config_set(forms[2], "egress.0.bach_size", "7", ERR));
    FAILS(millpond_config_check(forms[2], NULL, ERR), MILLPOND_CONFIG, "batch_size");
    for (int i = 0; i < 3; i++) millpond_config_free(forms[i]);
    FAILS(millpond_config_from_file("absent.yaml", forms, ERR), MILLPOND_CONFIG, "absent.yaml");
    FAILS(millpond_config_from_yaml("a: \xff", forms, ERR), MILLPOND_INVALID, "not UTF-8 at byte 3");
}
