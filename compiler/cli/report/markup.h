#pragma once

#include <fmt/format.h>

#include <concepts>
#include <string>

namespace kpack::cli {

/// HTML. Only a pattern in the source can hold tags: any string put into one is escaped.
class Markup {
 public:
  Markup() = default;

  template <size_t size, typename... Args>
  explicit Markup(const char (&pattern)[size], const Args&... args)
      : html_(fmt::format(fmt::runtime(pattern), safe(args)...)) {}

  Markup& operator+=(const Markup& other) {
    html_ += other.html_;
    return *this;
  }

  const std::string& html() const { return html_; }

 private:
  static const std::string& safe(const Markup& markup) { return markup.html_; }
  static double safe(double number) { return number; }
  static auto safe(std::integral auto number) { return number; }
  static std::string safe(std::string_view text) {
    std::string escaped;
    for (const char c : text) {
      const bool is_special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
      escaped += is_special ? fmt::format("&#{};", int{c}) : std::string(1, c);
    }
    return escaped;
  }

  std::string html_;
};

}  // namespace kpack::cli
