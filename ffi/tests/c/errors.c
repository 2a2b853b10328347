/* An error's place and source, and what a sink tells its egress. */
#include "probes.h"

static void count_destroy(uintptr_t count) { ++*(atomic_int *)count; }

static millpond_error *fail_with_source(uintptr_t count, millpond_flush *flush) {
    (void)flush;
    millpond_error *error = millpond_error_new(MILLPOND_SINK, "out of ink");
    millpond_error_set_source(error, count, count_destroy);
    return error;
}

TEST(a_sinks_own_error_comes_back_with_its_egress_and_is_destroyed_once) {
    static atomic_int destroyed;
    const millpond_sink sink = {sizeof sink, (uintptr_t)&destroyed, fail_with_source};
    rig on = open_rig(configure("egress: [{type: drop}, {name: printer, type: !host sink}]", sink));
    millpond_error *errors[2];
    millpond_report *report;
    OK(publish_number(&on, 1));
    CHECK(millpond_publisher_flush(on.publisher, &errors[0]) == MILLPOND_SINK);
    CHECK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, &report, &errors[1]) == MILLPOND_INCOMPLETE);
    free_rig(&on);
    const millpond_error *all[] = {errors[0], errors[1], report->egress[1]->failure};
    for (size_t i = 0; i < COUNT(all); i++) {
        SAME(millpond_error_egress(all[i]), "printer");
        CHECK(millpond_error_source(all[i], count_destroy) == (uintptr_t)&destroyed);
        CHECK(millpond_error_source(all[i], NULL) == 0);
    }
    CHECK(report->egress[0]->failure == NULL && destroyed == 0);
    millpond_report_free(report);
    millpond_error_free(errors[0]);
    millpond_error_free(errors[1]);
    WAIT_UNTIL(destroyed == 1);
}

TEST(a_wrong_setting_has_its_key_and_line) {
    millpond_pipeline *pipeline;
    millpond_error *error;
    CHECK(millpond_pipeline_open_yaml("egress:\n  - type: drop\n    batch_size: many\n", &pipeline, &error));
    SAME(millpond_error_key(error), "egress.0.batch_size");
    SAME(millpond_error_file(error), "");
    CHECK(millpond_error_line(error) == 3 && millpond_error_source(error, NULL) == 0);
    millpond_error_free(error);
}

static millpond_error *write_slowly(uintptr_t kept, millpond_flush *flush) {
    (void)flush;
    millpond_sink_context *context = *(millpond_sink_context **)kept = millpond_sink_context_current();
    millpond_sink_context_log(context, MILLPOND_LEVEL_WARNING, "the link is slow");
    for (int i = 0; i < 150; i++, usleep(10000)) millpond_sink_context_note_progress(context);
    return NULL;
}

static void keep_warning(uintptr_t text, millpond_level level, const char *message) {
    if (level == MILLPOND_LEVEL_WARNING) snprintf((char *)text, 256, "%s", message);
}

TEST(a_sink_that_notes_progress_is_not_stalled_and_its_messages_reach_the_logger) {
    char warning[256] = "";
    millpond_sink_context *kept = millpond_sink_context_current();
    CHECK(kept == NULL);
    const millpond_sink sink = {sizeof sink, (uintptr_t)&kept, write_slowly};
    const millpond_logger logger = {sizeof logger, (uintptr_t)warning, keep_warning};
    millpond_config *config =
        configure("{batching: {drain_stall_seconds: 0.7}, egress: [{name: up, type: !host sink}]}", sink);
    OK(millpond_config_set_logger(config, &logger, ERR));
    rig on = open_rig(config);
    OK(publish_number(&on, 1));
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, NULL, ERR));
    free_rig(&on);
    SAME(warning, "egress \"up\": the link is slow");
    millpond_sink_context_note_progress(kept);
    millpond_sink_context_free(kept);
}
