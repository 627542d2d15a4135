#pragma once

#include <nlohmann/json.hpp>

#include "kpack/pack.hpp"

namespace kpack::cli {

using Json = nlohmann::ordered_json;

/// All that `kpack inspect` and a pack's header state, for every variant whether or not this
/// machine can run it. Sizes are upper bounds, and null if unbounded.
Json describe_pack(const runtime::Pack& opened);

// Parts of a description, as people read them.
std::string text_of(const Json& value);
/// The start of a text that may be as long as a vocabulary.
std::string excerpt_of(const Json& text);
std::string type_text(const Json& tensor);
std::string range_text(const Json& dim);
/// What a task launches, waits for or moves.
std::string task_text(const Json& task);

}  // namespace kpack::cli
