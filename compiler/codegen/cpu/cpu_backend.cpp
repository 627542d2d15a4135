#include "compiler/codegen/cpu/cpu_backend.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/ir/print.h"

namespace kpack {
namespace {

std::string symbol_of(size_t kernel) { return fmt::format("kernel_{}", kernel); }

}  // namespace

uint32_t CpuBackend::add(Kernel kernel) {
  const auto [entry, is_new] = generated_.try_emplace(kernel.key(), kernels_.size());
  if (is_new) kernels_.emplace_back(std::move(kernel));
  return entry->second;
}

uint32_t CpuBackend::add(const PrebuiltKernel& kernel) {
  const std::string& object = kernel.binary;
  const std::string& symbol = kernel.symbol;
  const auto [entry, is_new] = prebuilt_.try_emplace(object + symbol, kernels_.size());
  if (is_new)
    kernels_.emplace_back(Prebuilt{link_flat_image({object}, {symbol}, target_.architecture),
                                   stack_bytes_of(object)});
  return entry->second;
}

void CpuBackend::build(PackWriter& pack, unsigned jobs, const Progress& progress) {
  std::vector<Code> codes(kernels_.size());
  for_each_kernel(codes.size(), jobs, progress, [&](size_t i) {
    if (const auto* kernel = std::get_if<Kernel>(&kernels_[i]))
      codes[i] = generate_code(*kernel, target_, symbol_of(i), CodeForm::object);
  });
  segment_ = pack.add_segment(schema::SegmentKind::code, link(codes));
}

std::vector<std::byte> CpuBackend::link(const std::vector<Code>& codes) {
  std::vector<std::string> objects;
  std::vector<std::string> symbols;
  for (size_t i = 0; i < kernels_.size(); ++i) {
    if (!std::holds_alternative<Kernel>(kernels_[i])) continue;
    objects.push_back(codes[i].bytes);
    symbols.push_back(symbol_of(i));
  }

  uint32_t routine_bytes = 0;
  if (std::ranges::any_of(objects, has_imports)) {
    constexpr uint32_t deepest_calls = 4;  // As from ceil through add and pack to a long shift.
    routine_bytes =
        deepest_calls * (largest_frame_of(objects.emplace_back(generate_routines(target_))) +
                         static_cast<uint32_t>(target_.pointer_bits / 8));
  }
  FlatImage image = link_flat_image(objects, symbols, target_.architecture);
  const auto call_bytes = static_cast<uint32_t>(target_.call_stack_bytes);
  for (size_t next = 0; const auto& kernel : kernels_) {
    if (const auto* prebuilt = std::get_if<Prebuilt>(&kernel)) {
      const auto start =
          static_cast<uint32_t>(round_up(std::ssize(image.bytes), segment_alignment));
      image.bytes.resize(start);
      image.bytes.insert(image.bytes.end(), prebuilt->image.bytes.begin(),
                         prebuilt->image.bytes.end());
      functions_.push_back(
          {start + prebuilt->image.offsets[0], prebuilt->stack_bytes + call_bytes});
    } else {
      functions_.push_back(
          {image.offsets[next], stack_bytes_of(objects[next]) + call_bytes +
                                    codes[functions_.size()].scalable_stack_bytes +
                                    (has_imports(objects[next]) ? routine_bytes : 0)});
      ++next;
    }
  }
  return std::move(image.bytes);
}

void CpuBackend::require_cpu(schema::VariantT& variant) const {
  variant.architecture = target_.architecture;
  variant.features |= target_.features;
}

// A variant that leaves everything to an accelerator runs on any host.
void CpuBackend::describe(schema::VariantT& variant) const {
  variant.code_segment = segment_;
  if (!target_.accelerator) require_cpu(variant);
}

void CpuBackend::place(uint32_t kernel, schema::KernelT& record, schema::VariantT& variant) const {
  record.code_offset = functions_[kernel].offset;
  variant.stack_bytes = std::max(variant.stack_bytes, functions_[kernel].stack_bytes);
  require_cpu(variant);
}

std::string CpuBackend::list(const Titles& titles, std::optional<CodeForm> form) const {
  std::string text;
  for (const auto& [number, title] : titles) {
    const auto* kernel = std::get_if<Kernel>(&kernels_[number]);
    if (kernel == nullptr || form == CodeForm::mlir) continue;
    text += fmt::format(
        "{} {} for {}, first used by {}\n{}\n", form == CodeForm::llvm_ir ? ';' : '#',
        symbol_of(number), target_.name, on_one_line(title),
        form ? generate_code(*kernel, target_, symbol_of(number), *form).bytes : kernel->text());
  }
  return text;
}

}  // namespace kpack
