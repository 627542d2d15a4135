#pragma once

#include <mutex>

#include "kpack/session.hpp"
#include "python/native/interpreter.h"

namespace kpack::python {

/// A pack, with its bytes if they are not a mapped file's.
struct OpenPack {
  runtime::Buffer bytes;
  runtime::Pack pack;
};

/// The runtime's session, on NumPy arrays. Python threads may share it, and take turns; a forked
/// process may go on using it. Every call needs the GIL.
class Engine {
 public:
  /// An input or an output. `dims` has a number, a name or None for each axis, and `bounds` has a
  /// number or None.
  struct Port {
    nb::object name;
    nb::object dtype;
    nb::list dims;
    nb::list bounds;
    runtime::Quantization quantization;
  };

  Engine(OpenPack pack, std::string entry, uint32_t threads, uint64_t max_memory);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Gives a dict of new arrays. Gives None, and runs nothing, unless `inputs` is a dict of exactly
  /// the entry's inputs, which all can be used as they lie.
  nb::object run(nb::handle inputs, uint32_t seed);

  /// Throws if the entry cannot take inputs of these shapes.
  void check_shapes(std::vector<runtime::Shape> shapes);

  void reset();

  /// A copy of the bytes that the entry keeps from run to run.
  nb::object save_state();
  /// Takes a dense array of uint8.
  void restore_state(nb::handle saved);
  int64_t state_length();
  void cut_state(int64_t length);

 private:
  /// All that has threads or a lock, and so is of no use after a fork.
  struct State;

  std::unique_ptr<State> make_state() const;
  void forget_state_of_parent();
  std::unique_lock<std::mutex> lock();
  void resize();
  bool run_locked(std::span<const nb::object> inputs, std::span<nb::object> outputs, uint32_t seed);

  OpenPack pack_;
  std::string entry_;
  uint32_t threads_;
  uint64_t max_memory_;
  runtime::Buffer kept_;  ///< What the entry keeps from run to run. It lasts through a fork.
  std::unique_ptr<State> state_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
};

}  // namespace kpack::python
