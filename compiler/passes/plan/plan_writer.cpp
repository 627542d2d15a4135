#include "compiler/passes/plan/plan_writer.h"

#include <algorithm>

#include "packer/ascend/tbe_import.h"

namespace kpack {

using schema::Space;

PlanWriter::PlanWriter(const Target& target) : target_(target) { start_phase(); }

size_t PlanWriter::add(Buffer buffer) {
  buffer.epoch = plan.epoch_count - 1;
  plan.buffers.push_back(std::move(buffer));
  return plan.buffers.size() - 1;
}

size_t PlanWriter::add(const Tensor& like, Space space, size_t index) {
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

void PlanWriter::copy(size_t to, size_t from) {
  if (to != from && plan.buffers[to].bytes() != 0)
    phase().tasks.push_back({schema::StepKind::memcpy, {from}, {to}, {}, {}});
}

bool PlanWriter::is_on_device(Space space) const {
  return target_.accelerator && space <= Space::arena;
}

Space PlanWriter::arena(bool on_device) const {
  return on_device || !target_.accelerator ? Space::arena : Space::host_arena;
}

size_t PlanWriter::start_phase() {
  plan.phases.emplace_back();
  phase().next = plan.phases.size();
  return plan.phases.size() - 1;
}

void PlanWriter::start_epoch() {
  if (phase().epoch || !phase().tasks.empty()) start_phase();
  phase().epoch = plan.epoch_count++;
}

void PlanWriter::settle(const Var& dim) {
  if (settled_.insert(dim.get()).second && dim->kind == Atom::Kind::growing)
    plan.growing_dims.push_back(dim);
}

bool PlanWriter::are_settled(const VarSet& dims) const {
  const VarSet sources = sources_of(dims);
  return std::ranges::all_of(sources.atoms(), [&](const Atom* dim) {
    return dim->kind == Atom::Kind::symbol || settled_.contains(dim);
  });
}

Tensor part_of(const Tensor& call, DType dtype, Shape shape) {
  return make_tensor(dtype, std::move(shape), Placeholder{}, {}, call->origin);
}

}  // namespace kpack
