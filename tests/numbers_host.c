/* Publishes numbered rows to the table `rows`, and then ends in one of several ways.
 *
 *     numbers_host CONFIG ROWS HOW
 *
 * The configuration may use the sink `!host own` and the router `!host own`. HOW is one of these:
 *
 *     close     closes, and exits with 1 if that fails
 *     deadline  closes with a deadline of two seconds
 *     trickle   closes, after a second publisher has sent a row each millisecond beside the first
 *     barriers  closes, after each of 16 threads has published ROWS rows and all have flushed at once
 *     die       ends as a kill would
 *     return    returns from main with the pipeline open
 *     late      returns, and an exit handler from before the open publishes one more row and closes
 *     fork      returns, after a child of a fork has called exit
 *     signal    calls exit from a signal handler, in the middle of publishing more rows
 */
#define _DEFAULT_SOURCE
#include <millpond.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 16 };

typedef struct {
    int64_t n;
    const char *text;
} row;

static const millpond_field fields[] = {
    MILLPOND_FIELD(row, n, MILLPOND_TYPE_I64),
    MILLPOND_FIELD(row, text, MILLPOND_TYPE_TEXT_CSTRING),
};

static millpond_pipeline *pipeline;
static millpond_layout *layout;
static int64_t rows;
static atomic_bool done;
static pthread_barrier_t all_published;
static _Thread_local millpond_error *error;

static void must(millpond_status status) {
    if (status == MILLPOND_OK) return;
    fprintf(stderr, "%s\n", millpond_error_message(error));
    _exit(1);
}

static millpond_publisher *new_publisher(void) {
    millpond_publisher *publisher;
    must(millpond_publisher_new(pipeline, &publisher, &error));
    return publisher;
}

static void publish(millpond_publisher *publisher, int64_t first, int64_t count) {
    /* Most of the text is the same in every row, so it takes far more room in a log than in Parquet. */
    char text[161];
    for (int64_t n = first; n < first + count; n++) {
        snprintf(text, sizeof text, "%160x", (unsigned)n * (unsigned)n * 2654435761u);
        must(millpond_publish(publisher, layout, &(row){n, text}, &error));
    }
}

static void *trickle(void *publisher) {
    for (; !done; usleep(1000)) {
        /* A full log may refuse it. */
        millpond_publisher_set_timeout(publisher, 0, NULL);
        millpond_publish(publisher, layout, &(row){-1, ""}, NULL);
    }
    return NULL;
}

static void *publish_and_flush(void *thread) {
    millpond_publisher *publisher = new_publisher();
    publish(publisher, (intptr_t)thread * rows, rows);
    pthread_barrier_wait(&all_published);
    must(millpond_publisher_flush(publisher, &error));
    return NULL;
}

static void publish_one_more_and_close(void) {
    publish(new_publisher(), rows, 1);
    must(millpond_pipeline_close(pipeline, MILLPOND_FOREVER, NULL, &error));
}

static void say_called(uintptr_t user_data) {
    (void)user_data;
    puts("a callback was called");
}

static millpond_error *own_write(uintptr_t user_data, millpond_flush *flush) {
    (void)flush;
    say_called(user_data);
    return NULL;
}

static void own_route(uintptr_t user_data, millpond_record *record) {
    (void)record;
    say_called(user_data);
}

static void own_log(uintptr_t user_data, millpond_level level, const char *message) {
    (void)user_data;
    if (level == MILLPOND_LEVEL_WARNING) fprintf(stderr, "logged: %s\n", message);
}

static void open_pipeline(const char *yaml) {
    const millpond_sink sink = {.struct_size = sizeof sink, .write = own_write, .destroy = say_called};
    const millpond_router router = {.struct_size = sizeof router, .route = own_route};
    const millpond_logger logger = {.struct_size = sizeof logger, .write = own_log};
    millpond_config *config;
    must(millpond_config_from_yaml(yaml, &config, &error));
    if (strstr(yaml, "type: !host")) must(millpond_config_register_sink(config, "own", &sink, &error));
    must(millpond_config_register_router(config, "own", &router, &error));
    must(millpond_config_set_logger(config, &logger, &error));
    must(millpond_pipeline_open(config, &pipeline, &error));
    millpond_config_free(config);
    must(millpond_layout_new(pipeline, "rows", fields, 2, sizeof(row), &layout, &error));
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    const char *how = argv[3];
    rows = atoll(argv[2]);
    if (!strcmp(how, "late")) atexit(publish_one_more_and_close);
    open_pipeline(argv[1]);

    pthread_t threads[THREADS];
    millpond_publisher *publisher = new_publisher();
    if (!strcmp(how, "barriers")) {
        pthread_barrier_init(&all_published, NULL, THREADS);
        for (intptr_t i = 0; i < THREADS; i++) {
            pthread_create(&threads[i], NULL, publish_and_flush, (void *)i);
        }
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    } else if (!strcmp(how, "trickle")) {
        pthread_create(&threads[0], NULL, trickle, new_publisher());
        publish(publisher, 0, rows);
        done = true;
        pthread_join(threads[0], NULL);
    } else {
        publish(publisher, 0, rows);
    }

    if (!strcmp(how, "die")) _exit(0);
    if (!strcmp(how, "signal")) {
        signal(SIGALRM, exit);
        ualarm(20000, 0);
        publish(publisher, rows, INT32_MAX);
    }
    if (!strcmp(how, "fork")) {
        if (fork() == 0) exit(0);
        wait(NULL);
    }
    if (!strcmp(how, "return") || !strcmp(how, "late") || !strcmp(how, "fork")) return 0;
    const int64_t timeout_ns = strcmp(how, "deadline") ? MILLPOND_FOREVER : 2000000000;
    must(millpond_pipeline_close(pipeline, timeout_ns, NULL, &error));
}
