#include "compiler/lower/keep_state.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/print.h"
#include "compiler/lower/update_in_place.h"
#include "packer/support/error.h"
#include "schema/pack_generated.h"

namespace kpack {
namespace {

/// One element, if all are the same.
std::vector<uint8_t> pattern_of(const Array& values) {
  const auto* first = reinterpret_cast<const uint8_t*>(values.bytes().data());
  std::vector<uint8_t> bytes(first, first + values.bytes().size());
  const auto size = static_cast<size_t>(size_of(values.dtype()));
  if (bytes.size() > size && std::equal(bytes.begin() + size, bytes.end(), bytes.begin()))
    bytes.resize(size);
  return bytes;
}

/// The integers that stand for 0, as far as the axis along which they may differ.
Tensor zero_points_of(const Tensor& like, const schema::QuantizationT& quantization) {
  const std::vector<int64_t> wide(quantization.zero_points.begin(), quantization.zero_points.end());
  const Tensor points = constant(Array::of(like.dtype(), wide));
  if (pattern_of(evaluate(points)).size() <= static_cast<size_t>(size_of(like.dtype())))
    return points;
  const Tensor spread = compute(like.dtype(), part(like.shape(), quantization.axis),
                                [&](const Index& i) { return points(i[0]); });
  if (!spread->is_constant || spread.dim(0) != points.size())
    throw Error("its zero points differ along an axis, so the dims from there on must be fixed");
  return spread;
}

Guard equality(const Dim& a, const Dim& b, std::string message) {
  return {min(a - b, b - a), std::move(message), a, b};
}

class StateKeeper {
 public:
  StateKeeper(Entry& entry, const StateDims& dims)
      : entry_(entry),
        graph_(entry.graph),
        dims_(dims),
        input_count_(graph_.inputs.size() - dims.links().size()),
        output_count_(dims.first_output()),
        next_first_(output_count_ + dims.links().size()) {}

  void run() {
    std::vector<Update> updates;
    for (const StateLink& link : dims_.links()) {
      Update& update = updates.emplace_back();
      update.input = input_count_ + entry_.state.size();
      update.output = output_count_ + entry_.state.size();
      update.label = fmt::format("state \"{}\"", link.input);
      within(update.label, [&] { add_tensor(link, update); });
    }
    graph_.outputs.resize(output_count_ + updates.size());
    graph_ = update_in_place(std::move(graph_), updates);
    for (const auto& [dim, after] : lengths_) add_length(dim, after);
    for (const Var& dim : steady_.list()) add_steady_dim(dim);
    graph_.reports.insert(graph_.reports.begin(), reports_.begin(), reports_.end());
    hide_edges();
  }

 private:
  void add_tensor(const StateLink& link, Update& update) {
    const Tensor& before = graph_.inputs[update.input];
    const Tensor& after = graph_.outputs[update.output];
    const auto refuse = [&] {
      throw Error("it is {} {}, but its next value \"{}\" is {} {}", name_of(before.dtype()),
                  to_string(before.shape()), link.output, name_of(after.dtype()),
                  to_string(after.shape()));
    };
    if (before.dtype() != after.dtype() || before.rank() != after.rank()) refuse();
    for (int64_t axis = 0; axis < before.rank(); ++axis) {
      const Dim& dim = before.dim(axis);
      if (grows(dim, after.dim(axis))) {
        update.growing_axes.push_back(axis);
        update.room.emplace_back(note_length(Var(dim.as_atom()), after.dim(axis), update.label));
        continue;
      }
      if (proves(after.dim(axis) - dim - 1) || proves(dim - after.dim(axis) - 1)) refuse();
      if (!dim.is_constant()) note_steady_dim(Var(dim.as_atom()));
      update.room.push_back(dim);
    }
    entry_.state.push_back({link.input, pattern_of(evaluate(first_value(link, update)))});
    if (!update.growing_axes.empty()) entry_.state.back().first.clear();
  }

  /// An input's dim grows if each run adds to it.
  static bool grows(const Dim& before, const Dim& after) {
    if (before.is_constant() || before == after) return false;
    const Var dim(before.as_atom());
    return dim->kind == Atom::Kind::late ||
           (!(after - before).mentions(dim) && proves(after - before));
  }

  int64_t note_length(const Var& dim, const Dim& after, const std::string& label) {
    const auto known = std::ranges::find(lengths_, dim, &std::pair<Var, Dim>::first);
    if (known == lengths_.end()) {
      lengths_.emplace_back(dim, after);
    } else if (known->second != after) {
      graph_.guards.push_back(
          equality(after, known->second,
                   fmt::format("{}: its dim \"{}\" and that of the other state must grow equally",
                               label, dim->name)));
    }
    return dims_.bound_of(dim, true);
  }

  void note_steady_dim(const Var& dim) {
    if (dim->kind == Atom::Kind::late) {
      throw Error("no input gives its dim \"{}\", and no run changes it\n  fix it with --dim {}=N",
                  dim->name, shell_word(dim->name));
    }
    dims_.bound_of(dim, false);
    steady_.add(dim.get());
  }

  /// Repeated, it fills the tensor.
  Tensor first_value(const StateLink& link, const Update& update) {
    const Tensor& before = graph_.inputs[update.input];
    if (!link.first.empty()) {
      const Tensor& given = graph_.outputs[next_first_++];
      if (!given->is_constant) throw Error("its first value is not a constant");
      return given;
    }
    for (const size_t edge : {update.input, graph_.inputs.size() + update.output}) {
      if (entry_.quantizations.contains(edge) && update.growing_axes.empty())
        return zero_points_of(before, *entry_.quantizations.at(edge));
    }
    return constant(Array(before.dtype(), {}));
  }

  /// Adds a number to the state. A run finds it in `held`, and leaves `after` in its place.
  void add_number(const Var& held, const Dim& after, bool is_length) {
    const std::string label = fmt::format("state: dim \"{}\"", held->name);
    const Tensor before = placeholder(DType::int64, {}, held->name);
    const Origin origin = {0, label};
    graph_.inputs.push_back(before);
    graph_.outputs.push_back(compute_over({}, Expr(after), origin));
    reports_.push_back({held, compute_over({}, before(), origin), label});
    entry_.state.push_back({held->name, {0}, is_length});
  }

  void add_length(const Var& dim, const Dim& after) {
    if (dim->kind == Atom::Kind::late) return add_number(dim, after, true);
    const Var held(Atom::Kind::late, dim->name, 0, INT32_MAX);
    add_number(held, after, true);
    graph_.guards.push_back(equality(
        dim, held,
        fmt::format("dim \"{}\" of the inputs and of the state must be equal", dim->name)));
  }

  /// The first run after a reset chooses such a dim. The state holds one more than it, or 0.
  void add_steady_dim(const Var& dim) {
    const Var held(Atom::Kind::late, dim->name, 0, INT32_MAX);
    add_number(held, dim + 1, false);
    graph_.guards.push_back(
        {held * min(held - 1 - dim, dim + 1 - held),
         fmt::format("until a reset, dim \"{}\" of the inputs and of the state must be equal",
                     dim->name),
         dim, held - 1});
  }

  void hide_edges() {
    const size_t old_inputs = entry_.input_names.size();
    entry_.input_names.resize(input_count_);
    entry_.output_names.resize(output_count_);
    for (const auto& [edge, record] : std::exchange(entry_.quantizations, {})) {
      if (edge < input_count_) entry_.quantizations[edge] = record;
      if (edge >= old_inputs && edge - old_inputs < output_count_)
        entry_.quantizations[edge - old_inputs + input_count_] = record;
    }
    entry_.op = nullptr;  // It describes tensors that are no longer the entry's.
  }

  Entry& entry_;
  Graph& graph_;
  const StateDims& dims_;
  size_t input_count_;
  size_t output_count_;
  size_t next_first_;                         ///< Among the graph's outputs.
  std::vector<std::pair<Var, Dim>> lengths_;  ///< Each with its value after a run.
  VarSet steady_;                             ///< The inputs' dims that the state has and keeps.
  std::vector<Report> reports_;
};

}  // namespace

Entry keep_state(Entry entry, const StateDims& dims) {
  if (!dims.links().empty()) StateKeeper(entry, dims).run();
  return entry;
}

}  // namespace kpack
