#include "packer/support/json_reader.h"

#include <algorithm>
#include <sstream>

namespace kpack {
namespace {

std::string line_and_column(std::string_view text, size_t offset) {
  size_t line = 1;
  size_t column = 1;
  const size_t first = text.starts_with("\xef\xbb\xbf") ? 3 : 0;
  for (size_t i = first; i < std::min(offset, text.size()); ++i) {
    const bool ends_line = text[i] == '\n' || (text[i] == '\r' && text.substr(i, 2) != "\r\n");
    const bool continues_character = (text[i] & 0xc0) == 0x80;
    line += ends_line ? 1 : 0;
    column = ends_line ? 1 : column + (continues_character ? 0 : 1);
  }
  return fmt::format("line {}, column {}", line, column);
}

/// Reads through a text without keeping its values: to check it, or to find an object in it.
class Scanner : public Json::json_sax_t {
 public:
  explicit Scanner(const std::string& text) : text_(text), stream_(text) {}

  /// Gives the place of the object at `wanted`, if there is one.
  std::optional<std::string> scan(const JsonPath& wanted) {
    wanted_ = wanted;
    Json::json_sax_t* events = this;
    if (Json::sax_parse(stream_, events, Json::input_format_t::json, true, true))
      return std::nullopt;
    return here();
  }

 private:
  bool null() override { return next(); }
  bool boolean(bool) override { return next(); }
  bool number_integer(number_integer_t) override { return next(); }
  bool number_unsigned(number_unsigned_t) override { return next(); }
  bool number_float(number_float_t, const string_t&) override { return next(); }
  bool string(string_t&) override { return next(); }
  bool binary(binary_t&) override { return next(); }
  bool start_array(size_t) override { return enter(size_t{0}); }
  bool start_object(size_t) override { return (path_.empty() || path_ != wanted_) && enter(""); }
  bool end_array() override { return leave(); }
  bool end_object() override { return leave(); }

  bool key(string_t& name) override {
    path_.back() = name;
    return true;
  }

  /// The library gives a place for some faults only, and does not count a bare CR as a line's end.
  bool parse_error(size_t position, const std::string&, const Json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);
    if (cause.starts_with("parse error")) cause.remove_prefix(cause.find(": ") + 2);
    throw Error("malformed JSON at {}: {}", line_and_column(text_, position - 1),
                cause.substr(0, 200));
  }

  bool next() {
    if (size_t* index = path_.empty() ? nullptr : std::get_if<size_t>(&path_.back())) ++*index;
    return true;
  }

  bool enter(const JsonPath::value_type& first) {
    constexpr size_t max_nesting = 24;
    if (path_.size() == max_nesting)
      throw Error("the JSON nests past the limit of {} levels, at {}", max_nesting, here());
    path_.push_back(first);
    return true;
  }

  bool leave() {
    path_.pop_back();
    return next();
  }

  std::string here() { return line_and_column(text_, static_cast<size_t>(stream_.tellg()) - 1); }

  std::string_view text_;
  std::istringstream stream_;
  JsonPath path_;
  JsonPath wanted_;
};

}  // namespace

Json parse_json(const std::string& text) {
  Scanner(text).scan({});
  return Json::parse(text, nullptr, true, true);
}

std::optional<std::string> find_json_object(const std::string& text, const JsonPath& path) {
  return Scanner(text).scan(path);
}

const Json& json_member(const Json& object, const std::string& key) {
  if (!object.is_object())
    throw Error("expected an object with \"{}\", but found {:.40}", key, object.dump());
  if (!object.contains(key)) throw Error("\"{}\" is missing", key);
  return object[key];
}

const Json& json_list(const Json& object, const std::string& key) {
  const Json& list = json_member(object, key);
  if (!list.is_array()) throw Error("\"{}\" must be a list, but it is {:.40}", key, list.dump());
  return list;
}

}  // namespace kpack
