#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Keeps the results of ops on float16 and bfloat16 in float32 for the ops that read them, so that
/// nothing overflows on the way: the square of 300 is past float16's range. A value is still
/// rounded where the model casts it, and where it leaves the graph or enters sequential code.
Graph widen_halves(Graph graph);

}  // namespace kpack
