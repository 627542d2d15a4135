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

  /// The most that a run may come to need, in its arena and its outputs together. It applies
  /// only to memory that values decide, so that an absurd value is an error and not a swapping
  /// host.
  static constexpr uint64_t default_max_memory = uint64_t{4} << 30;

  /// Buffers on the session's device, each large enough for the present shapes. One whose size only
  /// the run can tell is empty.
  std::vector<Buffer> allocate_outputs() const;

  /// Binds the device's buffers, and grows the arena if need be. The session shares each buffer's
  /// owner until that buffer is replaced.
  void bind(std::span<const Buffer> inputs, std::span<const Buffer> outputs);

  /// Runs to the end, on as many streams as the entry was compiled for. An entry with one runs on
  /// the calling thread, unless that has too little stack for its kernels.
  void run();
  /// The same on one queue, from work that a stream is doing.
  void run(Queue& queue);

  /// Where an output lies. That is the buffer that was bound, unless values made the output too
  /// large for it. The session has then allocated another.
  Buffer output_buffer(size_t index) const;

  void set_max_memory(uint64_t bytes) { max_memory_ = bytes; }
  /// Of the entry's random ops. It starts as 0, and lasts through resizes.
  void set_seed(uint32_t seed);

  /// What the entry keeps from run to run; empty if it was compiled without `--state`. A copy of
  /// these bytes is a copy of the state. A new session has memory of its own, and has reset it.
  const Buffer& state() const { return state_; }
  /// Goes on from the state that `memory` holds, and shares its owner. It must be aligned as the
  /// arena is, as a device's buffers are.
  void bind_state(Buffer memory);
  /// These do as `kpack_reset_state`, `kpack_state_length` and `kpack_cut_state` do.
  void reset_state();
  int64_t state_length() const;
  void cut_state(int64_t length);

  /// The present phase's tasks for a stream, between `kpack_begin` and `kpack_advance`.
  TaskList tasks(uint32_t stream) const;

  const std::shared_ptr<Device>& device() const { return device_; }

 private:
  friend class OpHandle;

  /// A launch holds its own buffers, and only until it is done.
  enum class Hold : uint8_t { shared, borrowed };

  void bind(std::span<const Buffer> inputs, std::span<const Buffer> outputs, Hold hold);
  void grow();
  bool runs_inline() const;
  void run_phases(const std::function<void()>& run_phase);
  void run_phase_on_streams();

  std::shared_ptr<Device> device_;
  bool is_host_;
  std::unique_ptr<ExternalKernels> externals_;
  std::vector<std::shared_ptr<void>> owners_;  ///< Of the inputs, then the outputs.
  Buffer arena_;
  Buffer host_arena_;
  Buffer state_;
  std::vector<std::unique_ptr<Stream>> streams_;
  uint64_t max_memory_ = default_max_memory;
  uint32_t seed_ = 0;
};

}  // namespace kpack::runtime
