#include "compiler/passes/graph/prune_channels.h"

#include <algorithm>
#include <set>

#include "compiler/ir/evaluate.h"
#include "compiler/passes/analysis/sum_of_products.h"
#include "compiler/passes/graph/channel_groups.h"
#include "compiler/passes/graph/quantised.h"

namespace kpack {
namespace {

using Member = ChannelGroup::Member;

/// A count that fills tiles less well can cost more than removing under one channel in 8 saves.
constexpr int64_t least_share = 8;
/// The bytes of a word, which even a core with no vectors takes at once.
constexpr int least_granule = 4;

/// Its values over all its variables, if it is made of constants.
std::optional<Array> values_of(const Expr& x) {
  const std::vector<Var> vars = x->vars.list();
  if (!std::ranges::all_of(vars, [](const Var& v) { return v->kind == Atom::Kind::index; }))
    return std::nullopt;
  const Tensor all = compute_over(vars, x);
  return all->is_constant ? std::optional(evaluate(all)) : std::nullopt;
}

/// Reads scales, zero points and biases where they are stored, not where they are spread out.
Expr without_broadcasts(const Expr& x) {
  return Rewriter([](const Expr& part) {
    const Compute* compute = part.is(Op::load) ? tensor_of(part).as<Compute>() : nullptr;
    if (compute == nullptr || part->tensor->reads_input ||
        part->dims.size() != compute->axes.size())
      return part;
    const Expr& body = compute->body.is(Op::cast) ? compute->body[0] : compute->body;
    const bool is_view = body.is(Op::literal) || body.is(Op::load);
    return is_view ? without_broadcasts(element_of(*compute, part->dims)) : part;
  })(x);
}

/// Whether it is an integer, or one times a fixed scale, and so never a NaN or an infinity.
bool is_finite(const Expr& x) {
  if (is_integer(x.dtype()) || x.is_value(0)) return true;
  const auto quantised = Quantised::match(x, {});
  return quantised && std::ranges::all_of(tensors_read(quantised->scale),
                                          [](const Tensor& t) { return t->is_constant; });
}

std::optional<SumOfProducts> quantised_sum(const Expr& x) {
  auto sum = SumOfProducts::match(x);
  return sum && is_finite(sum->inputs) && is_finite(sum->weights) ? sum : std::nullopt;
}

/// For each value of `var`, whether all the weights there are zero.
std::vector<bool> find_zeros(const Expr& weights, const Var& var) {
  const int64_t count = var.extent().constant();
  std::vector<bool> zeros(static_cast<size_t>(count));
  Expr bare = weights;
  while (bare.is(Op::cast) && is_integer(bare[0].dtype())) bare = Expr(bare[0]);
  const Quantised w = Quantised::match(weights, {})
                          .value_or(Quantised::match(bare, {}).value_or(Quantised{.stored = bare}));
  if (!w.stored.is(Op::load) || !w.stored->tensor->is_constant) return zeros;
  const Tensor source = tensor_of(w.stored);
  const int64_t axis = std::ranges::find(w.stored->dims, Dim(var)) - w.stored->dims.begin();
  if (std::ssize(w.stored->dims) != source.rank() || axis == source.rank()) return zeros;
  const std::optional<Array> zero_points = values_of(w.zero);
  if (!zero_points || zero_points->size() == 0) return zeros;
  const double zero = zero_points->real(0);
  for (int64_t i = 0; i < zero_points->size(); ++i) {
    if (zero_points->real(i) != zero) return zeros;
  }

  const Array values = evaluate(source);
  const int64_t run = volume(part(source.shape(), axis + 1)).constant();
  for (int64_t channel = 0; channel < count; ++channel) {
    bool is_zero = true;
    for (int64_t at = channel * run; is_zero && at < values.size(); at += count * run) {
      for (int64_t i = 0; is_zero && i < run; ++i) is_zero = values.real(at + i) == zero;
    }
    zeros[static_cast<size_t>(channel)] = is_zero;
  }
  return zeros;
}

/// Finds the channels of a group's tensors that hold one value at every position, for any input.
class UniformChannels {
 public:
  explicit UniformChannels(const ChannelGroup& group) : count_(group.count) {
    for (const Member& member : group.members) {
      if (!member.sum.defined() && !member.owner->is_constant) add(member);
    }
  }

  /// The literal that `x` is wherever `var` is this channel, if there is one.
  std::optional<Expr> value_at(const Expr& x, const Var& var, int64_t channel) const {
    if (!is_seeded(channel)) return std::nullopt;
    Rewriter rewrite([&](const Expr& part) {
      if (const auto sum = quantised_sum(part); sum && sum->inputs.is_value(0))
        return literal(part.dtype(), 0);
      const auto known = part.is(Op::load) ? tensors_.find(tensor_of(part)) : tensors_.end();
      if (known == tensors_.end() || part->dims[known->second.axis] != channel) return part;
      const auto value = known->second.values.find(channel);
      return value != known->second.values.end() ? value->second : part;
    });
    const Expr folded = without_broadcasts(rewrite.replace(var, channel)(x));
    const auto value = folded->vars.empty() ? values_of(folded) : std::nullopt;
    return value ? std::optional(Expr(folded.dtype(), value->at(0))) : std::nullopt;
  }

 private:
  struct Known {
    size_t axis = 0;
    std::map<int64_t, Expr> values;
  };

  /// Only a channel that has zero weights somewhere is worth a look.
  bool is_seeded(int64_t channel) const { return seeded_[static_cast<size_t>(channel)]; }

  void add(const Member& member) {
    const auto& compute = std::get<Compute>(member.owner->definition);
    std::vector<std::pair<Expr, std::vector<bool>>> sums;
    for (const Expr& x : find_all(compute.body, Op::reduce)) {
      if (const auto sum = quantised_sum(x))
        sums.emplace_back(x, find_zeros(sum->weights, member.var));
    }
    Known known{
        static_cast<size_t>(std::ranges::find(compute.axes, member.var) - compute.axes.begin()),
        {}};
    for (int64_t channel = 0; channel < count_; ++channel) {
      Rewriter drop_sums;
      for (const auto& [sum, zeros] : sums) {
        if (!zeros[static_cast<size_t>(channel)]) continue;
        drop_sums.replace(sum, literal(sum.dtype(), 0));
        seeded_[static_cast<size_t>(channel)] = true;
      }
      if (const auto value = value_at(drop_sums(compute.body), member.var, channel))
        known.values[channel] = *value;
    }
    tensors_.try_emplace(member.owner, std::move(known));
  }

  int64_t count_;
  std::vector<bool> seeded_ = std::vector<bool>(static_cast<size_t>(count_));
  std::map<Tensor, Known> tensors_;
};

/// A sum over a group's channels.
struct Reader {
  const Member* member;
  SumOfProducts sum;
  std::map<int64_t, Expr> constant_inputs = {};  ///< Of the channels that its bias could take.
};

class Pruner {
 public:
  Pruner(const Graph& graph, const Target& target)
      : groups_(find_channel_groups(graph)),
        granule_(std::max({least_granule, target.lanes(),
                           target.dot.depths.empty() ? 1 : target.dot.depths.back()})) {
    for (const ChannelGroup& group : groups_) examine(group);
  }

  bool has_work() const { return !kept_.empty(); }

  Graph apply(Graph graph) const {
    return keep_channels(std::move(graph), kept_,
                         [&](const Tensor& tensor) { return corrected_body(tensor); });
  }

 private:
  /// Empty unless all reductions over the group are quantised sums, each with one loop in it.
  static std::vector<Reader> readers_of(const ChannelGroup& group) {
    std::vector<Reader> readers;
    for (const Member& member : group.members) {
      if (!member.sum.defined()) continue;
      const auto sum = quantised_sum(member.sum);
      if (!sum || (!readers.empty() && readers.back().member->sum.same_as(member.sum))) return {};
      readers.push_back({&member, *sum});
    }
    return readers;
  }

  /// Whether the products of a constant input are one constant, which adds on exactly.
  static bool can_take_constants(const Reader& reader) {
    const Member& member = *reader.member;
    const std::vector<Var> vars = reader.sum.weights->vars.list();
    return is_integer(member.sum.dtype()) && reader.sum.covered.is_value(1) &&
           volume(extents_of(reader.sum.loops)).is_constant() &&
           std::ranges::all_of(vars, [](const Var& v) { return v->kind == Atom::Kind::index; }) &&
           is_outside_reductions(member.sum, std::get<Compute>(member.owner->definition)) &&
           compute_over(vars, reader.sum.weights)->is_constant;
  }

  void examine(const ChannelGroup& group) {
    std::vector<Reader> readers = readers_of(group);
    if (readers.empty() || group.count <= granule_) return;
    // One round takes channels from only one loop of a sum, or two corrections would overlap.
    const auto is_shortened = [&](const Reader& r) { return shortened_.contains(r.member->owner); };
    if (std::ranges::any_of(readers, is_shortened)) return;
    const UniformChannels uniform(group);
    std::vector<bool> is_live(static_cast<size_t>(group.count));
    for (Reader& reader : readers) {
      const Var& var = reader.member->var;
      const std::vector<bool> zeros = find_zeros(reader.sum.weights, var);
      for (int64_t channel = 0; channel < group.count; ++channel) {
        if (zeros[static_cast<size_t>(channel)]) continue;
        const auto input = uniform.value_at(reader.sum.inputs, var, channel);
        if (input && input->is_value(0)) continue;
        if (input && can_take_constants(reader)) {
          reader.constant_inputs[channel] = *input;
        } else {
          is_live[static_cast<size_t>(channel)] = true;
        }
      }
    }

    // Some dead channels stay, so that the rest still fill whole vectors and dot products.
    const int64_t live = std::ranges::count(is_live, true);
    int64_t spare = round_up(std::max<int64_t>(live, 1), granule_) - live;
    if ((group.count - live - spare) * least_share < group.count) return;
    std::vector<int64_t> kept;
    for (int64_t channel = 0; channel < group.count; ++channel) {
      if (is_live[static_cast<size_t>(channel)] || spare-- > 0) kept.push_back(channel);
    }
    for (Reader& reader : readers) {
      shortened_.insert(reader.member->owner);
      for (const int64_t channel : kept) reader.constant_inputs.erase(channel);
      if (!reader.constant_inputs.empty()) corrections_[reader.member->owner].push_back(reader);
    }
    kept_.emplace_back(&group, std::move(kept));
  }

  /// What the removed channels added to the sum.
  static Expr lost_part(const Reader& reader) {
    const Var& var = reader.member->var;
    const Array inputs(reader.sum.inputs.dtype(), {var.extent().constant()});
    for (const auto& [channel, value] : reader.constant_inputs) inputs.set(channel, value->value);
    return reader.sum.sum_of(constant(inputs).stored({var}) * reader.sum.weights);
  }

  /// Adds that to each sum, as part of its bias if it has one.
  Expr corrected_body(const Tensor& tensor) const {
    const Expr& body = std::get<Compute>(tensor->definition).body;
    if (!corrections_.contains(tensor)) return body;
    Rewriter rewrite;
    for (const Reader& reader : corrections_.at(tensor)) {
      const Expr& sum = reader.member->sum;
      const auto plus = [&](const Expr& bias) {
        return sum + constant(values_of(bias).value()).stored(join(bias->vars.list()));
      };
      const Expr lost = lost_part(reader);
      rewrite.replace(sum, plus(lost));
      for (const Expr& x : find_all(body, Op::add)) {
        if (x[0].same_as(sum) && x[1].is(Op::load) && x[1]->tensor->is_constant &&
            x[1]->vars.list() == lost->vars.list())
          rewrite.replace(x, plus(lost + x[1]));
      }
    }
    return rewrite(body);
  }

  std::vector<ChannelGroup> groups_;
  int64_t granule_;
  std::vector<KeptChannels> kept_;
  std::set<Tensor> shortened_;
  std::map<Tensor, std::vector<Reader>> corrections_;
};

}  // namespace

Graph prune_channels(Graph graph, const Target& target) {
  // The weights that remain may have new rows and columns of zeros.
  for (;;) {
    const Pruner pruner(graph, target);
    if (!pruner.has_work()) return graph;
    graph = pruner.apply(std::move(graph));
  }
}

}  // namespace kpack
