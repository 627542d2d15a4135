#include "compiler/passes/graph/channel_groups.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// Joins each variable with the axes that it indexes.
class GroupFinder {
 public:
  std::vector<ChannelGroup> run(const Graph& graph) {
    for (const Tensor& root : roots_of(graph)) fix_axes(root);
    for (const Tensor& tensor : tensors_of(graph)) add(tensor);

    std::vector<ChannelGroup> groups;
    std::map<const Atom*, size_t> numbers;
    for (ChannelGroup::Member& member : members_) {
      const Atom* leader = leader_of(member.var.get());
      if (leader == nullptr) continue;
      const auto [number, is_new] = numbers.try_emplace(leader, groups.size());
      if (is_new) groups.push_back({member.var.extent().constant(), {}});
      groups[number->second].members.push_back(std::move(member));
    }
    return groups;
  }

 private:
  void add(const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr) {
      for (const Tensor& operand : tensor->operands) fix_axes(operand);
      return;
    }
    for (const Var& axis : compute->axes) add({tensor, axis});
    visit(compute->body, [&](const Expr& x) {
      for (const Var& loop : x->bound) add({tensor, loop, x});
      if (x.is(Op::check)) fix(x->vars);  // It must still fail for any channel.
      if (x.is(Op::load)) return add_load(x);
      for (const Dim& dim : x->dims) fix(dim.vars());
    });
  }

  void add(ChannelGroup::Member member) {
    const Dim extent = member.var.extent();
    if (!extent.is_constant() || extent.constant() < 2 || member.var.low() != 0)
      join(member.var.get(), nullptr);
    members_.push_back(std::move(member));
  }

  void add_load(const Expr& load) {
    const Tensor source = tensor_of(load);
    const auto* compute = source.as<Compute>();
    const bool can_shrink = (compute != nullptr || source.as<Array>() != nullptr) &&
                            load->dims.size() == source.shape().size();
    if (!can_shrink) fix_axes(source);
    for (size_t axis = 0; axis < load->dims.size(); ++axis) {
      const Atom* index = load->dims[axis].as_atom();
      const bool is_plain = can_shrink && index != nullptr && index->kind == Atom::Kind::index &&
                            Var(index).extent() == source.shape()[axis];
      if (!is_plain) fix(load->dims[axis].vars());
      if (can_shrink && compute != nullptr)
        join(compute->axes[axis].get(), is_plain ? index : nullptr);
    }
  }

  void fix(const VarSet& vars) {
    for (const Atom* var : vars.atoms()) join(var, nullptr);
  }

  void fix_axes(const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr) return;
    for (const Var& axis : compute->axes) join(axis.get(), nullptr);
  }

  /// Null leads all the variables that must stay as they are.
  const Atom* leader_of(const Atom* var) {
    const auto found = parents_.find(var);
    return found == parents_.end() ? var : found->second = leader_of(found->second);
  }

  void join(const Atom* a, const Atom* b) {
    a = leader_of(a);
    b = leader_of(b);
    if (a == nullptr) std::swap(a, b);
    if (a != b) parents_[a] = b;
  }

  std::map<const Atom*, const Atom*> parents_;
  std::vector<ChannelGroup::Member> members_;
};

Array gather(const Array& values, size_t axis, const std::vector<int64_t>& kept) {
  std::vector<int64_t> shape = values.shape();
  const int64_t count = std::exchange(shape[axis], std::ssize(kept));
  int64_t run = size_of(values.dtype());
  for (size_t inner = axis + 1; inner < shape.size(); ++inner) run *= shape[inner];
  const Array result(values.dtype(), shape);
  std::byte* to = result.bytes().data();
  for (int64_t start = 0; start < std::ssize(values.bytes()); start += count * run) {
    for (const int64_t channel : kept)
      to = std::copy_n(values.bytes().data() + start + channel * run, run, to);
  }
  return result;
}

/// Gives each member of the groups a shorter variable, and rebuilds the tensors over those.
class Shrinker {
 public:
  explicit Shrinker(const std::vector<KeptChannels>& kept) {
    for (const auto& [group, channels] : kept) {
      for (const ChannelGroup::Member& member : group->members) {
        const Var shorter =
            shorter_.try_emplace(member.var.get(), Var::index(std::ssize(channels))).first->second;
        channels_[shorter.get()] = &channels;
        changed_[member.owner].push_back(member.var);
      }
    }
  }

  Graph run(Graph graph, const std::function<Expr(const Tensor&)>& body_of) {
    const auto now = [&](const Tensor& old) { return rebuilt_.at(old); };
    for (const Tensor& old : tensors_of(graph))
      rebuilt_[old] = changed_.contains(old) ? shrink(old, body_of(old)) : with_operands(old, now);
    replace_roots(graph, now);
    return graph;
  }

 private:
  std::vector<Var> shortened(std::vector<Var> vars) const {
    for (Var& var : vars) {
      if (shorter_.contains(var.get())) var = shorter_.at(var.get());
    }
    return vars;
  }

  Tensor shrink(const Tensor& tensor, const Expr& body) const {
    Rewriter rewrite([&](const Expr& x) {
      if (x.is(Op::reduce)) return reduce(x->combiner, shortened(x->bound), x[0]);
      return x.is(Op::load) ? source_of(x).stored(x->dims) : x;
    });
    for (const Var& var : changed_.at(tensor)) rewrite.replace(var, shorter_.at(var.get()));
    const auto& compute = std::get<Compute>(tensor->definition);
    const std::vector<Var> axes = shortened(compute.axes);
    return make_tensor(tensor.dtype(), extents_of(axes),
                       Compute{axes, rewrite(body), compute.must_round}, {}, tensor->origin);
  }

  Tensor source_of(const Expr& load) const {
    const Tensor source = tensor_of(load);
    const auto* stored = source.as<Array>();
    if (stored == nullptr) return rebuilt_.at(source);
    Array values = *stored;
    for (size_t axis = 0; axis < load->dims.size(); ++axis) {
      const auto kept = channels_.find(load->dims[axis].as_atom());
      if (kept != channels_.end()) values = gather(values, axis, *kept->second);
    }
    return values.shape() == stored->shape() ? source : constant(values);
  }

  std::map<const Atom*, Var> shorter_;
  std::map<const Atom*, const std::vector<int64_t>*> channels_;  ///< By the shorter variable.
  std::map<Tensor, std::vector<Var>> changed_;
  std::map<Tensor, Tensor> rebuilt_;
};

}  // namespace

std::vector<ChannelGroup> find_channel_groups(const Graph& graph) {
  return GroupFinder().run(graph);
}

Graph keep_channels(Graph graph, const std::vector<KeptChannels>& kept,
                    const std::function<Expr(const Tensor&)>& body_of) {
  return Shrinker(kept).run(std::move(graph), body_of);
}

}  // namespace kpack
