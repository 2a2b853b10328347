/* The library's effects on its host process: signals and fork. */
#include <signal.h>
#include <sys/wait.h>

#include "probes.h"

/* Runs `body` with `descriptor` on a pipe that nobody reads, and with SIGPIPE at its default. */
static void with_closed_pipe(int descriptor, void (*body)(void)) {
    struct sigaction before[32] = {0}, after;
    sigset_t mask;
    signal(SIGPIPE, SIG_DFL);
    for (int number = 1; number < 32; number++) sigaction(number, NULL, &before[number]);
    int ends[2];
    const int saved = dup(descriptor);
    CHECK(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], descriptor) == descriptor);
    body();
    CHECK(dup2(saved, descriptor) == descriptor && close(saved) == 0 && close(ends[1]) == 0);

    for (int number = 1; number < 32; number++) {
        CHECK(sigaction(number, NULL, &after) == 0 && after.sa_handler == before[number].sa_handler);
    }
    CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask) == 0 && !sigismember(&mask, SIGPIPE) &&
          !sigismember(&mask, SIGINT));
}

static void publish_to_stdout(void) {
    rig on = open_rig(configure("egress: [{type: stdout}]", (millpond_sink){0}));
    OK(publish_number(&on, 1));
    FAILS(millpond_publisher_flush(on.publisher, ERR), MILLPOND_SINK, "stdout");
    FAILS(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, NULL, ERR), MILLPOND_INCOMPLETE, "stdout");
    free_rig(&on);
}

TEST(a_reader_that_leaves_is_a_sink_error_and_the_signal_handlers_stay) {
    with_closed_pipe(STDOUT_FILENO, publish_to_stdout);
}

static void warn_of_a_cancel(void) {
    rig on = open_rig(configure("egress: [{type: drop, flush_interval: off}]", (millpond_sink){0}));
    OK(publish_number(&on, 1));
    OK(millpond_pipeline_cancel(on.pipeline, NULL, ERR));
    free_rig(&on);
}

TEST(a_warning_to_a_closed_standard_error_does_not_kill_the_host) {
    with_closed_pipe(STDERR_FILENO, warn_of_a_cancel);
}

static uint64_t batches_given(rig *on, size_t egress) {
    millpond_report *report;
    OK(millpond_pipeline_stats(on->pipeline, &report, ERR));
    const uint64_t batches = report->egress[egress]->batches;
    millpond_report_free(report);
    return batches;
}

TEST(the_child_of_a_fork_gets_errors_and_leaves_the_files_to_the_parent) {
    rig on = open_rig(
        configure("batching: {flush_interval: off}\n"
                  "egress: [{type: jsonl, path: out.ndjson}, {type: jsonl, path: rolled/, batch_size: 1}]",
                  (millpond_sink){0}));
    OK(publish_number(&on, 1));
    OK(millpond_publisher_flush(on.publisher, ERR));
    OK(publish_number(&on, 2));
    WAIT_UNTIL(batches_given(&on, 1) == 2);
    /* No thread may be in the allocator, which a sanitizer does not make safe to fork. */
    WAIT_UNTIL(system("! grep -qs '(millpond-.*) [RD]' /proc/$PPID/task/*/stat") == 0);
    CHECK(system("ls -A rolled > before") == 0);

    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        millpond_report *report;
        millpond_publisher *another;
        host_batch batch;
        make_batch(&batch, "n", (int32_t[]){4}, 1);
        FAILS(publish_number(&on, 3), MILLPOND_FORKED, "fork");
        FAILS(push_batch(&on, &batch, NULL, 0), MILLPOND_FORKED, "fork");
        FAILS(millpond_publisher_flush(on.publisher, ERR), MILLPOND_FORKED, "fork");
        FAILS(millpond_publisher_new(on.pipeline, &another, ERR), MILLPOND_FORKED, "fork");
        FAILS(millpond_pipeline_stats(on.pipeline, &report, ERR), MILLPOND_FORKED, "fork");
        FAILS(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, &report, ERR), MILLPOND_FORKED, "fork");
        FAILS(millpond_pipeline_cancel(on.pipeline, &report, ERR), MILLPOND_FORKED, "fork");
        free_rig(&on);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(system("ls -A rolled | cmp -s - before") == 0);
    SAME(read_file("out.ndjson"), "{\"n\":1}\n");
    OK(millpond_pipeline_close(on.pipeline, MILLPOND_FOREVER, NULL, ERR));
    SAME(read_file("out.ndjson"), "{\"n\":1}\n{\"n\":2}\n");
    CHECK(system("cat rolled/* | cmp -s - out.ndjson") == 0);
    free_rig(&on);
}

static rig open_many_egresses(int count) {
    millpond_config *config = configure("batching: {flush_interval: off}", (millpond_sink){0});
    for (int i = 0; i < count; i++) OK(millpond_config_add_egress(config, "drop", NULL, 0, ERR));
    rig on = open_rig(config);
    OK(publish_number(&on, 1));
    OK(millpond_publisher_flush(on.publisher, ERR));
    return on;
}

/* The child's threads take over the stacks of the parent's, which were all asleep in a wait. */
TEST(the_child_of_a_fork_can_open_a_pipeline_of_its_own) {
    rig on = open_many_egresses(20);
    WAIT_UNTIL(system("! grep -qs '(millpond-.*) [RD]' /proc/$PPID/task/*/stat") == 0);
    for (int round = 0; round < 12; round++) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(20);
            rig own = open_many_egresses(10 + round);
            OK(millpond_pipeline_close(own.pipeline, MILLPOND_FOREVER, NULL, ERR));
            _exit(0);
        }
        int status;
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    free_rig(&on);
}
