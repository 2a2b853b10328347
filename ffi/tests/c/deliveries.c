/* Acks, the cursor, the Batcher and the merge. */
#include "probes.h"

TEST(a_pushed_batch_is_committed_and_released_once_and_a_copied_one_stays_with_the_host) {
    recorder seen = {0};
    rig on = recorded_rig(&seen, "");
    ack_recorder first = {0}, second = {0};
    host_batch moved, copied;
    int32_t values[] = {3};
    make_batch(&moved, "a", (int32_t[]){1, 2}, 2);
    make_batch(&copied, "b", values, 1);
    FAILS(push_batch(&on, &moved, NULL, 2), MILLPOND_INVALID, "flags");
    OK(push_batch(&on, &moved, recording_ack(&first), 0));
    OK(push_batch(&on, &copied, recording_ack(&second), MILLPOND_COPY));
    values[0] = -1;
    CHECK(!moved.array.release && copied.array.release);
    FAILS(push_batch(&on, &moved, NULL, 0), MILLPOND_INVALID, "released");
    free_rig(&on);
    SAME(seen.lines, "{\"a\":1}\n{\"a\":2}\n{\"b\":3}\n");
    SAME(first.calls, "cd");
    SAME(second.calls, "cd");
    CHECK(moved.releases == 1 && copied.releases == 0);
}

/* A stream of two batches, which then ends with the code `end`. */
typedef struct {
    host_batch batches[2];
    int given, end;
} host_stream;

static void stream_schema_release(struct ArrowSchema *schema) { schema->release = NULL; }

static int stream_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out) {
    *out = ((host_stream *)stream->private_data)->batches[0].schema;
    out->release = stream_schema_release;
    return 0;
}

static int stream_next(struct ArrowArrayStream *stream, struct ArrowArray *out) {
    host_stream *state = stream->private_data;
    if (state->given == 2) return state->end;
    *out = state->batches[state->given++].array;
    return 0;
}

static const char *stream_error(struct ArrowArrayStream *stream) {
    (void)stream;
    return "the disk is gone";
}

static void stream_release(struct ArrowArrayStream *stream) { stream->release = NULL; }

TEST(a_stream_is_pushed_up_to_its_end_or_its_failure_and_each_array_is_released_once) {
    const int32_t values[] = {1, 2, 3};
    for (int fails = 0; fails < 2; fails++) {
        recorder seen = {0};
        rig on = recorded_rig(&seen, "");
        host_stream state = {.end = fails ? 5 : 0};
        make_batch(&state.batches[0], "a", values, 2);
        make_batch(&state.batches[1], "a", values + 2, 1);
        struct ArrowArrayStream stream = {stream_schema, stream_next, stream_error, stream_release, &state};
        uint64_t accepted = 9;
        FAILS(millpond_push_stream(on.publisher, "t", NULL, 0, &accepted, ERR), MILLPOND_INVALID, "NULL");
        CHECK(accepted == 0);
        if (fails) {
            FAILS(millpond_push_stream(on.publisher, "t", &stream, MILLPOND_COPY, &accepted, ERR),
                  MILLPOND_SOURCE, "the disk is gone");
        } else {
            OK(millpond_push_stream(on.publisher, "t", &stream, 0, &accepted, ERR));
        }
        CHECK(accepted == 3 && stream.release);
        free_rig(&on);
        SAME(seen.lines, "{\"a\":1}\n{\"a\":2}\n{\"a\":3}\n");
        CHECK(state.batches[0].releases == 1 && state.batches[1].releases == 1);
    }
}

TEST(a_failed_commit_in_a_composite_undoes_those_before_it_and_aborts_the_rest) {
    ack_recorder seen[3] = {[1] = {.commit_fails = true}};
    millpond_ack *members[] = {recording_ack(&seen[0]), recording_ack(&seen[1]), recording_ack(&seen[2])};
    millpond_ack *all;
    FAILS(millpond_ack_composite((millpond_ack *[]){members[0], members[0]}, 2, &all, ERR), MILLPOND_INVALID,
          "twice");
    OK(millpond_ack_composite(members, 3, &all, ERR));
    FAILS(millpond_ack_commit(all, ERR), MILLPOND_SOURCE, "the offset is gone");
    SAME(seen[0].calls, "cud");
    SAME(seen[1].calls, "cad");
    SAME(seen[2].calls, "ad");
}

TEST(a_split_ack_aborts_if_either_half_does) {
    ack_recorder seen = {0};
    millpond_ack *half = recording_ack(&seen), *other;
    OK(millpond_ack_split(half, &other, ERR));
    OK(millpond_ack_commit(half, ERR));
    SAME(seen.calls, "");
    millpond_ack_abort(other, "no luck");
    SAME(seen.calls, "ad");
    SAME(seen.reason, "no luck");
}

TEST(a_cursor_passes_only_an_unbroken_run_of_commits) {
    millpond_cursor *cursor;
    millpond_ack *acks[3];
    uint64_t position = 0;
    OK(millpond_cursor_new(&cursor, ERR));
    for (uint64_t i = 0; i < 3; i++) OK(millpond_cursor_track(cursor, 10 * (i + 1), &acks[i], ERR));
    OK(millpond_ack_commit(acks[1], ERR));
    CHECK(!millpond_cursor_position(cursor, &position) && millpond_cursor_open_count(cursor) == 3);
    FAILS(millpond_cursor_wait_below(cursor, 2, 0, ERR), MILLPOND_TIMED_OUT, "still open");
    FAILS(millpond_cursor_wait_below(cursor, 2, -5, ERR), MILLPOND_TIMED_OUT, "still open");
    OK(millpond_ack_commit(acks[0], ERR));
    OK(millpond_cursor_wait_below(cursor, 2, MILLPOND_FOREVER, ERR));
    millpond_ack_abort(acks[2], "refused");
    FAILS(millpond_cursor_wait_below(cursor, 1, MILLPOND_FOREVER, ERR), MILLPOND_ABORTED, "refused");
    CHECK(millpond_cursor_position(cursor, &position) && position == 20);
    millpond_cursor_free(cursor);
}

static millpond_status offer(millpond_batcher *to, host_batch *batch, millpond_ack *ack, int64_t now,
                             millpond_pushed *fate) {
    return millpond_batcher_push(to, "t", &batch->array, &batch->schema, ack, 0, now, fate, ERR);
}

TEST(a_batcher_emits_at_its_count_and_one_ack_then_settles_all) {
    millpond_batcher *batcher;
    OK(millpond_batcher_new(&(millpond_batcher_settings){sizeof(millpond_batcher_settings), 3, 100, 0, 0, 0},
                            NULL, &batcher, ERR));
    host_batch a, b, clash;
    make_batch(&a, "a", (int32_t[]){1, 2}, 2);
    make_batch(&b, "b", (int32_t[]){3}, 1);
    make_batch(&clash, "a", (float[]){1}, 1);
    clash.field.format = "f";
    ack_recorder seen[2] = {0};
    millpond_pushed fate;
    millpond_ack *second = recording_ack(&seen[1]), *both;
    OK(offer(batcher, &a, recording_ack(&seen[0]), 0, &fate));
    CHECK(fate == MILLPOND_PUSHED_DEFERRED);
    FAILS(offer(batcher, &clash, second, 1, NULL), MILLPOND_CONFLICT, "column `a`");
    CHECK(clash.array.release && clash.releases == 0);
    OK(offer(batcher, &b, second, 2, &fate));
    CHECK(fate == MILLPOND_PUSHED_EMITTED);

    struct ArrowArray array;
    struct ArrowSchema schema;
    const char *table;
    millpond_reason reason;
    OK(millpond_batcher_pop(batcher, &array, &schema, &both, &table, &reason, ERR));
    CHECK(reason == MILLPOND_REASON_SIZE && !seen[0].calls[0]);
    recorder sink = {0};
    rig on = recorded_rig(&sink, "");
    OK(millpond_push(on.publisher, table, &array, &schema, both, 0, ERR));
    schema.release(&schema);
    free_rig(&on);
    SAME(sink.lines, "{\"a\":1}\n{\"a\":2}\n{\"b\":3}\n");
    SAME(seen[0].calls, "cd");
    SAME(seen[1].calls, "cd");
    OK(millpond_batcher_pop(batcher, &array, &schema, &both, NULL, NULL, ERR));
    CHECK(!both && !array.release && !schema.release);
    millpond_batcher_free(batcher);
    CHECK(a.releases == 1 && b.releases == 1);
}

static void count_message(uintptr_t count, millpond_level level, const char *message) {
    *(int *)count += level == MILLPOND_LEVEL_WARNING && strstr(message, "cancelled");
}

TEST(a_batcher_emits_at_its_deadline_and_freeing_it_aborts_what_is_left) {
    int warnings = 0;
    const millpond_logger log = {sizeof log, (uintptr_t)&warnings, count_message, NULL};
    millpond_batcher_settings settings = {sizeof settings, 0, 100, 0, MILLPOND_ON_CONFLICT_SPLIT, 0};
    millpond_batcher *batcher;
    FAILS(millpond_batcher_new(&settings, &log, &batcher, ERR), MILLPOND_CONFIG, "count");
    settings.count = 1000;
    OK(millpond_batcher_new(&settings, &log, &batcher, ERR));
    host_batch batch;
    make_batch(&batch, "a", (int32_t[]){1}, 1);
    ack_recorder seen = {0};
    int64_t deadline;
    FAILS(offer(batcher, &batch, NULL, -1, NULL), MILLPOND_INVALID, "negative");
    OK(offer(batcher, &batch, recording_ack(&seen), 7, NULL));
    OK(millpond_batcher_tick(batcher, 106, ERR));
    OK(millpond_batcher_deadline(batcher, &deadline, ERR));
    CHECK(deadline == 107);
    OK(millpond_batcher_tick(batcher, 107, ERR));
    OK(millpond_batcher_deadline(batcher, &deadline, ERR));
    CHECK(deadline == MILLPOND_FOREVER && !seen.calls[0]);
    millpond_batcher_free(batcher);
    SAME(seen.calls, "ad");
    CHECK(warnings == 1 && batch.releases == 1);
}

TEST(a_merge_takes_over_every_input_or_none) {
    host_batch a, b;
    make_batch(&a, "a", (int32_t[]){1, 2}, 2);
    make_batch(&b, "a", (int32_t[]){3}, 1);
    struct ArrowArray arrays[] = {a.array, b.array}, merged;
    const struct ArrowSchema schemas[] = {a.schema, b.schema};
    b.field.format = "f";
    FAILS(millpond_merge(arrays, schemas, 2, 0, &merged, NULL, ERR), MILLPOND_CONFLICT, "Float32");
    b.field.format = "?";
    FAILS(millpond_merge(arrays, schemas, 2, 0, &merged, NULL, ERR), MILLPOND_INVALID, "input 2");
    CHECK(arrays[0].release && arrays[1].release && !merged.release && a.releases + b.releases == 0);
    b.field.format = "i";
    OK(millpond_merge(arrays, schemas, 2, 0, &merged, NULL, ERR));
    CHECK(!arrays[0].release && !arrays[1].release && merged.length == 3);
    CHECK(memcmp(merged.children[0]->buffers[1], (int32_t[]){1, 2, 3}, 12) == 0);
    merged.release(&merged);
    CHECK(a.releases == 1 && b.releases == 1);
}
