// Calls exit with a pipeline that is never destroyed. A static object publishes a last row as it goes.
#include <cstdlib>
#include <millpond.hpp>

struct Row {
    int64_t n;
};

static millpond::Pipeline *pipeline;

static void publish(int64_t n) {
    const auto layout = pipeline->layout<Row>("rows", millpond::field("n", &Row::n));
    pipeline->publisher().publish(layout, Row{n});
}

static struct LastWord {
    ~LastWord() { publish(1); }
} last_word;

int main() {
    const char *yaml = "egress: [{type: parquet, path: lake/}]";
    pipeline = new millpond::Pipeline(millpond::Pipeline::open_yaml(yaml));
    publish(0);
    std::exit(0);
}
