/* Four threads publish trades. All go to Parquet, and the large ones to JSON lines as well.
 *
 *     cc -O2 -pthread trades.c -o trades $(pkg-config --cflags --libs millpond-static)
 *     ./trades [ROWS]        writes lake/ and large.ndjson; 10 million rows by default
 */
#include <millpond.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { THREADS = 4 };

static const char config[] = "batching: {batch_size: 8192}\n"
                             "egress:\n"
                             "  - {type: parquet, path: 'lake/{table}/'}\n"
                             "  - {type: jsonl, path: large.ndjson, when: 'quantity >= 990'}\n";

typedef struct {
    int64_t time;
    int64_t sequence;
    int32_t thread;
    int32_t quantity;
    const char *symbol;
    double price;
    double fee;
    bool has_fee;
} trade;

static const millpond_field fields[] = {
    MILLPOND_FIELD(trade, time, MILLPOND_TYPE_TIMESTAMP_US),
    MILLPOND_FIELD(trade, thread, MILLPOND_TYPE_I32),
    MILLPOND_FIELD(trade, sequence, MILLPOND_TYPE_I64),
    MILLPOND_FIELD(trade, symbol, MILLPOND_TYPE_TEXT_CSTRING),
    MILLPOND_FIELD(trade, quantity, MILLPOND_TYPE_I32),
    MILLPOND_FIELD(trade, price, MILLPOND_TYPE_F64),
    MILLPOND_OPTIONAL_FIELD(trade, fee, MILLPOND_TYPE_F64, has_fee),
};

typedef struct {
    pthread_t thread;
    int32_t number;
    int64_t rows;
    const millpond_pipeline *pipeline;
    const millpond_layout *layout;
    millpond_error *error;
} worker;

static void *publish_trades(void *argument) {
    static const char *const symbols[] = {"ALDER", "BIRCH", "CEDAR", "ELM", "HAZEL"};
    worker *self = argument;
    const int64_t start = (int64_t)time(NULL) * 1000000;

    /* Each thread has a publisher of its own, so a row takes no lock. */
    millpond_publisher *publisher;
    millpond_status status = millpond_publisher_new(self->pipeline, &publisher, &self->error);
    for (int64_t n = 0; n < self->rows && status == MILLPOND_OK; n++) {
        const trade row = {
            .time = start + n,
            .thread = self->number,
            .sequence = n,
            .symbol = symbols[n % 5],
            .quantity = (int32_t)(n % 1000),
            .price = 100 + (double)(n % 64) / 4,
            .fee = 0.25,
            .has_fee = n % 3 == 0,
        };
        status = millpond_publish(publisher, self->layout, &row, &self->error);
    }
    millpond_publisher_free(publisher);
    return NULL;
}

/* Prints and frees an error, and says whether there was one. */
static bool failed(millpond_error *error) {
    const bool any = error != NULL;
    if (any) fprintf(stderr, "trades: %s\n", millpond_error_message(error));
    millpond_error_free(error);
    return any;
}

int main(int argc, char **argv) {
    char *rest = "";
    const int64_t rows = argc > 1 ? strtoll(argv[1], &rest, 10) : 10000000;
    if (argc > 2 || rows <= 0 || *rest) {
        fprintf(stderr, "usage: trades [ROWS]\n");
        return 2;
    }

    millpond_error *error = NULL;
    millpond_pipeline *pipeline;
    millpond_layout *layout;
    if (millpond_pipeline_open_yaml(config, &pipeline, &error) ||
        millpond_layout_new(pipeline, "trades", fields, sizeof fields / sizeof *fields, sizeof(trade),
                            &layout, &error)) {
        millpond_pipeline_free(pipeline);
        return failed(error);
    }

    worker workers[THREADS];
    int started = 0;
    for (; started < THREADS; started++) {
        worker *next = &workers[started];
        *next = (worker){.number = started, .pipeline = pipeline, .layout = layout};
        next->rows = rows / THREADS + (started < rows % THREADS);
        if (pthread_create(&next->thread, NULL, publish_trades, next)) break;
    }
    bool trouble = started < THREADS;
    if (trouble) fprintf(stderr, "trades: cannot start a thread\n");
    for (int i = 0; i < started; i++) {
        pthread_join(workers[i].thread, NULL);
        trouble |= failed(workers[i].error);
    }

    /* Close fails unless every record arrived, and gives the report either way. */
    millpond_report *report;
    millpond_pipeline_close(pipeline, MILLPOND_FOREVER, &report, &error);
    trouble |= failed(error);
    if (report) puts(report->json);

    millpond_report_free(report);
    millpond_layout_free(layout);
    millpond_pipeline_free(pipeline);
    return trouble;
}
