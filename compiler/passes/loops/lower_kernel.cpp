#include "compiler/passes/loops/lower_kernel.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/chains/band_nests.h"
#include "compiler/passes/loops/lower_reductions.h"
#include "compiler/passes/loops/vectorise_loops.h"
#include "compiler/passes/loops/write_unit.h"
#include "compiler/passes/schedule/pack_operands.h"
#include "compiler/passes/schedule/use_dots.h"

namespace kpack {
namespace {

constexpr int64_t max_block_dim = 64;

std::vector<ScheduledNest> scheduled(const Nest& whole, const Tensor& output,
                                     const Target& target) {
  std::vector<ScheduledNest> parts;
  for (Nest& nest : regular_nests(whole)) {
    nest.value = use_dots(nest, target);
    const Workload work(nest);
    Schedule plan = schedule(nest, work, target);
    nest.value = pack_operands(nest, work, plan, target);
    parts.push_back({std::move(nest), std::move(plan), output});
  }
  return parts;
}

/// Equal shares, so that no thread is left with a last block of its own.
Dim blocks_for(const Dim& cycles, const Dim& units) {
  const Dim most = capacity_of(cycles).value_or(INT32_MAX);
  const Dim worthwhile = min(max(most / cycles_per_block, min(most / least_shared_cycles, 1) * 2),
                             capacity_of(units).value_or(INT32_MAX));
  return max(min(worthwhile, max_block_dim) / 2 * 2, 1);
}

/// A loop whose variable is known only to be below `units`, which keeps its body's indices plain.
Block over_units(const Dim& units, const Dim& begin, const Dim& end,
                 const std::function<Block(const Dim&)>& body) {
  Block block(1);
  Stmt& loop = block[0];
  loop.kind = Stmt::Kind::loop;
  loop.var = Var::index(units);
  loop.begin = begin;
  loop.end = end;
  loop.body = body(loop.var);
  return block;
}

/// Builds a kernel from units of work that its blocks share out.
class KernelWriter {
 public:
  KernelWriter(const std::vector<Tensor>& results, Dim trip) : trip_(std::move(trip)) {
    for (const Tensor& result : results)
      kernel_.outputs.push_back(placeholder(result.dtype(), result.shape()));
    kernel_.block_count = Var(Atom::Kind::index, "", 1, INT32_MAX);
    kernel_.block_index = Var::index(INT32_MAX);
  }

  const std::vector<Tensor>& outputs() const { return kernel_.outputs; }

  void add_cost(const Schedule& plan, const Dim& times) {
    kernel_.operations = kernel_.operations + plan.operations * times;
    cycles_ = cycles_ + plan.cycles * times;
  }

  void add_units(const Dim& units, const std::function<Block(const Dim&)>& body) {
    most_units_ = max(most_units_, units);
    if (units == 1) {
      append(kernel_.body, branch(kernel_.block_index < Dim(1), body(0)));
      return;
    }
    const auto share = [&](const Dim& block) { return block * units / kernel_.block_count; };
    const Dim begin = share(kernel_.block_index);
    const Dim end = share(kernel_.block_index + 1);
    append(kernel_.body, over_units(units, begin, end, [&](const Dim& unit) {
             if (trip_ == 0) return body(unit);
             // Every other trip of a loop goes backwards, from the weights still in the cache.
             const Dim turned = unit + trip_ % 2 * (begin + end - 1 - 2 * unit);
             return over_units(units, turned, turned + 1, body);
           }));
  }

  Kernel finish() {
    kernel_.block_dim = blocks_for(cycles_, most_units_);
    kernel_.find_parameters();
    std::sort(kernel_.inputs.begin(), kernel_.inputs.end());
    return std::move(kernel_);
  }

 private:
  Dim trip_;
  Kernel kernel_;
  Dim cycles_;
  Dim most_units_;
};

}  // namespace

Kernel lower_compute(const Tensor& tensor, const Dim& trip, const Target& target) {
  KernelWriter out({tensor}, trip);
  for (const ScheduledNest& part : scheduled(nest_of(tensor), out.outputs()[0], target)) {
    out.add_cost(part.plan, 1);
    out.add_units(volume(part.plan.chunks()),
                  [&](const Dim& unit) { return write_unit(part, {}, unit, target); });
  }
  return out.finish();
}

Kernel lower_chain(const Chain& chain, const Dim& trip, const Target& target) {
  KernelWriter out(chain.stored(), trip);
  const Bands bands = band_nests(chain, out.outputs());
  out.add_units(volume(bands.counts), [&](const Dim& unit) {
    Block block;
    for (const BandRun& run : bands.runs) {
      Index band = bands.counts.empty() ? Index() : unflatten(unit, bands.counts);
      for (size_t i = 0; i < band.size(); ++i) band[i] = band[i] - run.first[i];
      Block stages;
      for (const auto& [nest, output] : run.stages) {
        for (const ScheduledNest& part : scheduled(nest, output, target)) {
          out.add_cost(part.plan, volume(run.counts));
          append(stages, loop(0, volume(part.plan.chunks()),
                              [&](const Dim& i) { return write_unit(part, band, i, target); }));
        }
      }
      append(block, branch(inside(band, run.counts), std::move(stages)));
    }
    return block;
  });
  return out.finish();
}

Kernel lower_procedure(const Procedure& procedure, const Target& target) {
  Kernel kernel;
  kernel.inputs = procedure.inputs;
  kernel.outputs = procedure.outputs;
  const std::function<Block(const Block&)> lower = [&](const Block& block) {
    Block result;
    for (Stmt stmt : block) {
      stmt.body = lower(stmt.body);
      append(result,
             stmt.kind == Stmt::Kind::write ? lower_tile(stmt.assignments, target) : Block{stmt});
    }
    return result;
  };
  kernel.body = lower(vectorise_loops(Rewriter(by_position)(procedure.body), target));
  kernel.find_parameters();
  return kernel;
}

}  // namespace kpack
