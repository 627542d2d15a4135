#include "compiler/passes/band_nests.h"

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// `dims`, which has an item for each axis of the stage, with `change` made to those that are cut.
Index at_cuts(const Stage& stage, Index dims,
              const std::function<Dim(size_t cut, const Dim& dim)>& change) {
  const std::vector<Var>& axes = stage.tensor.as<Compute>()->axes;
  for (size_t i = 0; i < stage.cut.size(); ++i) {
    Dim& dim = dims[static_cast<size_t>(std::ranges::find(axes, stage.cut[i]) - axes.begin())];
    dim = change(i, dim);
  }
  return dims;
}

Shape band_shape(const Stage& stage, const Dim& rows) {
  return at_cuts(stage, stage.tensor.shape(),
                 [&](size_t i, const Dim&) { return i + 1 == stage.cut.size() ? rows : 1; });
}

using Memory = std::map<Tensor, Tensor>;

Memory allocate(const Chain& chain, const Tensor& result) {
  Memory memory = {{chain.stages.back().tensor, result}};
  for (size_t i = chain.stages.size() - 1; i-- > 0;) {
    const Stage& stage = chain.stages[i];
    memory[stage.tensor] = stage.overwriter ? memory.at(stage.overwriter)
                                            : make_tensor(stage.tensor.dtype(),
                                                          band_shape(stage, chain.rows), Scratch{});
  }
  return memory;
}

BandRun run_of(const Chain& chain, const Memory& memory, const Dim& first, const Dim& count,
               const Dim& rows) {
  std::vector<Var> outer;
  for (const Var& axis : chain.stages[0].cut)
    outer.push_back(Var::index(axis == chain.stages[0].cut.back() ? count : axis.extent()));
  Index start(outer.begin(), outer.end());
  if (!start.empty()) start.back() = (first + start.back()) * chain.rows;

  const auto element = [&](const Stage& stage, const Index& index) {
    const Tensor& place = memory.at(stage.tensor);
    if (place.as<Scratch>() == nullptr) return place.stored(index);
    return place.stored(
        at_cuts(stage, index, [&](size_t i, const Dim& dim) { return dim - start[i]; }));
  };
  Rewriter from_scratch([&](const Expr& x) {
    const Stage* producer = x.is(Op::load) ? chain.find(tensor_of(x)) : nullptr;
    return producer != nullptr ? element(*producer, x->dims) : x;
  });

  BandRun run{first, count, {}};
  for (const Stage& stage : chain.stages) {
    std::vector<Var> axes;
    for (const Dim& extent : band_shape(stage, rows)) axes.push_back(Var::index(extent));
    const Index index = at_cuts(stage, {axes.begin(), axes.end()},
                                [&](size_t i, const Dim& dim) { return start[i] + dim; });
    run.stages.push_back({{axes, position_of(element(stage, index)),
                           from_scratch(element_of(*stage.tensor.as<Compute>(), index)), outer},
                          memory.at(stage.tensor)});
  }
  return run;
}

}  // namespace

Bands band_nests(const Chain& chain, const Tensor& result) {
  Bands bands;
  for (const Var& axis : chain.stages[0].cut) bands.counts.push_back(axis.extent());
  if (bands.counts.empty()) bands.counts = {1};
  const Dim whole = bands.counts.back() / chain.rows;
  const Dim left = bands.counts.back() % chain.rows;
  bands.counts.back() = ceil_divide(bands.counts.back(), chain.rows);
  const Memory memory = allocate(chain, result);
  if (whole != 0) bands.runs.push_back(run_of(chain, memory, 0, whole, chain.rows));
  if (left != 0) bands.runs.push_back(run_of(chain, memory, whole, 1, left));
  return bands;
}

}  // namespace kpack
