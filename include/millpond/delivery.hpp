// Arrow batches with their acks, the Batcher and the merge. Include <millpond.hpp>.
#ifndef MILLPOND_DELIVERY_HPP
#define MILLPOND_DELIVERY_HPP

#include <vector>

#include "result.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {

/// Owns a record batch in the form of the Arrow C Data Interface. Fill it or empty it with
/// arrow::ExportRecordBatch and arrow::ImportRecordBatch, or with nanoarrow.
struct Batch {
    ArrowArray array{};
    ArrowSchema schema{};

    Batch() = default;
    Batch(Batch &&other) noexcept
        : array(std::exchange(other.array, {})), schema(std::exchange(other.schema, {})) {}
    Batch &operator=(Batch other) noexcept {
        std::swap(array, other.array);
        std::swap(schema, other.schema);
        return *this;
    }
    ~Batch() {
        if (array.release) array.release(&array);
        if (schema.release) schema.release(&schema);
    }

    size_t rows() const noexcept { return array.release ? static_cast<size_t>(array.length) : 0; }
};

/// The callbacks that run when a delivery is settled; see millpond_ack_hooks. An exception from `commit`
/// fails the commit, and an exception from `abort` or `undo` is ignored.
class AckHooks {
public:
    virtual ~AckHooks() = default;
    virtual Outcome commit() = 0;
    virtual void abort(const Error &reason) = 0;
    virtual void undo() {}
};

namespace detail {

/// Hooks that report the outcome from their destructor, when no undo can follow any more.
template <class Function>
class FinalHooks final : public AckHooks {
public:
    explicit FinalHooks(Function settled) : settled_(std::move(settled)) {}
    ~FinalHooks() override {
        millpond_error_free(catch_exceptions([&] { settled_(outcome_); }));
    }
    Outcome commit() override { return outcome_ = Outcome(); }
    void abort(const Error &reason) override { outcome_ = reason; }
    void undo() override {
        outcome_ = Error(MILLPOND_ABORTED, "the commit of a delivery merged with this one failed");
    }

private:
    Function settled_;
    Outcome outcome_ = Error(MILLPOND_ABORTED, "the ack was never settled");
};

}  // namespace detail

/// The acknowledgement of one delivery. Destroying an ack that is not settled aborts it. An empty Ack
/// stands for a delivery that nobody waits for.
class Ack : public detail::Handle<millpond_ack, millpond_ack_free> {
public:
    using Handle::Handle;

    explicit Ack(std::unique_ptr<AckHooks> hooks) {
        if (!hooks) return;
        auto callbacks = detail::callbacks_owning<millpond_ack_hooks>(std::move(hooks));
        callbacks.commit = [](uintptr_t self) {
            return detail::catch_exceptions([&] { return detail::from_user_data<AckHooks>(self).commit(); });
        };
        callbacks.abort = [](uintptr_t self, const millpond_error *reason) {
            millpond_error_free(detail::catch_exceptions(
                [&] { detail::from_user_data<AckHooks>(self).abort(Error(reason)); }));
        };
        callbacks.undo = [](uintptr_t self) {
            millpond_error_free(
                detail::catch_exceptions([&] { detail::from_user_data<AckHooks>(self).undo(); }));
        };
        millpond_ack *made = nullptr;
        detail::call(millpond_ack_new, &callbacks, &made).value();
        *this = Ack(made);
    }

    /// An ack that calls `settled(const Outcome &)` once, with the final outcome.
    template <class Function>
    static Ack on_settled(Function settled) {
        return Ack(std::make_unique<detail::FinalHooks<Function>>(std::move(settled)));
    }

    /// Combines `members` into one ack; see millpond_ack_composite.
    static Result<Ack> composite(std::vector<Ack> members) {
        std::vector<millpond_ack *> handles;
        handles.reserve(members.size());
        for (Ack &member : members) {
            if (member) handles.push_back(member.release());
        }
        return detail::create<Ack>(millpond_ack_composite, handles.data(), handles.size());
    }

    /// Splits the ack in two. This object becomes one half, and the other half is returned.
    Result<Ack> split() { return *this ? detail::create<Ack>(millpond_ack_split, get()) : Ack(); }

    /// Committing or aborting leaves the ack empty.
    Result<void> commit() {
        return detail::result(*this ? detail::call(millpond_ack_commit, release()) : Outcome());
    }
    void abort(const std::string &reason) noexcept { millpond_ack_abort(release(), reason.c_str()); }
};

/// Tracks how far a source of your own has been delivered; see millpond_cursor. Any thread may use it.
class Cursor : public detail::Handle<millpond_cursor, millpond_cursor_free> {
public:
    using Handle::Handle;

    static Result<Cursor> create() { return detail::create<Cursor>(millpond_cursor_new); }

    Result<Ack> track(uint64_t position) const {
        return detail::create<Ack>(millpond_cursor_track, get(), position);
    }

    std::optional<uint64_t> position() const noexcept {
        uint64_t passed = 0;
        return millpond_cursor_position(get(), &passed) ? std::optional(passed) : std::nullopt;
    }

    size_t open_count() const noexcept { return millpond_cursor_open_count(get()); }

    Result<void> wait_below(size_t window, Timeout timeout = {}) const {
        return detail::result(detail::call(millpond_cursor_wait_below, get(), window, timeout.nanoseconds()));
    }
};

/// A batch, with its table and its ack. A successful push empties it, and a failed push leaves it
/// unchanged.
struct Delivery {
    std::string table;
    Batch batch;
    Ack ack = {};
    /// Why a Batcher ended the batch.
    millpond_reason reason = 0;
};

namespace detail {

/// Calls a C function that takes a delivery. `rest` are the arguments that follow `flags`.
template <class Function, class Target, class... Rest>
Outcome push_delivery(Function push, Target *target, Delivery &delivery, Rest... rest) {
    // An ack hook may run before the call returns and may change or destroy `delivery`, so it is moved
    // first.
    Delivery moved = std::move(delivery);
    Outcome status = call(push, target, moved.table.c_str(), &moved.batch.array, &moved.batch.schema,
                          moved.ack.get(), 0u, rest...);
    if (status) {
        moved.ack.release();
    } else {
        delivery = std::move(moved);
    }
    return status;
}

}  // namespace detail

/// Returns one batch with the rows of all `inputs`, whose columns are the union of their columns by name.
/// Success empties the vector, and a failure leaves it unchanged.
inline Result<Batch> merge(std::vector<Batch> &&inputs) {
    std::vector<ArrowArray> arrays;
    std::vector<ArrowSchema> schemas;
    for (const Batch &input : inputs) {
        arrays.push_back(input.array);
        schemas.push_back(input.schema);
    }
    Batch merged;
    millpond_error *error = nullptr;
    millpond_merge(arrays.data(), schemas.data(), arrays.size(), 0, &merged.array, &merged.schema, &error);
    const detail::Handle<millpond_error, millpond_error_free> owned(error);
    for (size_t i = 0; i < inputs.size(); i++) inputs[i].array = arrays[i];
    if (!error) inputs.clear();
    return detail::result(error ? Error(error) : Outcome(), std::move(merged));
}

/// When a Batcher ends a batch; see millpond_batcher_settings.
struct BatcherSettings {
    size_t count = 0;
    Timeout timeout = {};
    size_t max_bytes = 0;
    millpond_on_conflict on_conflict = MILLPOND_ON_CONFLICT_FAIL;
};

/// Collects deliveries, and merges them into larger ones; see millpond_batcher. After every push, tick and
/// drain, call `pop` until it returns nothing.
class Batcher : public detail::Handle<millpond_batcher, millpond_batcher_free> {
public:
    using Handle::Handle;
    /// A time from any fixed origin, such as steady_clock::now().time_since_epoch().
    using Time = std::chrono::nanoseconds;

    static Result<Batcher> create(const BatcherSettings &settings) { return make(settings, nullptr); }

    /// `log(millpond_level, const char *)` gets its messages.
    template <class Function>
    static Result<Batcher> create(const BatcherSettings &settings, Function log) {
        const millpond_logger callbacks = detail::log_callbacks(std::move(log));
        return make(settings, &callbacks);
    }

    Result<millpond_pushed> push(Delivery &&delivery, Time now) {
        millpond_pushed pushed = 0;
        const Outcome status =
            detail::push_delivery(millpond_batcher_push, get(), delivery, now.count(), &pushed);
        return detail::result(status, pushed);
    }

    Result<std::optional<Delivery>> pop() {
        Batch batch;
        millpond_ack *made = nullptr;
        const char *table = nullptr;
        millpond_reason reason = 0;
        const Outcome status =
            detail::call(millpond_batcher_pop, get(), &batch.array, &batch.schema, &made, &table, &reason);
        std::optional<Delivery> emission;
        if (Ack ack{made}) emission = Delivery{table, std::move(batch), std::move(ack), reason};
        return detail::result(status, std::move(emission));
    }

    /// The time at which to call `tick`, if any row is waiting.
    Result<std::optional<Time>> deadline() const {
        int64_t at = MILLPOND_FOREVER;
        const Outcome status = detail::call(millpond_batcher_deadline, get(), &at);
        return detail::result(status, at < 0 ? std::nullopt : std::optional(Time(at)));
    }

    Result<void> tick(Time now) {
        return detail::result(detail::call(millpond_batcher_tick, get(), now.count()));
    }
    Result<void> drain() { return detail::result(detail::call(millpond_batcher_drain, get())); }
    Result<void> cancel() { return detail::result(detail::call(millpond_batcher_cancel, get())); }

private:
    static Result<Batcher> make(const BatcherSettings &given, const millpond_logger *log) {
        millpond_batcher_settings settings{};
        settings.struct_size = sizeof settings;
        settings.count = given.count;
        settings.timeout_ns = given.timeout.nanoseconds();
        settings.max_bytes = given.max_bytes;
        settings.on_conflict = given.on_conflict;
        return detail::create<Batcher>(millpond_batcher_new, &settings, log);
    }
};

}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
