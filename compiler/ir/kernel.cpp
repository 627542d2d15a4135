#include "compiler/ir/kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"

namespace kpack {

void Kernel::find_parameters() {
  const auto add = [](auto& list, const auto& item) {
    if (std::ranges::find(list, item) == list.end()) list.push_back(item);
  };
  visit(body, [&](const Expr& x) {
    if (x.is(Op::check)) add(failures, x->message);
    if (!x.is(Op::load)) return;
    const Tensor tensor = tensor_of(x);
    if (tensor.as<Local>() != nullptr || std::ranges::count(outputs, tensor) > 0) return;
    add(tensor.as<Scratch>() != nullptr ? scratch
        : tensor->is_constant           ? constants
                                        : inputs,
        tensor);
  });
}

std::string Kernel::text() const {
  Printer printer;
  if (block_index) printer.name(block_index, "block");
  if (block_count) printer.name(block_count, "blocks");
  for (const auto& [dim, slot] : dim_slots) printer.name(dim, fmt::format("dims[{}]", slot));
  std::string text;
  const auto declare = [&](std::string_view role, const std::vector<Tensor>& tensors) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      printer.name(tensors[i], fmt::format("{}{}", role, i));
      text += fmt::format("  {}{}: {}[{}]\n", role, i, name_of(tensors[i].dtype()),
                          printer.print(tensors[i].size()));
    }
  };
  declare("in", inputs);
  declare("out", outputs);
  declare("const", constants);
  declare("scratch", scratch);
  return text + printer.print(body, 1);
}

int64_t most_bytes(const Tensor& scratch) {
  int64_t bytes = size_of(scratch.dtype());
  for (const Dim& extent : scratch.shape()) bytes *= extent.range().high;
  return bytes;
}

}  // namespace kpack
