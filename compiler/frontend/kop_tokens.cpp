#include "compiler/frontend/kop_tokens.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace kpack::kop {
namespace {

/// Text that is copied from a web page is often indented with these.
constexpr std::string_view no_break_space = "\xc2\xa0";

bool continues_character(char c) { return (c & 0xc0) == 0x80; }

bool is_word_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

/// The kind and length of the token that `rest` starts with.
std::pair<Token::Kind, size_t> scan(std::string_view rest) {
  const auto length_of = [&](size_t from, bool (*continues)(char)) {
    return static_cast<size_t>(std::ranges::find_if_not(rest.substr(from), continues) -
                               rest.begin());
  };
  if (std::isdigit(static_cast<unsigned char>(rest[0])) != 0) {
    double value = 0;
    const std::string_view number(rest.begin(),
                                  std::from_chars(rest.begin(), rest.end(), value).ptr);
    return {number.find_first_of(".eE") != std::string_view::npos ? Token::Kind::real
                                                                  : Token::Kind::integer,
            number.size()};
  }
  if (is_word_letter(rest[0])) return {Token::Kind::word, length_of(0, is_word_letter)};
  if (rest[0] == '"') {
    const size_t end = rest.find_first_of("\"\n", 1);
    if (end != std::string_view::npos && rest[end] == '"') return {Token::Kind::string, end + 1};
  }
  for (const std::string_view symbol : {"...", "->", "<=", ">=", "==", "!=", "&&", "||"}) {
    if (rest.starts_with(symbol)) return {Token::Kind::symbol, symbol.size()};
  }
  return {Token::Kind::symbol, length_of(1, continues_character)};
}

}  // namespace

std::string Place::describe(const std::string& message) const {
  const std::string_view text = source->text;
  const size_t start = text.substr(0, offset).rfind('\n') + 1;
  std::string margin;
  for (const char c : text.substr(start, offset - start)) {
    if (!continues_character(c)) margin += c == '\t' ? '\t' : ' ';
  }
  const std::string heading =
      fmt::format("{}:{}:{}: {}", source->path,
                  std::ranges::count(text.substr(0, offset), '\n') + 1, margin.size() + 1, message);
  const std::string_view line = text.substr(start, text.find_first_of("\r\n", start) - start);
  constexpr size_t longest_shown = 240;
  return line.size() > longest_shown ? heading
                                     : fmt::format("{}\n  {}\n  {}^", heading, line, margin);
}

std::vector<Token> tokenise(const std::shared_ptr<const Source>& source) {
  const std::string_view text = source->text;
  std::vector<Token> tokens;
  bool starts_line = true;
  for (size_t at = 0; at < text.size();) {
    if (text[at] == '#') {
      at = std::min(text.find('\n', at), text.size());
    } else if (std::isspace(static_cast<unsigned char>(text[at])) != 0) {
      starts_line = starts_line || text[at] == '\n';
      ++at;
    } else if (text.substr(at).starts_with(no_break_space)) {
      at += no_break_space.size();
    } else {
      const auto [kind, length] = scan(text.substr(at));
      tokens.push_back({kind, std::string(text.substr(at, length)), {source, at}, starts_line});
      starts_line = false;
      at += length;
    }
  }
  tokens.push_back({Token::Kind::end, "", {source, text.find_last_not_of(" \t\r\n") + 1}, true});
  return tokens;
}

}  // namespace kpack::kop
