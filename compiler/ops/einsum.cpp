#include <algorithm>

#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// An Einsum operand, with one label for each axis. An ellipsis has labels from 1 up, by its axes.
struct Labelled {
  Tensor tensor;
  std::string labels;
};

std::string expand_ellipsis(std::string term, int64_t count) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) {
    std::string labels;
    for (int64_t i = count; i > 0; --i) labels += static_cast<char>(i);
    term.replace(dots, 3, labels);
  }
  return term;
}

/// Multiplies operands, and sums over the labels that `kept` lacks.
Labelled contract(const std::vector<Labelled>& operands, const std::string& kept,
                  const std::map<char, Dim>& extents) {
  std::string summed;
  for (const Labelled& operand : operands) {
    std::ranges::copy_if(operand.labels, std::back_inserter(summed),
                         [&](char c) { return (kept + summed).find(c) == std::string::npos; });
  }
  const auto dims = [&](const std::string& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(extents.at(label));
    return shape;
  };
  const DType dtype = widened(operands[0].tensor.dtype());
  const Tensor result = compute(dtype, dims(kept), [&](const Index& i) {
    return sum_over(dims(summed), [&](const Index& k) {
      Expr product = literal(dtype, 1);
      for (const auto& [tensor, labels] : operands) {
        Index index;
        for (const char label : labels) index.push_back(join(i, k)[(kept + summed).find(label)]);
        product = product * broadcast_element(tensor, dims(labels), index);
      }
      return product;
    });
  });
  return {result, kept};
}

Tensor einsum(const Call& op) {
  std::string equation = op.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ',';
  std::vector<Labelled> operands;
  std::map<char, Dim> extents;
  std::string all;
  for (const Tensor& input : op.inputs()) {
    const std::string term = terms.substr(0, terms.find(','));
    const std::string labels = expand_ellipsis(term, input.rank() - std::ssize(term) + 3);
    if (terms.empty() || std::ssize(labels) != input.rank())
      throw Error("the equation \"{}\" does not fit the inputs", equation);
    terms.erase(0, term.size() + 1);
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      Dim& extent = extents.try_emplace(labels[axis], 1).first->second;
      extent = broadcast_shapes({extent}, {input.shape()[axis]})[0];
    }
    operands.push_back({widen(input), labels});
    all += labels;
  }

  const auto ellipsis =
      std::ranges::count_if(extents, [](const auto& entry) { return entry.first <= max_rank; });
  std::string output =
      expand_ellipsis(arrow != std::string::npos ? equation.substr(arrow + 2) : "...", ellipsis);
  for (const auto& [label, extent] : extents) {
    if (arrow == std::string::npos && label > max_rank && std::ranges::count(all, label) == 1)
      output += label;
  }
  if (!terms.empty() || !std::ranges::all_of(output, [&](char c) {
        return extents.contains(c) && std::ranges::count(output, c) == 1;
      })) {
    throw Error("the equation \"{}\" does not fit the inputs", equation);
  }
  // Two operands at a time, keeping only the labels that something later needs.
  while (operands.size() > 2) {
    std::string needed = output;
    for (size_t i = 2; i < operands.size(); ++i) needed += operands[i].labels;
    std::string kept;
    for (const char label : operands[0].labels + operands[1].labels) {
      if (needed.find(label) != std::string::npos && kept.find(label) == std::string::npos)
        kept += label;
    }
    operands[1] = contract({operands[0], operands[1]}, kept, extents);
    operands.erase(operands.begin());
  }
  return convert(op[0].dtype(), contract(operands, output, extents).tensor);
}

}  // namespace

void add_einsum_ops(OpTable& table) {
  table.onnx("Einsum", "Inputs:T* T=number; equation", einsum);
}

}  // namespace kpack
