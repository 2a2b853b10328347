// Settings, and the sinks, predicates and routers that a host adds to them. Include <millpond.hpp>.
#ifndef MILLPOND_CONFIG_HPP
#define MILLPOND_CONFIG_HPP

#include "sink.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {

/// Settings, from YAML and from calls. A mistake in a call is reported when the settings are checked or
/// opened. Callbacks are moved in, and may be move-only.
class Config : public detail::Handle<millpond_config, millpond_config_free> {
public:
    using Handle::Handle;

    /// Makes settings with no egress, in which every key has its default.
    Config() : Handle(empty()) {}

    static Result<Config> from_yaml(const std::string &yaml) {
        return detail::create<Config>(millpond_config_from_yaml, yaml.c_str());
    }

    static Result<Config> from_file(const std::string &path) {
        return detail::create<Config>(millpond_config_from_file, path.c_str());
    }

    /// Sets any key of the YAML form; see millpond_config_set.
    Config &set(const std::string &key, const std::string &value) {
        return apply(millpond_config_set, key.c_str(), value.c_str());
    }

    /// `type` is a sink of the YAML form, or "!host NAME", and `options` are the egress's other keys.
    Config &add_egress(const std::string &type,
                       const std::vector<std::pair<std::string, std::string>> &options = {}) {
        std::vector<millpond_option> pairs;
        for (const auto &[key, value] : options) pairs.push_back({key.c_str(), value.c_str()});
        return apply(millpond_config_add_egress, type.c_str(), pairs.data(), pairs.size());
    }

    size_t egress_count() const noexcept { return millpond_config_egress_count(get()); }

    Config &register_sink(const std::string &name, std::unique_ptr<Sink> sink) {
        if (!sink) return apply(millpond_config_register_sink, name.c_str(), nullptr);
        auto callbacks = detail::callbacks_owning<millpond_sink>(std::move(sink));
        callbacks.write = [](uintptr_t self, millpond_flush *raw) {
            Flush flush(raw);
            return detail::catch_exceptions([&] { return detail::from_user_data<Sink>(self).write(flush); });
        };
        callbacks.poll = [](uintptr_t self, int64_t *again_ns) {
            Timeout again;
            millpond_error *error =
                detail::catch_exceptions([&] { return detail::from_user_data<Sink>(self).poll(again); });
            *again_ns = again.nanoseconds();
            return error;
        };
        callbacks.sync = [](uintptr_t self) {
            return detail::catch_exceptions([&] { return detail::from_user_data<Sink>(self).sync(); });
        };
        callbacks.close = [](uintptr_t self) {
            return detail::catch_exceptions([&] { return detail::from_user_data<Sink>(self).close(); });
        };
        return apply(millpond_config_register_sink, name.c_str(), &callbacks);
    }

    /// `write(Flush &)` returns nothing, or an Outcome.
    template <class Function, class = std::enable_if_t<std::is_invocable_v<Function &, Flush &>>>
    Config &register_sink(const std::string &name, Function write) {
        auto callbacks =
            detail::callbacks_owning<millpond_sink>(std::make_unique<Function>(std::move(write)));
        callbacks.write = [](uintptr_t self, millpond_flush *raw) {
            Flush flush(raw);
            return detail::catch_exceptions([&] { return detail::from_user_data<Function>(self)(flush); });
        };
        return apply(millpond_config_register_sink, name.c_str(), &callbacks);
    }

    /// `accepts(Record &)` returns a bool, on each publisher's thread. An exception fails the publish.
    template <class Function>
    Config &register_predicate(const std::string &name, Function accepts) {
        auto callbacks =
            detail::callbacks_owning<millpond_predicate>(std::make_unique<Function>(std::move(accepts)));
        callbacks.accepts = [](uintptr_t self, millpond_record *raw) {
            bool accepted = false;
            run_callback(raw,
                         [&](Record &record) { accepted = detail::from_user_data<Function>(self)(record); });
            return accepted;
        };
        return apply(millpond_config_register_predicate, name.c_str(), &callbacks);
    }

    /// `route(Record &)` returns a folder as a string, or nullopt to drop the record. An exception ends
    /// the egress.
    template <class Function>
    Config &register_router(const std::string &name, Function route) {
        auto callbacks =
            detail::callbacks_owning<millpond_router>(std::make_unique<Function>(std::move(route)));
        callbacks.route = [](uintptr_t self, millpond_record *raw) {
            run_callback(raw, [&](Record &record) {
                const std::optional<std::string> path{detail::from_user_data<Function>(self)(record)};
                if (path) millpond_record_set_path(raw, path->data(), path->size());
            });
        };
        return apply(millpond_config_register_router, name.c_str(), &callbacks);
    }

    /// `log(millpond_level, const char *)` gets every message, on any thread.
    template <class Function>
    Config &set_logger(Function log) {
        const millpond_logger callbacks = detail::log_callbacks(std::move(log));
        return apply(millpond_config_set_logger, &callbacks);
    }

    /// Checks the settings, and gives them as YAML with every default filled in.
    Result<std::string> check() {
        const char *yaml = "";
        const Outcome status =
            outcome_ ? detail::call(millpond_config_check, get(), &yaml) : outcome_;
        return detail::result(status, std::string(yaml));
    }

private:
    friend class Pipeline;
    friend class Streams;

    static millpond_config *empty() noexcept {
        millpond_config *made = nullptr;
        millpond_config_new(&made, nullptr);
        return made;
    }

    template <class Function>
    static void run_callback(millpond_record *raw, Function function) noexcept {
        Record record(raw);
        if (millpond_error *error = detail::catch_exceptions([&] { function(record); })) {
            millpond_record_fail(raw, millpond_error_message(error));
            millpond_error_free(error);
        }
    }

    template <class Function, class... Arguments>
    Config &apply(Function function, Arguments... arguments) {
        const Outcome status = detail::call(function, get(), arguments...);
        if (outcome_) outcome_ = status;
        return *this;
    }

    template <class T, class Function>
    Result<T> open(Function function) const {
        return outcome_ ? detail::create<T>(function, get()) : detail::result(outcome_, T());
    }

    /// Success, or the error of the first call that failed.
    Outcome outcome_;
};

}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
