#include "compiler/passes/loops/form_kernels.h"

#include <algorithm>

#include "compiler/ir/kernel.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/chains/in_place.h"
#include "compiler/passes/loops/lower_reductions.h"
#include "compiler/passes/loops/vectorise_loops.h"
#include "compiler/passes/loops/write_unit.h"

namespace kpack {
namespace {

/// A loop whose variable is known only to be below `units`, which keeps its body's indices plain.
Stmts over_units(const Dim& units, const Dim& begin, const Dim& end,
                 const std::function<Stmts(const Dim&)>& body) {
  Stmt loop;
  loop.kind = Stmt::Kind::loop;
  loop.var = Var::index(units);
  loop.begin = begin;
  loop.end = end;
  loop.body = body(loop.var);
  return {std::move(loop)};
}

/// Adds units of work, of which each block takes its share. `trip` counts the passes of a loop
/// around the kernel, or is 0.
void add_units(Kernel& kernel, const Dim& units, const Dim& trip,
               const std::function<Stmts(const Dim&)>& body) {
  if (units == 1) return append(kernel.body, branch(kernel.block_index < Dim(1), body(0)));
  const Dim begin = kernel.block_index * units / kernel.block_count;
  const Dim end = (kernel.block_index + 1) * units / kernel.block_count;
  append(kernel.body, over_units(units, begin, end, [&](const Dim& unit) {
           if (trip == 0) return body(unit);
           // Every other trip goes backwards, from the weights that are still in the cache.
           const Dim turned = unit + trip % 2 * (begin + end - 1 - 2 * unit);
           return over_units(units, turned, turned + 1, body);
         }));
}

Stmts write_band(const ScheduledKernel& scheduled, const Dim& number, const Target& target) {
  Stmts stmts;
  for (const BandRun& run : scheduled.runs) {
    Index band = unflatten(number, scheduled.band_counts);
    for (size_t i = 0; i < band.size(); ++i) band[i] = band[i] - run.first[i];
    Stmts stages;
    for (const ScheduledNest& piece : run.nests) {
      append(stages, loop(0, volume(piece.tiling.chunks()),
                          [&](const Dim& unit) { return write_unit(piece, band, unit, target); }));
    }
    append(stmts, branch(inside(band, run.counts), std::move(stages)));
  }
  return stmts;
}

/// Blocks share out the bands of a chain, or the units of each nest of a lone Compute.
Kernel write_kernel(const ScheduledKernel& scheduled, const Dim& trip, const Target& target) {
  Kernel kernel;
  kernel.outputs = scheduled.outputs;
  kernel.block_count = Var(Atom::Kind::index, "", 1, INT32_MAX);
  kernel.block_index = Var::index(INT32_MAX);
  Dim most_units;
  if (scheduled.chain.stages.size() > 1) {
    most_units = volume(scheduled.band_counts);
    add_units(kernel, most_units, trip,
              [&](const Dim& band) { return write_band(scheduled, band, target); });
  } else {
    for (const ScheduledNest& piece : scheduled.runs[0].nests) {
      const Dim units = volume(piece.tiling.chunks());
      most_units = max(most_units, units);
      add_units(kernel, units, trip,
                [&](const Dim& unit) { return write_unit(piece, {}, unit, target); });
    }
  }
  const Cost cost = scheduled.cost();
  kernel.operations = cost.operations;
  kernel.block_dim = blocks_for(cost.cycles, most_units);
  kernel.find_parameters();
  std::sort(kernel.inputs.begin(), kernel.inputs.end());
  return kernel;
}

Stmts with_reductions_lowered(const Stmts& stmts, const Target& target) {
  Stmts result;
  for (Stmt stmt : stmts) {
    stmt.body = with_reductions_lowered(stmt.body, target);
    append(result,
           stmt.kind == Stmt::Kind::write ? lower_tile(stmt.assignments, target) : Stmts{stmt});
  }
  return result;
}

/// A Procedure runs as it is written, in one block.
Kernel write_kernel(const Procedure& procedure, const Target& target) {
  Kernel kernel;
  kernel.inputs = procedure.inputs;
  kernel.outputs = procedure.outputs;
  kernel.body = with_reductions_lowered(
      vectorise_loops(Rewriter(by_position)(procedure.body), target), target);
  kernel.find_parameters();
  return kernel;
}

Tensor launch(Kernel kernel, std::vector<size_t> overwritable, std::vector<Tensor> operands,
              const Origin& origin) {
  return make_tensor(DType::none, {},
                     Launch{std::make_shared<Kernel>(std::move(kernel)), std::move(overwritable)},
                     std::move(operands), origin);
}

/// Forms the kernels of one graph, from its roots backwards.
class KernelFormer {
 public:
  KernelFormer(const Schedules& schedules, Dim trip, const Target& target)
      : schedules_(schedules), trip_(std::move(trip)), target_(target) {}

  Graph run(Graph graph) {
    roots_ = roots_of(graph);
    replace_roots(graph, [&](const Tensor& root) { return formed(root); });
    return graph;
  }

 private:
  std::vector<Tensor> formed(std::vector<Tensor> tensors) {
    for (Tensor& tensor : tensors) tensor = formed(tensor);
    return tensors;
  }

  Tensor formed(const Tensor& tensor) {
    if (formed_.contains(tensor)) return formed_.at(tensor);
    if (const auto kernel = schedules_.by_result.find(tensor);
        kernel != schedules_.by_result.end()) {
      form(schedules_.kernels[kernel->second]);
      return formed_.at(tensor);
    }
    if (const auto* procedure = tensor.as<Procedure>())
      return formed_[tensor] = launch(write_kernel(*procedure, target_), {},
                                      formed(tensor->operands), tensor->origin);
    const Dim trip = tensor.as<Loop>() != nullptr ? Dim(tensor.as<Loop>()->counter) : 0;
    return formed_[tensor] = with_graphs(
               with_operands(tensor, [&](const Tensor& operand) { return formed(operand); }),
               [&](const Graph& inner) {
                 return KernelFormer(schedules_, trip, target_).run(inner);
               });
  }

  void form(const ScheduledKernel& scheduled) {
    Kernel kernel = write_kernel(scheduled, trip_, target_);
    std::vector<size_t> overwritable;
    for (size_t i = 0; i < kernel.inputs.size(); ++i) {
      const Tensor& input = kernel.inputs[i];
      const auto* given = input.as<Placeholder>();
      const bool is_entry_input = given != nullptr && !given->input_name.empty();
      if ((input.as<Compute>() != nullptr || is_entry_input) &&
          std::ranges::count(roots_, input) == 0 && can_overwrite(scheduled.chain, input))
        overwritable.push_back(i);
    }
    std::vector<Tensor> operands = formed(kernel.inputs);
    const Tensor call =
        launch(std::move(kernel), std::move(overwritable), std::move(operands), scheduled.origin());
    for (size_t i = 0; const Tensor& result : scheduled.chain.stored())
      formed_[result] =
          make_tensor(result.dtype(), result.shape(), Result{i++}, {call}, result->origin);
  }

  const Schedules& schedules_;
  Dim trip_;
  const Target& target_;
  std::vector<Tensor> roots_;
  std::map<Tensor, Tensor> formed_;
};

}  // namespace

Graph form_kernels(Graph graph, const Schedules& schedules, const Target& target) {
  return KernelFormer(schedules, 0, target).run(std::move(graph));
}

}  // namespace kpack
