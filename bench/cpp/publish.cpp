// Runs millpond.hpp beside the C interface, on the same rows, and prints a line of JSON in the form of the
// ratios command. The sides take turns, and the figure is the median of the pairs' ratios.
#include <ctime>
#include <millpond.hpp>
#include <random>
#include <stdexcept>

namespace {

using Clock = std::chrono::steady_clock;
constexpr size_t batch_rows = 8192, distinct_rows = 2 * batch_rows, rounds = 64;

/// The fields and the spread of values of the Rust benchmarks' row, in C++'s own types.
struct Event {
    std::chrono::time_point<std::chrono::system_clock, std::chrono::nanoseconds> ts;
    int64_t id;
    double price;
    std::optional<double> fee;
    std::string_view sym, note;
    int32_t qty;
    bool buy;
};

/// The same, as the `publish` row has it.
struct CEvent {
    int64_t ts, id;
    double price, fee;
    millpond_slice sym, note;
    int32_t qty;
    bool buy, has_fee;
};

const millpond_field c_fields[] = {
    MILLPOND_FIELD(CEvent, ts, MILLPOND_TYPE_TIMESTAMP_NS),
    MILLPOND_FIELD(CEvent, id, MILLPOND_TYPE_I64),
    MILLPOND_FIELD(CEvent, price, MILLPOND_TYPE_F64),
    MILLPOND_OPTIONAL_FIELD(CEvent, fee, MILLPOND_TYPE_F64, has_fee),
    MILLPOND_FIELD(CEvent, sym, MILLPOND_TYPE_TEXT_SLICE),
    MILLPOND_FIELD(CEvent, note, MILLPOND_TYPE_TEXT_SLICE),
    MILLPOND_FIELD(CEvent, qty, MILLPOND_TYPE_I32),
    MILLPOND_FIELD(CEvent, buy, MILLPOND_TYPE_BOOL),
};

struct Rows {
    Rows() {
        std::mt19937_64 random(8);
        const auto between = [&](int least, int most) {
            return std::uniform_int_distribution(least, most)(random);
        };
        const auto word = [&](int shortest, int longest) {
            std::string letters(between(shortest, longest), ' ');
            for (char &letter : letters) letter = static_cast<char>(between('A', 'Z'));
            return letters;
        };
        const auto keep = [&](const std::string &value) {
            return std::string_view(text.append(value)).substr(text.size() - value.size());
        };
        std::vector<std::string> symbols(200);
        for (std::string &symbol : symbols) symbol = word(5, 11);
        // With room for the longest rows, the text never moves.
        text.reserve(distinct_rows * (11 + 20));
        int64_t ts = 1760000000000000000;
        for (int64_t id = 0; id < int64_t{distinct_rows}; id++) {
            ts += between(1, 2000000);
            const auto fee = between(0, 9) > 0 ? std::optional(between(1, 999) / 100.0) : std::nullopt;
            const Event &event = cpp.emplace_back(Event{
                decltype(Event::ts)(std::chrono::nanoseconds(ts)), id, between(100, 99999) / 100.0, fee,
                keep(symbols[between(0, 199)]), keep(word(12, 20)), between(1, 999), between(0, 1) == 1});
            c.push_back({ts,
                         id,
                         event.price,
                         fee.value_or(0),
                         {event.sym.data(), event.sym.size()},
                         {event.note.data(), event.note.size()},
                         event.qty,
                         event.buy,
                         fee.has_value()});
        }
    }

    std::string text;
    std::vector<Event> cpp;
    std::vector<CEvent> c;
};

/// Reads every byte of a batch.
void digest(const millpond::Batch &batch, uint64_t &sum) {
    const auto read = [&](const void *buffer, size_t bytes) {
        uint64_t part = 0, word;
        for (size_t at = 0; at + 8 <= bytes; at += 8, part += word) {
            std::memcpy(&word, static_cast<const char *>(buffer) + at, 8);
        }
        sum = part ^ (sum << 7 | sum >> 57);
    };
    for (int64_t i = 0; i < batch.array.n_children; i++) {
        const ArrowArray &column = *batch.array.children[i];
        const char format = batch.schema.children[i]->format[0];
        const size_t rows = column.length;
        if (column.null_count > 0) read(column.buffers[0], rows / 8);
        read(column.buffers[1], format == 'b'                    ? rows / 8
                                : format == 'i' || format == 'u' ? rows * 4
                                                                 : rows * 8);
        if (format == 'u') read(column.buffers[2], static_cast<const int32_t *>(column.buffers[1])[rows]);
    }
}

struct Run {
    double seconds, cpu_seconds;
    uint64_t sum;
};

/// One run, from opening the pipeline to the sink's last byte.
template <class Publish>
Run run(Publish publish) {
    uint64_t sum = 0;
    millpond::Config config;
    config.register_sink("read", [&](millpond::Flush &flush) { digest(flush.batch(0), sum); })
        .add_egress("!host read", {{"batch_size", std::to_string(batch_rows)},
                                   {"max_queued_batches", "4"},
                                   {"flush_interval", "off"}});
    const std::clock_t cpu = std::clock();
    const auto start = Clock::now();
    const auto pipeline = millpond::Pipeline::open(config);
    auto publisher = pipeline.publisher();
    publish(pipeline, publisher);
    if (pipeline.close()[0].delivered != rounds * distinct_rows) throw std::runtime_error("rows are missing");
    const std::chrono::duration<double> wall = Clock::now() - start;
    return {wall.count(), double(std::clock() - cpu) / CLOCKS_PER_SEC, sum};
}

void from_cpp(const Rows &rows, const millpond::Pipeline &pipeline, millpond::Publisher &publisher) {
    using millpond::field;
    const auto layout = pipeline.layout<Event>("events", field("ts", &Event::ts), field("id", &Event::id),
                                               field("price", &Event::price), field("fee", &Event::fee),
                                               field("sym", &Event::sym), field("note", &Event::note),
                                               field("qty", &Event::qty), field("buy", &Event::buy));
    for (size_t round = 0; round < rounds; round++) {
        for (const Event &row : rows.cpp) publisher.publish(layout, row);
    }
}

void from_c(const Rows &rows, const millpond::Pipeline &pipeline, millpond::Publisher &publisher) {
    millpond_layout *layout = nullptr;
    millpond_layout_new(pipeline.get(), "events", c_fields, std::size(c_fields), sizeof(CEvent), &layout,
                        nullptr);
    for (size_t round = 0; round < rounds; round++) {
        for (const CEvent &row : rows.c) {
            if (millpond_publish(publisher.get(), layout, &row, nullptr))
                throw std::runtime_error("a row failed");
        }
    }
    millpond_layout_free(layout);
}

double median(std::vector<double> figures) {
    std::sort(figures.begin(), figures.end());
    return figures[(figures.size() - 1) / 2];
}

}  // namespace

int main() {
    const Rows rows;
    std::vector<double> ours, peer, ratios, our_cpu, peer_cpu;
    for (const auto span : {std::chrono::milliseconds(400), std::chrono::milliseconds(2500)}) {
        // The first span only warms up.
        ours = peer = ratios = our_cpu = peer_cpu = {};
        for (const auto start = Clock::now(); ratios.size() < 5 || Clock::now() - start < span;) {
            const Run cpp =
                run([&](auto &pipeline, auto &publisher) { from_cpp(rows, pipeline, publisher); });
            const Run c = run([&](auto &pipeline, auto &publisher) { from_c(rows, pipeline, publisher); });
            if (cpp.sum != c.sum) throw std::runtime_error("the two sides' outputs differ");
            ours.push_back(rounds * distinct_rows / cpp.seconds);
            peer.push_back(rounds * distinct_rows / c.seconds);
            our_cpu.push_back(cpp.cpu_seconds * 1e9 / (rounds * distinct_rows));
            peer_cpu.push_back(c.cpu_seconds * 1e9 / (rounds * distinct_rows));
            ratios.push_back(c.seconds / cpp.seconds);
        }
    }
    std::printf("{\"name\":\"publish_cpp\",\"ours\":%.0f,\"peer\":%.0f,\"unit\":\"rows/s\",\"ratio\":%.3f,"
                "\"our_cpu_ns\":%.1f,\"peer_cpu_ns\":%.1f}\n",
                median(ours), median(peer), median(ratios), median(our_cpu), median(peer_cpu));
}
