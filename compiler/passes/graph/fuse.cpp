// In `y = relu(transpose(a + b))`, the Relu reads the transpose at [i, j], which reads the sum at
// [j, i]. Each element is read once, so y becomes one kernel: `y[i, j] = max(a[j, i] + b[j, i],
// 0)`. Had a product read the sum, once for each of its columns, the sum would have been stored.
//
// Decisions are made from the outputs backwards. By the time a tensor's turn comes, every read of
// it has been traced, through the readers that are themselves being inlined, to the kernel that
// will do the reading and to an index in that kernel's own variables. Only indices are composed on
// the way; bodies are built once, at the end.
#include "compiler/passes/graph/fuse.h"

#include <algorithm>
#include <set>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/accesses.h"

namespace kpack {
namespace {

// These keep one kernel's expression, and so its compile time, bounded.
constexpr int max_kernel_nodes = 320;
constexpr size_t max_view_reads = 64;
constexpr int max_index_atoms = 48;
/// A math function is written inline, and counts as a node for every so many of its instructions.
constexpr int instructions_per_node = 4;
/// Past those, each part of a Concat may still bring this many nodes. They cost less than a kernel.
constexpr int max_part_nodes = 4;
/// With this many loads of one tensor, a map needs the registers as a reduction does.
constexpr int least_stencil_loads = 5;
// These keep a kernel's name to about a line.
constexpr size_t max_name_length = 96;
constexpr size_t max_named_ops = 7;

struct Read {
  Tensor kernel;
  Index index;
  std::vector<Var> loops;  ///< The kernel's axes, then the reductions around the read.
  bool in_reduction = false;
  bool irregular = false;  ///< It is part of an index, or under a condition on data.
  Fingerprint piece;       ///< The conditions on indices that it is under, such as a Concat's.
};

int count_atoms(const Dim& dim, const std::function<bool(const Atom&)>& matches) {
  int count = 0;
  visit_atoms(dim, [&](const Atom& atom) { count += matches(atom) ? 1 : 0; });
  return count;
}

bool is_on_indices(const Expr& condition) {
  return std::ranges::all_of(conjuncts(condition), [](const Expr& c) {
    return c.is(Op::holds) && !c->dims[0].reads_data();
  });
}

bool is_view(const Expr& body) {
  if (body.is(Op::when))
    return is_on_indices(body[0]) && is_view(body[1]) && body[2].is(Op::literal);
  return body.is(Op::literal) || (body.is(Op::load) && !position_of(body).reads_data());
}

/// Whether it needs a tile of its own: a reduction, or a stencil over many neighbours.
bool is_heavy(const Expr& body) {
  std::map<Tensor, int> loads;
  for (const Expr& load : find_all(body, Op::load)) {
    if (!load->tensor->is_constant && ++loads[tensor_of(load)] >= least_stencil_loads) return true;
  }
  return body->has_reduce;
}

/// Whether the kernel would read some element more than once.
bool repeats(const Read& read, const Tensor& tensor) {
  double reads = 1;
  for (const Var& var : read.loops) {
    if (var.extent() == 1) continue;
    if (std::ranges::none_of(read.index, [&](const Dim& dim) { return dim.mentions(var); }))
      return true;
    reads *= likely(var.extent());
  }
  const bool one_to_one = std::ranges::all_of(read.index, [](const Dim& dim) {
    return count_atoms(dim, [](const Atom& atom) { return atom.kind >= Atom::Kind::index; }) <= 1 &&
           !dim.reads_data();
  });
  return !one_to_one && reads > likely(tensor.size());
}

bool depends_on(const Tensor& tensor, const Tensor& source, std::set<Tensor>& seen) {
  if (tensor < source || !seen.insert(tensor).second) return false;
  return tensor == source || std::ranges::any_of(tensor->operands, [&](const Tensor& operand) {
           return depends_on(operand, source, seen);
         });
}

/// The results of other ops that `join` reads, if there are several and none needs another.
std::vector<Tensor> branches_into(const Tensor& join) {
  std::set<Tensor> sources;
  for (Tensor source : join->operands) {
    while (source.as<Compute>() != nullptr && is_view(source.as<Compute>()->body) &&
           !source->operands.empty())
      source = source->operands[0];
    if (source->reads_input && !source->operands.empty() && source->origin.op != join->origin.op)
      sources.insert(source);
  }
  std::vector<Tensor> branches;
  for (const Tensor& source : sources) {
    std::set<Tensor> seen;
    if (std::ranges::none_of(sources, [&](const Tensor& other) {
          return other != source && depends_on(other, source, seen);
        }))
      branches.push_back(source);
  }
  return branches.size() > 1 ? branches : std::vector<Tensor>();
}

/// The op that does the most in full, and the types of the others: `Conv "stem" + Add + Relu`.
std::string name_for(const std::set<Tensor>& sources) {
  const std::string chief = std::ranges::max(sources, {}, [](const Tensor& t) {
                              return t.as<Compute>()->body->has_reduce;
                            })->origin.text;
  std::string name = chief.size() <= max_name_length
                         ? chief
                         : chief.substr(0, chief.find_last_of("/;_ ", max_name_length)) + "...\"";
  std::set<std::string> named = {chief};
  for (const Tensor& source : sources) {
    if (named.size() == max_named_ops) return name + " + ...";
    const std::string& text = source->origin.text;
    if (named.insert(text).second) name += " + " + text.substr(0, text.find(" \""));
  }
  return name;
}

class Fuser {
 public:
  Fuser(const Graph& graph, bool keeps_branches) {
    if (keeps_branches) stored_ = branch_ends(graph);
    for (const Tensor& root : roots_of(graph)) stored_.insert(root);
    const std::vector<Tensor> order = tensors_of(graph);
    for (auto tensor = order.rbegin(); tensor != order.rend(); ++tensor) decide(*tensor);
  }

  bool is_inlined(const Tensor& tensor) const { return !stored_.contains(tensor); }

 private:
  void decide(const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr) {
      stored_.insert(tensor);
      stored_.insert(tensor->operands.begin(), tensor->operands.end());
      return;
    }
    std::vector<Read> reads = std::move(reads_[tensor]);
    reads_.erase(tensor);
    int nodes = 0;
    visit(compute->body, [&](const Expr& x) {
      if (!x->operands.empty())
        nodes += std::max<int64_t>(instructions_in(x) / instructions_per_node, 1);
    });
    if (stored_.contains(tensor) || !can_inline(tensor, reads, nodes)) {
      stored_.insert(tensor);
      reads = {Read{tensor, join(compute->axes), compute->axes, false, false, {}}};
    }
    for (const Read& read : reads) {
      nodes_[read.kernel] += nodes;
      if (is_heavy(compute->body)) reducing_.insert(piece_of(read));
      Rewriter in_kernel;
      in_kernel.replace(compute->axes, read.index);
      FingerprintSet seen;
      trace(compute->body, read, in_kernel, seen);
    }
  }

  static Fingerprint piece_of(const Read& read) {
    return Fingerprint(read.piece).add(read.kernel->id);
  }

  bool can_inline(const Tensor& tensor, const std::vector<Read>& reads, int nodes) {
    const Compute& compute = *tensor.as<Compute>();
    for (const Read& read : reads) {
      const bool is_small_part =
          read.piece != Fingerprint() && !read.irregular && !read.in_reduction &&
          nodes <= max_part_nodes && !is_heavy(compute.body) &&
          std::binary_search(read.kernel->operands.begin(), read.kernel->operands.end(), tensor);
      if (nodes > 0 && nodes_[read.kernel] + nodes > max_kernel_nodes && !is_small_part)
        return false;
      for (const Dim& dim : read.index) {
        if (count_atoms(dim, [](const Atom&) { return true; }) > max_index_atoms) return false;
      }
    }
    if (is_view(compute.body)) {
      return reads.size() <= max_view_reads && std::ranges::all_of(reads, [&](const Read& read) {
               return !read.in_reduction || !repeats(read, tensor) || keeps_regular(tensor, read);
             });
    }
    if (reads.empty()) return true;
    const Read& read = reads.front();
    if (reads.size() > 1 || repeats(read, tensor)) return false;
    // One reduction gets a kernel's registers to itself.
    return !is_heavy(compute.body) ||
           (!read.in_reduction && !read.irregular && !reducing_.contains(piece_of(read)));
  }

  /// Whether a view adds no index arithmetic that would stay in the inner loop of a contraction.
  /// Dividing a reduction variable is fine, since that loop can be split.
  static bool keeps_regular(const Tensor& view, const Read& read) {
    const std::vector<Var>& axes = read.kernel.as<Compute>()->axes;
    const auto is_costly = [&](const Atom& atom) {
      if (atom.is_var()) return false;
      if (atom.kind != Atom::Kind::divide)
        return std::ranges::any_of(read.loops, [&](const Var& v) { return atom.vars.contains(v); });
      return std::ranges::any_of(axes, [&](const Var& axis) { return atom.vars.contains(axis); });
    };
    const int before = count_atoms(flatten(read.index, view.shape()), is_costly);
    return std::ranges::all_of(
        find_all(element_of(*view.as<Compute>(), read.index), Op::load),
        [&](const Expr& load) { return count_atoms(position_of(load), is_costly) <= before; });
  }

  /// Records the reads in `x`, which is evaluated as `context` says.
  void trace(const Expr& x, Read context, Rewriter& in_kernel, FingerprintSet& seen) {
    if (!seen.insert(Fingerprint(x->fingerprint).add(context.piece).add(context.loops.size()))
             .second)
      return;
    if (x.is(Op::load)) record(tensor_of(x), context, in_kernel(x->dims));
    if (x.is(Op::reduce)) {
      context.in_reduction = true;
      context.loops.insert(context.loops.end(), x->bound.begin(), x->bound.end());
    }
    for (size_t i = 0; i < x->operands.size(); ++i) {
      Read inner = context;
      if (x.is(Op::when) && i > 0) {
        inner.piece.add(x[0]->fingerprint).add(i);
        inner.irregular = inner.irregular || !is_on_indices(x[0]);
      }
      trace(x[i], std::move(inner), in_kernel, seen);
    }
    context.irregular = true;
    for (const Dim& dim : x->dims) {
      visit_atoms(dim, [&](const Atom& atom) {
        if (atom.value) trace(Expr(atom.value), context, in_kernel, seen);
      });
    }
  }

  void record(const Tensor& tensor, Read read, Index index) {
    if (tensor.as<Compute>() == nullptr) return;
    read.index = std::move(index);
    std::vector<Read>& reads = reads_[tensor];
    if (reads.size() > max_view_reads) return;  // It will be stored in any case.
    for (Read& known : reads) {
      if (known.kernel == read.kernel && known.index == read.index && known.loops == read.loops) {
        known.irregular = known.irregular || read.irregular || known.piece != read.piece;
        return;
      }
    }
    reads.push_back(std::move(read));
  }

  std::set<Tensor> stored_;
  std::map<Tensor, std::vector<Read>> reads_;
  std::map<Tensor, int> nodes_;
  FingerprintSet reducing_;
};

}  // namespace

std::set<Tensor> branch_ends(const Graph& graph) {
  std::set<Tensor> ends;
  for (const Tensor& tensor : tensors_of(graph)) {
    for (const Tensor& branch : branches_into(tensor)) ends.insert(branch);
  }
  return ends;
}

Graph fuse(Graph graph, bool keeps_branches) {
  const Fuser fuser(graph, keeps_branches);
  std::map<Tensor, Tensor> rebuilt;
  FingerprintMap<Expr> elements;
  std::set<Tensor> sources;
  std::function<Expr(const Expr&)> expand;
  const auto read = [&](const Expr& load) {
    if (!load.is(Op::load)) return load;
    const Tensor tensor = tensor_of(load);
    if (const auto stored = rebuilt.find(tensor); stored != rebuilt.end())
      return stored->second.stored(load->dims);
    // The indices of an inlined element have been through here once, and read rebuilt tensors.
    if (tensor.as<Compute>() == nullptr || !fuser.is_inlined(tensor)) return load;
    if (!is_view(tensor.as<Compute>()->body)) sources.insert(tensor);
    if (const auto known = elements.find(load->fingerprint); known != elements.end())
      return known->second;
    return elements[load->fingerprint] = expand(element_of(*tensor.as<Compute>(), load->dims));
  };
  expand = [&](const Expr& x) { return Rewriter(read)(x); };

  for (const Tensor& tensor : tensors_of(graph)) {
    if (fuser.is_inlined(tensor)) continue;
    const auto* compute = tensor.as<Compute>();
    Tensor fused;
    if (compute != nullptr) {
      const Expr body = expand(compute->body);
      if (sources.empty() || !is_view(compute->body)) sources.insert(tensor);
      fused = compute_over(compute->axes, body, {tensor->origin.op, name_for(sources)});
    } else {
      fused = with_operands(tensor, [&](const Tensor& operand) { return rebuilt.at(operand); });
    }
    sources.clear();
    rebuilt[tensor] = rebuilt[fused] = fused;
    elements.clear();
  }
  replace_roots(graph, [&](const Tensor& root) { return rebuilt.at(root); });
  return graph;
}

}  // namespace kpack
