#include "compiler/cli/report/arena_blocks.h"

#include <map>
#include <optional>

namespace kpack::cli {
namespace {

/// A step may read a view of what another wrote, so a read is traced to its blocks by address.
class Tracer {
 public:
  explicit Tracer(const schema::VariantT& variant) : variant_(variant) {}

  std::vector<ArenaBlock> trace() {
    for (; step_ < variant_.steps.size(); ++step_) {
      const schema::Step& step = variant_.steps[step_];
      if (step.kind() == schema::StepKind::memcpy) read(step.second());
      if (step.kind() == schema::StepKind::memcpy || step.kind() == schema::StepKind::memset)
        write(step.first());
      if (step.kind() != schema::StepKind::launch) continue;
      const schema::KernelT& kernel = *variant_.kernels.at(step.first());
      for (size_t i = 0; const uint32_t tensor : kernel.arguments)
        i++ < kernel.input_count ? read(tensor) : write(tensor);
    }
    return std::move(blocks_);
  }

 private:
  /// The block that was last written to each run of bytes. A run ends where the next begins.
  using Owners = std::map<int64_t, std::optional<size_t>>;

  Owners::iterator split(int64_t offset) {
    return owners_.emplace(offset, std::prev(owners_.upper_bound(offset))->second).first;
  }

  /// Empty for a tensor that lies elsewhere.
  std::pair<Owners::iterator, Owners::iterator> runs_of(uint32_t index) {
    const schema::Tensor& tensor = variant_.tensors.at(index);
    const int64_t offset = tensor.offset().bound();
    const int64_t bytes = tensor.bytes().bound();
    const int64_t arena = variant_.arena_bytes->bound();
    if (tensor.space() != schema::Space::arena || offset < 0 || offset > arena || bytes < 0)
      return {owners_.end(), owners_.end()};
    return {split(offset), split(offset + std::min(bytes, arena - offset))};
  }

  void read(uint32_t tensor) {
    for (auto [run, end] = runs_of(tensor); run != end; ++run) {
      if (run->second) blocks_[*run->second].last_step = step_;
    }
  }

  void write(uint32_t tensor) {
    const auto [first, end] = runs_of(tensor);
    if (first == end) return;
    const auto [entry, is_new] = block_of_.try_emplace(tensor, blocks_.size());
    if (is_new) blocks_.push_back({first->first, end->first - first->first, step_, step_});
    blocks_[entry->second].last_step = step_;
    first->second = entry->second;
    owners_.erase(std::next(first), end);
  }

  const schema::VariantT& variant_;
  size_t step_ = 0;
  Owners owners_ = {{0, std::nullopt}};
  std::map<uint32_t, size_t> block_of_;
  std::vector<ArenaBlock> blocks_;
};

}  // namespace

std::vector<ArenaBlock> find_arena_blocks(const schema::VariantT& variant) {
  return variant.arena_bytes ? Tracer(variant).trace() : std::vector<ArenaBlock>();
}

}  // namespace kpack::cli
