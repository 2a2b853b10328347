// Nested members, and members declared with millpond::as. This file is built with exceptions and without.
#include <deque>
#include <map>
#include <unordered_map>
#if __cplusplus >= 202002L
#include <span>
#endif

#include "results.hpp"

using namespace millpond;
using namespace std::chrono_literals;

namespace {

/// A pipeline that keeps its lines.
struct Lines {
    template <class Rows, class... Fields>
    Result<void> publish(const Rows &rows, const Fields &...fields) {
        using Row = std::decay_t<decltype(rows[0])>;
        return publisher.publish_many(MUST(pipeline.layout<Row>("rows", fields...)), rows);
    }

    const char *all() {
        MUST(publisher.flush());
        return text.c_str();
    }

    std::string text;
    Pipeline pipeline = MUST(
        Pipeline::open(Config()
                           .register_sink("lines", [this](Flush &flush) { text += MUST(flush.json_lines()); })
                           .add_egress("!host lines")
                           .set("simulation.factor", "0")
                           .set("simulation.lag_monitor_interval", "0")));
    Publisher publisher = MUST(pipeline.publisher());
};

enum class Side : int8_t { sell = -1, buy = 1 };
const auto side = as::names<Side>({{Side::buy, "buy"}, {Side::sell, "sell"}});

struct Level {
    bool hidden;
    int64_t price;
    Side side;
};
const auto level =
    as::fields(field("side", &Level::side, side), field("price", &Level::price, as::decimal(9, 1)));

struct Note {
    std::string text;
    std::optional<int> rank;
};
const auto note = as::fields(field("text", &Note::text), field("rank", &Note::rank));

}  // namespace

TEST(a_plain_struct_with_arrays_and_structs_is_read_in_place) {
    __extension__ typedef __int128 Wide;
    struct Base {
        float pose[2][2];
    };
    struct Row : Base {
        std::array<Level, 2> levels;
        std::array<uint8_t, 16> ids[1];
        uint8_t bytes[2], numbers[2];
        std::array<char, 3> text;
        Wide wide;
        int32_t day;
    };
    const Row rows[] = {
        {{{{1, 2}, {3, 4}}},
         {{{true, 15, Side::buy}, {true, -5, Side{7}}}},
         {{0xab}},
         {1, 2},
         {1, 2},
         {'a'},
         Wide{1} << 64,
         1},
        {},
    };
    Lines lines;
    MUST(lines.publish(rows, field("levels", &Row::levels, level), field("pose", &Row::pose),
                       field("ids", &Row::ids, as::uuid), field("bytes", &Row::bytes),
                       field("numbers", &Row::numbers, as::list), field("text", &Row::text),
                       field("wide", &Row::wide, as::decimal(38, 0)), field("day", &Row::day, as::date)));
    SAME(lines.all(),
         R"({"levels":[{"side":"buy","price":1.5},{"side":"7","price":-0.5}],"pose":[[1.0,2.0],[3.0,4.0]],)"
         R"("ids":["ab000000-0000-0000-0000-000000000000"],"bytes":"0102","numbers":[1,2],"text":"a",)"
         R"("wide":18446744073709551616,"day":"1970-01-02"})"
         "\n"
         R"({"levels":[{"side":"0","price":0.0},{"side":"0","price":0.0}],"pose":[[0.0,0.0],[0.0,0.0]],)"
         R"("ids":["00000000-0000-0000-0000-000000000000"],"bytes":"0000","numbers":[0,0],"text":"",)"
         R"("wide":0,"day":"1970-01-01"})"
         "\n");
}

TEST(containers_maps_and_optionals_nest_in_each_other) {
    struct Row {
        std::vector<Level> levels;
        std::vector<std::vector<std::string>> words;
        std::vector<bool> bits;
        std::deque<std::optional<Side>> sides;
        std::array<Note, 1> notes;
        std::optional<Note> maybe;
        std::optional<std::vector<int>> numbers;
        std::map<std::string, Note> by_name;
        std::unordered_map<std::string_view, std::vector<double>> series;
        std::chrono::system_clock::time_point day;
        std::chrono::minutes took;
    };
    const Row rows[] = {{{{false, 10, Side::sell}},
                         {{"a", "b"}, {}},
                         {true, false},
                         {Side::buy, std::nullopt},
                         {{{"n", 1}}},
                         Note{"m", {}},
                         std::vector<int>(),
                         {{"y", {"2", 2}}, {"x", {"1", {}}}},
                         {{"s", {0.5}}},
                         std::chrono::system_clock::time_point(-1s),
                         2min},
                        {}};
    Lines lines;
    MUST(lines.publish(rows, field("levels", &Row::levels, level), field("words", &Row::words),
                       field("bits", &Row::bits), field("sides", &Row::sides, side),
                       field("notes", &Row::notes, note), field("maybe", &Row::maybe, note),
                       field("numbers", &Row::numbers), field("by_name", &Row::by_name, note),
                       field("series", &Row::series), field("day", &Row::day, as::date),
                       field("took", &Row::took, as::duration)));
    SAME(
        lines.all(),
        R"({"levels":[{"side":"sell","price":1.0}],"words":[["a","b"],[]],"bits":[true,false],"sides":["buy",null],)"
        R"("notes":[{"text":"n","rank":1}],"maybe":{"text":"m"},"numbers":[],)"
        R"("by_name":{"x":{"text":"1"},"y":{"text":"2","rank":2}},"series":{"s":[0.5]},"day":"1969-12-31",)"
        R"("took":"PT120S"})"
        "\n"
        R"({"levels":[],"words":[],"bits":[],"sides":[],"notes":[{"text":""}],"by_name":{},"series":{},)"
        R"("day":"1970-01-01","took":"P0D"})"
        "\n");
}

TEST(what_an_accessor_returns_by_value_lasts_until_the_library_has_it) {
    class Order {
    public:
        explicit Order(int id) : id_(id), tags_{"t"} {}
        int id() const { return id_; }
        const std::vector<std::string> &tags() const { return tags_; }

    private:
        int id_;
        std::vector<std::string> tags_;
    };
    std::vector<Order> rows;
    std::string expected;
    for (int id = 0; id < 2000; id++) {
        rows.emplace_back(id);
        expected += R"({"id":)" + std::to_string(id) + R"(,"tags":["t"],"notes":[{"text":")" +
                    std::string(id % 40, 'x') + "\"}]}\n";
    }
    const auto notes = [](const Order &order) {
        return std::vector<Note>{{std::string(order.id() % 40, 'x'), {}}};
    };
    Lines lines;
    MUST(lines.publish(rows, field("id", &Order::id), field("tags", &Order::tags),
                       field("notes", notes, note)));
    CHECK(lines.all() == expected);
}

TEST(a_long_list_arrives_whole_and_a_bad_item_is_refused_with_its_path) {
    struct Row {
        std::vector<Note> notes;
    };
    const Row rows[] = {{{{"first", {}}}}, {std::vector<Note>(5000)}, {{{"", {}}, {"\xff", {}}}}};
    Lines lines;
    REFUSED(lines.publish(rows, field("notes", &Row::notes, note)), MILLPOND_INVALID, "notes[1].text");
    std::string expected = "{\"notes\":[{\"text\":\"first\"}]}\n{\"notes\":[";
    for (int i = 0; i < 5000; i++) expected += i < 4999 ? R"({"text":""},)" : "{\"text\":\"\"}]}\n";
    CHECK(lines.all() == expected);
}

TEST(a_simulation_takes_a_nested_value) {
    struct Value {
        std::vector<Note> notes;
    };
    Lines lines;
    auto simulation = MUST(lines.pipeline.simulation());
    const auto layout = MUST(simulation.layout<Value>(MILLPOND_EVENT, field("notes", &Value::notes, note)));
    MUST(simulation.publish(layout, "key", {{{"a", 1}}}));
    MUST(simulation.flush());
    CONTAINS(lines.text.c_str(), R"("value":{"notes":[{"text":"a","rank":1}]})");
}

#if __cplusplus >= 202002L
TEST(a_span_is_a_list) {
    struct Row {
        std::span<const Level> levels;
        std::span<const std::byte> bytes;
        std::chrono::sys_days day;
    };
    const Level one{false, 5, Side::buy};
    const Row rows[] = {{{&one, 1}, {}, {}}};
    Lines lines;
    MUST(lines.publish(rows, field("levels", &Row::levels, level), field("bytes", &Row::bytes),
                       field("day", &Row::day, as::date)));
    SAME(lines.all(), R"({"levels":[{"side":"buy","price":0.5}],"bytes":"","day":"1970-01-01"})"
                      "\n");
}
#endif
