// How each type of member is passed to the library. Include <millpond.hpp>.
//
// A member that millpond.h cannot describe is first copied into a "staged form" that it can describe.
// ColumnFor<Member, As> is one of the structs below, each of which has these static members:
//   in_place   Whether the library can read the member's own bytes.
//   width      The size of the staged form, which is sizeof(Member) if the member is read in place.
//   put        Writes the staged form. Text and lists stay where they are, if possible.
//   describe   Returns the millpond_field of the staged form, at offset 0.
#ifndef MILLPOND_COLUMN_HPP
#define MILLPOND_COLUMN_HPP

#include <array>
#include <cstddef>
#include <cstring>
#include <functional>
#include <iterator>
#include <list>

#include "as.hpp"
#include "scratch.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {
namespace detail {

/// Owns the memory that a layout's millpond_fields point to, while the layout is being declared.
struct Description {
    std::list<std::vector<millpond_field>> children;
    std::list<std::vector<millpond_enum_name>> names;

    static millpond_field leaf(millpond_type type, size_t size) noexcept {
        millpond_field field{};
        field.struct_size = sizeof field;
        field.kind = type;
        field.size = size;
        return field;
    }

    millpond_field parent(millpond_type type, size_t size, std::vector<millpond_field> of,
                          size_t child_size) {
        const auto &kept = children.emplace_back(std::move(of));
        millpond_field field = leaf(type, size);
        field.children = kept.data();
        field.child_count = kept.size();
        field.child_size = child_size;
        return field;
    }
};

inline millpond_field shifted(millpond_field field, size_t by) noexcept {
    field.offset += by;
    if (field.nulls == MILLPOND_NULLS_VALID_FLAG) field.flag_offset += by;
    if (field.count_kind != 0) field.count_offset += by;
    return field;
}

template <class T>
void store(char *to, const T &value) noexcept {
    std::memcpy(to, static_cast<const void *>(std::addressof(value)), sizeof value);
}

template <class Integer>
constexpr millpond_type integer_type() {
    static_assert(sizeof(Integer) <= 8,
                  "a column has integers of at most 64 bits; see millpond::as::decimal");
    if constexpr (std::is_enum_v<Integer>) {
        return integer_type<std::underlying_type_t<Integer>>();
    } else if constexpr (std::is_same_v<Integer, bool>) {
        return MILLPOND_TYPE_BOOL;
    } else {
        constexpr millpond_type first = std::is_signed_v<Integer> ? MILLPOND_TYPE_I8 : MILLPOND_TYPE_U8;
        return first + (sizeof(Integer) == 8 ? 3 : sizeof(Integer) / 2);
    }
}

/// A member that the library reads as it is.
template <class Member, millpond_type Type>
struct InPlace {
    static constexpr millpond_type type = Type;
    static constexpr bool in_place = true;
    static constexpr size_t width = sizeof(Member);

    template <class As>
    static void put(char *to, const Member &value, const As &, Scratch &) noexcept {
        store(to, value);
    }
    template <class As>
    static millpond_field describe(const As &, Description &) {
        return Description::leaf(Type, width);
    }
};

/// A member that the function `Self::form` converts to the type Form.
template <class Self, class Form, millpond_type Type>
struct Converted : InPlace<Form, Type> {
    static constexpr bool in_place = false;

    template <class Member, class As>
    static void put(char *to, const Member &value, const As &, Scratch &) noexcept {
        store<Form>(to, Self::form(value));
    }
};

template <millpond_type Type>
struct SliceForm : Converted<SliceForm<Type>, millpond_slice, Type> {
    static millpond_slice form(std::string_view text) noexcept { return {text.data(), text.size()}; }
    static millpond_slice form(const Json &json) noexcept { return form(json.text); }
    static millpond_slice form(const Bytes &bytes) noexcept { return form(bytes.data); }
    template <class Range, class = std::enable_if_t<!std::is_convertible_v<Range, std::string_view>>>
    static millpond_slice form(const Range &bytes) noexcept {
        return {reinterpret_cast<const char *>(std::data(bytes)), std::size(bytes)};
    }
};

#if defined(__GLIBCXX__) && _GLIBCXX_USE_CXX11_ABI
/// libstdc++ has a stable memory layout for string, string_view and optional, so they need no staging.
inline constexpr bool has_known_std_layout = true;
#else
inline constexpr bool has_known_std_layout = false;
#endif

/// Text that is read in place. A libstdc++ string starts with a pointer and then a length, and a
/// string_view has the length first.
template <class Member, millpond_type Type>
struct StdText : InPlace<Member, Type> {
    template <class As>
    static millpond_field describe(const As &, Description &) {
        millpond_field field = Description::leaf(Type, 0);
        if constexpr (!std::is_same_v<Member, std::string>) {
            field.offset = sizeof(size_t);
            field.count_kind = integer_type<size_t>();
        }
        return field;
    }
};

/// A string, a string_view, or a struct of one string_view.
template <class Member, millpond_type Type>
using Text = std::conditional_t<has_known_std_layout, StdText<Member, Type>, SliceForm<Type>>;

struct CString : InPlace<const char *, MILLPOND_TYPE_TEXT_CSTRING> {
    template <class As>
    static millpond_field describe(const As &, Description &) {
        millpond_field field = Description::leaf(MILLPOND_TYPE_TEXT_CSTRING, width);
        field.nulls = MILLPOND_NULLS_POINTER;
        return field;
    }
};

template <class Enum>
struct NamedEnum : InPlace<Enum, integer_type<Enum>()> {
    static millpond_field describe(const AsNames<Enum> &as, Description &description) {
        auto &names = description.names.emplace_back();
        for (const auto &[value, name] : as.names)
            names.push_back({static_cast<int64_t>(value), name.c_str()});
        constexpr millpond_type type = integer_type<Enum>();
        millpond_field field =
            Description::leaf(type == MILLPOND_TYPE_BOOL ? MILLPOND_TYPE_U8 : type, sizeof(Enum));
        field.names = names.data();
        field.name_count = names.size();
        return field;
    }
};

template <class Integer>
struct Decimal : InPlace<Integer, MILLPOND_TYPE_DECIMAL> {
    static millpond_field describe(AsDecimal as, Description &) {
        millpond_field field = Description::leaf(MILLPOND_TYPE_DECIMAL, sizeof(Integer));
        field.precision = as.precision;
        field.scale = as.scale;
        return field;
    }
};

/// The coarsest of the units s, ms, us and ns that holds a Duration exactly, or ns if none does.
template <class Duration>
struct UnitOf {
    template <class Unit>
    static constexpr bool fits =
        std::is_integral_v<typename Duration::rep> && std::is_convertible_v<Duration, Unit>;
    static constexpr millpond_type index = fits<std::chrono::seconds>        ? 0
                                           : fits<std::chrono::milliseconds> ? 1
                                           : fits<std::chrono::microseconds> ? 2
                                                                             : 3;
    using Unit = std::tuple_element_t<index, std::tuple<std::chrono::seconds, std::chrono::milliseconds,
                                                        std::chrono::microseconds, std::chrono::nanoseconds>>;
};

/// A time point or a duration, as a whole number of Units.
template <class Unit, millpond_type Type>
struct ConvertedTime : Converted<ConvertedTime<Unit, Type>, typename Unit::rep, Type> {
    template <class Rep, class Period>
    static auto form(std::chrono::duration<Rep, Period> time) noexcept {
        return std::chrono::floor<Unit>(time).count();
    }
    template <class Duration>
    static auto form(std::chrono::time_point<std::chrono::system_clock, Duration> time) noexcept {
        return form(time.time_since_epoch());
    }
};

/// A Member that holds a Duration, in the unit that UnitOf chooses. `Seconds` is the MILLPOND_TYPE_* for
/// seconds, which the types of the finer units follow.
template <class Member, class Duration, millpond_type Seconds, class Unit = typename UnitOf<Duration>::Unit>
using Time = std::conditional_t<std::is_same_v<Duration, Unit> && sizeof(Member) == sizeof(int64_t),
                                InPlace<Member, Seconds + UnitOf<Duration>::index>,
                                ConvertedTime<Unit, Seconds + UnitOf<Duration>::index>>;

template <class Member, class As>
constexpr auto choose_column();

/// Lets a function return a type without making a value of that type.
template <class Chosen>
struct TypeTag {
    using Type = Chosen;
};

template <class Member, class As>
using ColumnFor = typename decltype(choose_column<std::remove_cv_t<Member>, As>())::Type;

/// An optional, whose staged form is its value followed by a flag.
template <class Inner, class As>
struct Optional {
    using Value = ColumnFor<Inner, As>;
    static_assert(!std::is_same_v<Value, CString>, "this type can be null without an optional");
    static constexpr bool in_place = has_known_std_layout && Value::in_place;
    static constexpr size_t width = in_place ? sizeof(std::optional<Inner>) : Value::width + 1;

    static void put(char *to, const std::optional<Inner> &value, const As &as, Scratch &scratch) {
        if (value) {
            Value::put(to, *value, as, scratch);
        } else {
            std::memset(to, 0, Value::width);
        }
        to[Value::width] = value.has_value();
    }

    static millpond_field describe(const As &as, Description &description) {
        millpond_field field = Value::describe(as, description);
        field.nulls = MILLPOND_NULLS_VALID_FLAG;
        field.flag_offset = Value::width;
        return field;
    }
};

/// A fixed array, whose staged form is its items side by side.
template <class Member, class Element, size_t N, class As>
struct Array {
    using Item = ColumnFor<Element, As>;
    static constexpr size_t width = N * Item::width;
    static constexpr bool in_place = Item::in_place && width == sizeof(Member);

    static void put(char *to, const Member &items, const As &as, Scratch &scratch) {
        for (size_t i = 0; i < N; i++) Item::put(to + i * Item::width, items[i], as, scratch);
    }

    static millpond_field describe(const As &as, Description &description) {
        return description.parent(MILLPOND_TYPE_LIST_ARRAY, width, {Item::describe(as, description)},
                                  Item::width);
    }
};

/// The base of List and Map, whose staged form is a millpond_slice with a length that counts items.
struct CountedItems {
    static constexpr bool in_place = false;
    static constexpr size_t width = sizeof(millpond_slice);

    template <class Range, class Put>
    static void put_each(char *to, const Range &items, size_t stride, Scratch &scratch, Put put) {
        const size_t count = std::size(items);
        char *next = scratch.take(count * stride);
        store(to, millpond_slice{next, count});
        for (const auto &item : items) put(std::exchange(next, next + stride), item);
    }

    static millpond_field counted(millpond_field field) noexcept {
        field.count_offset = offsetof(millpond_slice, length);
        field.count_kind = integer_type<size_t>();
        return field;
    }
};

template <class T, class = void>
constexpr bool is_contiguous = false;
template <class T>
constexpr bool is_contiguous<T, std::void_t<decltype(std::data(std::declval<const T &>()))>> = true;

template <class Member, class Element, class As>
struct List : CountedItems {
    using Item = ColumnFor<Element, As>;

    static void put(char *to, const Member &items, const As &as, Scratch &scratch) {
        if constexpr (Item::in_place && is_contiguous<Member>) {
            store(to, millpond_slice{reinterpret_cast<const char *>(std::data(items)), std::size(items)});
        } else {
            // An item that an iterator returns by value would be destroyed before the library reads it.
            static_assert(std::is_scalar_v<Element> ||
                              std::is_lvalue_reference_v<decltype(*std::begin(items))>,
                          "this range makes its items as it goes; return them in a vector");
            put_each(to, items, Item::width, scratch,
                     [&](char *at, const Element &item) { Item::put(at, item, as, scratch); });
        }
    }

    static millpond_field describe(const As &as, Description &description) {
        return counted(description.parent(MILLPOND_TYPE_LIST_POINTER, 0, {Item::describe(as, description)},
                                          Item::width));
    }
};

template <class Member, class As>
struct Map : CountedItems {
    static_assert(std::is_convertible_v<const typename Member::key_type &, std::string_view> &&
                      !std::is_pointer_v<typename Member::key_type>,
                  "the keys of a map must be strings or string views");
    using Key = SliceForm<MILLPOND_TYPE_TEXT_SLICE>;
    using Value = ColumnFor<typename Member::mapped_type, As>;
    static constexpr size_t stride = Key::width + Value::width;

    static void put(char *to, const Member &entries, const As &as, Scratch &scratch) {
        put_each(to, entries, stride, scratch, [&](char *at, const auto &entry) {
            store(at, Key::form(std::string_view(entry.first)));
            Value::put(at + Key::width, entry.second, as, scratch);
        });
    }

    static millpond_field describe(const As &as, Description &description) {
        const millpond_field key = Key::describe(as, description);
        const millpond_field value = shifted(Value::describe(as, description), Key::width);
        return counted(description.parent(MILLPOND_TYPE_MAP_POINTER, 0, {key, value}, stride));
    }
};

/// One field of a Struct<T>.
template <class T, class Field>
struct StructField {
    using Function = decltype(Field::member);
    static_assert(std::is_invocable_v<const Function &, const T &>, "this field is not of the struct");
    using Read = std::invoke_result_t<const Function &, const T &>;
    using Value = std::remove_reference_t<Read>;
    using Column = ColumnFor<Value, decltype(Field::as)>;
    /// An accessor, or a member of a virtual base, has no fixed offset and so cannot be read in place.
    static constexpr bool in_place = Column::in_place && std::is_convertible_v<Function, Value T::*>;

    static void put(char *to, const T &row, const Field &field, Scratch &scratch) {
        const auto read = [&]() -> Read { return std::invoke(field.member, row); };
        if constexpr (std::is_reference_v<Read> || std::is_scalar_v<Read>) {
            Column::put(to, read(), field.as, scratch);
        } else {
            Column::put(to, scratch.keep(read), field.as, scratch);
        }
    }

    /// Finds the member's offset from its address in uninitialised memory, which is never read.
    static size_t offset(const Field &field) {
        const auto free = [](T *memory) { std::allocator<T>().deallocate(memory, 1); };
        const std::unique_ptr<T, decltype(free)> row(std::allocator<T>().allocate(1), free);
        const auto address = [](const auto &of) { return reinterpret_cast<uintptr_t>(std::addressof(of)); };
        return address((*row).*field.member) - address(*row);
    }
};

/// A struct. It is read in place if every field can be. Otherwise its staged form is the staged forms of
/// its fields, side by side.
template <class T, class... Fields>
struct Struct {
    static_assert(sizeof...(Fields) > 0, "a struct needs at least one field");
    static constexpr size_t staged_width = (0 + ... + StructField<T, Fields>::Column::width);
    /// If most of a struct is not published, staging its fields is cheaper than copying the whole struct.
    static constexpr bool in_place = (StructField<T, Fields>::in_place && ...) && !std::is_polymorphic_v<T> &&
                                     sizeof(T) <= 4 * staged_width + 64;
    static constexpr size_t width = in_place ? sizeof(T) : staged_width;

    static void put(char *to, const T &row, const AsFields<Fields...> &as, Scratch &scratch) {
        if constexpr (in_place) {
            store(to, row);
        } else {
            const auto put_all = [&](const Fields &...fields) {
                ((StructField<T, Fields>::put(to, row, fields, scratch),
                  to += StructField<T, Fields>::Column::width),
                 ...);
            };
            std::apply(put_all, as.fields);
        }
    }

    static millpond_field describe(const AsFields<Fields...> &as, Description &description) {
        std::vector<millpond_field> members;
        size_t end = 0;
        const auto add = [&](const auto &field) {
            using Member = StructField<T, std::decay_t<decltype(field)>>;
            size_t offset = std::exchange(end, end + Member::Column::width);
            if constexpr (in_place) offset = Member::offset(field);
            members.push_back(shifted(Member::Column::describe(field.as, description), offset));
            members.back().name = field.name.c_str();
        };
        std::apply([&](const Fields &...fields) { (add(fields), ...); }, as.fields);
        return description.parent(MILLPOND_TYPE_STRUCT, width, std::move(members), width);
    }
};

}  // namespace detail
}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
