// Publishes snapshots of an order book, ten levels a side, to Parquet through a write-ahead log. Kill it at
// any time: the next run delivers what the log holds.
//
//     c++ -std=c++17 -O2 order_book.cpp -o order_book $(pkg-config --cflags --libs millpond-static)
//     ./order_book [ROWS]        writes lake/ and wal/; 10,000 rows by default
#include <iostream>
#include <millpond.hpp>

using Time = std::chrono::time_point<std::chrono::system_clock, std::chrono::microseconds>;

enum class Phase : uint8_t { auction, open, halted };

struct Level {
    int64_t price;  // in ten-thousandths
    uint32_t quantity;
    uint16_t orders;
};

struct Book {
    Time time;
    std::array<uint8_t, 16> session;
    std::string symbol;
    Phase phase;
    std::array<Level, 10> bids, asks;
    std::optional<int64_t> last;

    int64_t spread() const { return asks[0].price - bids[0].price; }
};

millpond::Layout<Book> declare(const millpond::Pipeline &pipeline) {
    using millpond::field;
    namespace as = millpond::as;
    const auto price = as::decimal(18, 4);
    const auto phase = as::names<Phase>({{Phase::auction, "auction"}, {Phase::open, "open"}, {Phase::halted, "halted"}});
    const auto level = as::fields(field("price", &Level::price, price),
                                  field("quantity", &Level::quantity),
                                  field("orders", &Level::orders));
    return pipeline.layout<Book>("books",
                                 field("time", &Book::time),
                                 field("session", &Book::session, as::uuid),
                                 field("symbol", &Book::symbol),
                                 field("phase", &Book::phase, phase),
                                 field("bids", &Book::bids, level),
                                 field("asks", &Book::asks, level),
                                 field("last", &Book::last, price),
                                 field("spread", &Book::spread, price));
}

Book book_at(long tick) {
    Book book{};
    book.time = Time(std::chrono::microseconds(1767225600000000 + tick * 1000));
    book.session = {0x6b, 0xa7, 0xb8, 0x10, 0x9d, 0xad, 0x41, 0xd1, 0x80, 0xb4, 0x00, 0xc0, 0x4f, 0xd4, 0x30, 0xc8};
    book.symbol = tick % 2 ? "ELM" : "BIRCH";
    book.phase = static_cast<Phase>(tick % 3);
    const int64_t middle = 1002500 + tick % 100;
    for (uint16_t depth = 1; depth <= 10; depth++) {
        book.bids[depth - 1] = {middle - 25 * depth, 100u * depth, depth};
        book.asks[depth - 1] = {middle + 25 * depth, 150u * depth, depth};
    }
    if (book.phase == Phase::open) book.last = middle;
    return book;
}

int main(int argc, char **argv) try {
    const long rows = argc > 1 ? std::atol(argv[1]) : 10000;
    auto pipeline = millpond::Pipeline::open_yaml("durability: {path: wal/}\n"
                                                  "egress: [{type: parquet, path: 'lake/{table}/'}]\n");
    const auto books = declare(pipeline);
    auto publisher = pipeline.publisher();
    for (long tick = 0; tick < rows; tick++) {
        publisher.publish(books, book_at(tick));
        if (tick % 1000 == 999) std::cerr << tick + 1 << " published\n";
    }
    // This throws unless every record arrived.
    std::cout << pipeline.close()->summary << '\n';
} catch (const millpond::Error &error) {
    std::cerr << "order_book: " << error.what() << '\n';
    return 1;
}
