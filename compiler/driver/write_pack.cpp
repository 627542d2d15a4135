#include "compiler/driver/write_pack.h"

#include "compiler/ir/print.h"

namespace kpack {
namespace {

Compilation start(const Entry& entry, const BuildOptions& options, const Pools& pools) {
  return {entry, pools.code.target(), options.passes, pools};
}

UnlinkedVariant compile_entry(const Entry& entry, const BuildOptions& options, const Pools& pools) {
  Compilation compilation = start(entry, options, pools);
  run_passes(compilation);
  return std::move(compilation.variant);
}

schema::VariantT place_code(UnlinkedVariant variant, uint32_t segment,
                            const std::vector<CodePool::Function>& functions) {
  variant.record.code_segment = segment;
  for (const auto& [kernel, function] : variant.functions) {
    variant.record.kernels[kernel]->code_offset = functions[function].offset;
    variant.record.stack_bytes =
        std::max(variant.record.stack_bytes, functions[function].stack_bytes);
  }
  return std::move(variant.record);
}

std::vector<std::unique_ptr<schema::PropertyT>> properties_of(const Entry& entry) {
  std::vector<std::unique_ptr<schema::PropertyT>> properties;
  for (const auto& [key, value] : entry.metadata) {
    schema::PropertyT& property = *properties.emplace_back(std::make_unique<schema::PropertyT>());
    property.key = key;
    property.value = value;
  }
  return properties;
}

}  // namespace

PackWriter write_pack(const EntrySource& source, const std::vector<Target>& targets,
                      const BuildOptions& options) {
  PackWriter pack;
  ConstantPool constants;
  std::vector<schema::EntryT> records;
  for (const Target& target : targets) {
    CodePool code(target);
    std::vector<UnlinkedVariant> variants;
    for (const Entry& entry : source(target)) {
      records.resize(std::max(records.size(), variants.size() + 1));
      schema::EntryT& record = records[variants.size()];
      record.name = entry.name;
      record.metadata = properties_of(entry);
      if (entry.op) record.op = std::make_unique<schema::OpT>(*entry.op);
      variants.push_back(compile_entry(entry, options, {code, constants, pack}));
    }
    CodePool::Linked linked = code.link(options.jobs, options.on_progress);
    const uint32_t segment = pack.add_segment(schema::SegmentKind::code, std::move(linked.image));
    for (size_t i = 0; i < variants.size(); ++i) {
      records[i].variants.push_back(std::make_unique<schema::VariantT>(
          place_code(std::move(variants[i]), segment, linked.functions)));
    }
  }
  const uint32_t segment = pack.add_segment(schema::SegmentKind::constants, constants.take());
  for (schema::EntryT& record : records) {
    for (const auto& variant : record.variants) variant->constants_segment = segment;
    pack.add_entry(std::move(record));
  }
  return pack;
}

std::string write_listing(const EntrySource& source, const std::vector<Target>& targets,
                          const BuildOptions& options, const Listing& listing) {
  std::string text;
  for (const Target& target : targets) {
    CodePool code(target);
    ConstantPool constants;
    PackWriter pack;
    std::map<uint32_t, std::string> titles;
    for (const Entry& entry : source(target)) {
      if (!listing.after_pass.empty()) {
        Compilation compilation = start(entry, options, {code, constants, pack});
        text += fmt::format("# {} for {}, after {}\n{}\n", on_one_line(entry.name), target.name,
                            listing.after_pass, print_after(listing.after_pass, compilation));
        continue;
      }
      const UnlinkedVariant variant = compile_entry(entry, options, {code, constants, pack});
      for (const auto& [kernel, function] : variant.functions)
        titles.try_emplace(function, entry.name + ": " + variant.record.kernels[kernel]->name);
    }
    for (const auto& [number, title] : titles) text += code.list(number, title, listing.code);
  }
  return text;
}

}  // namespace kpack
