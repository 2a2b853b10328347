/* Publishes rows that take turns between partitions, and prints its peak memory in bytes.
 *
 *     lake_host CONFIG ROWS PARTITIONS ROW_BYTES
 *
 * Each row's text is ROW_BYTES random letters.
 */
#include <millpond.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int64_t n;
    const char *partition;
    const char *text;
} row;

static const millpond_field fields[] = {
    MILLPOND_FIELD(row, n, MILLPOND_TYPE_I64),
    MILLPOND_FIELD(row, partition, MILLPOND_TYPE_TEXT_CSTRING),
    MILLPOND_FIELD(row, text, MILLPOND_TYPE_TEXT_CSTRING),
};

static long peak_memory(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    long kib = -1;
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return kib * 1024;
}

int main(int argc, char **argv) {
    if (argc != 5) return 2;
    const long rows = atol(argv[2]), partitions = atol(argv[3]), bytes = atol(argv[4]);
    char partition[32], *text = calloc(bytes + 1, 1);
    uint64_t noise = 1;
    millpond_pipeline *pipeline;
    millpond_layout *layout;
    millpond_publisher *publisher;
    millpond_error *error = NULL;
    bool failed = millpond_pipeline_open_yaml(argv[1], &pipeline, &error) ||
                  millpond_layout_new(pipeline, "rows", fields, 3, sizeof(row), &layout, &error) ||
                  millpond_publisher_new(pipeline, &publisher, &error);
    for (long n = 0; n < rows && !failed; n++) {
        snprintf(partition, sizeof partition, "p%ld", n % partitions);
        for (long at = 0; at < bytes; at++) {
            noise = noise * 6364136223846793005u + 1442695040888963407u;
            text[at] = (char)('a' + (noise >> 60));
        }
        failed = millpond_publish(publisher, layout, &(row){n, partition, text}, &error);
    }
    if (failed || millpond_pipeline_close(pipeline, MILLPOND_FOREVER, NULL, &error)) {
        fprintf(stderr, "%s\n", millpond_error_message(error));
        return 1;
    }
    free(text);
    printf("%ld\n", peak_memory());
    return 0;
}
