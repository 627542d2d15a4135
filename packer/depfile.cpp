#include "packer/depfile.h"

#include <set>

#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack {
namespace {

std::string escaped(const std::filesystem::path& path) {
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

}  // namespace

void write_depfile(const std::filesystem::path& depfile, const std::filesystem::path& output,
                   const std::vector<std::filesystem::path>& inputs) {
  std::string rule = escaped(output) + ':';
  std::string empty_rules;
  std::set<std::string> listed;
  for (const std::filesystem::path& input : inputs) {
    const std::string name = escaped(input);
    if (!listed.insert(name).second) continue;
    rule += " \\\n  " + name;
    // With these characters, Make would read an assignment or a pattern.
    if (name.find_first_of("=%") == std::string::npos) empty_rules += name + ":\n";
  }
  write_file(depfile, {bytes_of(rule), bytes_of("\n"), bytes_of(empty_rules)});
}

}  // namespace kpack
