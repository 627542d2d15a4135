#pragma once

#include "kpack/shapes.hpp"
#include "kpack/stream.hpp"

namespace kpack::runtime {

/// One kernel of a pack, CPU or TBE, to launch on the caller's own buffers. It never changes.
class KernelMod {
 public:
  using Buffers = std::vector<Buffer>;

  /// `shapes` must not be resized afterwards.
  KernelMod(std::shared_ptr<const ShapeInferenceEngine> shapes, size_t kernel);
  /// For an entry whose shapes are static.
  explicit KernelMod(Pack pack, const std::string& entry = {}, size_t kernel = 0,
                     const std::string& soc = {});

  const KernelInfo& info() const { return info_; }
  std::vector<size_t> input_sizes() const;
  std::vector<size_t> output_sizes() const;
  std::vector<size_t> workspace_sizes() const;

  /// Queues `gen_task`'s tasks. A buffer that is shorter than its size list says is refused at
  /// once.
  void launch(const Buffers& inputs, const Buffers& workspaces, const Buffers& outputs,
              Stream& stream) const;

  /// Any memsets that the kernel needs, then its launch.
  TaskList gen_task(const Buffers& inputs, const Buffers& workspaces, const Buffers& outputs,
                    uint32_t stream_id) const;

  /// 1 for each argument that is cleaned before a launch. For a TBE kernel it is the metadata's
  /// own list; otherwise it runs over the inputs, outputs and workspaces.
  std::vector<size_t> gen_parameters() const;

 private:
  std::shared_ptr<const ShapeInferenceEngine> shapes_;
  uint32_t index_;
  KernelInfo info_;
};

}  // namespace kpack::runtime
