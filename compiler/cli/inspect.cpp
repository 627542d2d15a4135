#include <fmt/format.h>

#include "compiler/cli/commands.h"
#include "compiler/cli/execute/runner.h"
#include "compiler/cli/report/describe_pack.h"
#include "compiler/cli/report/pack_page.h"
#include "packer/support/files.h"

namespace kpack::cli {
namespace {

struct InspectFlags {
  std::string pack;
  std::string page;
  bool tasks = false;
  bool json = false;
};

void print_tasks(const Json& variant) {
  for (size_t number = 0; const Json& stream : variant["streams"]) {
    fmt::print("    stream {}\n", number++);
    for (Json phase = 0; const Json& task : stream["tasks"]) {
      if (task["phase"] != phase) fmt::print("      -- phase {}\n", text_of(phase = task["phase"]));
      fmt::print("      {:12} {}\n", text_of(task["kind"]), task_text(task));
    }
  }
}

void print_variant(const Json& variant) {
  fmt::print(
      "  variant {}: arena {} aligned to {}, context {}, stack {}, code {}, constants {} (bytes)\n",
      text_of(variant["target"]), text_of(variant["arena_bytes"]),
      text_of(variant["arena_alignment"]), text_of(variant["context_bytes"]),
      text_of(variant["stack_bytes"]), text_of(variant["code_bytes"]),
      text_of(variant["constant_bytes"]));
  fmt::print("    RAM {} bytes besides the stack, with inputs and outputs {} the arena\n",
             text_of(variant["ram_bytes"]), variant["shares_io"] == true ? "in" : "outside");
  for (const Json& region : variant["regions"])
    fmt::print("    region {}: {} bytes of the arena\n", text_of(region["name"]),
               text_of(region["bytes"]));
  if (variant["state_bytes"] != 0)
    fmt::print("    state {} bytes of that\n", text_of(variant["state_bytes"]));
  for (const Json& part : variant["state"]) {
    fmt::print("      {}{}: {} bytes\n", part["is_length"] == true ? "length " : "",
               text_of(part["name"]), text_of(part["bytes"]));
  }
  for (const Json& kernel : variant["kernels"]) {
    fmt::print("    kernel {}\n      block_dim {}, inputs {}, outputs {}, workspaces {}\n",
               text_of(kernel["name"]), text_of(kernel["block_dim"]),
               text_of(kernel["input_sizes"]), text_of(kernel["output_sizes"]),
               text_of(kernel["workspace_sizes"]));
  }
}

void print_variants(const Json& entry, bool tasks) {
  for (const std::string role : {"input", "output"}) {
    for (const Json& tensor : entry[role + 's'])
      fmt::print("  {:6} {}: {}\n", role, text_of(tensor["name"]), type_text(tensor));
  }
  for (const Json& dim : entry["dims"])
    fmt::print("  dim    {}: {}\n", text_of(dim["name"]), range_text(dim));
  for (const Json& variant : entry["variants"]) {
    print_variant(variant);
    if (tasks) print_tasks(variant);
  }
}

void print_pack(const Json& pack, bool tasks) {
  fmt::print("pack: {} bytes of flash, aligned to {}\n", text_of(pack["bytes"]),
             text_of(pack["alignment"]));
  for (const Json& entry : pack["entries"]) {
    fmt::print("entry {}\n", text_of(entry["name"]));
    for (const auto& [key, value] : entry["metadata"].items())
      fmt::print("  meta   {}: {}\n", text_of(key), excerpt_of(value));
    print_variants(entry, tasks);
    if (!entry.contains("resizable")) continue;
    fmt::print("entry {}, at other shapes\n", text_of(entry["name"]));
    print_variants(entry["resizable"], tasks);
  }
}

void run(const InspectFlags& arguments) {
  const Json pack =
      about(arguments.pack, [&] { return describe_pack(runtime::Pack(arguments.pack)); });
  if (!arguments.page.empty()) {
    if (std::error_code absent; std::filesystem::equivalent(arguments.page, arguments.pack, absent))
      throw Error("cannot write {}: it is the pack", arguments.page);
    const std::string title = std::filesystem::path(arguments.pack).filename().string();
    write_file(arguments.page, {bytes_of(pack_page(pack, title))});
  }
  if (arguments.json) {
    fmt::print("{}\n", pack.dump(2, ' ', false, Json::error_handler_t::replace));
  } else if (arguments.page.empty()) {
    print_pack(pack, arguments.tasks);
  }
}

}  // namespace

void add_inspect(CLI::App& program) {
  const auto arguments = std::make_shared<InspectFlags>();
  CLI::App& command =
      *program.add_subcommand("inspect", "Show a pack's entries, kernels and size lists");
  command.add_option("pack", arguments->pack, "The pack")->required();
  command.add_flag("--tasks", arguments->tasks, "Show each stream's tasks too");
  command.add_flag("--json", arguments->json, "Print everything as JSON");
  command.add_option("--html", arguments->page, "Write everything as one web page, with charts")
      ->type_name("FILE");
  command.callback([arguments] { run(*arguments); });
}

}  // namespace kpack::cli
