#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <variant>

#include "packer/support/error.h"

namespace kpack {

using Json = nlohmann::json;

inline constexpr uint64_t max_json_bytes = uint64_t{64} << 20;

/// Throws an Error with the line and column of a fault, or if the text nests too deeply.
Json parse_json(const std::string& text);

/// The keys and list indices that lead to a value.
using JsonPath = std::vector<std::variant<std::string, size_t>>;

/// The line and column of an object below the top of a sound text.
std::optional<std::string> find_json_object(const std::string& text, const JsonPath& path);

/// A value as a `T`, which is bool, int64_t, double, std::string or a vector of those.
template <typename T>
T json_as(const Json& value, const std::string& what) {
  const auto expect = [&](bool matches, std::string_view kind) {
    if (!matches) throw Error("{} must be {}, but it is {:.40}", what, kind, value.dump());
  };
  if constexpr (std::is_same_v<T, bool>) {
    expect(value.is_boolean(), "true or false");
  } else if constexpr (std::is_same_v<T, int64_t>) {
    const bool whole = value.is_number() && std::abs(value.get<double>()) < 0x1p53 &&
                       std::trunc(value.get<double>()) == value.get<double>();
    expect(whole || (value.is_number_integer() &&
                     (value.get<int64_t>() >= 0 || !value.is_number_unsigned())),
           "a 64-bit integer");
  } else if constexpr (std::is_same_v<T, double>) {
    expect(value.is_number(), "a number");
  } else if constexpr (std::is_same_v<T, std::string>) {
    expect(value.is_string(), "a string");
  } else {
    expect(value.is_array(), "a list");
    for (const Json& item : value) json_as<typename T::value_type>(item, "each item of " + what);
  }
  return value.get<T>();
}

/// Throws an Error unless `object` is an object with that key.
const Json& json_member(const Json& object, const std::string& key);
const Json& json_list(const Json& object, const std::string& key);

template <typename T>
T json_field(const Json& object, const std::string& key) {
  return json_as<T>(json_member(object, key), '"' + key + '"');
}

/// A null counts as absent.
template <typename T>
T json_field(const Json& object, const std::string& key, T fallback) {
  return object.contains(key) && !object[key].is_null() ? json_field<T>(object, key)
                                                        : std::move(fallback);
}

}  // namespace kpack
