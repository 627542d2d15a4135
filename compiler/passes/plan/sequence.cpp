#include "compiler/passes/plan/sequence.h"

#include <algorithm>
#include <set>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/chains/find_chains.h"
#include "compiler/passes/chains/in_place.h"
#include "compiler/passes/graph/fuse.h"
#include "compiler/passes/loops/lower_kernel.h"
#include "compiler/passes/plan/inline_loop.h"
#include "packer/ascend/tbe_import.h"

namespace kpack {
namespace {

using schema::Space;
using schema::StepKind;

/// One result of a tensor node: its id, and which of its results.
using Value = std::pair<uint64_t, size_t>;

Value value_of(const Tensor& tensor) {
  if (const auto* result = tensor.as<Result>()) return {tensor->operands[0]->id, result->index};
  return {tensor->id, 0};
}

std::string name_of(const Chain& chain) {
  std::string name;
  for (const Stage& stage : chain.stages) {
    if (!name.ends_with(stage.tensor->origin))
      name += (name.empty() ? "" : ", then ") + stage.tensor->origin;
  }
  return name;
}

/// What the graphs of an entry write to.
class PlanWriter {
 public:
  PlanWriter(const Target& target, bool keeps_branches)
      : target(target), keeps_branches(keeps_branches) {
    plan.phases.emplace_back().next = 1;
  }

  size_t add(Buffer buffer) {
    plan.buffers.push_back(std::move(buffer));
    return plan.buffers.size() - 1;
  }

  bool is_on_device(Space space) const { return !target.soc.empty() && space <= Space::arena; }
  bool is_on_device(size_t buffer) const { return is_on_device(plan.buffers[buffer].space); }
  Space arena(bool on_device = false) const {
    return on_device || target.soc.empty() ? Space::arena : Space::host_arena;
  }

  size_t add(const Tensor& like, Space space, size_t index = 0) {
    Buffer buffer;
    buffer.space = space;
    buffer.index = index;
    buffer.dtype = like.dtype();
    buffer.shape = like.shape();
    buffer.origin = like->origin;
    buffer.padding = is_on_device(space) ? device_padding : 1;
    if (space == Space::constants) buffer.values = like;
    return add(std::move(buffer));
  }

  void launch(Kernel kernel, std::string name, std::vector<size_t> reads,
              std::vector<size_t> writes) {
    phase().tasks.push_back({StepKind::launch, std::move(reads), std::move(writes),
                             std::move(kernel), std::move(name)});
  }

  void copy(size_t to, size_t from) {
    if (to != from && plan.buffers[to].bytes() != 0)
      phase().tasks.push_back({StepKind::memcpy, {from}, {to}, {}, {}});
  }

  Phase& phase() { return plan.phases.back(); }

  /// Starts a phase that the last one runs into, and gives its number.
  size_t start_phase() {
    plan.phases.emplace_back();
    phase().next = plan.phases.size();
    return plan.phases.size() - 1;
  }

  const Target& target;
  bool keeps_branches;
  Plan plan;
  std::set<const Atom*> reported;
};

/// Sequences one graph: an entry, the side of a branch or the body of a loop.
class Sequencer {
 public:
  Sequencer(PlanWriter& out, const Graph& graph, const std::vector<size_t>& inputs, Dim trip = 0)
      : out_(out),
        trip_(std::move(trip)),
        graph_(graph),
        guards_(graph.guards),
        chains_(find_chains(graph, out.keeps_branches ? branch_ends(graph) : std::set<Tensor>(),
                            out.target)) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) done_[value_of(graph.inputs[i])] = inputs[i];
    for (const Tensor& root : roots_of(graph)) ++uses_[value_of(root)];
    for (const Tensor& tensor : tensors_of(graph)) {
      if (tensor.as<Result>() != nullptr) continue;
      for (const Tensor& operand : tensor->operands) ++uses_[value_of(operand)];
    }
  }

  /// Moves the guards that need no late dim to `guards`.
  void take_early_guards(std::vector<Guard>& guards) {
    std::erase_if(guards_, [&](const Guard& guard) {
      VarSet dims = guard.at_least_zero.vars();
      dims.add(guard.first.vars());
      dims.add(guard.second.vars());
      const bool ready = std::ranges::all_of(dims.atoms(), [&](const Atom* dim) {
        return dim->kind == Atom::Kind::symbol || out_.reported.contains(dim);
      });
      if (ready) guards.push_back(guard);
      return ready;
    });
  }

  void run(const std::vector<size_t>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i)
      wanted_.try_emplace(value_of(graph_.outputs[i]), outputs[i]);
    take_early_guards(out_.phase().guards);
    // Reports go first, so that no kernel can run before a guard that it relies on.
    for (const Report& report : graph_.reports) run(report);
    for (size_t i = 0; i < outputs.size(); ++i) out_.copy(outputs[i], buffer_of(graph_.outputs[i]));
    for (const Pin& pin : graph_.pins) {
      const auto result = done_.find(value_of(pin.result));
      for (Phase& phase : out_.plan.phases) {
        for (Task& task : phase.tasks) {
          const bool gives_result =
              result != done_.end() && std::ranges::count(task.writes, result->second) > 0;
          if (gives_result || (!task.pin && task.name.find(pin.origin) != std::string::npos))
            task.pin = pin.stream;
        }
      }
    }
  }

 private:
  void run(const Report& report) {
    const size_t slot = out_.add(report.value, Space::slots);
    out_.plan.buffers[slot].dim = report.dim;
    deliver(report.value, slot);
    out_.start_phase();
    // A twin with no bounds, or they would prove the very guard that makes them true.
    const Var value(Atom::Kind::late, report.dim->name, -Interval::infinity, Interval::infinity);
    Phase& phase = out_.phase();
    phase.assignments.emplace_back(value, report.dim);
    const Dim& low = report.dim.low();
    if (low != -Interval::infinity)
      phase.guards.push_back(
          {value - low, report.message + " must be at least its lower bound", value, low});
    if (report.dim->has_high()) {
      phase.guards.push_back({report.dim.high() - value,
                              report.message + " must be at most its upper bound", value,
                              report.dim.high()});
    }
    out_.reported.insert(report.dim.get());
    take_early_guards(phase.guards);
  }

  /// Leaves a tensor's value in a buffer that will then be overwritten.
  void deliver(const Tensor& tensor, size_t buffer) {
    if (tensor.as<Compute>() != nullptr && uses_[value_of(tensor)] == 1)
      wanted_.try_emplace(value_of(tensor), buffer);
    out_.copy(buffer, buffer_of(tensor));
  }

  size_t allocate(Value value, const Tensor& like, bool on_device = false) {
    const auto wanted = wanted_.find(value);
    const bool fits = wanted != wanted_.end() && out_.is_on_device(wanted->second) == on_device;
    return done_[value] = fits ? wanted->second : out_.add(like, out_.arena(on_device));
  }

  /// Where the kernel that reads them runs, with a copy for each that is on the other side.
  std::vector<size_t> buffers_of(const std::vector<Tensor>& tensors, size_t first = 0,
                                 size_t last = SIZE_MAX, bool on_device = false) {
    std::vector<size_t> buffers;
    for (size_t i = first; i < std::min(last, tensors.size()); ++i) {
      size_t& buffer = buffers.emplace_back(buffer_of(tensors[i]));
      if (out_.is_on_device(buffer) == on_device) continue;
      if (!twins_.contains(buffer))
        out_.copy(twins_[buffer] = out_.add(tensors[i], out_.arena(on_device)), buffer);
      buffer = twins_[buffer];
    }
    return buffers;
  }

  size_t buffer_of(const Tensor& tensor) {
    const Value value = value_of(tensor);
    if (done_.contains(value)) return done_[value];
    if (tensor.as<Array>() != nullptr) return done_[value] = out_.add(tensor, Space::constants);
    if (tensor.as<Compute>() != nullptr) {
      if (tensor.size() == 0) return allocate(value, tensor);
      run(tensor);
    } else {
      const Tensor& call = tensor->operands.at(0);
      std::visit([&](const auto& definition) { run(call, definition); }, call->definition);
    }
    return done_.at(value);
  }

  void run(const Tensor& tensor) {
    const bool is_chained = chains_.contains(tensor);
    const Chain chain = is_chained ? chains_.at(tensor) : Chain{{{tensor, {}, tensor}}};
    Kernel kernel = is_chained ? lower_chain(chain, trip_, out_.target)
                               : lower_compute(tensor, trip_, out_.target);
    std::vector<size_t> reads = buffers_of(kernel.inputs);
    // A packed copy is not in the graph, and reads on behalf of the kernel that asked for it.
    if (uses_[value_of(tensor)] > 0) {
      for (const Stage& stage : chain.stages) {
        for (const Tensor& operand : stage.tensor->operands) ++reads_done_[value_of(operand)];
      }
    }
    const std::vector<Tensor> results = chain.stored();
    std::vector<size_t> writes;
    for (const Tensor& result : results) {
      const Value value = value_of(result);
      const bool is_free = result == results[0] && !wanted_.contains(value);
      if (const Tensor spent = is_free ? spent_operand(chain, kernel) : Tensor()) {
        kernel.body = in_place(kernel, spent);
        done_[value] = out_.add(result, out_.arena());
        out_.plan.buffers.back().whole = out_.plan.whole_of(buffer_of(spent));
      } else {
        allocate(value, result);
      }
      writes.push_back(done_[value]);
    }
    out_.launch(std::move(kernel), name_of(chain), std::move(reads), std::move(writes));
  }

  /// An operand in the arena that nothing else will read, and that the kernel may overwrite.
  Tensor spent_operand(const Chain& chain, const Kernel& kernel) {
    for (const Tensor& operand : kernel.inputs) {
      const Value value = value_of(operand);
      if (operand.as<Compute>() != nullptr && !wanted_.contains(value) && uses_[value] > 0 &&
          reads_done_[value] == uses_[value] && can_overwrite(chain, operand))
        return operand;
    }
    return {};
  }

  void run(const Tensor& call, const Procedure& procedure) {
    std::vector<size_t> reads = buffers_of(call->operands, 0, procedure.inputs.size());
    std::vector<size_t> writes;
    for (size_t i = 0; i < procedure.outputs.size(); ++i) {
      writes.push_back(allocate({call->id, i}, procedure.outputs[i]));
      if (const size_t initial = reads.size() + i; initial < call->operands.size())
        deliver(call->operands[initial], writes[i]);
    }
    out_.launch(lower_procedure(procedure, out_.target), call->origin, std::move(reads),
                std::move(writes));
  }

  void run(const Tensor& call, const Foreign& foreign) {
    const bool on_device = foreign.kernel->kind == schema::KernelKind::tbe;
    const std::vector<size_t> reads = buffers_of(call->operands, 0, SIZE_MAX, on_device);
    std::vector<size_t> writes;
    writes.reserve(foreign.outputs.size() + foreign.kernel->workspace_sizes.size());
    for (const Tensor& output : foreign.outputs)
      writes.push_back(allocate({call->id, writes.size()}, output, on_device));
    for (const int64_t size : foreign.kernel->workspace_sizes)
      writes.push_back(
          out_.add(placeholder(DType::uint8, {size}, call->origin), out_.arena(on_device)));
    for (const schema::Clean& clean : foreign.kernel->cleans) {
      out_.phase().tasks.push_back({StepKind::memset,
                                    {},
                                    {writes[clean.argument() - reads.size()]},
                                    {},
                                    call->origin,
                                    {},
                                    clean.pattern()});
    }
    out_.phase().tasks.push_back({StepKind::launch, reads, writes, {}, call->origin, foreign});
  }

  void run(const Tensor& call, const Branch& branch) {
    const std::vector<size_t> operands = buffers_of(call->operands);
    std::vector<size_t> results;
    for (const Tensor& output : branch.sides[0].outputs)
      results.push_back(allocate({call->id, results.size()}, output));

    const size_t test = out_.start_phase();
    out_.phase().condition = branch.condition;
    out_.start_phase();
    Sequencer(out_, branch.sides[0], operands).run(results);
    const size_t otherwise = out_.start_phase();
    Sequencer(out_, branch.sides[1], operands).run(results);
    const size_t after = out_.start_phase();
    out_.plan.phases[test].otherwise = otherwise;
    out_.plan.phases[otherwise - 1].next = after;
  }

  void run(const Tensor& call, const Loop& loop) {
    const std::vector<size_t> captured = buffers_of(call->operands, loop.carried);
    std::vector<size_t> inputs;
    std::vector<size_t> outputs;
    for (size_t i = 0; i < loop.body.outputs.size(); ++i) {
      const Tensor& output = loop.body.outputs[i];
      outputs.push_back(out_.add(output, out_.arena()));
      if (i < loop.carried) {
        inputs.push_back(allocate({call->id, i}, output));
        deliver(call->operands[i], inputs.back());
      } else {
        const size_t stack =
            allocate({call->id, i},
                     placeholder(output.dtype(), join(loop.trips, output.shape()), call->origin));
        Buffer& slice = out_.plan.buffers[outputs.back()];
        slice.whole = out_.plan.whole_of(stack);
        slice.offset = out_.plan.buffers[stack].offset + loop.counter * slice.bytes();
      }
    }
    inputs.insert(inputs.end(), captured.begin(), captured.end());

    // The counter's own bounds hold only inside the loop, so it is counted in a twin.
    const Var count(Atom::Kind::late, "", 0, Interval::infinity);
    const size_t start = out_.start_phase();
    out_.phase().assignments.emplace_back(count, 0);
    const size_t test = out_.start_phase();
    out_.phase().condition = clamp(loop.trips - count, 0, 1) * loop.proceed;
    const size_t body = out_.start_phase();
    out_.phase().assignments = {{loop.counter, count}, {count, count + 1}};
    out_.reported.insert(loop.counter.get());
    Sequencer(out_, loop.body, inputs, loop.counter).run(outputs);
    for (size_t i = 0; i < loop.carried; ++i) out_.copy(inputs[i], outputs[i]);
    if (body + 1 == out_.plan.phases.size() && out_.phase().guards.empty()) {
      if (auto whole = inline_loop(loop, out_.phase().tasks, out_.plan, out_.target)) {
        out_.plan.phases.resize(start);
        out_.phase().tasks.push_back(*std::move(whole));
        return;
      }
    }
    out_.phase().next = test;
    const size_t after = out_.start_phase();
    out_.plan.phases[test].otherwise = after;
  }

  template <typename Other>
  void run(const Tensor&, const Other&) {
    throw std::logic_error("a result of something that has none");
  }

  PlanWriter& out_;
  Dim trip_;  ///< Of the loop whose body this is.
  const Graph& graph_;
  std::vector<Guard> guards_;  ///< Not yet placed.
  std::map<Tensor, Chain> chains_;
  std::map<Value, size_t> done_;
  std::map<Value, size_t> wanted_;  ///< Where a value should be made, to save a copy.
  std::map<Value, int> uses_;
  std::map<Value, int> reads_done_;  ///< The uses by kernels that are already in the plan.
  std::map<size_t, size_t> twins_;   ///< The copy of a buffer between the host and the device.
};

}  // namespace

Plan sequence(const Graph& graph, const Target& target, bool keeps_branches) {
  PlanWriter out(target, keeps_branches);
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  for (const Tensor& input : graph.inputs)
    inputs.push_back(out.add(input, Space::input, inputs.size()));
  for (const Tensor& output : graph.outputs)
    outputs.push_back(out.add(output, Space::output, outputs.size()));
  out.plan.input_count = inputs.size();
  out.plan.output_count = outputs.size();

  Sequencer sequencer(out, graph, inputs);
  sequencer.take_early_guards(out.plan.guards);
  sequencer.run(outputs);
  return std::move(out.plan);
}

}  // namespace kpack
