#include "packer/prebuilt_kernel.h"

#include "packer/flat_image.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

schema::Size fixed(int64_t count) { return {count, -1, -1}; }

}  // namespace

void PrebuiltKernel::describe(schema::KernelT& record) const {
  record.kind = kind;
  record.block_dim = std::make_unique<schema::Size>(fixed(block_dim));
  record.cleans = cleans;
}

void PrebuiltKernel::add_binary(PackWriter& pack) {
  const Bytes bytes = bytes_of(binary);
  tbe.segment = pack.add_segment(schema::SegmentKind::vendor, {bytes.begin(), bytes.end()});
}

void PrebuiltKernel::place(schema::KernelT& record, schema::VariantT& variant) const {
  record.tbe = std::make_unique<schema::TbeKernelT>(tbe);
  if (tbe.takes_overflow_status || !tbe.scalars.empty())
    variant.features |= KPACK_FEATURE_TBE_LAST_ARGUMENTS;
}

void add_kernel_entry(PackWriter& pack, const std::string& name, const Platform& platform,
                      const PrebuiltKernel& kernel, const std::vector<int64_t>& input_sizes,
                      const std::vector<int64_t>& output_sizes) {
  const bool is_cpu = kernel.kind == schema::KernelKind::cpu;
  if (is_cpu != platform.soc.empty())
    throw Error("{}: the kernel is not of a kind that {} runs", name, platform.name);
  auto variant = std::make_unique<schema::VariantT>();
  auto& record = *variant->kernels.emplace_back(std::make_unique<schema::KernelT>());
  kernel.describe(record);
  if (kernel.kind == schema::KernelKind::tbe) {
    PrebuiltKernel stored = kernel;
    stored.add_binary(pack);
    stored.place(record, *variant);
  }
  record.name = name;
  record.input_count = static_cast<uint32_t>(input_sizes.size());
  record.output_count = static_cast<uint32_t>(output_sizes.size());

  int64_t arena_bytes = 0;
  const auto add_tensors = [&](const std::vector<int64_t>& sizes, schema::Space space,
                               std::vector<std::string>* names) {
    for (uint32_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] < 0 || sizes[i] > INT64_MAX / 2 - arena_bytes)
        throw Error("{}: {} is not a size", name, sizes[i]);
      record.arguments.push_back(static_cast<uint32_t>(variant->tensors.size()));
      variant->tensors.emplace_back(fixed(names != nullptr ? 0 : arena_bytes), fixed(sizes[i]),
                                    variant->dims.size(), 1, KPACK_UINT8, space, i);
      variant->dims.push_back(fixed(sizes[i]));
      if (names != nullptr) names->push_back(fmt::format("{}_{}", schema::EnumNameSpace(space), i));
      if (names == nullptr)
        arena_bytes += (sizes[i] + segment_alignment - 1) / segment_alignment * segment_alignment;
    }
  };
  add_tensors(input_sizes, schema::Space::input, &variant->input_names);
  add_tensors(output_sizes, schema::Space::output, &variant->output_names);
  add_tensors(kernel.workspace_sizes, schema::Space::arena, nullptr);
  for (const schema::Clean& clean : kernel.cleans)
    variant->steps.emplace_back(schema::StepKind::memset, 0, clean.argument(), clean.pattern());
  variant->steps.emplace_back(schema::StepKind::launch, 0, 0, 0);
  variant->phases.emplace_back(0, 0, 0, variant->steps.size(), -1, 1, 1);

  FlatImage image;
  if (is_cpu) {
    image = link_flat_image({kernel.binary}, {kernel.symbol}, platform.architecture);
    record.code_offset = image.offsets[0];
    variant->architecture = platform.architecture;
    variant->features = platform.features;
    variant->stack_bytes = stack_bytes_of(kernel.binary);
  }
  variant->target = platform.name;
  variant->soc = platform.soc;
  variant->code_segment = pack.add_segment(schema::SegmentKind::code, std::move(image.bytes));
  variant->constants_segment = pack.add_segment(schema::SegmentKind::constants, {});
  variant->stream_count = 1;
  variant->arena_bytes = std::make_unique<schema::Size>(fixed(arena_bytes));
  variant->host_arena_bytes = std::make_unique<schema::Size>(fixed(0));
  record.operations = std::make_unique<schema::Size>(fixed(0));
  variant->arena_alignment = segment_alignment;
  schema::EntryT entry;
  entry.name = name;
  entry.variants.push_back(std::move(variant));
  pack.add_entry(std::move(entry));
}

}  // namespace kpack
