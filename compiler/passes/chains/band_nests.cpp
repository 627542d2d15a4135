#include "compiler/passes/chains/band_nests.h"

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// `dims`, which has an item for each axis of the stage, with `change` made to those that are cut.
Index at_cuts(const Stage& stage, Index dims,
              const std::function<Dim(size_t cut, const Dim& dim)>& change) {
  const std::vector<Var>& axes = stage.axes();
  for (size_t i = 0; i < stage.cuts.size(); ++i) {
    const auto axis = std::ranges::find(axes, stage.cuts[i].axis);
    Dim& dim = dims[static_cast<size_t>(axis - axes.begin())];
    dim = change(i, dim);
  }
  return dims;
}

using Memory = std::map<Tensor, Tensor>;

Memory allocate(const Chain& chain, const std::vector<Tensor>& outputs) {
  Memory memory;
  auto output = outputs.begin();
  for (size_t i = chain.stages.size(); i-- > 0;) {
    const Stage& stage = chain.stages[i];
    const Shape band = band_shape(stage, {chain.steps.begin(), chain.steps.end()});
    memory[stage.tensor] = stage.stored_as    ? *output++
                           : stage.overwriter ? memory.at(stage.overwriter)
                                              : make_tensor(stage.tensor.dtype(), band, Scratch{});
  }
  return memory;
}

/// `run` has its place already. Its bands have `steps` along the cuts.
void add_stages(BandRun& run, const Shape& steps, const Chain& chain, const Memory& memory) {
  std::vector<Var> outer;
  for (const Dim& count : run.counts) outer.push_back(Var::index(count));

  // A window that would reach into the padding moves inwards, so that no stage needs a test.
  const auto start = [&](const Stage& stage, size_t i) {
    const Cut& cut = stage.cuts[i];
    const Dim first = (run.first[i] + outer[i]) * chain.steps[i] * cut.stride + cut.offset;
    return cut.slides() ? clamp(first, 0, cut.axis.extent() - cut.span(steps[i])) : first;
  };
  const auto element = [&](const Stage& stage, const Index& index) {
    const Tensor& place = memory.at(stage.tensor);
    if (stage.stored_as) return place.stored({flatten(index, stage.tensor.shape())});
    return place.stored(
        at_cuts(stage, index, [&](size_t i, const Dim& dim) { return dim - start(stage, i); }));
  };
  Rewriter from_memory([&](const Expr& x) {
    const Stage* producer = x.is(Op::load) ? chain.find(tensor_of(x)) : nullptr;
    return producer != nullptr ? element(*producer, x->dims) : x;
  });

  for (const Stage& stage : chain.stages) {
    std::vector<Var> axes;
    for (const Dim& extent : band_shape(stage, steps)) axes.push_back(Var::index(extent));
    const Index index = at_cuts(stage, {axes.begin(), axes.end()},
                                [&](size_t i, const Dim& dim) { return start(stage, i) + dim; });
    run.stages.push_back({{axes, position_of(element(stage, index)),
                           from_memory(element_of(*stage.tensor.as<Compute>(), index)), outer},
                          memory.at(stage.tensor)});
  }
}

}  // namespace

Shape band_shape(const Stage& stage, const Shape& steps) {
  return at_cuts(stage, stage.tensor.shape(),
                 [&](size_t i, const Dim&) { return stage.cuts[i].span(steps[i]); });
}

Bands band_nests(const Chain& chain, const std::vector<Tensor>& outputs) {
  const Memory memory = allocate(chain, outputs);
  const std::vector<Cut>& cuts = chain.stages.back().cuts;
  Bands bands;
  for (size_t i = 0; i < cuts.size(); ++i)
    bands.counts.push_back(ceil_divide(cuts[i].axis.extent(), chain.steps[i]));

  const std::function<void(BandRun, const Shape&)> add = [&](BandRun run, const Shape& steps) {
    if (steps.size() == cuts.size()) {
      add_stages(bands.runs.emplace_back(std::move(run)), steps, chain, memory);
      return;
    }
    const int64_t step = chain.steps[steps.size()];
    const Dim whole = cuts[steps.size()].axis.extent() / step;
    const Dim left = cuts[steps.size()].axis.extent() % step;
    if (whole != 0) add({join(run.first, 0), join(run.counts, whole), {}}, join(steps, step));
    if (left != 0) add({join(run.first, whole), join(run.counts, 1), {}}, join(steps, left));
  };
  add({}, {});
  return bands;
}

}  // namespace kpack
