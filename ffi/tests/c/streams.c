/* Streams that a host runs from its configuration. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>

#include "probes.h"

static millpond_streams *open_stream(recorder *seen, const char *input) {
    char yaml[512];
    snprintf(yaml, sizeof yaml,
             "streams: [{input: %s, output: {type: !host sink}, pipeline: {processors: "
             "[{type: json_to_arrow}, {type: batch, count: 2, timeout_ms: 1}]}}]",
             input);
    millpond_config *config = configure(yaml, recording(seen));
    millpond_streams *streams;
    OK(millpond_streams_open(config, &streams, ERR));
    millpond_config_free(config);
    return streams;
}

TEST(a_stream_runs_to_its_end_or_to_its_first_bad_line) {
    for (int bad = 0; bad < 2; bad++) {
        recorder seen = {0};
        millpond_streams *streams =
            open_stream(&seen, bad ? "{type: memory, messages: ['{\"a\": 1}', '{\"a\": true}']}"
                                   : "{type: memory, messages: ['{\"a\": 1}']}");
        millpond_report *report;
        FAILS(millpond_streams_run(streams, &report, ERR), bad ? MILLPOND_CONFLICT : MILLPOND_OK, "");
        if (bad) OK(millpond_streams_stats(streams, &report, ERR));
        CHECK(report->egress[0]->delivered == 1);
        SAME(seen.lines, "{\"a\": 1}\n");
        millpond_streams_free(streams);
        millpond_report_free(report);
    }
}

/* Checks that each thread of the library blocks the host's signals, and returns how many there are. */
static int count_deaf_threads(void) {
    glob_t threads;
    int count = 0;
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        const char *status = read_file(threads.gl_pathv[i]);
        if (!strstr(status, "Name:\tmillpond-")) continue;
        const unsigned long long blocked = strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"), NULL, 16);
        CHECK(blocked >> (SIGTERM - 1) & blocked >> (SIGPIPE - 1) & 1);
        count++;
    }
    globfree(&threads);
    return count;
}

static void *run(void *streams) { return (void *)(intptr_t)millpond_streams_run(streams, NULL, NULL); }

TEST(an_endless_stream_takes_no_signals_and_drains_when_stopped_and_gives_up_when_cancelled) {
    for (int cancel = 0; cancel < 2; cancel++) {
        const char *name = cancel ? "cancelled" : "stopped";
        CHECK(mkfifo(name, 0600) == 0);
        const int writer = open(name, O_RDWR);
        CHECK(write(writer, "{\"a\": 1}\n", 9) == 9);
        recorder seen = {.stuck = true};
        millpond_streams *streams =
            open_stream(&seen, cancel ? "{type: file, path: cancelled}" : "{type: file, path: stopped}");
        pthread_t runner;
        void *status;
        CHECK(pthread_create(&runner, NULL, run, streams) == 0);
        WAIT_UNTIL(seen.writes == 1);
        CHECK(count_deaf_threads() >= 2);
        if (cancel) {
            OK(millpond_streams_cancel(streams, NULL, ERR));
        } else {
            millpond_streams_stop(streams);
            seen.stuck = false;
        }
        pthread_join(runner, &status);
        CHECK((intptr_t)status == (cancel ? MILLPOND_CANCELLED : MILLPOND_OK));
        seen.stuck = false;
        millpond_streams_free(streams);
        close(writer);
        WAIT_UNTIL(seen.destroyed == 1);
    }
}
