#include <fmt/format.h>

#include "compiler/cli/commands.h"
#include "compiler/cli/describe_pack.h"

namespace kpack::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Arguments {
  std::string pack;
  bool tasks = false;
  bool json = false;
};

std::string text_of(const Json& value) {
  if (!value.is_array())
    return value.is_null()     ? "unbounded"
           : value.is_string() ? value.get<std::string>()
                               : value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(text_of(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

void print_tensor(std::string_view role, const Json& tensor) {
  Json dims = tensor["shape"];
  for (size_t axis = 0; const Json& name : tensor["dim_names"]) {
    Json& dim = dims[axis++];
    if (!name.is_null()) dim = name != "?" || dim.is_null() ? text_of(name) : "<=" + text_of(dim);
  }
  fmt::print("  {:6} {}: {} {}\n", role, text_of(tensor["name"]), text_of(tensor["dtype"]),
             text_of(dims));
}

void print_tasks(const Json& variant) {
  for (size_t number = 0; const Json& stream : variant["streams"]) {
    fmt::print("    stream {}\n", number++);
    for (Json phase = 0; const Json& task : stream["tasks"]) {
      if (task["phase"] != phase) fmt::print("      -- phase {}\n", text_of(phase = task["phase"]));
      const std::string detail = task.contains("name")    ? text_of(task["name"])
                                 : task.contains("event") ? text_of(task["event"])
                                                          : text_of(task["bytes"]) + " bytes";
      fmt::print("      {:12} {}\n", text_of(task["kind"]), detail);
    }
  }
}

void print_entry(const Json& entry, bool tasks) {
  fmt::print("entry {}\n", text_of(entry["name"]));
  for (const Json& input : entry["inputs"]) print_tensor("input", input);
  for (const Json& output : entry["outputs"]) print_tensor("output", output);
  for (const Json& dim : entry["dims"])
    fmt::print("  dim    {}: {}..{}\n", text_of(dim["name"]), text_of(dim["low"]),
               dim["high"].is_null() ? "" : text_of(dim["high"]));
  for (const Json& variant : entry["variants"]) {
    fmt::print("  variant {}: arena {}, stack {}, code {}, constants {} (bytes)\n",
               text_of(variant["target"]), text_of(variant["arena_bytes"]),
               text_of(variant["stack_bytes"]), text_of(variant["code_bytes"]),
               text_of(variant["constant_bytes"]));
    for (const Json& kernel : variant["kernels"]) {
      fmt::print("    kernel {}\n      block_dim {}, inputs {}, outputs {}, workspaces {}\n",
                 text_of(kernel["name"]), text_of(kernel["block_dim"]),
                 text_of(kernel["input_sizes"]), text_of(kernel["output_sizes"]),
                 text_of(kernel["workspace_sizes"]));
    }
    if (tasks) print_tasks(variant);
  }
}

}  // namespace

void add_inspect(CLI::App& program) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command =
      *program.add_subcommand("inspect", "Show a pack's entries, kernels and size lists");
  command.add_option("pack", arguments->pack, "The pack")->required();
  command.add_flag("--tasks", arguments->tasks, "Show each stream's tasks too");
  command.add_flag("--json", arguments->json, "Print everything as JSON");
  command.callback([arguments] {
    const Json pack = describe_pack(arguments->pack);
    if (arguments->json) {
      fmt::print("{}\n", pack.dump(2, ' ', false, Json::error_handler_t::replace));
    } else {
      for (const Json& entry : pack["entries"]) print_entry(entry, arguments->tasks);
    }
  });
}

}  // namespace kpack::cli
