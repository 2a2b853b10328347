// What a host's sinks, predicates and routers are given. Include <millpond.hpp>.
#ifndef MILLPOND_SINK_HPP
#define MILLPOND_SINK_HPP

#include <variant>

#include "delivery.hpp"
#include "row.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {

using Timestamp = std::chrono::time_point<std::chrono::system_clock, std::chrono::nanoseconds>;

/// A list, a struct, or another type that Value cannot hold.
struct Other {};

/// A field of a record. It is monostate if the field is null or missing, and uint64_t only above INT64_MAX.
/// The alternatives are fixed: a kind that a later version adds arrives as Other.
using Value =
    std::variant<std::monostate, bool, int64_t, uint64_t, double, std::string_view, Bytes, Timestamp, Other>;

/// The record that a predicate or a router is given. It and its text are valid until the callback returns.
class Record {
public:
    explicit Record(millpond_record *record) noexcept : record_(record) {}
    Record(const Record &) = delete;
    Record &operator=(const Record &) = delete;

    std::string_view table() const noexcept { return view(millpond_record_table(record_)); }

    /// A field, or a dotted path into structs and JSON, such as "value.temp".
    Value get(const std::string &path) const noexcept {
        const millpond_value value = millpond_record_get(record_, path.c_str());
        switch (value.kind) {
        case MILLPOND_VALUE_NULL: return {};
        case MILLPOND_VALUE_BOOL: return value.integer != 0;
        case MILLPOND_VALUE_INTEGER: return value.integer;
        case MILLPOND_VALUE_UNSIGNED: return static_cast<uint64_t>(value.integer);
        case MILLPOND_VALUE_NUMBER: return value.number;
        case MILLPOND_VALUE_TEXT: return view(value.bytes);
        case MILLPOND_VALUE_BYTES: return Bytes{view(value.bytes)};
        case MILLPOND_VALUE_TIMESTAMP: return Timestamp(std::chrono::nanoseconds(value.integer));
        default: return Other{};
        }
    }

    /// The field, if it is a number of any kind.
    std::optional<double> number(const std::string &path) const noexcept {
        const millpond_value value = millpond_record_get(record_, path.c_str());
        const bool numeric = value.kind == MILLPOND_VALUE_INTEGER || value.kind == MILLPOND_VALUE_UNSIGNED ||
                             value.kind == MILLPOND_VALUE_NUMBER;
        return numeric ? std::optional(value.number) : std::nullopt;
    }

    /// The field, if it is text.
    std::optional<std::string_view> text(const std::string &path) const noexcept {
        const millpond_value value = millpond_record_get(record_, path.c_str());
        return value.kind == MILLPOND_VALUE_TEXT ? std::optional(view(value.bytes)) : std::nullopt;
    }

    /// How far east of UTC the zone of a timestamp's column is.
    std::chrono::seconds utc_offset(const std::string &path) const noexcept {
        return std::chrono::seconds(millpond_record_get(record_, path.c_str()).utc_offset);
    }

    /// Fails the callback, as throwing would; see millpond_record_fail.
    void fail(const std::string &message) const noexcept { millpond_record_fail(record_, message.c_str()); }

private:
    static std::string_view view(millpond_slice slice) noexcept { return {slice.data, slice.length}; }

    millpond_record *record_;
};

/// The receipt for one flush. Settling a ticket leaves it empty. Destroying a ticket that is not settled
/// ends the egress.
class Ticket : public detail::Handle<millpond_ticket, millpond_ticket_free> {
public:
    using Handle::Handle;

    /// Sends one row to `error_output`, once the ticket is confirmed.
    Result<void> reject(const std::string &reason, std::string_view raw) {
        return detail::result(
            detail::call(millpond_ticket_reject, get(), reason.c_str(), raw.data(), raw.size()));
    }

    /// Counts this many rows as dropped.
    void discard(size_t rows) noexcept { millpond_ticket_discard(get(), rows); }
    void confirm() noexcept { millpond_ticket_confirm(release()); }
    void fail(const std::string &reason) noexcept { millpond_ticket_fail(release(), reason.c_str()); }
};

/// What a sink gets in one write. The flush and its text are valid until the write returns.
class Flush {
public:
    explicit Flush(millpond_flush *flush) noexcept : flush_(flush) {}
    Flush(const Flush &) = delete;
    Flush &operator=(const Flush &) = delete;

    size_t rows() const noexcept { return millpond_flush_rows(flush_); }
    millpond_reason reason() const noexcept { return millpond_flush_reason(flush_); }
    double at() const noexcept { return millpond_flush_at(flush_); }
    size_t table_count() const noexcept { return millpond_flush_table_count(flush_); }
    std::string_view table_name(size_t table) const noexcept {
        return millpond_flush_table_name(flush_, table);
    }

    /// A table's rows, which are not copied. The batch may outlive the write.
    Result<Batch> batch(size_t table) const {
        Batch batch;
        const Outcome status = detail::call(millpond_flush_batch, flush_, table, &batch.array, &batch.schema);
        return detail::result(status, std::move(batch));
    }

    /// The runs of rows, which together cover every row once, in publish order.
    std::vector<millpond_run> runs() const {
        std::vector<millpond_run> runs(millpond_flush_runs(flush_, nullptr, 0));
        millpond_flush_runs(flush_, runs.data(), runs.size());
        return runs;
    }

    /// Every row as a line of JSON, in publish order.
    Result<std::string_view> json_lines() const {
        millpond_slice lines{};
        const Outcome status = detail::call(millpond_flush_json_lines, flush_, &lines);
        return detail::result(status, std::string_view(lines.data, lines.length));
    }

    /// Take the ticket to reject rows, or to confirm after the write. Otherwise a successful write confirms
    /// all rows.
    Ticket take_ticket() noexcept { return Ticket(millpond_flush_take_ticket(flush_)); }

private:
    millpond_flush *flush_;
};

/// A handle with which a sink reports to its egress; see millpond_sink_context. Any thread may use it.
class SinkContext : public detail::Handle<millpond_sink_context, millpond_sink_context_free> {
public:
    using Handle::Handle;

    /// The context of the sink whose callback is running on this thread. Anywhere else, the result is empty
    /// and does nothing.
    static SinkContext current() noexcept { return SinkContext(millpond_sink_context_current()); }

    /// Reports that a long call is making progress, so that the sink does not count as stalled.
    void note_progress() const noexcept { millpond_sink_context_note_progress(get()); }
    /// Adds to the egress's `bytes` and `files` in the stats.
    void count_written(uint64_t bytes, uint64_t files = 0) const noexcept {
        millpond_sink_context_count_written(get(), bytes, files);
    }
    /// Sends a message to the pipeline's logger, with the egress's name in front.
    void log(millpond_level level, const std::string &message) const noexcept {
        millpond_sink_context_log(get(), level, message.c_str());
    }
};

/// A sink of your own; see millpond_sink. To fail, return or throw an Error. Any other exception ends the
/// egress.
class Sink {
public:
    virtual ~Sink() = default;
    virtual Outcome write(Flush &flush) = 0;
    /// Does timed work. Set `again` to have it called again after that time.
    virtual Outcome poll(Timeout & /* again */) { return {}; }
    virtual Outcome sync() { return {}; }
    virtual Outcome close() { return {}; }
};

}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
