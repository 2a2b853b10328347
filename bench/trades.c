/* Publishes trades as the README does: C strings, default settings, and a call for each row.
 *
 *     trades YAML ROWS SYMBOLS
 *
 * It prints the wall seconds from open to close, the caller's CPU seconds, and the process's.
 */
#define _GNU_SOURCE
#include <millpond.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

typedef struct {
    int64_t time, id;
    const char *symbol, *venue;
    double price;
    int32_t quantity;
    bool buy;
} trade;

static double now(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    const millpond_field fields[] = {
        MILLPOND_FIELD(trade, time, MILLPOND_TYPE_TIMESTAMP_US),   MILLPOND_FIELD(trade, id, MILLPOND_TYPE_I64),
        MILLPOND_FIELD(trade, symbol, MILLPOND_TYPE_TEXT_CSTRING), MILLPOND_FIELD(trade, venue, MILLPOND_TYPE_TEXT_CSTRING),
        MILLPOND_FIELD(trade, price, MILLPOND_TYPE_F64),           MILLPOND_FIELD(trade, quantity, MILLPOND_TYPE_I32),
        MILLPOND_FIELD(trade, buy, MILLPOND_TYPE_BOOL),
    };
    static const char *venues[] = {"north-exchange", "south-exchange", "dark", "crossing-network"};
    static char symbols[10000][8];
    const long rows = atol(argv[2]), count = atol(argv[3]);
    for (int i = 0; i < 10000; i++) snprintf(symbols[i], 8, "S%d", i);
    millpond_pipeline *pipeline;
    millpond_layout *layout;
    millpond_publisher *publisher;
    millpond_error *error = NULL;
    const double start = now(CLOCK_MONOTONIC);
    bool failed = millpond_pipeline_open_yaml(argv[1], &pipeline, &error) ||
                  millpond_layout_new(pipeline, "trades", fields, 7, sizeof(trade), &layout, &error) ||
                  millpond_publisher_new(pipeline, &publisher, &error);
    const double cpu = now(CLOCK_THREAD_CPUTIME_ID);
    uint64_t x = 1;
    for (long i = 0; i < rows && !failed; i++) {
        x = x * 6364136223846793005u + 1442695040888963407u;
        const trade row = {1767225600000000 + i * 37 + (x >> 60), i, symbols[((x >> 32) * count) >> 32], venues[(x >> 20) & 3],
                           ((x >> 24) & 0xFFFFF) * 0.01, (x >> 12) & 1023, (x >> 11) & 1};
        failed = millpond_publish(publisher, layout, &row, &error);
    }
    const double caller = now(CLOCK_THREAD_CPUTIME_ID) - cpu;
    if (failed || millpond_pipeline_close(pipeline, MILLPOND_FOREVER, NULL, &error)) {
        fprintf(stderr, "%s\n", millpond_error_message(error));
        return 1;
    }
    printf("%.4f %.4f %.4f\n", now(CLOCK_MONOTONIC) - start, caller, now(CLOCK_PROCESS_CPUTIME_ID));
    return 0;
}
