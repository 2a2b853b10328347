/* What the stats say of a sink, and an egress that is not required. */
#include "probes.h"

static millpond_report *stats(rig *of, millpond_report **last) {
    millpond_report_free(*last);
    OK(millpond_pipeline_stats(of->pipeline, last, ERR));
    return *last;
}

TEST(a_best_effort_sink_that_cannot_open_shows_in_the_stats_and_fails_no_call) {
    fclose(fopen("obstacle", "w"));
    rig on = open_rig(configure("{durability: {path: health-log, max_bytes: 1MiB}, egress: ["
                                "{type: jsonl, name: archive, path: health/},"
                                "{type: jsonl, name: live, path: obstacle/rows, required: false}]}",
                                (millpond_sink){0}));
    millpond_report *report = NULL;
    OK(publish_number(&on, 1));
    WAIT_UNTIL(stats(&on, &report)->egress[0]->oldest_unconfirmed_ns > MILLISECOND);
    OK(millpond_publisher_flush(on.publisher, ERR));
    WAIT_UNTIL(stats(&on, &report)->egress[1]->dropped == 1);

    const millpond_egress_report *archive = report->egress[0], *live = report->egress[1];
    CHECK(archive->state == MILLPOND_EGRESS_HEALTHY && !archive->best_effort && !archive->last_error);
    CHECK(archive->files == 1 && archive->bytes == strlen("{\"n\":1}\n"));
    CHECK(live->state == MILLPOND_EGRESS_FAILED && live->best_effort && live->retries > 0 && !live->error);
    CONTAINS(live->last_error, "obstacle");
    CHECK(report->log_bytes > 0 && report->log_max_bytes == 1 << 20);
    CONTAINS(report->prometheus, "millpond_egress_state{egress=\"live\",state=\"failed\"} 1\n");
    millpond_report_free(report);
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, NULL, ERR));
    free_rig(&on);
}
