// Pipelines, publishers, simulations and streams. Include <millpond.hpp>.
#ifndef MILLPOND_PIPELINE_HPP
#define MILLPOND_PIPELINE_HPP

#include <iterator>

#include "config.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {

/// What became of every record. `->` gives the members of millpond_report, and `[]` the report of an
/// egress.
class Report : public detail::Handle<millpond_report, millpond_report_free> {
public:
    using Handle::Handle;

    const millpond_report *operator->() const noexcept { return get(); }
    size_t size() const noexcept { return *this ? get()->egress_count : 0; }
    const millpond_egress_report &operator[](size_t egress) const noexcept { return *get()->egress[egress]; }
};

/// Ends the waits of one publisher or simulation, from any thread.
class Interrupter : public detail::Handle<millpond_interrupter, millpond_interrupter_free> {
public:
    using Handle::Handle;

    /// Makes the current wait, or the next wait if there is none, fail with MILLPOND_INTERRUPTED.
    void interrupt() const noexcept { millpond_interrupter_interrupt(get()); }
    /// Withdraws an interruption that has not yet ended a wait.
    void clear() const noexcept { millpond_interrupter_clear(get()); }
};

/// One thread's handle on a pipeline; see millpond_publisher. Destroying it passes its buffered rows on to
/// the egresses.
class Publisher : public detail::Handle<millpond_publisher, millpond_publisher_free> {
public:
    using Handle::Handle;

    /// Copies a row for each egress that wants it. It waits while a queue is full.
    template <class T>
    Result<void> publish(const Layout<T> &layout, const T &row) {
        return detail::result(publish_one(millpond_publish, layout, row));
    }

    template <class T>
    Result<Tried> try_publish(const Layout<T> &layout, const T &row) {
        return to_tried(publish_one(millpond_try_publish, layout, row));
    }

    /// Publishes rows, and stops at the first that fails. `accepted` receives the number of rows that were
    /// accepted, also after a failure. Rows that need staging are published in parts of 16 KiB, and the
    /// timeout applies to each part.
    template <class T>
    Result<void> publish_many(const Layout<T> &layout, const T *rows, size_t count,
                              size_t *accepted = nullptr) {
        return detail::result(publish_in_parts(millpond_publish_many, layout, rows, count, accepted));
    }

    /// `rows` is a vector, an array or a span.
    template <class T, class Rows>
    Result<void> publish_many(const Layout<T> &layout, const Rows &rows, size_t *accepted = nullptr) {
        static_assert(std::is_same_v<std::decay_t<decltype(*std::data(rows))>, T>,
                      "the rows are not of this layout");
        return publish_many<T>(layout, std::data(rows), std::size(rows), accepted);
    }

    /// Like publish_many, but stops at a full queue instead of waiting.
    template <class T>
    Result<Tried> try_publish_many(const Layout<T> &layout, const T *rows, size_t count, size_t *accepted) {
        return to_tried(publish_in_parts(millpond_try_publish_many, layout, rows, count, accepted));
    }

    Result<void> push(Delivery &&delivery) {
        return detail::result(detail::push_delivery(millpond_push, get(), delivery));
    }
    Result<Tried> try_push(Delivery &&delivery) {
        return to_tried(detail::push_delivery(millpond_try_push, get(), delivery));
    }

    /// Pushes each batch of `stream`, and returns the number of rows; see millpond_push_stream.
    Result<uint64_t> push_stream(const std::string &table, ArrowArrayStream &stream) {
        uint64_t rows = 0;
        const Outcome status = detail::call(millpond_push_stream, get(), table.c_str(), &stream, 0u, &rows);
        return detail::result(status, std::move(rows));
    }

    /// Waits until every record that this publisher has published is confirmed.
    Result<void> flush() { return detail::result(detail::call(millpond_publisher_flush, get())); }

    /// Limits the wait of each later call.
    Result<void> set_timeout(Timeout timeout) {
        return detail::result(detail::call(millpond_publisher_set_timeout, get(), timeout.nanoseconds()));
    }

    Result<Interrupter> interrupter() {
        return detail::create<Interrupter>(millpond_publisher_interrupter, get());
    }

private:
    template <class Function, class T>
    Outcome publish_one(Function publish, const Layout<T> &layout, const T &row) {
        if (!layout.stager_) return detail::call(publish, get(), layout.handle_.get(), std::addressof(row));
        const detail::Scratch::ClearOnExit clear(scratch_);
        return detail::call(publish, get(), layout.handle_.get(),
                            layout.stage(std::addressof(row), 1, scratch_));
    }

    template <class Function, class T>
    Outcome publish_in_parts(Function publish, const Layout<T> &layout, const T *rows, size_t count,
                             size_t *accepted) {
        const size_t stride = layout.row_size_, room = layout.rows_per_part();
        size_t ignored;
        size_t &done = accepted ? *accepted : ignored;
        for (done = 0; done < count;) {
            const size_t part = std::min(room, count - done);
            const detail::Scratch::ClearOnExit clear(scratch_);
            size_t taken = 0;
            const Outcome status =
                detail::call(publish, get(), layout.handle_.get(), layout.stage(rows + done, part, scratch_),
                             stride, part, nullptr, size_t{0}, &taken);
            done += taken;
            if (!status) return renumbered(status.error(), taken, done);
        }
        return {};
    }

    static Result<Tried> to_tried(const Outcome &status) {
        const bool full = !status && status.error().status() == MILLPOND_FULL;
        return detail::result(full ? Outcome() : status, full ? Tried::full : Tried::accepted);
    }

    /// Corrects the row number in an error, which the library counts from the start of the part that it was
    /// given.
    static Error renumbered(Error error, size_t in_part, size_t in_all) {
        const std::string message = error.what(), place = "row " + std::to_string(in_part) + ": ";
        const size_t cause = message.rfind(place, 0) == 0 ? place.size() : 0;
        error.message_ = "row " + std::to_string(in_all) + ": " + message.substr(cause);
        return error;
    }

    detail::Scratch scratch_;
};

/// A publisher with a clock that you advance; see millpond_simulation.
class Simulation : public detail::Handle<millpond_simulation, millpond_simulation_free> {
public:
    using Handle::Handle;

    Result<void> advance_to(double seconds) {
        return detail::result(detail::call(millpond_simulation_advance_to, get(), seconds));
    }

    Result<void> advance_to(std::chrono::duration<double> time) { return advance_to(time.count()); }

    /// Simulation time, in seconds.
    double now() const noexcept { return millpond_simulation_now(get()); }

    /// `value` is a bool, an integer, a float, text or Json.
    template <class V>
    Result<void> publish_event(std::string_view key, const V &value) {
        return detail::result(publish_value(MILLPOND_EVENT, key, value));
    }

    template <class V>
    Result<void> publish_telemetry(std::string_view path_id, const V &value) {
        return detail::result(publish_value(MILLPOND_TELEMETRY, path_id, value));
    }

    /// Sets the field `task` of all later events, until the next call or `clear_task`.
    Result<void> set_task(std::string_view task) {
        return set_task(non_null_data(task), task.size(), nullptr, {});
    }

    /// Sets the fields `task` and `instance` of all later events.
    Result<void> set_task(std::string_view task, int64_t instance) {
        return set_task(non_null_data(task), task.size(), &instance, {});
    }
    Result<void> set_task(std::string_view task, std::string_view instance) {
        return set_task(non_null_data(task), task.size(), nullptr,
                        {non_null_data(instance), instance.size()});
    }

    Result<void> clear_task() { return set_task(nullptr, 0, nullptr, {}); }

    /// Publishes a label, which only an egress with `when: labels` gets. An empty `path` means no path.
    Result<void> publish_label(Json label, const std::string &path = {}, Json old_value = Json{"null"},
                               Json new_value = Json{"null"}) {
        return detail::result(detail::call(millpond_simulation_publish_label, get(),
                                           std::string(label.text).c_str(),
                                           path.empty() ? nullptr : path.c_str(),
                                           std::string(old_value.text).c_str(),
                                           std::string(new_value.text).c_str()));
    }

    /// Declares T as a value of MILLPOND_EVENT or MILLPOND_TELEMETRY, for `publish`.
    template <class T, class... Fields>
    Result<Layout<T>> layout(millpond_stream_type stream, const Fields &...fields) {
        return Layout<T>::make(millpond_simulation_layout, get(), stream, fields...);
    }

    template <class T>
    Result<void> publish(const Layout<T> &layout, std::string_view key, const T &value) {
        const detail::Scratch::ClearOnExit clear(scratch_);
        return detail::result(detail::call(millpond_simulation_publish, get(), layout.handle_.get(),
                                           key.data(), key.size(), layout.stage(&value, 1, scratch_)));
    }

    Result<void> flush() { return detail::result(detail::call(millpond_simulation_flush, get())); }

    Result<void> set_timeout(Timeout timeout) {
        return detail::result(detail::call(millpond_simulation_set_timeout, get(), timeout.nanoseconds()));
    }

    Result<Interrupter> interrupter() {
        return detail::create<Interrupter>(millpond_simulation_interrupter, get());
    }

private:
    /// An empty view may have a null pointer, which the library would read as a missing argument.
    static const char *non_null_data(std::string_view text) { return text.empty() ? "" : text.data(); }

    Result<void> set_task(const char *task, size_t length, const int64_t *number, std::string_view text) {
        return detail::result(
            detail::call(millpond_simulation_set_task, get(), task, length, number, text.data(), text.size()));
    }

    template <class V>
    Outcome publish_value(millpond_stream_type stream, std::string_view key, const V &value) {
        const auto with = [&](auto function, auto... arguments) {
            return detail::call(function, get(), stream, key.data(), key.size(), arguments...);
        };
        if constexpr (std::is_same_v<V, bool>) {
            return with(millpond_simulation_publish_bool, value);
        } else if constexpr (std::is_integral_v<V>) {
            if (value > 0 && static_cast<uint64_t>(value) > INT64_MAX) {
                return Error(MILLPOND_INVALID, "the value does not fit 64 signed bits; publish it as JSON");
            }
            return with(millpond_simulation_publish_integer, static_cast<int64_t>(value));
        } else if constexpr (std::is_floating_point_v<V>) {
            return with(millpond_simulation_publish_number, static_cast<double>(value));
        } else if constexpr (std::is_same_v<V, Json>) {
            return with(millpond_simulation_publish_json, value.text.data(), value.text.size());
        } else {
            const std::string_view text = value;
            return with(millpond_simulation_publish_text, text.data(), text.size());
        }
    }

    detail::Scratch scratch_;
};

/// A set of egresses with their threads. Any thread may use it. Destroying it closes it, and a loss is
/// then only logged.
class Pipeline : public detail::Handle<millpond_pipeline, millpond_pipeline_free> {
public:
    using Handle::Handle;

    static Result<Pipeline> open(const Config &config) {
        return config.open<Pipeline>(millpond_pipeline_open);
    }

    static Result<Pipeline> open_yaml(const std::string &yaml) {
        return detail::create<Pipeline>(millpond_pipeline_open_yaml, yaml.c_str());
    }

    /// Declares that rows of T go to `table`, with a column for each millpond::field.
    template <class T, class... Fields>
    Result<Layout<T>> layout(const std::string &table, const Fields &...fields) const {
        return Layout<T>::make(millpond_layout_new, get(), table.c_str(), fields...);
    }

    Result<Publisher> publisher() const { return detail::create<Publisher>(millpond_publisher_new, get()); }
    Result<Simulation> simulation() const {
        return detail::create<Simulation>(millpond_simulation_new, get());
    }

    /// The report so far, or after close the final one.
    Result<Report> stats() const { return detail::create<Report>(millpond_pipeline_stats, get()); }

    /// Writes every accepted record. It fails with MILLPOND_INCOMPLETE unless every record is safe, and
    /// `stats` then has the figures.
    Result<Report> close(Timeout timeout = {}) const {
        return detail::create<Report>(millpond_pipeline_close, get(), timeout.nanoseconds());
    }

    /// Stops at once, and aborts the records that are not confirmed.
    Result<Report> cancel() const { return detail::create<Report>(millpond_pipeline_cancel, get()); }
};

/// The streams of a configuration, with their sinks open; see millpond_streams. Any thread may use it.
class Streams : public detail::Handle<millpond_streams, millpond_streams_free> {
public:
    using Handle::Handle;

    static Result<Streams> open(const Config &config) { return config.open<Streams>(millpond_streams_open); }

    /// Reads each source until it ends or is stopped, and closes the pipelines.
    Result<Report> run() const { return detail::create<Report>(millpond_streams_run, get()); }
    void stop() const noexcept { millpond_streams_stop(get()); }
    Result<Report> cancel() const { return detail::create<Report>(millpond_streams_cancel, get()); }
    Result<Report> stats() const { return detail::create<Report>(millpond_streams_stats, get()); }
};

}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
