// Declaring the columns of a struct, with millpond::field and millpond::as. Include <millpond.hpp>.
#ifndef MILLPOND_AS_HPP
#define MILLPOND_AS_HPP

#include <string_view>
#include <tuple>
#include <vector>

#include "result.hpp"

namespace millpond {
inline namespace MILLPOND_NAMESPACE {

/// JSON text, which is validated when it is published. It does not own the text.
struct Json {
    std::string_view text;
};

/// Bytes that need not be text. It does not own them.
struct Bytes {
    std::string_view data;
};

namespace detail {

/// The member's C++ type alone decides the column's type.
struct AsItIs {};
struct AsUuid {};
struct AsDate {};
struct AsDuration {};
struct AsList {};
struct AsDecimal {
    uint16_t precision, scale;
};
template <class Enum>
struct AsNames {
    std::vector<std::pair<Enum, std::string>> names;
};
template <class... Fields>
struct AsFields {
    std::tuple<Fields...> fields;
};

}  // namespace detail

/// These say what a member means when its C++ type does not. For an optional, an array, a list or a map,
/// they apply to the values inside.
namespace as {

/// 16 bytes, in the order in which a UUID is written.
inline constexpr detail::AsUuid uuid;
/// A system_clock time point, as its day in UTC, or a 32-bit integer of days since 1970.
inline constexpr detail::AsDate date;
/// A std::chrono::duration as a duration column with its unit, instead of a plain count.
inline constexpr detail::AsDuration duration;
/// An array or a vector of uint8_t as a list of numbers, and not as bytes.
inline constexpr detail::AsList list;

/// A signed integer of 64 or 128 bits that has `precision` digits, of which `scale` follow the point.
constexpr detail::AsDecimal decimal(uint16_t precision, uint16_t scale) { return {precision, scale}; }

/// An enum or an integer, as text. A value that has no name is written in digits.
template <class Enum>
detail::AsNames<Enum> names(std::vector<std::pair<Enum, std::string>> names) {
    return {std::move(names)};
}

/// A struct, with a millpond::field for each of its columns.
template <class... Fields>
detail::AsFields<Fields...> fields(Fields... fields) {
    return {{std::move(fields)...}};
}

}  // namespace as

/// A column's name, and the member of T that fills it.
template <class T, class Member, class As = detail::AsItIs>
struct Field {
    std::string name;
    Member T::*member;
    As as = {};
};

/// A column's name, and the function of a row that fills it.
template <class Function, class As>
struct Accessor {
    std::string name;
    Function member;
    As as;
};

/// Declares a column that a data member fills. The member may be a bool, an integer, an enum, a float, a
/// duration (as its count), a system_clock time_point, a string, string_view, char[N] or const char *,
/// Json, Bytes, an array or a vector of uint8_t or std::byte, or whatever `as` describes. It may also be an
/// optional, an array, a container or a span of any of these, or a map from text to any of these.
template <class T, class Member, class As = detail::AsItIs,
          class = std::enable_if_t<!std::is_function_v<Member>>>
Field<T, Member, As> field(std::string name, Member T::*member, As as = {}) {
    return {std::move(name), member, std::move(as)};
}

/// Declares a column that a function fills. `read` is a const member function, or a function of a `const T
/// &`. It returns any of the types above, by value or by reference, and runs on each thread that publishes.
template <class Function, class As = detail::AsItIs,
          class = std::enable_if_t<!std::is_member_object_pointer_v<Function>>>
Accessor<Function, As> field(std::string name, Function read, As as = {}) {
    return {std::move(name), std::move(read), std::move(as)};
}

}  // namespace MILLPOND_NAMESPACE
}  // namespace millpond

#endif
