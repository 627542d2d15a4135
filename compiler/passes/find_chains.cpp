// A chain grows backwards from its result, for as long as it can still be cut into good bands.
// Every tensor is tried as a result, and the chains that keep most out of memory are taken first.
#include "compiler/passes/find_chains.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/choose_bands.h"
#include "compiler/passes/in_place.h"

namespace kpack {
namespace {

constexpr size_t max_stages = 8;

const Compute& compute_of(const Tensor& tensor) { return *tensor.as<Compute>(); }

/// The axis of `producer` that every read by the chain indexes with the cut axis `i`, if any.
Var axis_under(const Chain& chain, size_t i, const Tensor& producer) {
  Var found;
  for (const Stage& reader : chain.stages) {
    for (const Expr& load : find_all(compute_of(reader.tensor).body, Op::load)) {
      if (tensor_of(load) != producer) continue;
      const auto place = std::ranges::find(load->dims, Dim(reader.cut[i]));
      if (place == load->dims.end() || std::ssize(load->dims) != producer.rank()) return {};
      const Var axis = compute_of(producer).axes[static_cast<size_t>(place - load->dims.begin())];
      if ((found && found != axis) || axis.extent() != reader.cut[i].extent()) return {};
      found = axis;
    }
  }
  return found;
}

/// The chain with `producer` in front, and without the cut axes that it does not share.
Chain extended(Chain chain, const Tensor& producer) {
  Stage first{producer, {}};
  for (size_t i = chain.stages[0].cut.size(); i-- > 0;) {
    if (const Var axis = axis_under(chain, i, producer)) {
      first.cut.insert(first.cut.begin(), axis);
      continue;
    }
    for (Stage& stage : chain.stages)
      stage.cut.erase(stage.cut.begin() + static_cast<ptrdiff_t>(i));
  }
  for (const Stage& stage : chain.stages) {
    if (std::ranges::count(stage.tensor->operands, producer) == 0) continue;
    const bool overwrites =
        &stage != &chain.stages.back() && stage.tensor.shape() == producer.shape() &&
        stage.tensor.dtype() == producer.dtype() &&
        std::ranges::count(chain.stages, stage.tensor, &Stage::overwriter) == 0 &&
        can_overwrite(stage.tensor, producer);
    first.overwriter = overwrites ? stage.tensor : Tensor();
  }
  chain.stages.insert(chain.stages.begin(), std::move(first));
  return chain;
}

double bytes_saved(const Chain& chain) {
  double bytes = 0;
  for (size_t i = 0; i + 1 < chain.stages.size(); ++i) {
    const Tensor& tensor = chain.stages[i].tensor;
    bytes += static_cast<double>(estimate(tensor.size())) * size_of(tensor.dtype());
  }
  return bytes;
}

bool can_be_stage(const Tensor& tensor) {
  return tensor.as<Compute>() != nullptr && tensor->reads_input && tensor.size() != 0;
}

class ChainFinder {
 public:
  ChainFinder(const Graph& graph, std::set<Tensor> kept, const Target& target)
      : tensors_(tensors_of(graph)), kept_(std::move(kept)), bands_(target) {
    for (const Tensor& root : roots_of(graph)) kept_.insert(root);
    for (const Tensor& tensor : tensors_) {
      for (const Tensor& operand : tensor->operands) ++readers_[operand];
    }
  }

  std::map<Tensor, Chain> run() {
    std::multimap<double, Tensor, std::greater<>> results;
    for (const Tensor& tensor : tensors_) {
      if (!can_be_stage(tensor)) continue;
      if (const double saved = bytes_saved(grow(tensor)); saved > 0) results.emplace(saved, tensor);
    }
    std::map<Tensor, Chain> chains;
    for (const auto& [saved, result] : results) {
      const Chain chain = taken_.contains(result) ? Chain() : grow(result);
      if (chain.stages.empty()) continue;
      taken_.insert(result);
      for (const Stage& stage : chain.stages) taken_.insert(stage.tensor);
      chains[result] = chain;
    }
    return chains;
  }

 private:
  /// Those that only the chain reads, largest first.
  std::vector<Tensor> producers_for(const Chain& chain) const {
    std::map<Tensor, int> reads;
    for (const Stage& stage : chain.stages) {
      for (const Tensor& operand : stage.tensor->operands) ++reads[operand];
    }
    std::vector<Tensor> producers;
    for (const auto& [operand, count] : reads) {
      if (can_be_stage(operand) && count == readers_.at(operand) && !kept_.contains(operand) &&
          !taken_.contains(operand) && chain.find(operand) == nullptr)
        producers.push_back(operand);
    }
    std::ranges::stable_sort(producers, std::greater(),
                             [](const Tensor& t) { return estimate(t.size()); });
    return producers;
  }

  /// It is empty if nothing can join `result`.
  Chain grow(const Tensor& result) {
    const Tensor last = with_divided_axes_split(result);
    Chain chain{{{last, compute_of(last).axes}}};
    std::erase_if(chain.stages[0].cut, [](const Var& axis) { return axis.extent() == 1; });
    Chain best;
    for (size_t tried = 0; chain.stages.size() < max_stages;) {
      const std::vector<Tensor> producers = producers_for(chain);
      if (tried == producers.size()) break;
      Chain longer = extended(chain, producers[tried++]);
      if (std::optional<Chain> banded = bands_.choose(longer)) {
        best = *std::move(banded);
        chain = std::move(longer);
        tried = 0;
      }
    }
    return best;
  }

  std::vector<Tensor> tensors_;
  std::set<Tensor> kept_;
  std::set<Tensor> taken_;
  std::map<Tensor, int> readers_;
  BandChooser bands_;
};

}  // namespace

std::map<Tensor, Chain> find_chains(const Graph& graph, std::set<Tensor> kept,
                                    const Target& target) {
  if (target.is_microcontroller) return {};
  return ChainFinder(graph, std::move(kept), target).run();
}

}  // namespace kpack
