#pragma once

#include "compiler/cli/report/describe_pack.h"
#include "compiler/cli/report/markup.h"

namespace kpack::cli {

/// Draws a variant's streams above its arena, as SVG. They share one axis, of steps in their serial
/// order, so that a task stands over the memory that is in use while it runs.
Markup draw_timeline(const Json& variant);

}  // namespace kpack::cli
