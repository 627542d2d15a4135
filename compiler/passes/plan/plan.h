// An entry as the runtime will see it, but with Dims for sizes and no addresses yet.
#pragma once

#include "compiler/ir/kernel.h"
#include "schema/pack_generated.h"

namespace kpack {

struct Buffer {
  schema::Space space = schema::Space::arena;
  size_t index = 0;  ///< Which input or output, or which region of the arena.
  DType dtype = DType::none;
  Shape shape;
  Origin origin;
  Tensor values;  ///< In the constants space.
  Var dim;        ///< In the slots space.

  /// A buffer may be part of another, from a byte offset.
  std::optional<size_t> whole;
  Dim offset;

  size_t epoch = 0;     ///< The one that gives it its place in the arena.
  int64_t padding = 1;  ///< Its size is a multiple of this.

  Dim bytes() const {
    return ceil_divide(max(volume(shape) * size_of(dtype), 0), padding) * padding;
  }
};

struct Task {
  schema::StepKind kind = schema::StepKind::launch;
  std::vector<size_t> reads;  ///< Buffers.
  std::vector<size_t> writes;
  Kernel kernel;
  Origin origin;
  std::vector<size_t> overwritable = {};  ///< Which of `reads` the first of `writes` may replace.
  Foreign foreign = {};  ///< Instead of `kernel`. Its workspaces are the last of `writes`.
  uint32_t pattern = 0;  ///< Of a memset.
  std::optional<size_t> pin = std::nullopt;
  size_t stream = 0;
  size_t event = 0;
};

/// See `Phase` in the schema.
struct Phase {
  std::vector<std::pair<Var, Dim>> assignments;  ///< To late dims, one after another.
  std::vector<Guard> guards;
  std::vector<Task> tasks;
  std::optional<Dim> condition;
  size_t next = 0;
  size_t otherwise = 0;
  /// If it starts the body of a loop that only its count ends: the counter, and that count.
  std::optional<std::pair<Var, Dim>> trips;
  double likely_runs = 1;  ///< In one run of the entry, as far as the compiler knows.
  /// A new epoch starts wherever a growing dim has taken a value. Its buffers are then placed, and
  /// the outputs that are listed get their sizes.
  std::optional<size_t> epoch;
  std::vector<size_t> sized_outputs;
};

/// Two buffers that may share bytes although both are alive, since one is written only where the
/// other has been read. For that, `lower` must start at least `distance` below `upper`.
struct Overlap {
  size_t lower;
  size_t upper;
  int64_t distance;
};

/// One of the memories that the user has for the arena.
struct Region {
  std::string name;
  int64_t bytes = 0;
};

struct Plan {
  std::vector<Buffer> buffers;  ///< The inputs, then the outputs, then the rest.
  size_t input_count = 0;
  size_t output_count = 0;
  /// Empty, or for each input and output, the buffer in the arena that stands for it.
  std::vector<size_t> shared;
  std::vector<Overlap> overlaps;
  std::vector<Region> regions;  ///< Fastest first. Empty if the arena is one memory.
  std::vector<Guard> guards;    ///< Those that input shapes decide.
  std::vector<Phase> phases;
  size_t epoch_count = 1;
  std::vector<Var> growing_dims;
  size_t stream_count = 1;
  size_t event_count = 0;
  bool counts_bytes = false;  ///< Its user does, so a smaller arena is worth a search.

  size_t whole_of(size_t buffer) const { return buffers[buffer].whole.value_or(buffer); }
};

/// One line for each phase and each task.
std::string to_string(const Plan& plan);

}  // namespace kpack
