#pragma once

#include <span>

#include "kpack/kernel.hpp"
#include "kpack/shapes.hpp"
#include "kpack/stream.hpp"

namespace kpack::runtime {

class ExternalKernels;

/// One entry on one device, with its arena and its streams. One thread at a time may use it.
class Session : public ShapeInferenceEngine {
 public:
  /// Throws an Error that names every external op that `kernels` lacks.
  explicit Session(Pack pack, const std::string& entry = {},
                   std::shared_ptr<Device> device = host_device(),
                   const KernelRegistry& kernels = {});
  ~Session();

  /// Buffers on the session's device, each large enough for the present shapes.
  std::vector<Buffer> allocate_outputs() const;

  /// Binds the device's buffers, and grows the arena if need be. The session shares each buffer's
  /// owner until that buffer is replaced.
  void bind(std::span<const Buffer> inputs, std::span<const Buffer> outputs);

  /// Runs to the end, on as many streams as the entry was compiled for. An entry with one runs on
  /// the calling thread, unless that has too little stack for its kernels.
  void run();
  /// The same on one queue, from work that a stream is doing.
  void run(Queue& queue);

  /// The present phase's tasks for a stream, between `kpack_begin` and `kpack_advance`.
  TaskList tasks(uint32_t stream) const;

  const std::shared_ptr<Device>& device() const { return device_; }

 private:
  friend class OpHandle;

  /// A launch holds its own buffers, and only until it is done.
  enum class Hold : uint8_t { shared, borrowed };

  void bind(std::span<const Buffer> inputs, std::span<const Buffer> outputs, Hold hold);
  bool runs_inline() const;
  void run_phases(const std::function<void()>& run_phase);
  void run_phase_on_streams();

  std::shared_ptr<Device> device_;
  bool is_host_;
  std::unique_ptr<ExternalKernels> externals_;
  std::vector<std::shared_ptr<void>> owners_;  ///< Of the inputs, then the outputs.
  Buffer arena_;
  Buffer host_arena_;
  std::vector<std::unique_ptr<Stream>> streams_;
};

}  // namespace kpack::runtime
