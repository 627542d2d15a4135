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
