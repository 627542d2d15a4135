// Values that grow share one buffer, the *store*, and lie end to end in it. The store has an epoch
// to itself, so it lies above all that is older, and all that is younger lies above its end. New
// values are first made up there, above where the store will end once it holds them. By then all
// else that is younger has had its last use, so the store can simply grow over it.
#include "compiler/passes/plan/varying_values.h"

#include <algorithm>

#include "compiler/passes/plan/plan_arena.h"

namespace kpack {

VaryingValues::VaryingValues(PlanWriter& out, std::vector<Tensor> values, std::vector<Var> dims)
    : out_(out), values_(std::move(values)), dims_(std::move(dims)) {}

bool VaryingValues::varies(size_t value) const {
  return value < values_.size() &&
         std::ranges::any_of(
             dims_, [&](const Var& dim) { return values_[value]->dims.contains(dim); });
}

bool VaryingValues::grows(size_t value) const {
  return std::ranges::any_of(dims_, [&](const Var& dim) {
    return dim->kind == Atom::Kind::growing && values_[value]->dims.contains(dim);
  });
}

std::vector<Dim> VaryingValues::offsets_for(const std::vector<Tensor>& tensors) const {
  std::vector<Dim> offsets = {0};
  for (size_t i = 0; i < values_.size(); ++i) {
    const Dim bytes = grows(i) ? max(tensors[i].bytes(), 0) : 0;
    offsets.push_back(offsets.back() + ceil_divide(bytes, arena_alignment) * arena_alignment);
  }
  return offsets;
}

void VaryingValues::settle_in(std::vector<size_t>& homes) {
  std::optional<size_t> store;
  const std::vector<Dim> offsets = offsets_for(values_);
  for (size_t i = 0; i < values_.size(); ++i) {
    if (!grows(i)) continue;
    if (!store) {
      store_bytes_ = Var(Atom::Kind::growing, "", 0, Interval::infinity);
      out_.start_phase();
      out_.phase().assignments.emplace_back(store_bytes_, 0);
      out_.start_epoch();
      store = out_.add(part_of(values_[i], DType::uint8, {store_bytes_}), out_.arena());
      out_.start_epoch();
    }
    Buffer& home = out_.plan.buffers[homes[i] = out_.add(values_[i], out_.arena())];
    home.whole = store;
    home.offset = offsets[i];
  }
  homes_ = homes;
}

void VaryingValues::hand_over(const std::vector<Tensor>& tensors, bool reads_homes,
                              const Deliver& deliver) {
  if (dims_.empty()) return;
  const std::vector<Dim> offsets = offsets_for(tensors);
  if (store_bytes_) {
    out_.start_phase();
    out_.phase().assignments.emplace_back(store_bytes_, max(store_bytes_, offsets.back()));
    out_.start_epoch();
  }
  std::vector<std::pair<size_t, size_t>> copies;
  for (size_t i = 0; i < values_.size(); ++i) {
    if (!varies(i)) continue;
    // The home as it will be, with the new shape.
    Buffer home = out_.plan.buffers[homes_[i]];
    home.whole = out_.plan.whole_of(homes_[i]);
    home.shape = tensors[i].shape();
    if (grows(i)) home.offset = offsets[i];
    const size_t next = out_.add(std::move(home));
    const size_t first = reads_homes || grows(i) ? out_.add(tensors[i], out_.arena()) : next;
    deliver(tensors[i], first);
    copies.emplace_back(next, first);
  }
  // The copies may overwrite what other streams still read, and no event would order them.
  if (store_bytes_) out_.start_phase();
  for (const auto& [to, from] : copies) out_.copy(to, from);
  out_.start_phase();
  if (store_bytes_) out_.phase().assignments.emplace_back(store_bytes_, offsets.back());
  assign_dims(tensors);
}

/// A new dim may be written in terms of the old ones, so all are read before any is set.
void VaryingValues::assign_dims(const std::vector<Tensor>& tensors) {
  std::vector<std::pair<Var, Dim>> settings;
  for (size_t i = 0; i < values_.size(); ++i) {
    for (int64_t axis = 0; axis < values_[i].rank(); ++axis) {
      const auto dim = std::ranges::find(dims_, values_[i].dim(axis).as_atom(), &Var::get);
      if (dim == dims_.end()) continue;
      const Var held(Atom::Kind::late, "", 0, Interval::infinity);
      out_.phase().assignments.emplace_back(held, tensors[i].dim(axis));
      settings.emplace_back(*dim, held);
    }
  }
  std::ranges::copy(settings, std::back_inserter(out_.phase().assignments));
}

}  // namespace kpack
