#include "compiler/driver/write_pack.h"

namespace kpack {
namespace {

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

PackWriter write_pack(const EntrySource& source, const std::vector<Target>& targets,
                      const BuildOptions& options) {
  PackWriter pack;
  ConstantPool constants;
  std::vector<schema::EntryT> records;
  for (const Target& target : targets) {
    CodePool code(target);
    for (size_t i = 0; const Entry& entry : source(target)) {
      schema::EntryT& record = i++ < records.size() ? records[i - 1] : records.emplace_back();
      record.name = entry.name;
      if (entry.op) record.op = std::make_unique<schema::OpT>(*entry.op);
      record.variants.push_back(std::make_unique<schema::VariantT>(
          compile_entry(entry, options.passes, {code, constants, pack})));
    }
    CodePool::Linked linked = code.link(options.jobs, options.on_progress);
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

std::string write_listing(const EntrySource& source, const std::vector<Target>& targets,
                          const BuildOptions& options, const Listing& listing) {
  std::string text;
  for (const Target& target : targets) {
    CodePool code(target);
    ConstantPool constants;
    PackWriter pack;
    std::map<uint32_t, std::string> titles;
    for (const Entry& entry : source(target)) {
      const schema::VariantT variant =
          compile_entry(entry, options.passes, {code, constants, pack});
      for (const auto& kernel : variant.kernels) {
        if (kernel->kind == schema::KernelKind::cpu)
          titles.try_emplace(kernel->code_offset, fmt::format("{}: {}", entry.name, kernel->name));
      }
    }
    for (const auto& [number, title] : titles)
      text += code.list(number, title, static_cast<CodeListing>(listing.form));
  }
  return text;
}

}  // namespace kpack
