// A softmax over rows is three kernels: the maxima, the exponentials' sums, and the quotients. Row
// i of each needs only row i of those before it. So all three can be cut along their rows, and one
// kernel can take a band of a few rows through them all.
//
// A chain grows backwards from its result, for as long as it can still be cut into good bands.
// Every tensor is tried as a result, and the chains that keep most out of memory are taken first.
#include "compiler/passes/chains/find_chains.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/chains/choose_bands.h"
#include "compiler/passes/chains/in_place.h"
#include "compiler/passes/chains/schedule_attention.h"
#include "compiler/passes/graph/fuse.h"

namespace kpack {
namespace {

/// Attention with its softmax has six. The search grows with the square of this.
constexpr size_t max_stages = 8;
/// Bands of wider windows would overlap in most of their rows.
constexpr int64_t max_window = 32;

const Compute& compute_of(const Tensor& tensor) { return *tensor.as<Compute>(); }

/// The cut of a producer that one load needs, where its reader is cut along `along`.
std::optional<Cut> cut_under(const Var& along, const Expr& load) {
  const std::vector<Var>& axes = compute_of(tensor_of(load)).axes;
  if (load->dims.size() != axes.size()) return std::nullopt;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim stride = stride_of(load->dims[i], along).value_or(0);
    const Interval taps = (load->dims[i] - stride * along).range();
    if (!stride.is_constant() || stride.constant() <= 0 || stride.constant() > max_window ||
        taps.low < -max_window || taps.high > max_window)
      continue;
    const Cut cut{axes[i], stride.constant(), taps.low, taps.high - taps.low + 1};
    if (cut.slides() || axes[i].extent() == along.extent()) return cut;
  }
  return std::nullopt;
}

/// The cut of `producer` that gives every read by the chain what it needs along cut `i`, if any.
std::optional<Cut> cut_under(const Chain& chain, size_t i, const Tensor& producer) {
  std::optional<Cut> all;
  for (const Stage& reader : chain.stages) {
    for (const Expr& load : find_all(compute_of(reader.tensor).body, Op::load)) {
      if (tensor_of(load) != producer) continue;
      if (reader.cuts[i].slides()) return std::nullopt;  // Overlaps would add up.
      const std::optional<Cut> cut = cut_under(reader.cuts[i].axis, load);
      if (!cut || (all && (all->axis != cut->axis || all->stride != cut->stride)))
        return std::nullopt;
      if (!all) all = cut;
      const int64_t end = std::max(all->offset + all->window, cut->offset + cut->window);
      all->offset = std::min(all->offset, cut->offset);
      all->window = end - all->offset;
    }
  }
  return all;
}

/// The last stage that reads `producer`, if it can write its own band over that one's.
Tensor overwriter_of(const Chain& chain, const Tensor& producer) {
  Tensor found;
  for (const Stage& stage : chain.stages) {
    if (std::ranges::count(stage.tensor->operands, producer) == 0) continue;
    const bool overwrites =
        !stage.stored_as && stage.tensor.shape() == producer.shape() &&
        stage.tensor.dtype() == producer.dtype() &&
        std::ranges::count(chain.stages, stage.tensor, &Stage::overwriter) == 0 &&
        can_overwrite(stage.tensor, producer);
    found = overwrites ? stage.tensor : Tensor();
  }
  return found;
}

/// The chain with `first` in front, and without the cuts that it does not share.
Chain extended(const Chain& chain, Stage first) {
  std::vector<size_t> shared;
  for (size_t i = 0; i < chain.stages[0].cuts.size(); ++i) {
    const std::optional<Cut> cut = cut_under(chain, i, first.tensor);
    if (!cut || first.is_cut(cut->axis) || (first.stored_as && cut->slides())) continue;
    first.cuts.push_back(*cut);
    shared.push_back(i);
  }
  if (!first.stored_as && !first.slides()) first.overwriter = overwriter_of(chain, first.tensor);
  Chain longer = chain.with_cuts(shared);
  longer.stages.insert(longer.stages.begin(), std::move(first));
  return longer;
}

bool can_be_stage(const Tensor& tensor) {
  return tensor.as<Compute>() != nullptr && tensor->reads_input && tensor.size() != 0;
}

class ChainFinder {
 public:
  ChainFinder(const Graph& graph, std::set<Tensor> apart, const Target& target)
      : tensors_(tensors_of(graph)),
        apart_(std::move(apart)),
        outputs_(graph.outputs.begin(), graph.outputs.end()),
        has_phases_(!graph.reports.empty()),
        bands_(target) {
    for (const Report& report : graph.reports) apart_.insert(report.value);
    for (const Pin& pin : graph.pins) apart_.insert(pin.result);
    for (const Tensor& tensor : tensors_) {
      for (const Tensor& operand : tensor->operands) readers_[operand].push_back(tensor);
    }
  }

  /// `chains` are taken already.
  Chains run(Chains chains) {
    for (const auto& [result, chain] : chains) {
      for (const Stage& stage : chain.stages) taken_.insert(stage.tensor);
    }
    std::multimap<double, Tensor, std::greater<>> results;
    for (const Tensor& tensor : tensors_) {
      if (!can_be_stage(tensor) || taken_.contains(tensor)) continue;
      if (const double gain = bands_.gain_of(grow(tensor)); gain > 0) results.emplace(gain, tensor);
    }
    for (const auto& [gain, result] : results) {
      const Chain chain = taken_.contains(result) ? Chain() : grow(result);
      for (const Stage& stage : chain.stages) taken_.insert(stage.tensor);
      for (const Tensor& tensor : chain.stored()) {
        taken_.insert(tensor);
        chains[tensor] = chain;
      }
    }
    return chains;
  }

 private:
  /// `producer` as the chain's first stage, if it can be.
  std::optional<Stage> as_stage(const Tensor& producer, const Chain& chain) const {
    if (!can_be_stage(producer) || apart_.contains(producer) || taken_.contains(producer) ||
        chain.find(producer) != nullptr)
      return std::nullopt;
    const Tensor& result = chain.stages.back().stored_as;
    std::vector<Tensor> others = readers_.at(producer);
    std::erase_if(others, [&](const Tensor& t) { return t == result || chain.find(t) != nullptr; });
    if (others.empty() && !outputs_.contains(producer)) return Stage{producer, {}};
    // A light step, such as a cell's memory, may be stored too, for readers that can wait.
    if (has_phases_ || compute_of(producer).body->has_reduce ||
        std::ranges::any_of(others, [&](const Tensor& other) { return other < result; }))
      return std::nullopt;
    return Stage{producer, {}, producer};
  }

  /// Largest first.
  std::vector<Stage> producers_for(const Chain& chain) const {
    std::set<Tensor> operands;
    for (const Stage& stage : chain.stages)
      operands.insert(stage.tensor->operands.begin(), stage.tensor->operands.end());
    std::vector<Stage> producers;
    for (const Tensor& operand : operands) {
      if (const std::optional<Stage> stage = as_stage(operand, chain)) producers.push_back(*stage);
    }
    std::ranges::stable_sort(producers, std::greater(), [](const Stage& stage) {
      return std::pair(!stage.stored_as, estimate(stage.tensor.size()));
    });
    return producers;
  }

  /// It is empty if nothing can join `result`.
  Chain grow(const Tensor& result) {
    Chain chain{{{with_divided_axes_split(result), {}, result}}};
    for (const Var& axis : chain.stages[0].axes()) {
      if (axis.extent() != 1) chain.stages[0].cuts.push_back({axis});
    }
    Chain best;
    for (size_t tried = 0; chain.stages.size() < max_stages;) {
      const std::vector<Stage> producers = producers_for(chain);
      if (tried == producers.size()) break;
      Chain longer = extended(chain, producers[tried++]);
      if (std::optional<Chain> banded = bands_.choose(longer)) {
        if (bands_.gain_of(*banded) > bands_.gain_of(best)) best = *std::move(banded);
        chain = std::move(longer);
        tried = 0;
      }
    }
    return best;
  }

  std::vector<Tensor> tensors_;
  std::set<Tensor> apart_;  ///< These can only end a chain.
  std::set<Tensor> outputs_;
  bool has_phases_;
  std::set<Tensor> taken_;
  std::map<Tensor, std::vector<Tensor>> readers_;
  BandChooser bands_;
};

Chains attention_chains(const Graph& graph, const Target& target) {
  Chains chains;
  for (const auto& [result, found] : find_attention(graph)) {
    const std::optional<AttentionForm> form = fit_for_sweeping(found, target);
    if (!form) continue;
    Chain& chain = chains[result];
    for (const Tensor& part : form->parts) chain.stages.push_back({part, {}});
    chain.stages.back().stored_as = result;
    chain.attention = std::make_shared<AttentionForm>(*form);
  }
  return chains;
}

}  // namespace

Chains find_chains(const Graph& graph, bool keeps_branches, const Target& target) {
  Chains chains =
      ChainFinder(graph, keeps_branches ? branch_ends(graph) : std::set<Tensor>(), target)
          .run(attention_chains(graph, target));
  for (const Tensor& tensor : tensors_of(graph)) {
    for (const Graph& inner : graphs_in(tensor))
      chains.merge(find_chains(inner, keeps_branches, target));
  }
  return chains;
}

}  // namespace kpack
