#include "packer/json_reader.h"

namespace kpack {

Json parse_json(const std::string& text) {
  static constexpr int max_nesting = 24;
  const auto limit_depth = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > max_nesting) throw Error("the JSON nests past the limit of {} levels", max_nesting);
    return true;
  };
  try {
    return Json::parse(text, limit_depth, true, true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error("malformed JSON: {}", message.substr(message.find("] ") + 2));
  }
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
