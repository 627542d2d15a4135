#include "compiler/passes/pipeline.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/graph/choose_layouts.h"
#include "compiler/passes/graph/fold_constants.h"
#include "compiler/passes/graph/fold_scales.h"
#include "compiler/passes/graph/fuse.h"
#include "compiler/passes/graph/narrow_products.h"
#include "compiler/passes/graph/quicken_softmax.h"
#include "compiler/passes/graph/spread_operands.h"
#include "compiler/passes/graph/stage_transposes.h"
#include "compiler/passes/graph/use_winograd.h"
#include "compiler/passes/plan/assign_streams.h"
#include "compiler/passes/plan/describe_variant.h"
#include "compiler/passes/plan/sequence.h"
#include "packer/support/error.h"

namespace kpack {

schema::VariantT compile_entry(const Entry& entry, const PassOptions& options, const Pools& pools) {
  const Target& target = pools.code.target();
  const auto optimise = [&](Graph graph) {
    graph = narrow_products(std::move(graph), target);
    if (!options.avoids_winograd && !target.is_microcontroller)
      graph = use_winograd(std::move(graph), target);
    graph = fold_constants(std::move(graph));
    graph = fuse(std::move(graph), options.streams > 1);
    graph = fold_scales(std::move(graph));
    graph = quicken_softmax(std::move(graph));
    graph = choose_layouts(std::move(graph));
    if (target.is_microcontroller) return graph;  // The rest spend memory on speed.
    graph = stage_transposes(std::move(graph), target);
    graph = spread_operands(std::move(graph));
    return graph;
  };
  return within(entry.name, [&] {
    Plan plan = sequence(for_each_graph(entry.graph, optimise), target, options.streams > 1);
    plan = assign_streams(std::move(plan), options.streams);
    return describe_variant(entry, std::move(plan), pools, options.max_arena);
  });
}

}  // namespace kpack
