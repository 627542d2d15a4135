// An arena that is split between several memories.
#include "context.h"
#include "failure.h"

namespace kpack::core {
namespace {

KPACK_ONE_COPY size_t number_of(Table variant, uint32_t region, int field) {
  return static_cast<size_t>(variant.table(VariantField::regions, region).get<uint64_t>(field));
}

KPACK_ONE_COPY const char* name_of(Table variant, uint32_t region) {
  return variant.table(VariantField::regions, region).string(RegionField::name);
}

kpack_status check_region(Table variant, uint32_t index, const kpack_region& region,
                          kpack_error* error) {
  const char* name = name_of(variant, index);
  const size_t size = region.data != nullptr ? region.size : 0;
  if (const size_t needed = number_of(variant, index, RegionField::bytes); size < needed) {
    return fail(error, KPACK_BUFFER_TOO_SMALL, "the buffer for \"%s\" has %0 bytes, but needs %1",
                name, size, needed);
  }
  return check_alignment(error, region.data, variant.get<uint32_t>(VariantField::arena_alignment),
                         name);
}

}  // namespace
}  // namespace kpack::core

using namespace kpack::core;

uint32_t kpack_region_count(const kpack_variant* variant) {
  return Table(variant->record).count(VariantField::regions);
}

const char* kpack_region_name(const kpack_variant* variant, uint32_t index) {
  return index < kpack_region_count(variant) ? name_of(Table(variant->record), index) : nullptr;
}

size_t kpack_region_size(const kpack_variant* variant, uint32_t index) {
  return number_of(Table(variant->record), index, RegionField::bytes);
}

kpack_status kpack_bind_regions(kpack_context* context, kpack_region* regions, uint32_t count,
                                kpack_error* error) {
  const Table variant = context->variant;
  if (const uint32_t own = variant.count(VariantField::regions); count != own || count == 0) {
    return fail(error, KPACK_INVALID_ARGUMENT, "%0 regions were given, but --region named %1",
                nullptr, count, own);
  }
  for (const Tensor& tensor : variant.vector<Tensor>(VariantField::tensors)) {
    if (tensor.space == Tensor::arena && tensor.index >= count) return outside(error);
  }
  for (uint32_t i = 0; i < count; ++i) KPACK_TRY(check_region(variant, i, regions[i], error));
  for (uint32_t i = 0; i < count; ++i)
    regions[i].start = number_of(variant, i, RegionField::offset);
  context->regions = regions;
  // Each region is enough for any shapes, so the arena as a whole can never be short.
  context->buffers()[arena_buffer] = {reinterpret_cast<uint8_t*>(regions), SIZE_MAX};
  return KPACK_OK;
}
