// Layouts from member pointers and accessors. Include <millpond.hpp>.
//
// The library reads a row in place if millpond.h can describe each of its members. Otherwise, as with a
// vector or an accessor, the members are first staged side by side in forms that millpond.h can describe.
// Staging does not copy text or lists.
#ifndef MILLPOND_ROW_HPP
#define MILLPOND_ROW_HPP

#include "column.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {
namespace detail {

template <class T, template <class...> class Template>
constexpr bool is_instance_of = false;
template <template <class...> class Template, class... Arguments>
constexpr bool is_instance_of<Template<Arguments...>, Template> = true;

template <class T>
constexpr bool is_time_point = false;
template <class Duration>
constexpr bool is_time_point<std::chrono::time_point<std::chrono::system_clock, Duration>> = true;

/// The length of a C array or a std::array, and otherwise 0.
template <class T>
constexpr size_t fixed_length = std::extent_v<T>;
template <class T, size_t N>
constexpr size_t fixed_length<std::array<T, N>> = N;

template <class T, class = void>
constexpr bool is_map = false;
template <class T>
constexpr bool is_map<T, std::void_t<typename T::key_type, typename T::mapped_type>> = true;

/// The item of an array, a container or a span, and otherwise void.
template <class T, class = void>
struct ItemOf : TypeTag<void> {};
template <class T>
struct ItemOf<T, std::void_t<decltype(std::size(std::declval<const T &>())),
                             decltype(std::begin(std::declval<const T &>()))>>
    : TypeTag<typename std::iterator_traits<decltype(std::begin(std::declval<const T &>()))>::value_type> {};

template <class T>
constexpr bool is_byte = std::is_same_v<T, uint8_t> || std::is_same_v<T, std::byte>;

/// Whether As lists fields of Member itself. Member is then a struct, even if it looks like a container.
template <class Member, class As>
constexpr bool has_fields = false;
template <class Member, class T, class Value, class Inner, class... Others>
constexpr bool has_fields<Member, AsFields<Field<T, Value, Inner>, Others...>> = std::is_base_of_v<T, Member>;

template <class T, class... Fields>
constexpr TypeTag<Struct<T, Fields...>> struct_of(const AsFields<Fields...> *) {
    return {};
}

template <class...>
constexpr bool always_false = false;

/// Chooses the column type for a member that is not an optional, a container or a map.
template <class Member, class As>
constexpr auto choose_leaf() {
    constexpr bool is_integer = std::is_integral_v<Member> || std::is_enum_v<Member>;
    if constexpr (is_instance_of<As, AsFields>) {
        return struct_of<Member>(static_cast<const As *>(nullptr));
    } else if constexpr (is_instance_of<As, AsNames>) {
        static_assert(is_integer && std::is_same_v<As, AsNames<Member>>, "these are not this member's names");
        return TypeTag<NamedEnum<Member>>();
    } else if constexpr (std::is_same_v<As, AsDecimal>) {
        // In strict C++, an __int128 is not integral.
        static_assert(sizeof(Member) == 8 ? std::is_integral_v<Member> && std::is_signed_v<Member>
                                          : sizeof(Member) == 16 && !std::is_floating_point_v<Member> &&
                                                !std::is_class_v<Member>,
                      "a decimal is a signed integer of 64 or 128 bits");
        return TypeTag<Decimal<Member>>();
    } else if constexpr (std::is_same_v<As, AsUuid>) {
        static_assert(sizeof(Member) == 16 && std::is_trivially_copyable_v<Member> &&
                          !std::is_same_v<Member, std::string_view>,
                      "a UUID is 16 bytes");
        return TypeTag<InPlace<Member, MILLPOND_TYPE_UUID>>();
    } else if constexpr (std::is_same_v<As, AsDate> && is_time_point<Member>) {
        return TypeTag<
            ConvertedTime<std::chrono::duration<int32_t, std::ratio<86400>>, MILLPOND_TYPE_DATE>>();
    } else if constexpr (std::is_same_v<As, AsDate>) {
        static_assert(is_integer && sizeof(Member) == 4, "a date is a time point or a 32-bit integer");
        return TypeTag<InPlace<Member, MILLPOND_TYPE_DATE>>();
    } else if constexpr (std::is_same_v<As, AsDuration>) {
        static_assert(is_instance_of<Member, std::chrono::duration>,
                      "this member is not a std::chrono::duration");
        return TypeTag<Time<Member, Member, MILLPOND_TYPE_DURATION_S>>();
    } else if constexpr (is_integer) {
        return TypeTag<InPlace<Member, integer_type<Member>()>>();
    } else if constexpr (std::is_same_v<Member, float>) {
        return TypeTag<InPlace<float, MILLPOND_TYPE_F32>>();
    } else if constexpr (std::is_same_v<Member, double>) {
        return TypeTag<InPlace<double, MILLPOND_TYPE_F64>>();
    } else if constexpr (std::is_same_v<Member, const char *>) {
        return TypeTag<CString>();
    } else if constexpr (std::is_same_v<Member, Json>) {
        return TypeTag<Text<Json, MILLPOND_TYPE_JSON_SLICE>>();
    } else if constexpr (std::is_same_v<Member, Bytes>) {
        return TypeTag<Text<Bytes, MILLPOND_TYPE_BYTES_SLICE>>();
    } else if constexpr (is_instance_of<Member, std::chrono::duration>) {
        using Count = ColumnFor<typename Member::rep, AsItIs>;
        static_assert(Count::width == sizeof(Member), "a duration holds nothing but its count");
        return TypeTag<InPlace<Member, Count::type>>();
    } else if constexpr (is_time_point<Member>) {
        return TypeTag<Time<Member, typename Member::duration, MILLPOND_TYPE_TIMESTAMP_S>>();
    } else {
        static_assert(always_false<Member>,
                      "Millpond has no column for this type; a struct needs millpond::as::fields");
    }
}

template <class Member, class As>
constexpr auto choose_column() {
    using Item = typename ItemOf<Member>::Type;
    constexpr size_t length = fixed_length<Member>;
    constexpr bool is_plain_contiguous = std::is_same_v<As, AsItIs> && is_contiguous<Member>;
    constexpr bool is_uuid = std::is_same_v<As, AsUuid> && (is_byte<Item> || std::is_same_v<Item, char>);
    if constexpr (is_instance_of<Member, std::optional>) {
        static_assert(!is_instance_of<std::remove_cv_t<typename Member::value_type>, std::optional>,
                      "this type can be null without an optional");
        return TypeTag<Optional<typename Member::value_type, As>>();
    } else if constexpr (is_uuid) {
        static_assert(length == 16 || !is_contiguous<Member> || alignof(Member) == 1, "a UUID is 16 bytes");
        return choose_leaf<Member, As>();
    } else if constexpr (std::is_void_v<Item> || has_fields<Member, As>) {
        return choose_leaf<Member, As>();
    } else if constexpr (is_plain_contiguous &&
                         (std::is_same_v<Member, std::string> || std::is_same_v<Member, std::string_view>)) {
        return TypeTag<Text<Member, MILLPOND_TYPE_TEXT_SLICE>>();
    } else if constexpr (is_plain_contiguous && std::is_same_v<Item, char> && length > 0) {
        return TypeTag<InPlace<Member, MILLPOND_TYPE_TEXT_ARRAY>>();
    } else if constexpr (is_plain_contiguous && std::is_same_v<Item, char>) {
        return TypeTag<SliceForm<MILLPOND_TYPE_TEXT_SLICE>>();
    } else if constexpr (is_plain_contiguous && is_byte<Item> && length > 0) {
        return TypeTag<InPlace<Member, MILLPOND_TYPE_BYTES_ARRAY>>();
    } else if constexpr (is_plain_contiguous && is_byte<Item>) {
        return TypeTag<SliceForm<MILLPOND_TYPE_BYTES_SLICE>>();
    } else if constexpr (is_map<Member>) {
        return TypeTag<Map<Member, As>>();
    } else if constexpr (length > 0) {
        return TypeTag<Array<Member, Item, length, As>>();
    } else {
        return TypeTag<List<Member, Item, As>>();
    }
}

template <class T>
struct Stager {
    virtual ~Stager() = default;
    virtual void stage(const T *rows, size_t count, char *to, Scratch &scratch) const = 0;
};

template <class T, class... Fields>
struct FieldStager final : Stager<T> {
    using Row = Struct<T, Fields...>;

    explicit FieldStager(const Fields &...fields) : as{{fields...}} {}

    void stage(const T *rows, size_t count, char *__restrict to, Scratch &scratch) const override {
        for (size_t i = 0; i < count; i++) Row::put(to + i * Row::width, rows[i], as, scratch);
    }

    AsFields<Fields...> as;
};

}  // namespace detail

/// The struct T as a table of one pipeline, or as a value of one simulation. Any thread may use it.
template <class T>
class Layout {
public:
    Layout() = default;
    explicit operator bool() const noexcept { return static_cast<bool>(handle_); }

private:
    friend class Pipeline;
    friend class Publisher;
    friend class Simulation;

    /// `declare` is a C function whose arguments after `owner` and `table` are those of millpond_layout_new.
    template <class Declare, class Owner, class Table, class... Fields>
    static Result<Layout> make(Declare declare, Owner owner, Table table, const Fields &...fields) {
        using Row = detail::Struct<T, Fields...>;
        auto stager = std::make_unique<detail::FieldStager<T, Fields...>>(fields...);
        detail::Description description;
        const millpond_field row = Row::describe(stager->as, description);
        millpond_layout *made = nullptr;
        const Outcome status =
            detail::call(declare, owner, table, row.children, row.child_count, row.size, &made);
        Layout layout;
        layout.handle_ = decltype(handle_)(made);
        layout.row_size_ = row.size;
        if (!Row::in_place) layout.stager_ = std::move(stager);
        return detail::result(status, std::move(layout));
    }

    /// Returns the rows in the form that the library reads. They are valid until the scratch is cleared.
    const void *stage(const T *rows, size_t count, detail::Scratch &scratch) const {
        if (!stager_) return rows;
        char *staged = scratch.take(count * row_size_);
        stager_->stage(rows, count, staged, scratch);
        return staged;
    }

    /// How many rows to stage at once, so that they stay in the first-level cache.
    size_t rows_per_part() const noexcept {
        return stager_ ? std::max<size_t>(16384 / row_size_, 1) : SIZE_MAX;
    }

    detail::Handle<millpond_layout, millpond_layout_free> handle_;
    /// Null if the library reads the rows in place.
    std::unique_ptr<const detail::Stager<T>> stager_;
    size_t row_size_ = 0;
};

}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
