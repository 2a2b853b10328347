// Errors, results, and the base class of every handle. Include <millpond.hpp>.
#ifndef MILLPOND_RESULT_HPP
#define MILLPOND_RESULT_HPP

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "../millpond.h"

// Each way to handle errors has a namespace of its own, so one program may mix them.
#if !defined(__cpp_exceptions)
#define MILLPOND_THROWS 0
#define MILLPOND_NAMESPACE without_exceptions
#elif defined(MILLPOND_NO_EXCEPTIONS)
#define MILLPOND_THROWS 0
#define MILLPOND_NAMESPACE returning
#else
#define MILLPOND_THROWS 1
#define MILLPOND_NAMESPACE throwing
#endif

namespace millpond {
inline namespace MILLPOND_NAMESPACE {

class Publisher;

namespace detail {
/// The `destroy` of an error's source. Its address also shows that the source is a std::exception_ptr.
inline void destroy_exception(uintptr_t source) noexcept {
    delete reinterpret_cast<std::exception_ptr *>(source);
}
}  // namespace detail

/// A status of millpond.h, with a message that says what happened and where.
class Error : public std::exception {
public:
    Error(millpond_status status, std::string message) : status_(status), message_(std::move(message)) {}

    /// A copy of an error of the C interface.
    explicit Error(const millpond_error *error)
        : status_(millpond_error_status(error)), message_(millpond_error_message(error)),
          egress_(millpond_error_egress(error)), key_(millpond_error_key(error)),
          file_(millpond_error_file(error)), line_(millpond_error_line(error)) {
        const uintptr_t source = millpond_error_source(error, detail::destroy_exception);
        if (source) source_ = *reinterpret_cast<std::exception_ptr *>(source);
    }

    /// The error that a sink gives when it cannot continue.
    static Error fatal(std::string message) { return {MILLPOND_SINK, std::move(message)}; }
    /// The error that a sink gives to have the same call made again after a pause.
    static Error transient(std::string message) { return {MILLPOND_TRANSIENT, std::move(message)}; }

    millpond_status status() const noexcept { return status_; }
    const char *what() const noexcept override { return message_.c_str(); }

    /// Where the error happened. Each is empty, or 0, if it does not apply; see millpond_error_egress,
    /// millpond_error_key, millpond_error_file and millpond_error_line.
    const std::string &egress() const noexcept { return egress_; }
    const std::string &key() const noexcept { return key_; }
    const std::string &file() const noexcept { return file_; }
    uint64_t line() const noexcept { return line_; }
    /// The exception that your sink or commit hook threw, if that caused the error.
    std::exception_ptr source() const noexcept { return source_; }

private:
    friend class Publisher;

    millpond_status status_;
    std::string message_, egress_, key_, file_;
    uint64_t line_ = 0;
    std::exception_ptr source_;
};

template <class T>
class Expected;

/// Success or an Error. A callback may return one in place of throwing.
template <>
class [[nodiscard]] Expected<void> {
public:
    Expected() = default;
    Expected(Error error) : error_(std::make_shared<const Error>(std::move(error))) {}

    bool has_value() const noexcept { return !error_; }
    explicit operator bool() const noexcept { return has_value(); }
    /// Call this only after a failure.
    const Error &error() const noexcept { return *error_; }

    /// After a failure this throws the error, or without exceptions prints it and aborts.
    void value() const {
        if (!error_) return;
#ifdef __cpp_exceptions
        throw *error_;
#else
        std::fprintf(stderr, "millpond: %s\n", error_->what());
        std::abort();
#endif
    }

private:
    std::shared_ptr<const Error> error_;
};

using Outcome = Expected<void>;

/// The result of a call that does not wait for room in a queue.
enum class [[nodiscard]] Tried { accepted, full };

/// A T or an Error. After a failure, asking for the value throws or aborts, as Outcome::value does.
template <class T>
class [[nodiscard]] Expected {
public:
    Expected(T value) : value_(std::move(value)) {}
    Expected(Error error) : status_(std::move(error)) {}

    bool has_value() const noexcept { return value_.has_value(); }
    explicit operator bool() const noexcept {
        static_assert(!std::is_same_v<T, Tried>,
                      "this is true for a full queue too; use has_value and Tried");
        return has_value();
    }
    const Error &error() const noexcept { return status_.error(); }

    T &value() & {
        status_.value();
        return *value_;
    }
    const T &value() const & {
        status_.value();
        return *value_;
    }
    T value() && { return std::move(value()); }
    T &operator*() { return value(); }
    const T &operator*() const { return value(); }
    T *operator->() { return &value(); }
    const T *operator->() const { return &value(); }

private:
    std::optional<T> value_;
    Outcome status_;
};

/// What a call that can fail returns.
template <class T>
using Result = std::conditional_t<MILLPOND_THROWS, T, Expected<T>>;

/// A limit on a wait, made from any std::chrono::duration. The default is no limit.
class Timeout {
public:
    Timeout() = default;

    template <class Rep, class Period>
    Timeout(std::chrono::duration<Rep, Period> limit) {
        // The comparison uses a double, since hours::max() does not fit in nanoseconds.
        const double count = std::chrono::duration<double, std::nano>(limit).count();
        if (count < 9e18)
            nanoseconds_ = count > 0 ? std::chrono::ceil<std::chrono::nanoseconds>(limit).count() : 0;
    }

    /// The timeout in the form that millpond.h takes.
    int64_t nanoseconds() const noexcept { return nanoseconds_; }

private:
    int64_t nanoseconds_ = MILLPOND_FOREVER;
};

namespace detail {

/// Owns a handle of millpond.h. Calls on an empty or moved-from Handle fail with MILLPOND_INVALID.
template <class C, void (*Free)(C *)>
class Handle {
public:
    Handle() = default;
    /// Takes over a handle from the C interface.
    explicit Handle(C *handle) noexcept : handle_(handle) {}

    explicit operator bool() const noexcept { return handle_ != nullptr; }
    /// The C handle, for calls to the C interface.
    C *get() const noexcept { return handle_.get(); }
    /// Gives the handle up, for the caller to free.
    C *release() noexcept { return handle_.release(); }

private:
    struct Deleter {
        void operator()(C *handle) const noexcept { Free(handle); }
    };
    std::unique_ptr<C, Deleter> handle_;
};

/// Calls a C function, adding its `error` argument.
template <class Function, class... Arguments>
Outcome call(Function function, Arguments... arguments) {
    millpond_error *error = nullptr;
    if (function(arguments..., &error) == MILLPOND_OK) return {};
    return Error(Handle<millpond_error, millpond_error_free>(error).get());
}

inline Result<void> result(const Outcome &status) {
#if MILLPOND_THROWS
    status.value();
#else
    return status;
#endif
}

template <class T>
Result<T> result(const Outcome &status, T value) {
#if MILLPOND_THROWS
    status.value();
#else
    if (!status) return status.error();
#endif
    return value;
}

/// Calls a C function whose last arguments are `out` and `error`, and wraps the new handle in a T.
template <class T, class Function, class... Arguments>
Result<T> create(Function function, Arguments... arguments) {
    decltype(std::declval<T>().get()) made = nullptr;
    const Outcome status = call(function, arguments..., &made);
    return result(status, T(made));
}

/// Makes an error whose source is the exception that is being handled.
inline millpond_error *current_exception_error(millpond_status status, const char *message) noexcept {
    millpond_error *error = millpond_error_new(status, message);
    const auto *source = new (std::nothrow) std::exception_ptr(std::current_exception());
    millpond_error_set_source(error, reinterpret_cast<uintptr_t>(source), destroy_exception);
    return error;
}

/// Runs a host's function inside a C callback. The function returns nothing or an Outcome. A failure or an
/// exception is returned as a millpond_error.
template <class Function>
millpond_error *catch_exceptions(Function &&function) noexcept {
#ifdef __cpp_exceptions
    try {
#endif
        if constexpr (std::is_void_v<decltype(function())>) {
            function();
        } else if (const Outcome status = function(); !status) {
            return millpond_error_new(status.error().status(), status.error().what());
        }
        return nullptr;
#ifdef __cpp_exceptions
    } catch (const Error &error) {
        return current_exception_error(error.status(), error.what());
    } catch (const std::exception &error) {
        return current_exception_error(MILLPOND_SINK, error.what());
    } catch (...) {
        return current_exception_error(MILLPOND_SINK,
                                       "a callback threw something that is not a std::exception");
    }
#endif
}

template <class T>
T &from_user_data(uintptr_t user_data) noexcept {
    return *reinterpret_cast<T *>(user_data);
}

/// Makes a C struct of callbacks whose `user_data` owns `object`.
template <class Callbacks, class T>
Callbacks callbacks_owning(std::unique_ptr<T> object) noexcept {
    Callbacks callbacks{};
    callbacks.struct_size = sizeof callbacks;
    callbacks.user_data = reinterpret_cast<uintptr_t>(object.release());
    callbacks.destroy = [](uintptr_t user_data) { delete reinterpret_cast<T *>(user_data); };
    return callbacks;
}

/// Makes a logger whose exceptions are ignored, since it has nowhere to report them.
template <class Function>
millpond_logger log_callbacks(Function function) {
    auto log = callbacks_owning<millpond_logger>(std::make_unique<Function>(std::move(function)));
    log.write = [](uintptr_t self, millpond_level level, const char *message) {
        millpond_error_free(catch_exceptions([&] { from_user_data<Function>(self)(level, message); }));
    };
    return log;
}

}  // namespace detail
}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
