/* Full queues, timeouts, interruption, and a sink that does not return. */
#include <pthread.h>

#include "probes.h"

/* Publishes until the queue behind a stuck sink is full, and returns how many rows that took. */
static uint64_t fill(rig *on, recorder *seen) {
    seen->stuck = true;
    OK(publish_number(on, 0));
    WAIT_UNTIL(seen->writes == 1);
    uint64_t rows = 1;
    while (millpond_try_publish(on->publisher, on->layout, &(number){0}, NULL) == MILLPOND_OK)
        CHECK(++rows < 10);
    return rows;
}

TEST(a_full_queue_refuses_at_once_or_at_the_timeout_and_loses_nothing) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, ", batch_size: 1, max_queued_batches: 2");
    const uint64_t rows = fill(&on, &seen);
    size_t accepted = 9;
    host_batch batch;
    make_batch(&batch, "n", (int32_t[]){1}, 1);
    FAILS(millpond_try_publish_many(on.publisher, on.layout, (number[2]){0}, 4, 2, NULL, 0, &accepted, ERR),
          MILLPOND_FULL, "row 0");
    FAILS(millpond_try_push(on.publisher, "t", &batch.array, &batch.schema, NULL, 0, ERR), MILLPOND_FULL,
          "full");
    CHECK(accepted == 0 && batch.array.release && batch.releases == 0);
    OK(millpond_publisher_set_timeout(on.publisher, 5 * MILLISECOND, ERR));
    FAILS(publish_number(&on, 1), MILLPOND_TIMED_OUT, "");
    FAILS(millpond_publisher_flush(on.publisher, ERR), MILLPOND_TIMED_OUT, "");

    millpond_report *live;
    OK(millpond_pipeline_stats(on.pipeline, &live, ERR));
    const millpond_egress_report *line = live->egress[0];
    CHECK(!live->complete && line->accepted == rows && line->in_doubt == 1 && line->pending == rows - 1);
    CHECK(line->queued_batches > 0 && line->queued_bytes > 0);
    millpond_report_free(live);

    seen.stuck = false;
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, NULL, ERR));
    CHECK(seen.writes == (int)rows);
    free_rig(&on);
}

static void *flush_until_interrupted(void *publisher) {
    FAILS(millpond_publisher_flush(publisher, ERR), MILLPOND_INTERRUPTED, "interrupted");
    return NULL;
}

TEST(another_thread_may_interrupt_a_wait_but_not_share_the_publisher) {
    recorder seen = {.stuck = true};
    rig on = recorded_rig(&seen, "");
    millpond_interrupter *interrupter;
    OK(millpond_publisher_interrupter(on.publisher, &interrupter, ERR));
    OK(publish_number(&on, 1));
    pthread_t waiter;
    CHECK(pthread_create(&waiter, NULL, flush_until_interrupted, on.publisher) == 0);
    WAIT_UNTIL(seen.writes == 1);
    FAILS(millpond_publisher_flush(on.publisher, ERR), MILLPOND_INVALID, "another call is using this handle");
    millpond_interrupter_interrupt(interrupter);
    pthread_join(waiter, NULL);

    millpond_interrupter_interrupt(interrupter);
    millpond_interrupter_clear(interrupter);
    OK(millpond_publisher_set_timeout(on.publisher, 0, ERR));
    FAILS(millpond_publisher_flush(on.publisher, ERR), MILLPOND_TIMED_OUT, "");
    seen.stuck = false;
    millpond_interrupter_free(interrupter);
    free_rig(&on);
}

static void keep_warning(uintptr_t user_data, millpond_level level, const char *message) {
    if (level == MILLPOND_LEVEL_WARNING) snprintf((char *)user_data, 512, "%s", message);
}

TEST(close_gives_up_on_a_stuck_sink_which_may_return_after_every_handle_is_freed) {
    static char warning[512];
    recorder seen = {0};
    millpond_config *config = configure(
        "egress: [{type: !host sink, name: slow, batch_size: 1, max_queued_batches: 2}]", recording(&seen));
    OK(millpond_config_set_logger(
        config, &(millpond_logger){sizeof(millpond_logger), (uintptr_t)warning, keep_warning, NULL}, ERR));
    rig on = open_rig(config);
    const uint64_t rows = fill(&on, &seen);

    millpond_report *report;
    FAILS(millpond_pipeline_close(on.pipeline, 10 * MILLISECOND, &report, ERR), MILLPOND_INCOMPLETE, "slow");
    free_rig(&on);
    const millpond_egress_report *line = report->egress[0];
    CHECK(!report->complete && line->in_doubt == 1 && line->lost == rows - 1 && line->error && line->status);
    CONTAINS(warning, "slow");
    millpond_report_free(report);

    CHECK(seen.destroyed == 0);
    seen.stuck = false;
    WAIT_UNTIL(seen.destroyed == 1);
    SAME(seen.lines, "{\"n\":0}\n");
}

TEST(a_queue_that_stays_full_is_a_stall_that_names_the_sink) {
    recorder seen = {0};
    rig on =
        recorded_rig(&seen, ", name: slow, batch_size: 1, max_queued_batches: 1, drain_stall_seconds: 0.05");
    fill(&on, &seen);
    FAILS(publish_number(&on, 1), MILLPOND_STALLED, "slow");
    seen.stuck = false;
    free_rig(&on);
    WAIT_UNTIL(seen.destroyed == 1);
}

TEST(cancel_aborts_what_is_held_and_is_not_a_failure) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    ack_recorder ack = {0};
    host_batch batch;
    make_batch(&batch, "n", (int32_t[]){1, 2}, 2);
    OK(push_batch(&on, &batch, recording_ack(&ack), 0));
    millpond_report *report;
    OK(millpond_pipeline_cancel(on.pipeline, &report, ERR));
    CHECK(report->egress[0]->lost == 2 && report->egress[0]->status == MILLPOND_CANCELLED);
    SAME(ack.calls, "ad");
    millpond_report_free(report);
    free_rig(&on);
    WAIT_UNTIL(batch.releases == 1 && seen.destroyed == 1);
}
