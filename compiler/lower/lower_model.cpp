#include "compiler/lower/lower_model.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/frontend/onnx_tensor.h"
#include "compiler/ir/print.h"
#include "compiler/lower/cases.h"
#include "compiler/lower/edge_quantization.h"
#include "compiler/lower/entry_inputs.h"
#include "compiler/lower/entry_overrides.h"
#include "compiler/lower/foreign.h"
#include "compiler/lower/keep_state.h"
#include "compiler/lower/op_record.h"
#include "compiler/lower/support.h"
#include "compiler/ops/kop/ops.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// Loops and open ranks have their nodes lowered several times, which nesting multiplies.
constexpr size_t max_lowerings = 2 * max_nodes;

/// What all graphs of an entry share.
struct Context {
  const Placement& placement;
  FileLog& files;
  RangeFinder& ranges;
  Symbols symbols = {};
  std::map<Tensor, Shape> shapes_in_branches = {};
  size_t lowerings = 0;
};

/// The names in scope in one graph. A node is lowered when one of its outputs is first needed, so
/// nodes may come in any order.
class Environment : public Surroundings {
 public:
  Environment(const ModelGraph& graph, Context& context, Environment* outer)
      : graph_(graph), context_(context), outer_(outer) {
    for (const Node& node : graph.nodes) {
      for (const std::string& output : node.outputs) {
        if (!output.empty() && !producers_.emplace(output, &node).second)
          throw Error("tensor \"{}\" has two producers", output);
      }
    }
  }

  Tensors run(const Tensors& inputs) {
    if (inputs.size() > graph_.inputs.size())
      throw Error("its graph takes {} inputs, but is given {}", graph_.inputs.size(),
                  inputs.size());
    for (size_t i = 0; i < graph_.inputs.size(); ++i)
      values_[graph_.inputs[i].name] = i < inputs.size() ? inputs[i] : Tensor();
    for (const Node& node : needed_nodes()) lower(node);
    Tensors outputs;
    for (const std::string& name : graph_.outputs) {
      if (!outputs.emplace_back(value_of(name))) throw Error("output \"{}\" has no value", name);
    }
    return outputs;
  }

  const TensorSpec* declared(const std::string& tensor) const override {
    const auto found = graph_.declared.find(tensor);
    if (found != graph_.declared.end()) return &found->second;
    const bool is_own = producers_.contains(tensor) ||
                        std::ranges::count(graph_.inputs, tensor, &TensorSpec::name) > 0;
    return outer_ != nullptr && !is_own ? outer_->declared(tensor) : nullptr;
  }

  std::optional<Dim> bound_of(const DimSpec& dim) const override {
    if (dim.high) return *dim.high;
    return context_.symbols.contains(dim.name) ? std::optional(context_.symbols.at(dim.name))
                                               : std::nullopt;
  }

  Tensors lower(const ModelGraph& subgraph, const Tensors& inputs) override {
    const Scope::Place place = Scope::current().place();
    Tensors outputs = Environment(subgraph, context_, this).run(inputs);
    Scope::current().resume_op(place);
    return outputs;
  }

  /// After `run`: the tensor of that name, if it is a constant or has been lowered.
  Tensor find(const std::string& name) {
    return values_.contains(name) || graph_.constants.contains(name) ? value_of(name) : Tensor();
  }

  std::shared_ptr<const schema::OpT> single_op;  ///< Set by `run`, if the graph is one Ascend op.

 private:
  /// The nodes that the outputs depend on, each after those that it reads from.
  std::vector<std::reference_wrapper<const Node>> needed_nodes() const {
    std::vector<std::reference_wrapper<const Node>> order;
    std::map<const Node*, bool> finished;
    const std::function<void(const std::string&)> need = [&](const std::string& name) {
      const auto producer = producers_.find(name);
      if (producer == producers_.end()) return;
      const auto [state, is_new] = finished.try_emplace(producer->second, false);
      if (!is_new && !state->second)
        throw Error("tensor \"{}\" depends on itself: the graph has a cycle", name);
      if (!is_new) return;
      std::vector<const std::string*> reads;
      list_reads(*producer->second, reads);
      for (const std::string* read : reads) need(*read);
      state->second = true;
      order.emplace_back(*producer->second);
    };
    std::ranges::for_each(graph_.outputs, need);
    return order;
  }

  Tensor value_of(const std::string& name) {
    if (const auto known = values_.find(name); known != values_.end()) return known->second;
    if (name.empty()) return {};
    if (const auto stored = graph_.constants.find(name); stored != graph_.constants.end())
      return values_[name] = constant(stored->second);
    if (outer_ == nullptr) throw Error("tensor \"{}\" is not defined", name);
    const Tensor value = outer_->value_of(name);
    if (!value || !context_.shapes_in_branches.contains(value)) return value;
    return conform(value, context_.shapes_in_branches.at(value), fmt::format("input \"{}\"", name));
  }

  void lower(const Node& node) {
    within(node.label, [&] {
      if (++context_.lowerings > max_lowerings)
        throw Error("its loops and branches unfold past the limit of {} nodes", max_lowerings);
      Scope::current().start_op(node.label, node.outputs);
      Tensors inputs;
      for (const std::string& name : node.inputs) inputs.push_back(value_of(name));
      while (!inputs.empty() && !inputs.back()) inputs.pop_back();
      const Call call(node, inputs, *this);
      check_narrow_inputs(node, call, context_.placement);
      const Tensors results = is_foreign(node, context_.placement) ? apply_foreign(node, call)
                                                                   : apply_once(node, inputs);
      if (node.dialect == Dialect::ascend && graph_.nodes.size() == 1) {
        single_op =
            record_op(node, call,
                      {results.begin(),
                       results.begin() + std::min(std::ssize(results), std::ssize(node.outputs))});
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        if (i >= results.size())
          throw Error("it has {} outputs, but {} are listed", results.size(), node.outputs.size());
        values_[node.outputs[i]] = results[i];
        if (results[i])
          context_.ranges.constrain(node.outputs[i], declared(node.outputs[i]), results[i]);
        if (node.binding.stream)
          Scope::current().add(Pin{results[i], Scope::origin().op, *node.binding.stream});
      }
    });
  }

  /// Exporters repeat nodes. If a repeated NonZero were lowered again, nothing could tell that its
  /// count is the same.
  Tensors apply_once(const Node& node, const Tensors& inputs) {
    if (node.dialect != Dialect::onnx || !node.attributes.empty())
      return apply_builtin(node, inputs);
    std::pair key(node.type, std::vector<const TensorNode*>());
    for (const Tensor& input : inputs) key.second.push_back(input.node().get());
    if (const auto known = sized_by_values_.find(key); known != sized_by_values_.end())
      return known->second;
    const Scope& scope = Scope::current();
    const size_t reports = scope.so_far().reports.size();
    Tensors results = apply_builtin(node, inputs);
    if (scope.so_far().reports.size() > reports) sized_by_values_[key] = results;
    return results;
  }

  Tensors apply_builtin(const Node& node, const Tensors& inputs) {
    return node.dialect == Dialect::ascend ? apply_ascend(node, inputs) : apply(node, inputs);
  }

  /// Ascend's descriptions are an op's signature. An ONNX op may rely on the built-in shape rule.
  Tensors apply_foreign(const Node& node, const Call& call) {
    const bool has_rule = node.dialect == Dialect::function ||
                          (node.dialect == Dialect::onnx &&
                           OpTable::builtin().find(node.dialect, node.type) != nullptr);
    return lower_foreign(node, call, has_rule ? apply(node, call.inputs()) : Tensors(),
                         context_.placement, context_.files);
  }

  Tensors apply(const Node& node, Tensors inputs) {
    const Call call(node, std::move(inputs), *this);
    if (node.dialect == Dialect::function)
      return Environment(call.graph("body"), context_, nullptr).run(call.inputs());
    if (const kop::Definition* op = find_users_op(node, context_.placement))
      return kop::instantiate(*context_.placement.library, *op, call);
    const OpDefinition& definition = *OpTable::builtin().find(node);
    definition.check(call.inputs());
    return definition.lower(call);
  }

  /// Ascend's tensor descriptions are binding, and may name a blocked layout.
  Tensors apply_ascend(const Node& node, Tensors inputs) {
    const bool sees_layouts = node.type == "TransData";
    for (size_t i = 0; i < inputs.size() && !sees_layouts; ++i) {
      if (inputs[i]) inputs[i] = from_layout(inputs[i], *declared(node.inputs[i]));
    }
    Tensors results = apply(node, inputs);
    for (size_t i = 0; i < inputs.size() && !results.empty(); ++i) {
      if (inputs[i]) check_layout(inputs[i], *declared(node.inputs[i]), results[0]);
    }
    for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      const TensorSpec& spec = *declared(node.outputs[i]);
      results[i] = as_declared(sees_layouts ? results[i] : to_layout(results[i], spec), spec, i);
    }
    return results;
  }

  static Tensor as_declared(Tensor result, const TensorSpec& spec, size_t output) {
    if (result.dtype() != spec.dtype)
      throw Error("output {} is declared {}, but the op gives {}", output, name_of(spec.dtype),
                  name_of(result.dtype()));
    if (!spec.shape) return result;
    // The vendor's files write [1] for a scalar, and keep or drop reduced axes freely.
    Shape shape = result.shape();
    const bool same_rank = shape.size() == spec.shape->size();
    if (!same_rank) std::erase(shape, Dim(1));
    bool fits = true;
    for (size_t axis = 0; axis < spec.shape->size() && fits; ++axis) {
      const DimSpec& dim = (*spec.shape)[axis];
      if (!same_rank && dim.high == 1)
        shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
      fits = axis < shape.size() && shape[axis].range().high >= dim.low &&
             shape[axis].range().low <= dim.high.value_or(INT64_MAX);
    }
    if (fits && shape.size() == spec.shape->size()) return reshape(result, shape);
    std::vector<int64_t> declared;
    for (const DimSpec& dim : *spec.shape) declared.push_back(dim.is_fixed() ? dim.low : -1);
    throw Error("output {} is declared with the shape [{}], but the op gives {}", output,
                fmt::join(declared, ", "), to_string(result.shape()));
  }

  const ModelGraph& graph_;
  Context& context_;
  Environment* outer_;
  std::map<std::string, const Node*> producers_;
  std::map<std::string, Tensor> values_;
  std::map<std::pair<std::string, std::vector<const TensorNode*>>, Tensors> sized_by_values_;
};

void record_quantizations(const ModelGraph& graph, Environment& environment, Entry& entry) {
  const ValueLookup find = std::bind_front(&Environment::find, &environment);
  size_t position = 0;
  for (const auto* names : {&entry.input_names, &entry.output_names}) {
    for (const std::string& name : *names) {
      if (auto found = edge_quantization(graph, name, find)) entry.quantizations[position] = found;
      ++position;
    }
  }
}

Entry lower_entry(const Model& model, const Tensors& inputs, Context& context) {
  Scope& scope = Scope::current();
  Entry entry{model.name, {}, {}, model.graph.outputs};
  Tensors bound;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].as<Placeholder>() == nullptr) continue;
    bound.push_back(inputs[i]);
    entry.input_names.push_back(model.graph.inputs[i].name);
  }
  Tensors outputs = lower_each_case([&] {
    Environment environment(model.graph, context, nullptr);
    Tensors results = environment.run(inputs);
    entry.op = environment.single_op;
    for (size_t i = 0; const std::string& name : model.graph.outputs) {
      if (results[i++].as<Sequence>() != nullptr)
        throw Error("output \"{}\": a sequence or an optional is not supported, only a tensor",
                    name);
      if (const TensorSpec* spec = environment.declared(name); NarrowType::of(spec))
        throw Error("output \"{}\": the type {} is not supported", name, spec->foreign_type);
    }
    record_quantizations(model.graph, environment, entry);
    return results;
  });
  if (outputs.empty()) throw Error("the graph has no outputs");

  entry.metadata = model.metadata;
  entry.seed = scope.seed();
  entry.graph = scope.finish(std::move(bound), std::move(outputs));
  return entry;
}

Entry lower_model(const Model& model, InputMaker& maker, const Placement& placement,
                  FileLog& files) {
  StateDims state(model, maker.overrides());
  for (RangeFinder ranges = maker.range_finder();;) {
    Scope scope(ranges.ranges());
    Context context{placement, files, ranges};
    Tensors inputs =
        maker.make(model.graph, ranges.ranges(), context.symbols, context.shapes_in_branches);
    state.open(inputs, context.symbols);
    VarSet symbols;
    for (const auto& [name, dim] : context.symbols) {
      ranges.note_input_dim(name);
      symbols.add(dim.vars());
    }
    Entry entry;
    try {
      entry = lower_entry(model, inputs, context);
      if (state.learn(entry.graph) || ranges.learn(entry.graph, scope.late_dims())) continue;
    } catch (const Error&) {
      // Some models have a shape at all only where no input is empty.
      if (!ranges.rule_out_empty(symbols.list())) throw;
      continue;
    }
    return keep_state(std::move(entry), state);
  }
}

}  // namespace

std::vector<Entry> lower_models(const std::vector<Model>& models, const InputOverrides& overrides,
                                const Placement& placement, FileLog* files) {
  check_support(models, placement);
  std::multimap<std::string, KnownNames> names;
  FileLog unwanted;
  std::vector<Entry> entries;
  entries.reserve(models.size());
  for (const Model& model : models) {
    const InputOverrides own = overrides_for(model, models, overrides);
    InputMaker maker(own);
    entries.push_back(within(model.source, [&] {
      return lower_model(model, maker, placement, files != nullptr ? *files : unwanted);
    }));
    names.emplace(model.name, maker.names());
  }
  check_all_used(overrides, names);
  return entries;
}

}  // namespace kpack
