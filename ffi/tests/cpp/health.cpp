// What the stats say of a sink. This file is built with exceptions and without.
#include "results.hpp"

using namespace millpond;

namespace {
struct Tick {
    int32_t n;
};
}  // namespace

TEST(a_sink_counts_what_it_writes_and_the_report_has_that_as_prometheus_text) {
    const Pipeline pipeline = MUST(
        Pipeline::open(Config()
                           .register_sink("mine", [](Flush &) { SinkContext::current().count_written(7, 1); })
                           .add_egress("!host mine")));
    Publisher publisher = MUST(pipeline.publisher());
    MUST(publisher.publish(MUST(pipeline.layout<Tick>("ticks", field("n", &Tick::n))), Tick{1}));
    const Report report = MUST(pipeline.close());
    CHECK(report[0].state == MILLPOND_EGRESS_HEALTHY && report[0].bytes == 7 && report[0].files == 1);
    CONTAINS(report->prometheus, "millpond_egress_written_bytes_total{egress=\"mine\"} 7\n");
}
