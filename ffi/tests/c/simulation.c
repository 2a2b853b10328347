/* The simulation. */
#include "probes.h"

static millpond_simulation *start(rig *on, recorder *seen, const char *factor) {
    millpond_config *config =
        configure("simulation: {logical_start_time: 2026-01-01T00:00:00, lag_monitor_interval: 0}\n"
                  "egress: [{type: !host sink}]",
                  recording(seen));
    OK(millpond_config_set(config, "simulation.factor", factor, ERR));
    *on = open_rig(config);
    millpond_simulation *simulation;
    OK(millpond_simulation_new(on->pipeline, &simulation, ERR));
    return simulation;
}

TEST(a_simulation_stamps_each_kind_of_value) {
    recorder seen = {0};
    rig on;
    millpond_simulation *simulation = start(&on, &seen, "0"), *second;
    FAILS(millpond_simulation_new(on.pipeline, &second, ERR), MILLPOND_INVALID, "one simulation");
    millpond_layout *layout;
    OK(millpond_simulation_layout(simulation, MILLPOND_EVENT, &number_field, 1, sizeof(number), &layout,
                                  ERR));
    OK(millpond_simulation_advance_to(simulation, 1.5, ERR));
    FAILS(millpond_simulation_advance_to(simulation, 1, ERR), MILLPOND_INVALID, "backwards");
    CHECK(millpond_simulation_now(simulation) == 1.5);

    OK(millpond_simulation_publish(simulation, layout, "typed", MILLPOND_NUL_TERMINATED, &(number){1}, ERR));
    OK(millpond_simulation_publish_number(simulation, MILLPOND_TELEMETRY, "ab", 1, 0.5, ERR));
    OK(millpond_simulation_publish_integer(simulation, MILLPOND_EVENT, "b", 1, -2, ERR));
    OK(millpond_simulation_publish_bool(simulation, MILLPOND_EVENT, "c", 1, true, ERR));
    OK(millpond_simulation_publish_text(simulation, MILLPOND_EVENT, "d", 1, "[1]", 3, ERR));
    OK(millpond_simulation_publish_json(simulation, MILLPOND_EVENT, "é", 2, "[1]", 3, ERR));
    FAILS(millpond_simulation_publish_json(simulation, MILLPOND_EVENT, "f", 1, "[1", 2, ERR),
          MILLPOND_INVALID, "not JSON");
    FAILS(millpond_simulation_publish_bool(simulation, MILLPOND_EVENT, "é", 1, true, ERR), MILLPOND_INVALID,
          "not UTF-8");
    FAILS(millpond_simulation_publish_bool(simulation, 0, "g", 1, true, ERR), MILLPOND_INVALID, "stream");
    FAILS(millpond_simulation_publish(simulation, on.layout, "h", 1, &(number){1}, ERR), MILLPOND_INVALID,
          "another");
    OK(millpond_simulation_flush(simulation, ERR));

    CONTAINS(seen.lines,
             "{\"stream_type\":\"event\",\"sim_ts\":1.5,\"timestamp\":\"2026-01-01T00:00:01.500\","
             "\"key\":\"typed\",\"value\":{\"n\":1}}\n{\"stream_type\":\"telemetry\"");
    const char *values[] = {"\"path_id\":\"a\",\"value\":0.5}", "\"b\",\"value\":-2}",
                            "\"c\",\"value\":true}", "\"d\",\"value\":\"[1]\"}", "\"é\",\"value\":[1]}"};
    for (size_t i = 0; i < COUNT(values); i++) CONTAINS(seen.lines, values[i]);
    free_rig(&on);
    millpond_layout_free(layout);
    millpond_simulation_free(simulation);
}

TEST(events_have_the_task_that_is_set_and_a_label_reaches_no_ordinary_egress) {
    recorder seen = {0};
    rig on;
    millpond_simulation *simulation = start(&on, &seen, "0");
    millpond_layout *layout;
    OK(millpond_simulation_layout(simulation, MILLPOND_EVENT, &number_field, 1, sizeof(number), &layout,
                                  ERR));
    FAILS(millpond_simulation_set_task(simulation, "weld", 4, &(int64_t){7}, "x", 1, ERR), MILLPOND_INVALID,
          "both");
    OK(millpond_simulation_set_task(simulation, "weld", 4, &(int64_t){7}, NULL, 0, ERR));
    OK(millpond_simulation_publish(simulation, layout, "a", 1, &(number){1}, ERR));
    FAILS(millpond_simulation_publish(simulation, on.layout, "h", 1, &(number){1}, ERR), MILLPOND_INVALID,
          "another");
    OK(millpond_simulation_publish_integer(simulation, MILLPOND_TELEMETRY, "b", 1, 2, ERR));
    OK(millpond_simulation_set_task(simulation, NULL, 0, NULL, NULL, 0, ERR));
    OK(millpond_simulation_publish(simulation, layout, "c", 1, &(number){3}, ERR));
    OK(millpond_simulation_publish_label(simulation, "{}", NULL, NULL, NULL, ERR));
    FAILS(millpond_simulation_publish_label(simulation, "{", NULL, NULL, NULL, ERR), MILLPOND_INVALID,
          "not JSON");
    OK(millpond_simulation_flush(simulation, ERR));
    CONTAINS(seen.lines, "\"key\":\"a\",\"task\":\"weld\",\"instance\":7,\"value\":{\"n\":1}}");
    CONTAINS(seen.lines, "\"path_id\":\"b\",\"value\":2}");
    CONTAINS(seen.lines, "\"key\":\"c\",\"value\":{\"n\":3}}");
    CHECK(!strstr(seen.lines, "label"));
    free_rig(&on);
    millpond_layout_free(layout);
    millpond_simulation_free(simulation);
}

TEST(many_records_each_move_the_clock_and_stop_at_the_first_that_is_wrong) {
    recorder seen = {0};
    rig on;
    millpond_simulation *simulation = start(&on, &seen, "0");
    millpond_layout *layout;
    OK(millpond_simulation_layout(simulation, MILLPOND_TELEMETRY, &number_field, 1, sizeof(number), &layout,
                                  ERR));
    const millpond_stamp stamps[] = {{1, {0, 1}}, {2, {1, 2}}, {3, {2, 2}}};
    size_t accepted;
    FAILS(millpond_simulation_publish_many(simulation, layout, stamps, (number[]){{4}, {5}, {6}},
                                           sizeof(number), 3, "abc", 3, &accepted, ERR),
          MILLPOND_INVALID, "row 2");
    CHECK(accepted == 2 && millpond_simulation_now(simulation) == 2);
    millpond_simulation_free(simulation);
    millpond_layout_free(layout);
    free_rig(&on);
    CONTAINS(seen.lines, "01.000\",\"path_id\":\"a\",\"value\":{\"n\":4}}\n");
    CONTAINS(seen.lines, "02.000\",\"path_id\":\"bc\",\"value\":{\"n\":5}}\n");
}

TEST(the_sleep_of_a_paced_simulation_ends_by_timeout_or_interruption) {
    recorder seen = {0};
    rig on;
    millpond_simulation *simulation = start(&on, &seen, "1");
    millpond_interrupter *interrupter;
    OK(millpond_simulation_interrupter(simulation, &interrupter, ERR));
    millpond_interrupter_interrupt(interrupter);
    FAILS(millpond_simulation_advance_to(simulation, 3600, ERR), MILLPOND_INTERRUPTED, "");
    OK(millpond_simulation_set_timeout(simulation, MILLISECOND, ERR));
    FAILS(millpond_simulation_advance_to(simulation, 3600, ERR), MILLPOND_TIMED_OUT, "");
    millpond_simulation_free(simulation);
    millpond_interrupter_free(interrupter);
    free_rig(&on);
}
