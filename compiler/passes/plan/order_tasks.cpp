// Tasks come out of a depth-first walk from the outputs, so each value is made just before its
// first reader needs it. A value that has to end up in a certain buffer, such as an output's, is
// marked as wanted there beforehand, and its kernel writes it there with no copy.
//
// A loop is four phases: one sets the count to 0, one tests it, the body jumps back to the test,
// and the tasks after the loop start the fourth.
#include "compiler/passes/plan/order_tasks.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/plan/varying_values.h"
#include "packer/prebuilt_kernel.h"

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
      const bool ready = out_.are_settled(dims);
      if (ready) guards.push_back(guard);
      return ready;
    });
  }

  /// `varying` takes those outputs whose shapes vary, and their items of `outputs` are not used.
  void run(const std::vector<size_t>& outputs, VaryingValues* varying = nullptr,
           bool is_loop = false) {
    is_entry_ = varying == nullptr;
    const auto is_fixed = [&](size_t i) { return varying == nullptr || !varying->varies(i); };
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!is_fixed(i)) continue;
      wanted_.try_emplace(value_of(graph_.outputs[i]), outputs[i]);
      if (varying == nullptr && !is_sized(outputs[i])) unsized_.push_back(outputs[i]);
    }
    take_early_guards(out_.phase().guards);
    // Reports go first, so that no kernel can run before a guard that it relies on.
    for (const Report& report : graph_.reports) run(report);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (is_fixed(i)) out_.copy(outputs[i], buffer_of(graph_.outputs[i]));
    }
    if (varying != nullptr) varying->hand_over(graph_.outputs, is_loop, deliverer());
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
  bool is_sized(size_t buffer) const {
    return out_.are_settled(capacity_of(out_.plan.buffers[buffer].bytes()).value_or(0).vars());
  }

  void run(const Report& report) {
    if (graphs_in(report.value).empty()) {
      fetch(report);
    } else {
      if (!done_.contains({report.value->id, 0})) run_call(report.value);
      out_.start_phase();
    }
    out_.settle(report.dim);
    take_early_guards(out_.phase().guards);
    if (report.dim->kind != Atom::Kind::growing) return;
    out_.start_epoch();
    std::erase_if(unsized_, [&](size_t output) {
      if (is_sized(output)) out_.phase().sized_outputs.push_back(output);
      return is_sized(output);
    });
  }

  /// Has a kernel write the dim to its slot, and starts a phase that checks it.
  void fetch(const Report& report) {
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
    // Kernels take an extent that has no bound to fit an int32, as that of any real tensor does.
    const Dim high = report.dim->has_high() ? report.dim.high() : INT32_MAX;
    phase.guards.push_back(
        {high - value, report.message + " must be at most its upper bound", value, high});
  }

  VaryingValues::Deliver deliverer() {
    return [this](const Tensor& tensor, size_t buffer) { deliver(tensor, buffer); };
  }

  /// The phase that has just started can be reached in several ways. It needs an epoch of its own
  /// if any has begun since there were `epoch_count`, for that one may have been skipped.
  void join_epochs(size_t epoch_count) {
    if (out_.plan.epoch_count > epoch_count) out_.start_epoch();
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
    run_call(tensor->operands.at(0));
    return done_.at(value);
  }

  void run_call(const Tensor& call) {
    std::visit([&](const auto& definition) { run(call, definition); }, call->definition);
  }

  /// A buffer for each result of a branch, or each carried value of a loop.
  std::vector<size_t> homes_of(const Tensor& call, const std::vector<Tensor>& values,
                               VaryingValues& varying) {
    std::vector<size_t> homes(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (!varying.grows(i)) homes[i] = allocate({call->id, i}, values[i]);
    }
    varying.settle_in(homes);
    for (size_t i = 0; i < values.size(); ++i) done_[{call->id, i}] = homes[i];
    return homes;
  }

  void run(const Tensor& call, const Launch& launch) {
    const Kernel& kernel = *launch.kernel;
    Task task{StepKind::launch,
              buffers_of(call->operands, 0, kernel.inputs.size()),
              {},
              kernel,
              call->origin};
    // Of the buffers that a value may be wanted in, only an entry's output can yet be moved.
    const auto wanted = wanted_.find({call->id, 0});
    if (wanted == wanted_.end() ||
        (is_entry_ && out_.plan.buffers[wanted->second].space == Space::output))
      task.overwritable = launch.overwritable;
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
    std::vector<Tensor> values;
    for (const Tensor& output : branch.sides[0].outputs)
      values.push_back(part_of(output, output.dtype(), branch.shapes[values.size()]));
    VaryingValues varying(out_, values, branch.dims);
    const std::vector<size_t> results = homes_of(call, values, varying);

    const size_t epoch_count = out_.plan.epoch_count;
    const size_t test = out_.start_phase();
    out_.phase().condition = branch.condition;
    out_.start_phase();
    TaskOrderer(out_, branch.sides[0], operands).run(results, &varying);
    const size_t otherwise = out_.start_phase();
    join_epochs(epoch_count);
    TaskOrderer(out_, branch.sides[1], operands).run(results, &varying);
    const size_t after = out_.start_phase();
    join_epochs(epoch_count);
    out_.plan.phases[test].otherwise = otherwise;
    out_.plan.phases[otherwise - 1].next = after;
  }

  /// The part of a stacked output that one trip writes.
  size_t slice_of_stack(const Tensor& call, const Loop& loop, size_t output) {
    const Tensor& each = loop.body.outputs[output];
    const size_t slice = out_.add(each, out_.arena());
    const size_t stack =
        allocate({call->id, output}, part_of(call, each.dtype(), join(loop.trips, each.shape())));
    Buffer& buffer = out_.plan.buffers[slice];
    buffer.whole = out_.plan.whole_of(stack);
    buffer.offset = out_.plan.buffers[stack].offset + loop.counter * buffer.bytes();
    return slice;
  }

  void run(const Tensor& call, const Loop& loop) {
    const auto carried = [&](const std::vector<Tensor>& all) {
      return std::vector(all.begin(), all.begin() + static_cast<ptrdiff_t>(loop.carried));
    };
    // Whatever the first values need must be in place before a store that may grow over it.
    const std::vector<size_t> captured = buffers_of(call->operands, loop.carried);
    if (!loop.dims.empty()) buffers_of(call->operands);
    VaryingValues varying(out_, carried(loop.body.inputs), loop.dims);
    std::vector<size_t> outputs(loop.body.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (varying.varies(i)) continue;
      outputs[i] = i < loop.carried ? out_.add(loop.body.outputs[i], out_.arena())
                                    : slice_of_stack(call, loop, i);
    }
    std::vector<size_t> inputs = homes_of(call, carried(loop.body.inputs), varying);
    for (size_t i = 0; i < loop.carried; ++i) {
      if (!varying.varies(i)) deliver(call->operands[i], inputs[i]);
    }
    varying.hand_over(call->operands, false, deliverer());
    for (const Var& dim : loop.dims) out_.settle(dim);
    inputs.insert(inputs.end(), captured.begin(), captured.end());

    // The counter's own bounds hold only inside the loop, so it is counted in a twin.
    const Var count(Atom::Kind::late, "", 0, Interval::infinity);
    const size_t epoch_count = out_.plan.epoch_count;
    out_.start_phase();
    out_.phase().assignments.emplace_back(count, 0);
    const size_t test = out_.start_phase();
    out_.phase().condition = clamp(loop.trips - count, 0, 1) * loop.proceed;
    out_.start_phase();
    if (loop.proceed == 1) out_.phase().trips = {loop.counter, loop.trips};
    out_.phase().assignments = {{loop.counter, count}, {count, count + 1}};
    if (std::ranges::count(loop.dims, Atom::Kind::growing, [](const Var& v) { return v->kind; }) >
        0)
      out_.start_epoch();
    out_.settle(loop.counter);
    TaskOrderer(out_, loop.body, inputs).run(outputs, &varying, true);
    for (size_t i = 0; i < loop.carried; ++i) {
      if (!varying.varies(i)) out_.copy(inputs[i], outputs[i]);
    }
    out_.phase().next = test;
    for (Phase& phase : std::span(out_.plan.phases).subspan(test))
      phase.likely_runs *= likely(loop.trips);
    const size_t after = out_.start_phase();
    join_epochs(epoch_count);
    out_.plan.phases[test].otherwise = after;
  }

  template <typename Other>
  void run(const Tensor&, const Other&) {
    throw std::logic_error("a result of something that has none");
  }

  PlanWriter& out_;
  const Graph& graph_;
  std::vector<Guard> guards_;    ///< Not yet placed.
  std::vector<size_t> unsized_;  ///< The entry's outputs that wait for a growing dim.
  Uses uses_;
  bool is_entry_ = false;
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
