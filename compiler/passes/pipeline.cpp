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
namespace {

schema::VariantT lower(const Entry& entry, const CompileOptions& options, const Pools& pools) {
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

void place_code(schema::VariantT& variant, uint32_t segment,
                const std::vector<CodePool::Function>& functions) {
  variant.code_segment = segment;
  for (const auto& kernel : variant.kernels) {
    if (kernel->kind != schema::KernelKind::cpu) continue;
    const CodePool::Function& function = functions[kernel->code_offset];
    kernel->code_offset = function.offset;
    variant.stack_bytes = std::max(variant.stack_bytes, function.stack_bytes);
  }
}

}  // namespace

PackWriter compile(const EntrySource& source, const CompileOptions& options) {
  PackWriter pack;
  ConstantPool constants;
  std::vector<schema::EntryT> records;
  for (const Target& target : options.targets) {
    CodePool code(target);
    for (size_t i = 0; const Entry& entry : source(target)) {
      schema::EntryT& record = i++ < records.size() ? records[i - 1] : records.emplace_back();
      record.name = entry.name;
      if (entry.op) record.op = std::make_unique<schema::OpT>(*entry.op);
      record.variants.push_back(
          std::make_unique<schema::VariantT>(lower(entry, options, {code, constants, pack})));
    }
    CodePool::Linked linked = code.link(options.jobs, options.progress);
    const uint32_t segment = pack.add_segment(schema::SegmentKind::code, std::move(linked.image));
    for (const schema::EntryT& record : records)
      place_code(*record.variants.back(), segment, linked.functions);
  }
  const uint32_t segment = pack.add_segment(schema::SegmentKind::constants, constants.take());
  for (schema::EntryT& record : records) {
    for (const auto& variant : record.variants) variant->constants_segment = segment;
    pack.add_entry(std::move(record));
  }
  return pack;
}

std::string list_kernels(const EntrySource& source, const CompileOptions& options,
                         Listing listing) {
  std::string text;
  for (const Target& target : options.targets) {
    CodePool code(target);
    ConstantPool constants;
    PackWriter pack;
    std::map<uint32_t, std::string> titles;
    for (const Entry& entry : source(target)) {
      const schema::VariantT variant = lower(entry, options, {code, constants, pack});
      for (const auto& kernel : variant.kernels) {
        if (kernel->kind == schema::KernelKind::cpu)
          titles.try_emplace(kernel->code_offset, fmt::format("{}: {}", entry.name, kernel->name));
      }
    }
    for (const auto& [number, title] : titles) text += code.list(number, title, listing);
  }
  return text;
}

}  // namespace kpack
