#include "compiler/passes/graph/stage_transposes.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/choose_lanes.h"

namespace kpack {
namespace {

/// Steps of a multiple of this many bytes meet only a few of the cache's sets.
constexpr int64_t conflicting_stride = 1024;
/// A sum of more terms hides the cost of storing its lanes one by one.
constexpr int64_t long_sum = 512;
constexpr int64_t long_loop = 16;

template <typename Item>
std::vector<Item> moved_last(std::vector<Item> items, ptrdiff_t axis) {
  std::rotate(items.begin() + axis, items.begin() + axis + 1, items.end());
  return items;
}

int64_t step_of(const Dim& position, const Var& var) {
  return estimate(stride_of(position, var).value_or(0));
}

class Stager {
 public:
  explicit Stager(const Target& target) : target_(target) {}

  Tensor operator()(const Tensor&, const Tensor& tensor) {
    if (tensor.as<Compute>() == nullptr || !tensor->reads_input || tensor.size() == 0)
      return tensor;
    const Nest nest = regular_nests(nest_of(tensor)).front();
    const Workload work(nest);
    const bool is_heavy =
        !work.reductions.empty() ||
        std::ranges::any_of(nest.axes, [&](const Var& axis) { return is_spanned(axis, work); });
    const Var lane =
        is_heavy ? choose_lane_axis(nest, work, target_.vector_bytes / work.element_bytes) : Var();
    if (std::ranges::count(tensor.as<Compute>()->axes, lane) == 0) return tensor;
    const Tensor staged = with_operands_staged(tensor, lane);
    const int64_t step = step_of(nest.position, lane) * size_of(tensor.dtype());
    const bool is_large = estimate(tensor.size()) * size_of(tensor.dtype()) > target_.l2_bytes / 4;
    const bool matters = step % conflicting_stride == 0 ||
                         (is_large && estimate(work.reduced_operations) < long_sum);
    return matters ? with_result_staged(staged, lane) : staged;
  }

 private:
  /// Whether moving that axis last is a transpose of whole squares, of more than the cache holds.
  bool is_worth_moving(const Tensor& tensor, ptrdiff_t axis) const {
    const int64_t lanes = target_.vector_bytes / 4;
    return estimate(tensor.size()) * size_of(tensor.dtype()) > target_.l1_bytes &&
           axis + 1 < tensor.rank() && estimate(tensor.dim(axis)) >= lanes &&
           estimate(volume(part(tensor.shape(), axis + 1))) >= lanes;
  }

  /// The variable along which the access would best be contiguous, if it suffers from not being so.
  static Var wanted_last(const Access& access, const Nest& nest, const Var& lane) {
    const Tensor operand = tensor_of(access.load);
    const double reads = points(nest.axes, [](const Var&) { return true; }) * access.trips();
    if (operand->is_constant || reads < likely(operand.size())) return {};
    if (access.position.mentions(lane))
      return step_of(access.position, lane) > 2 && !can_pack(access, nest) ? lane : Var();
    // The taps of a transposed window differ in number, so they make a poor innermost loop.
    const bool has_uneven_taps = std::ranges::any_of(
        nest.axes, [&](const Var& axis) { return !stride_of(access.position, axis); });
    const auto slow = std::ranges::find_if(access.loops, [&](const Var& loop) {
      const int64_t step = step_of(access.position, loop) * size_of(operand.dtype());
      // A dot product takes neighbouring elements.
      const bool suffers =
          step % conflicting_stride == 0 || size_of(operand.dtype()) < 4 || has_uneven_taps;
      return estimate(loop.extent()) >= long_loop && step > 0 && suffers;
    });
    const bool has_long_run = std::ranges::any_of(access.loops, [&](const Var& loop) {
      return estimate(loop.extent()) >= long_loop && step_of(access.position, loop) == 1;
    });
    return slow != access.loops.end() && !has_long_run ? *slow : Var();
  }

  Tensor with_operands_staged(const Tensor& tensor, const Var& lane) {
    const Nest nest = nest_of(tensor);
    Rewriter rewrite;
    for (const Access& access : Workload(nest).accesses) {
      const Var var = wanted_last(access, nest, lane);
      if (!var) continue;
      const Index& index = access.load->dims;
      const auto axis = std::ranges::find(index, Dim(var)) - index.begin();
      const Tensor operand = tensor_of(access.load);
      if (std::ssize(index) == operand.rank() && is_worth_moving(operand, axis))
        rewrite.replace(access.load, copy_of(operand, axis).stored(moved_last(index, axis)));
    }
    return with_body(tensor, rewrite(nest.value));
  }

  const Tensor& copy_of(const Tensor& operand, ptrdiff_t axis) {
    Tensor& copy = copies_[{operand, axis}];
    if (copy) return copy;
    std::vector<Var> axes;
    for (const Dim& extent : operand.shape()) axes.push_back(Var::index(extent));
    return copy = make_tensor(operand.dtype(), moved_last(operand.shape(), axis),
                              Compute{moved_last(axes, axis), operand.stored(join(axes))}, {},
                              operand->origin + " transposed");
  }

  Tensor with_result_staged(const Tensor& tensor, const Var& lane) const {
    const auto& [axes, body] = *tensor.as<Compute>();
    const auto axis = std::ranges::find(axes, lane) - axes.begin();
    if (!is_worth_moving(tensor, axis)) return tensor;
    const Tensor inner = make_tensor(tensor.dtype(), moved_last(tensor.shape(), axis),
                                     Compute{moved_last(axes, axis), body}, {}, tensor->origin);
    return with_body(tensor, inner.stored(moved_last(join(axes), axis)));
  }

  const Target& target_;
  std::map<std::pair<Tensor, ptrdiff_t>, Tensor> copies_;
};

}  // namespace

Graph stage_transposes(Graph graph, const Target& target) {
  return rewrite_graph(std::move(graph), Stager(target));
}

}  // namespace kpack
