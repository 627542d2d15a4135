#include "compiler/cli/report/pack_header.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <map>
#include <set>

namespace kpack::cli {
namespace {

/// The end of a macro's name, and its value. A null value is an unbounded size.
using Macros = std::vector<std::pair<std::string, Json>>;

/// Escapes `?` too, which could start a trigraph.
std::string string_literal(const std::string& text) {
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool is_plain = llvm::isPrint(c) && c != '"' && c != '\\' && c != '?';
    literal += is_plain ? std::string(1, c) : fmt::format("\\{:03o}", c);
  }
  return literal + '"';
}

/// A list becomes an initialiser. Every real number is a float32.
std::string literal_of(const Json& value) {
  if (value.is_string()) return string_literal(value);
  if (value.is_array()) {
    std::vector<std::string> items;
    for (const Json& item : value) items.push_back(literal_of(item));
    return fmt::format("{{{}}}", fmt::join(items, ", "));
  }
  // Nine digits tell any two float32 values apart.
  const std::string text =
      value.is_number_float() ? fmt::format("{:.8e}f", value.get<double>()) : value.dump();
  return text.starts_with('-') ? '(' + text + ')' : text;
}

/// What is enough for every variant of these entries.
Macros memory_of(const Json& entries) {
  Macros macros;
  for (const std::string key : {"arena_bytes", "arena_alignment", "host_arena_bytes",
                                "context_bytes", "state_bytes", "stack_bytes", "ram_bytes"}) {
    Json most = 0;
    for (const Json& entry : entries) {
      for (const Json& variant : entry["variants"]) {
        if (!most.is_null() && (variant[key].is_null() || variant[key] > most)) most = variant[key];
      }
    }
    if (key != "host_arena_bytes" || most != 0) macros.emplace_back(key, most);
  }
  std::map<std::string, Json> regions;
  for (const Json& entry : entries) {
    for (const Json& variant : entry["variants"]) {
      for (const Json& region : variant["regions"]) {
        Json& most =
            regions["region_" + identifier_of(region["name"].get<std::string>()) + "_bytes"];
        most = std::max(most, region["bytes"]);
      }
    }
  }
  macros.insert(macros.end(), regions.begin(), regions.end());
  return macros;
}

/// Tensors go by position, as they do in the runtime's API.
Macros signature_of(const Json& entry) {
  Macros macros = {{"entry_name", entry["name"]}};
  for (const std::string role : {"input", "output"}) {
    const Json& tensors = entry[role + 's'];
    macros.emplace_back(role + "_count", tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      for (const char* key : {"name", "bytes", "scale", "zero_point", "quantized_axis"}) {
        if (tensors[i].contains(key))
          macros.emplace_back(fmt::format("{}_{}_{}", role, i, key), tensors[i][key]);
      }
    }
  }
  return macros;
}

class MacroWriter {
 public:
  /// Defines each as `<SCOPE>_<NAME>`. The scope gains a number if any of those is taken.
  std::string define(const std::string& scope, const Macros& macros) {
    std::string unique = scope;
    const auto name_of = [&](const auto& macro) {
      return llvm::StringRef(unique + '_' + macro.first).upper();
    };
    const auto is_taken = [&](const auto& macro) { return names_.contains(name_of(macro)); };
    for (int number = 2; std::ranges::any_of(macros, is_taken); ++number)
      unique = fmt::format("{}_{}", scope, number);

    std::string text;
    for (const auto& macro : macros) {
      const std::string& name = *names_.insert(name_of(macro)).first;
      const Json& value = macro.second;
      if (value.is_null()) {
        text += fmt::format("/* {} is unbounded: bound the dims with --dim. */\n", name);
      } else {
        text += fmt::format("#define {} {}\n", name, literal_of(value));
      }
    }
    return text;
  }

 private:
  std::set<std::string> names_;
};

constexpr std::string_view header_form = R"(/* Written by kpack compile. Do not edit.
 * It has no include guard: including it twice is harmless, and two packs that share a prefix draw a
 * diagnostic. */

/* The whole file, which is all the flash that the pack takes. */
{file}
#ifdef __cplusplus
extern "C" {{
#endif
/* Defined by the pack's object, if that is linked. */
extern const unsigned char {prefix}_pack[{scope}_PACK_BYTES];
#ifdef __cplusplus
}}
#endif

/* Enough for any entry on any of the pack's targets, with every dim at its upper end. The stack is
 * that of the deepest kernel; the runtime's own frames lie above it. The RAM is all else: the
 * arena, the context, the state, and the inputs and outputs unless they lie in the arena. */
{memory})";

}  // namespace

std::string identifier_of(std::string_view name) {
  std::string identifier;
  for (const unsigned char c : name) {
    if (llvm::isAlnum(c)) {
      identifier += c;
    } else if (!llvm::isASCII(c)) {
      identifier += fmt::format("{:02x}", c);
    } else if (!identifier.empty() && !identifier.ends_with('_')) {
      identifier += '_';  // A leading or a double one would make a reserved name.
    }
  }
  if (identifier.ends_with('_')) identifier.pop_back();
  return identifier.empty() ? "unnamed" : identifier;
}

std::string pack_header(const Json& pack, const std::string& prefix) {
  const Json& entries = pack["entries"];
  MacroWriter writer;
  const Macros file = {{"bytes", pack["bytes"]}, {"alignment", pack["alignment"]}};
  std::string text = fmt::format(header_form, fmt::arg("prefix", prefix),
                                 fmt::arg("scope", llvm::StringRef(prefix).upper()),
                                 fmt::arg("file", writer.define(prefix + "_pack", file)),
                                 fmt::arg("memory", writer.define(prefix, memory_of(entries))));
  if (entries.size() == 1) return text + '\n' + writer.define(prefix, signature_of(entries[0]));
  for (const Json& entry : entries) {
    Macros macros = signature_of(entry);
    std::ranges::move(memory_of(Json::array({entry})), std::back_inserter(macros));
    text += '\n' +
            writer.define(prefix + '_' + identifier_of(entry["name"].get<std::string>()), macros);
  }
  return text;
}

}  // namespace kpack::cli
