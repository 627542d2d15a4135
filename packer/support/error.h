#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace kpack {

/// A fault in what the user gave us. Any other exception is a fault in kpack.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> pattern, Args&&... args)
      : std::runtime_error(fmt::format(pattern, std::forward<Args>(args)...)) {}
};

/// A name as it must be typed in the flag that an error suggests.
inline std::string shell_word(const std::string& name) {
  constexpr std::string_view plain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@";
  if (name.find_first_not_of(plain) == std::string::npos) return name;
  std::string quoted = "'";
  for (const char c : name) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + '\'';
}

/// Runs `action`, and puts `where` in front of any Error that it throws.
template <typename Action>
decltype(auto) within(const std::string& where, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (const Error& error) {
    throw Error("{}: {}", where, error.what());
  }
}

}  // namespace kpack
