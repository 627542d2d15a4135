// Tasks come out of a depth-first walk from the outputs, so each value is made just before its
// first reader needs it. A value that has to end up in a certain buffer, such as an output's, is
// marked as wanted there beforehand, and its kernel writes it there with no copy.
//
// A loop is four phases: one sets the count to 0, one tests it, the body jumps back to the test,
// and the tasks after the loop start the fourth.
#include "compiler/passes/plan/order_tasks.h"

#include <algorithm>
#include <set>

#include "compiler/ir/rewrite.h"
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

/// A tensor to size a buffer of `call`'s by.
Tensor part_of(const Tensor& call, DType dtype, Shape shape) {
  return make_tensor(dtype, std::move(shape), Placeholder{}, {}, call->origin);
}

/// What the graphs of an entry write to.
class PlanWriter {
 public:
  explicit PlanWriter(const Target& target) : target(target) {
    plan.phases.emplace_back().next = 1;
  }

  size_t add(Buffer buffer) {
    plan.buffers.push_back(std::move(buffer));
    return plan.buffers.size() - 1;
  }

  bool is_on_device(Space space) const { return target.accelerator && space <= Space::arena; }
  bool is_on_device(size_t buffer) const { return is_on_device(plan.buffers[buffer].space); }
  Space arena(bool on_device = false) const {
    return on_device || !target.accelerator ? Space::arena : Space::host_arena;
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
  Plan plan;
  std::set<const Atom*> reported;
};

/// Orders one graph: an entry, the side of a branch or the body of a loop.
class TaskOrderer {
 public:
  TaskOrderer(PlanWriter& out, const Graph& graph, const std::vector<size_t>& inputs)
      : out_(out), graph_(graph), guards_(graph.guards), uses_(count_uses(graph)) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) done_[value_of(graph.inputs[i])] = inputs[i];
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
          if (gives_result || (!task.pin && task.origin.op == pin.op)) task.pin = pin.stream;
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
    if (tensor.as<Result>() != nullptr && tensor->operands[0].as<Launch>() != nullptr &&
        uses_[tensor] == 1)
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
    if (tensor.as<Compute>() != nullptr) return allocate(value, tensor);  // It has no elements.
    const Tensor& call = tensor->operands.at(0);
    std::visit([&](const auto& definition) { run(call, definition); }, call->definition);
    return done_.at(value);
  }

  void run(const Tensor& call, const Launch& launch) {
    const Kernel& kernel = *launch.kernel;
    Task task{StepKind::launch,
              buffers_of(call->operands, 0, kernel.inputs.size()),
              {},
              kernel,
              call->origin};
    if (!wanted_.contains({call->id, 0})) task.overwritable = launch.overwritable;
    for (size_t i = 0; i < kernel.outputs.size(); ++i) {
      task.writes.push_back(allocate({call->id, i}, kernel.outputs[i]));
      if (const size_t initial = kernel.inputs.size() + i; initial < call->operands.size())
        deliver(call->operands[initial], task.writes[i]);
    }
    out_.phase().tasks.push_back(std::move(task));
  }

  void run(const Tensor& call, const Foreign& foreign) {
    const bool on_device = foreign.kernel->kind == schema::KernelKind::tbe;
    const std::vector<size_t> reads = buffers_of(call->operands, 0, SIZE_MAX, on_device);
    std::vector<size_t> writes;
    writes.reserve(foreign.outputs.size() + foreign.kernel->workspace_sizes.size());
    for (const Tensor& output : foreign.outputs)
      writes.push_back(allocate({call->id, writes.size()}, output, on_device));
    for (const int64_t size : foreign.kernel->workspace_sizes)
      writes.push_back(out_.add(part_of(call, DType::uint8, {size}), out_.arena(on_device)));
    for (const schema::Clean& clean : foreign.kernel->cleans) {
      Task task{StepKind::memset, {}, {writes[clean.argument() - reads.size()]}, {}, call->origin};
      task.pattern = clean.pattern();
      out_.phase().tasks.push_back(std::move(task));
    }
    out_.phase().tasks.push_back({StepKind::launch, reads, writes, {}, call->origin, {}, foreign});
  }

  void run(const Tensor& call, const Branch& branch) {
    const std::vector<size_t> operands = buffers_of(call->operands);
    std::vector<size_t> results;
    for (const Tensor& output : branch.sides[0].outputs)
      results.push_back(allocate({call->id, results.size()}, output));

    const size_t test = out_.start_phase();
    out_.phase().condition = branch.condition;
    out_.start_phase();
    TaskOrderer(out_, branch.sides[0], operands).run(results);
    const size_t otherwise = out_.start_phase();
    TaskOrderer(out_, branch.sides[1], operands).run(results);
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
        const size_t stack = allocate(
            {call->id, i}, part_of(call, output.dtype(), join(loop.trips, output.shape())));
        Buffer& slice = out_.plan.buffers[outputs.back()];
        slice.whole = out_.plan.whole_of(stack);
        slice.offset = out_.plan.buffers[stack].offset + loop.counter * slice.bytes();
      }
    }
    inputs.insert(inputs.end(), captured.begin(), captured.end());

    // The counter's own bounds hold only inside the loop, so it is counted in a twin.
    const Var count(Atom::Kind::late, "", 0, Interval::infinity);
    out_.start_phase();
    out_.phase().assignments.emplace_back(count, 0);
    const size_t test = out_.start_phase();
    out_.phase().condition = clamp(loop.trips - count, 0, 1) * loop.proceed;
    out_.start_phase();
    if (loop.proceed == 1) out_.phase().trips = {loop.counter, loop.trips};
    out_.phase().assignments = {{loop.counter, count}, {count, count + 1}};
    out_.reported.insert(loop.counter.get());
    TaskOrderer(out_, loop.body, inputs).run(outputs);
    for (size_t i = 0; i < loop.carried; ++i) out_.copy(inputs[i], outputs[i]);
    out_.phase().next = test;
    const size_t after = out_.start_phase();
    out_.plan.phases[test].otherwise = after;
  }

  template <typename Other>
  void run(const Tensor&, const Other&) {
    throw std::logic_error("a result of something that has none");
  }

  PlanWriter& out_;
  const Graph& graph_;
  std::vector<Guard> guards_;  ///< Not yet placed.
  Uses uses_;
  std::map<Value, size_t> done_;
  std::map<Value, size_t> wanted_;  ///< Where a value should be made, to save a copy.
  std::map<size_t, size_t> twins_;  ///< The copy of a buffer between the host and the device.
};

}  // namespace

Plan order_tasks(const Graph& graph, const Target& target) {
  PlanWriter out(target);
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  for (const Tensor& input : graph.inputs)
    inputs.push_back(out.add(input, Space::input, inputs.size()));
  for (const Tensor& output : graph.outputs)
    outputs.push_back(out.add(output, Space::output, outputs.size()));
  out.plan.input_count = inputs.size();
  out.plan.output_count = outputs.size();

  TaskOrderer orderer(out, graph, inputs);
  orderer.take_early_guards(out.plan.guards);
  orderer.run(outputs);
  return std::move(out.plan);
}

}  // namespace kpack
