#include "compiler/passes/pipeline.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/choose_layouts.h"
#include "compiler/passes/describe_variant.h"
#include "compiler/passes/fold_constants.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/sequence.h"
#include "packer/error.h"

namespace kpack {
namespace {

Graph optimise(Graph graph) {
  graph = fold_constants(std::move(graph));
  graph = fuse(std::move(graph));
  graph = choose_layouts(std::move(graph));
  return graph;
}

schema::VariantT lower(const Entry& entry, const CompileOptions& options, CodePool& code,
                       ConstantPool& constants) {
  return within(entry.name, [&] {
    Plan plan = sequence(for_each_graph(entry.graph, optimise), code.target());
    return describe_variant(entry, std::move(plan), code, constants, options.max_arena);
  });
}

}  // namespace

PackWriter compile(const std::vector<Entry>& entries, const CompileOptions& options) {
  PackWriter pack;
  ConstantPool constants;
  const auto constants_segment = static_cast<uint32_t>(options.targets.size());
  std::vector<schema::EntryT> records(entries.size());
  for (const Target& target : options.targets) {
    CodePool code(target);
    for (size_t i = 0; i < entries.size(); ++i) {
      records[i].name = entries[i].name;
      records[i].variants.push_back(
          std::make_unique<schema::VariantT>(lower(entries[i], options, code, constants)));
    }

    CodePool::Linked linked = code.link(options.jobs, options.progress);
    const uint32_t code_segment =
        pack.add_segment(schema::SegmentKind::code, std::move(linked.image));
    for (const schema::EntryT& record : records) {
      schema::VariantT& variant = *record.variants.back();
      variant.code_segment = code_segment;
      variant.constants_segment = constants_segment;
      for (const auto& kernel : variant.kernels) {
        const CodePool::Function& function = linked.functions[kernel->code_offset];
        kernel->code_offset = function.offset;
        variant.stack_bytes = std::max(variant.stack_bytes, function.stack_bytes);
      }
    }
  }
  pack.add_segment(schema::SegmentKind::constants, constants.take());
  for (schema::EntryT& record : records) pack.add_entry(std::move(record));
  return pack;
}

std::string list_kernels(const std::vector<Entry>& entries, const CompileOptions& options,
                         Listing listing) {
  std::string text;
  for (const Target& target : options.targets) {
    CodePool code(target);
    ConstantPool constants;
    std::vector<std::string> titles;
    for (const Entry& entry : entries) {
      const schema::VariantT variant = lower(entry, options, code, constants);
      for (const auto& kernel : variant.kernels) {
        if (kernel->code_offset == titles.size())
          titles.push_back(fmt::format("{}: {}", entry.name, kernel->name));
      }
    }
    for (uint32_t i = 0; i < titles.size(); ++i) text += code.list(i, titles[i], listing);
  }
  return text;
}

}  // namespace kpack
