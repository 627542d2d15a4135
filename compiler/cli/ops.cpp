#include "compiler/cli/commands.h"
#include "compiler/ops/table.h"

namespace kpack::cli {

void add_ops(CLI::App& program) {
  CLI::App& command = *program.add_subcommand(
      "ops", "List the built-in ops, with the dtypes and attributes that they take");
  const CLI::Option* markdown =
      command.add_flag("--markdown")->description("Print a Markdown table");
  command.callback([markdown] {
    const bool as_table = markdown->count() > 0;
    if (as_table) fmt::print("| Dialect | Op | Signature |\n|---|---|---|\n");
    for (const auto& [key, op] : OpTable::builtin().all()) {
      const char* dialect = op.dialect == Dialect::onnx     ? "onnx"
                            : op.dialect == Dialect::ascend ? "ascend"
                            : op.dialect == Dialect::tflite ? "tflite"
                                                            : "custom";
      if (as_table) {
        std::string cell;
        for (const char c : op.signature) cell += c == '|' ? "\\|" : std::string(1, c);
        fmt::print("| {} | {} | {} |\n", dialect, op.name, cell.empty() ? "" : '`' + cell + '`');
      } else {
        fmt::print("{:7} {:26} {}\n", dialect, op.name, op.signature);
      }
    }
  });
}

}  // namespace kpack::cli
