// The memory in which rows are staged in forms that millpond.h can describe. Include <millpond.hpp>.
#ifndef MILLPOND_SCRATCH_HPP
#define MILLPOND_SCRATCH_HPP

#include <algorithm>
#include <new>
#include <vector>

#include "result.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {
namespace detail {

/// Holds the memory that one call into the library points to. Nothing in it moves during the call. The
/// memory is reused, so a publisher stops allocating once it has made its largest call.
class Scratch {
public:
    /// Clears the scratch at the end of a call.
    class ClearOnExit {
    public:
        explicit ClearOnExit(Scratch &scratch) noexcept : scratch_(scratch) {}
        ClearOnExit(const ClearOnExit &) = delete;
        ClearOnExit &operator=(const ClearOnExit &) = delete;
        ~ClearOnExit() { scratch_.clear(); }

    private:
        Scratch &scratch_;
    };

    Scratch() = default;
    /// A scratch holds nothing of value between calls, so a move transfers nothing.
    Scratch(Scratch &&) noexcept {}
    Scratch &operator=(Scratch &&) noexcept { return *this; }

    /// Returns room for `bytes` bytes, with no alignment.
    char *take(size_t bytes) {
        if (bytes > capacity_ - used_) grow(bytes);
        return block_.get() + std::exchange(used_, used_ + bytes);
    }

    /// Keeps what an accessor returned by value, since the staged row may point into it.
    template <class Function>
    const auto &keep(Function make) {
        using Value = std::remove_cv_t<decltype(make())>;
        size_t room = sizeof(Value) + alignof(Value);
        void *place = take(room);
        place = std::align(alignof(Value), sizeof(Value), place, room);
        if constexpr (std::is_trivially_destructible_v<Value>) {
            return *new (place) Value(make());
        } else {
            Kept value(new (place) Value(make()), [](void *old) { static_cast<Value *>(old)->~Value(); });
            kept_.push_back(std::move(value));
            return *static_cast<const Value *>(kept_.back().get());
        }
    }

private:
    using Kept = std::unique_ptr<void, void (*)(void *)>;
    static constexpr size_t first_capacity = 16 << 10, most_retained = 8 << 20;

    void grow(size_t bytes) {
        const size_t capacity = std::max({bytes, 2 * capacity_, first_capacity});
        std::unique_ptr<char[]> larger(new char[capacity]);
        if (block_) outgrown_.push_back(std::move(block_));
        block_ = std::move(larger);
        capacity_ = capacity;
        used_ = 0;
    }

    void clear() noexcept {
        used_ = 0;
        kept_.clear();
        outgrown_.clear();
        if (capacity_ > most_retained) {
            block_.reset();
            capacity_ = 0;
        }
    }

    std::unique_ptr<char[]> block_;
    size_t used_ = 0, capacity_ = 0;
    std::vector<std::unique_ptr<char[]>> outgrown_;
    std::vector<Kept> kept_;
};

}  // namespace detail
}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
