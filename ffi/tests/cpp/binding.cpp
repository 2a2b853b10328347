// The C++ layer. This file is built with exceptions and without.
#include <atomic>
#include <stdexcept>

#include "results.hpp"

using namespace millpond;
using namespace std::chrono_literals;

namespace {

template <class... Handles>
constexpr bool move_only =
    ((std::is_nothrow_move_constructible_v<Handles> && std::is_nothrow_move_assignable_v<Handles> &&
      !std::is_copy_constructible_v<Handles>) &&
     ...);
static_assert(move_only<Config, Pipeline, Publisher, Simulation, Streams, Report, Interrupter, Layout<int>,
                        Batch, Ack, Cursor, Batcher, Ticket, Delivery>);

struct Number {
    int n;
};

Config recording(std::string &lines) {
    Config config;
    config.register_sink("lines", [&lines](Flush &flush) { lines += MUST(flush.json_lines()); })
        .add_egress("!host lines");
    return config;
}

/// A pipeline with a publisher of numbers.
struct Rig {
    explicit Rig(const Config &config) : pipeline(MUST(Pipeline::open(config))) {}
    Result<void> publish(int n) { return publisher.publish(layout, {n}); }

    Pipeline pipeline;
    Publisher publisher = MUST(pipeline.publisher());
    Layout<Number> layout = MUST(pipeline.layout<Number>("numbers", field("n", &Number::n)));
};

/// A batch of one row, which has outlived the pipeline that made it.
template <class T>
Batch batch_of(const char *column, T value) {
    struct Row {
        T value;
    };
    Batch kept;
    Rig rig(Config()
                .register_sink("keep", [&](Flush &flush) { kept = MUST(flush.batch(0)); })
                .add_egress("!host keep"));
    MUST(rig.publisher.publish(MUST(rig.pipeline.layout<Row>("rows", field(column, &Row::value))), {value}));
    MUST(rig.pipeline.close());
    return kept;
}

Ack noting(std::string &outcome) {
    return Ack::on_settled(
        [&outcome](const Outcome &status) { outcome += status ? "committed" : status.error().what(); });
}

template <class Unit>
using Time = std::chrono::time_point<std::chrono::system_clock, Unit>;

}  // namespace

TEST(each_kind_of_member_becomes_its_column) {
    enum class Side : uint8_t { buy = 200 };
    struct Base {
        const int16_t id;
    };
    struct Row : Base {
        bool flag;
        Side side;
        unsigned long long big;
        float ratio;
        std::string owned;
        std::string_view view;
        char array[2];
        const char *pointer;
        Json json;
        Bytes bytes;
        std::vector<std::byte> blob;
        std::optional<double> number;
        std::optional<std::string> text;
        std::chrono::milliseconds took;
        Time<std::chrono::minutes> coarse;
        std::optional<Time<std::chrono::microseconds>> fine;
    };
    std::string lines;
    Rig rig(recording(lines));
    const auto layout = MUST(rig.pipeline.layout<Row>(
        "rows", field("id", &Row::id), field("flag", &Row::flag), field("side", &Row::side),
        field("big", &Row::big), field("ratio", &Row::ratio), field("owned", &Row::owned),
        field("view", &Row::view), field("array", &Row::array), field("pointer", &Row::pointer),
        field("json", &Row::json), field("bytes", &Row::bytes), field("blob", &Row::blob),
        field("number", &Row::number), field("text", &Row::text), field("took", &Row::took),
        field("coarse", &Row::coarse), field("fine", &Row::fine)));
    const Row rows[] = {{{-1},
                         true,
                         Side::buy,
                         UINT64_MAX,
                         0.5f,
                         std::string("a\0b", 3),
                         "é",
                         {'x', 'y'},
                         "p",
                         {"[1]"},
                         {"\xff"},
                         {std::byte{1}},
                         2.5,
                         "t",
                         3ms,
                         Time<std::chrono::minutes>(1min),
                         Time<std::chrono::microseconds>(1us)},
                        {{0}, {}, {}, {}, {}, {}, {}, {}, {}, {"0"}, {}, {}, {}, {}, {}, {}, {}}};
    MUST(rig.publisher.publish_many(layout, rows));
    MUST(rig.publisher.flush());
    SAME(
        lines.c_str(),
        R"({"id":-1,"flag":true,"side":200,"big":18446744073709551615,"ratio":0.5,"owned":"a\u0000b","view":"é",)"
        R"("array":"xy","pointer":"p","json":[1],"bytes":"ff","blob":"01","number":2.5,"text":"t","took":3,)"
        R"("coarse":"1970-01-01T00:01:00Z","fine":"1970-01-01T00:00:00.000001Z"})"
        "\n"
        R"({"id":0,"flag":false,"side":0,"big":0,"ratio":0.0,"owned":"","view":"","array":"","json":0,"bytes":"",)"
        R"("blob":"","took":0,"coarse":"1970-01-01T00:00:00Z"})"
        "\n");
}

TEST(a_long_slice_stops_at_its_bad_row_and_names_it) {
    struct Row {
        std::string text;
    };
    std::vector<Row> rows;
    std::string lines, expected;
    for (int i = 0; i < 1500; i++) rows.push_back({i == 1234 ? "\xff" : std::to_string(i)});
    for (int i = 0; i < 1234; i++) expected += "{\"text\":\"" + std::to_string(i) + "\"}\n";
    Rig rig(recording(lines));
    const auto layout = MUST(rig.pipeline.layout<Row>("rows", field("text", &Row::text)));
    size_t accepted = 0;
    REFUSED(rig.publisher.publish_many(layout, rows, &accepted), MILLPOND_INVALID,
            "row 1234: field \"text\"");
    const Report report = MUST(rig.pipeline.close(1h));
    CHECK(accepted == 1234 && lines == expected && report.size() == 1 && report[0].delivered == 1234);
}

TEST(a_handle_that_is_empty_moved_from_or_closed_gives_an_error) {
    std::string lines;
    Rig rig(recording(lines));
    REFUSED(rig.publisher.publish(Layout<Number>(), {1}), MILLPOND_INVALID, "layout");
    REFUSED(rig.publisher.publish_many(Layout<Number>(), std::vector<Number>(2)), MILLPOND_INVALID, "layout");
    Publisher moved = std::move(rig.publisher);
    REFUSED(rig.publish(1), MILLPOND_INVALID, "publisher");
    MUST(moved.publish(rig.layout, {2}));
    rig.pipeline = Pipeline();
    SAME(lines.c_str(), "{\"n\":2}\n");
    REFUSED(moved.try_publish(rig.layout, {3}), MILLPOND_CLOSED, "closed");
}

TEST(a_mistake_in_the_settings_is_reported_when_they_are_opened) {
    REFUSED(Pipeline::open(Config().add_egress("drop").set("a", "\xff").set("b", "c")), MILLPOND_INVALID,
            "UTF-8");
    REFUSED(Config().register_sink("none", std::unique_ptr<Sink>()).check(), MILLPOND_INVALID, "sink");
    REFUSED(Pipeline::open_yaml("egress: [{type: jsnl}]"), MILLPOND_CONFIG, "jsonl");
    REFUSED(Config::from_file("absent.yaml"), MILLPOND_CONFIG, "absent.yaml");
    CONTAINS(MUST(Config().add_egress("drop", {{"batch_size", "9"}}).check()).c_str(), "batch_size: 9");
}

TEST(a_full_queue_is_an_answer_and_a_wait_can_be_limited_or_interrupted) {
    std::atomic<bool> stuck{true};
    Rig rig(Config()
                .register_sink("slow", [&](Flush &) { WAIT_UNTIL(!stuck); })
                .add_egress("!host slow", {{"batch_size", "1"}, {"max_queued_batches", "1"}}));
    for (int n = 0; MUST(rig.publisher.try_publish(rig.layout, {n})) == Tried::accepted; n++) CHECK(n < 10);
    const Number rows[10] = {};
    size_t accepted = 10;
    CHECK(MUST(rig.publisher.try_publish_many(rig.layout, rows, 10, &accepted)) == Tried::full && accepted == 0);
    MUST(rig.publisher.set_timeout(0.5ms));
    REFUSED(rig.publisher.flush(), MILLPOND_TIMED_OUT, "");
    MUST(rig.publisher.set_timeout(std::chrono::hours::max()));
    MUST(rig.publisher.interrupter()).interrupt();
    REFUSED(rig.publisher.flush(), MILLPOND_INTERRUPTED, "");
    stuck = false;
}

TEST(a_sink_object_retries_confirms_late_and_is_destroyed) {
    struct Late final : Sink {
        explicit Late(std::string &calls) : calls(calls) {}
        ~Late() override { calls += "destroy"; }
        Outcome write(Flush &flush) override {
            CHECK(flush.rows() == 2 && flush.table_name(0) == "numbers" && flush.runs().size() == 1);
            calls += "write ";
            if (calls == "write ") return Error::transient("not yet");
            held = flush.take_ticket();
            held.discard(1);
            return {};
        }
        Outcome sync() override {
            if (held) calls += "sync ";
            held.confirm();
            return {};
        }
        Outcome close() override { return calls += "close ", Outcome(); }

        std::string &calls;
        Ticket held;
    };
    std::string calls;
    Rig rig(Config()
                .register_sink("late", std::make_unique<Late>(calls))
                .add_egress("!host late", {{"flush_interval", "off"}}));
    MUST(rig.publish(1));
    MUST(rig.publish(2));
    const Report report = MUST(rig.pipeline.close());
    SAME(calls.c_str(), "write write sync close destroy");
    CHECK(report->complete && report[0].delivered == 1 && report[0].dropped == 1);
}

TEST(a_close_that_lost_records_fails_and_the_report_has_the_figures) {
    std::atomic<int> warnings{0};
    Rig rig(
        Config()
            .set_logger([&](millpond_level level, const char *) { warnings += level == MILLPOND_LEVEL_WARNING; })
            .register_sink("broken", [](Flush &) -> Outcome { return Error::fatal("out of ink"); })
            .add_egress("!host broken"));
    MUST(rig.publish(1));
    REFUSED(rig.pipeline.close(), MILLPOND_INCOMPLETE, "out of ink");
    CHECK(MUST(rig.pipeline.stats())[0].in_doubt == 1);
    WAIT_UNTIL(warnings > 0);
}

TEST(lambdas_that_cannot_be_copied_serve_as_predicates_and_routers) {
    Rig rig(
        Config()
            .register_predicate("some",
                                [least = std::make_unique<int>(2)](Record &record) {
                                    CHECK(record.table() == "numbers" && !record.text("n") &&
                                          record.get("absent").index() == 0);
                                    return record.number("n") >= *least;
                                })
            .register_router("odd",
                             [](Record &record) -> std::optional<std::string> {
                                 if (std::get<int64_t>(record.get("n")) % 2) return "odd";
                                 return std::nullopt;
                             })
            .add_egress("jsonl", {{"path", "out/"}, {"when", "!host some"}, {"path_router", "!host odd"}}));
    for (int n = 1; n <= 3; n++) MUST(rig.publish(n));
    SAME(MUST(rig.pipeline.close())->summary, "3 published, 1 unrouted; jsonl: 1 delivered, 1 dropped");
    CHECK(system("cat out/odd/* > all") == 0);
    SAME(read_file("all"), "{\"n\":3}\n");
}

TEST(deliveries_go_through_a_batcher_to_a_sink_and_a_refused_one_stays_whole) {
    std::string lines, first, clash;
    Rig rig(recording(lines));
    auto batcher = MUST(Batcher::create({100, 5ms}));
    const auto cursor = MUST(Cursor::create());
    Delivery conflicting{"t", batch_of("a", true), noting(clash)};
    CHECK(MUST(batcher.push({"t", batch_of("a", 1), noting(first)}, 1ms)) == MILLPOND_PUSHED_DEFERRED);
    REFUSED(batcher.push(std::move(conflicting), 1ms), MILLPOND_CONFLICT, "`a`");
    MUST(batcher.push({"t", batch_of("b", 0.5), MUST(cursor.track(7))}, 2ms));
    CHECK(!MUST(batcher.pop()) && MUST(batcher.deadline()) == 6ms);
    MUST(batcher.tick(6ms));
    std::optional<Delivery> merged = MUST(batcher.pop());
    CHECK(merged->reason == MILLPOND_REASON_TIMER && merged->batch.rows() == 2 && first.empty() &&
          clash.empty());

    MUST(rig.publisher.push(std::move(*merged)));
    CHECK(MUST(rig.publisher.try_push(std::move(conflicting))) == Tried::accepted);
    MUST(rig.publisher.flush());
    SAME(lines.c_str(), "{\"a\":1}\n{\"b\":0.5}\n{\"a\":true}\n");
    CHECK(first == "committed" && clash == "committed" && cursor.position() == 7u);
}

TEST(an_ack_that_goes_out_of_scope_aborts_with_all_under_it) {
    std::string outcome;
    {
        std::vector<Ack> members(2);
        members[1] = noting(outcome);
        Ack all = MUST(Ack::composite(std::move(members)));
        MUST(MUST(all.split()).commit());
        CHECK(outcome.empty());
    }
    CONTAINS(outcome.c_str(), "dropped before it was settled");
}

TEST(a_merge_empties_its_inputs_only_if_it_succeeds) {
    std::vector<Batch> inputs;
    inputs.push_back(batch_of("a", 1));
    inputs.push_back(batch_of("a", 1.5));
    REFUSED(merge(std::move(inputs)), MILLPOND_CONFLICT, "Float64");
    inputs[1] = batch_of("b", 1.5);
    const Batch merged = MUST(merge(std::move(inputs)));
    CHECK(inputs.empty() && merged.rows() == 2 && merged.schema.n_children == 2);
}

TEST(a_simulation_takes_values_of_each_type) {
    std::string lines;
    Rig rig(recording(lines).set("simulation.factor", "0").set("simulation.lag_monitor_interval", "0"));
    auto simulation = MUST(rig.pipeline.simulation());
    MUST(simulation.advance_to(1500ms));
    MUST(simulation.publish(MUST(simulation.layout<Number>(MILLPOND_EVENT, field("n", &Number::n))), "a",
                            {1}));
    MUST(simulation.publish_event("b", Json{"[]"}));
    MUST(simulation.publish_event("c", "[]"));
    MUST(simulation.publish_event("d", true));
    MUST(simulation.publish_telemetry("e", -7));
    MUST(simulation.publish_telemetry({}, 0.5f));
    REFUSED(simulation.publish_event("f", UINT64_MAX), MILLPOND_INVALID, "64 signed bits");
    MUST(simulation.flush());
    CHECK(simulation.now() == 1.5);
    for (const char *part :
         {R"("a","value":{"n":1})", R"("b","value":[])", R"("c","value":"[]")", R"("d","value":true)",
          R"("path_id":"e","value":-7)", R"("path_id":"","value":0.5)"}) {
        CONTAINS(lines.c_str(), part);
    }
}

TEST(a_simulation_has_tasks_and_labels) {
    std::string lines;
    Config config = recording(lines);
    config.set("simulation.factor", "0").set("simulation.lag_monitor_interval", "0");
    Rig rig(config.set("egress.1.type", "jsonl").set("egress.1.path", "labels.txt").set("egress.1.when", "labels"));
    auto simulation = MUST(rig.pipeline.simulation());
    MUST(simulation.set_task("weld", 0));
    MUST(simulation.publish_event("a", 1));
    MUST(simulation.set_task("cut", "x"));
    MUST(simulation.publish_event("b", 2));
    MUST(simulation.set_task("paint"));
    MUST(simulation.publish_event("c", 3));
    MUST(simulation.clear_task());
    MUST(simulation.publish_event("d", 4));
    MUST(simulation.publish_label(Json{R"({"fault":"slow"})"}, "weld.rate", Json{"2"}));
    MUST(simulation.flush());
    for (const char *part : {R"("a","task":"weld","instance":0,"value":1)", R"("b","task":"cut")",
                             R"("instance":"x")", R"("c","task":"paint","value":3)", R"("d","value":4)"}) {
        CONTAINS(lines.c_str(), part);
    }
    CONTAINS(read_file("labels.txt"), R"("path":"weld.rate","old":2,"new":null,"label":{"fault":"slow"}})");
    ArrowArrayStream released{};
    REFUSED(rig.publisher.push_stream("numbers", released), MILLPOND_INVALID, "released");
}

TEST(a_stream_runs_from_its_settings) {
    const auto streams = MUST(Streams::open(MUST(Config::from_yaml(
        "streams: [{input: {type: memory, messages: [a, b]}, output: {type: jsonl, path: out.txt}}]"))));
    MUST(streams.run());
    CHECK(MUST(streams.stats())->published == 2);
    SAME(read_file("out.txt"), "a\nb\n");
}

TEST(a_sink_logs_under_its_egress_and_an_error_has_its_place) {
    std::string logged;
    Rig rig(Config()
                .set_logger([&](millpond_level level, const char *text) {
                    if (level == MILLPOND_LEVEL_INFO) logged += text;
                })
                .register_sink("chatty",
                               [](Flush &) -> Outcome {
                                   SinkContext::current().note_progress();
                                   SinkContext::current().log(MILLPOND_LEVEL_INFO, "hello");
                                   return Error::fatal("goodbye");
                               })
                .add_egress("!host chatty", {{"name", "up"}}));
    MUST(rig.publish(1));
    CHECK(FAILURE(rig.pipeline.close()).egress() == "up" && !SinkContext::current());
    CONTAINS(logged.c_str(), "egress \"up\": hello");
    const Error wrong = FAILURE(Pipeline::open_yaml("egress:\n  - {type: drop, batch_size: many}"));
    CHECK(wrong.key() == "egress.0.batch_size" && wrong.line() == 2 && !wrong.source());
}

#ifdef __cpp_exceptions
TEST(what_a_sink_threw_can_be_thrown_again_from_the_error) {
    Rig rig(Config().register_sink("odd", [](Flush &) { throw 7; }).add_egress("!host odd"));
    MUST(rig.publish(1));
    const std::exception_ptr source = FAILURE(rig.publisher.flush()).source();
    CHECK(source);
    try {
        std::rethrow_exception(source);
    } catch (int thrown) {
        CHECK(thrown == 7);
    }
}

TEST(an_exception_in_any_callback_becomes_an_error_and_never_crosses_the_library) {
    struct Throwing final : AckHooks {
        Outcome commit() override { throw std::runtime_error("no commit"); }
        void abort(const Error &) override { throw 1; }
    };
    REFUSED(Ack(std::make_unique<Throwing>()).commit(), MILLPOND_SINK, "no commit");
    Ack::on_settled([](const Outcome &) { throw 1; }).abort("");

    Rig rig(Config()
                .set_logger([](millpond_level, const char *) { throw 1; })
                .register_predicate("picky",
                                    [](Record &record) {
                                        return record.number("n") == 1 ? throw std::runtime_error("not one")
                                                                       : true;
                                    })
                .register_router("lost", [](Record &) -> std::string { throw std::runtime_error("no way"); })
                .register_sink("odd", [](Flush &) { throw 1; })
                .add_egress("!host odd", {{"when", "!host picky"}})
                .add_egress("jsonl", {{"path", "out/"}, {"path_router", "!host lost"}}));
    REFUSED(rig.publish(1), MILLPOND_PANIC, "not one");
    MUST(rig.publish(2));
    REFUSED(rig.pipeline.close(), MILLPOND_INCOMPLETE, "1 published");
    const Report report = MUST(rig.pipeline.stats());
    CONTAINS(report[0].error, "not a std::exception");
    CONTAINS(report[1].error, "no way");
}
#endif
