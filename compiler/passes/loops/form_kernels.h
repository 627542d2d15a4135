#pragma once

#include "compiler/passes/chains/schedule_kernels.h"

namespace kpack {

/// Writes each scheduled kernel and each Procedure as loops, and puts a Launch of it in its place.
Graph form_kernels(Graph graph, const Schedules& schedules, const Target& target);

}  // namespace kpack
