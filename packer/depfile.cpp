// Make, Ninja and CMake agree on a depfile's syntax, but for = and %. Make takes a target with a %
// for a pattern, and an = in a target or in the first prerequisite for an assignment. The others
// know no escape for either. So for Make, targets are spelled its own way:
//
//     50\%/a.kpack: /bin/kpack lr=1/a.onnx
//     lr$(strip =)1/a.onnx:
//
// Prerequisites stay literal, since they are all that Ninja reads under `deps = gcc`.
#include "packer/depfile.h"

#include <algorithm>
#include <set>

#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack {
namespace {

std::string literal(const std::filesystem::path& path) {
  std::string text;
  size_t backslashes = 0;
  for (const char c : path.string()) {
    if (c == '\n' || c == '\r' || c == '\t' || c == ';' || c == '|')
      throw Error("a depfile cannot name \"{}\": it has no way to write one of its characters",
                  path.string());
    // Backslashes are literal, except before a character that one escapes.
    if (c == ' ' || c == '#' || c == ':') text.append(backslashes + 1, '\\');
    if (c == '$') text += '$';
    text += c;
    backslashes = c == '\\' ? backslashes + 1 : 0;
  }
  return text;
}

std::string as_make_target(const std::string& name) {
  std::string text;
  for (const char c : name) {
    if (c == '%') text.append(text.size() - (text.find_last_not_of('\\') + 1) + 1, '\\');
    // A colon goes inside the call too, or Ninja would take it for the end of the targets.
    if (c == '=') text.insert(text.find_last_not_of("\\:") + 1, "$(strip ");
    text += c;
    if (c == '=') text += ')';
  }
  return text;
}

bool has_no_equals(const std::string& name) { return name.find('=') == std::string::npos; }

/// Orders and spells them so that Make finds no assignment among them.
void shield_prerequisites(std::vector<std::string>& names) {
  std::ranges::stable_partition(names, has_no_equals);
  for (std::string& name : names) {
    // After any word, =, +=, := and their like start an assignment.
    if (!has_no_equals(name) && name[name.find_first_not_of("+?!\\:")] == '=') name.insert(0, "./");
  }
  // This variable is empty outside a recipe, and is no word at all to Ninja.
  if (!names.empty() && !has_no_equals(names[0])) names.insert(names.begin(), "$<");
}

}  // namespace

void write_depfile(const std::filesystem::path& depfile, const std::filesystem::path& output,
                   const std::vector<std::filesystem::path>& inputs, DepfileFormat format) {
  const bool is_for_make = format == DepfileFormat::make;
  const auto target = [&](const std::string& name) {
    return (is_for_make ? as_make_target(name) : name) + ':';
  };
  std::vector<std::string> names;
  std::string empty_rules;
  std::set<std::string> listed;
  for (const std::filesystem::path& input : inputs) {
    const std::string name = literal(input);
    if (!listed.insert(name).second) continue;
    names.push_back(name);
    empty_rules += target(name) + '\n';
  }
  if (is_for_make) shield_prerequisites(names);
  std::string prerequisites;
  for (const std::string& name : names) prerequisites += " \\\n  " + name;
  const std::string name = literal(output);
  std::string rule = target(name) + prerequisites + '\n';
  // CMake knows no comments. Given Make's format by mistake, it would otherwise never rebuild.
  if (target(name) != name + ':') rule += "# " + name + ':' + prerequisites + '\n';
  write_file(depfile, {bytes_of(rule), bytes_of(empty_rules)});
}

}  // namespace kpack
