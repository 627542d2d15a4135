#include "compiler/codegen/code_pool.h"

#include <fmt/core.h>
#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "compiler/ir/print.h"
#include "packer/pack_writer.h"
#include "packer/support/threads.h"

namespace kpack {
namespace {

/// Emitting recurses as deep as one kernel's expression is, and LLVM expects 8 MiB.
constexpr size_t worker_stack_bytes = size_t{64} << 20;

std::string symbol_of(size_t kernel) { return fmt::format("kernel_{}", kernel); }

}  // namespace

uint32_t CodePool::add(Kernel kernel) {
  const auto [entry, is_new] = generated_.try_emplace(kernel.key(), kernels_.size());
  if (is_new) kernels_.emplace_back(std::move(kernel));
  return entry->second;
}

uint32_t CodePool::add(const std::string& object, const std::string& symbol) {
  const auto [entry, is_new] = prebuilt_.try_emplace(object + symbol, kernels_.size());
  if (is_new)
    kernels_.emplace_back(Prebuilt{link_flat_image({object}, {symbol}, target_.architecture),
                                   stack_bytes_of(object)});
  return entry->second;
}

std::vector<Code> CodePool::generate(unsigned jobs, const Progress& progress) const {
  std::vector<Code> codes(kernels_.size());
  std::atomic<size_t> next = 0;
  std::mutex reporting;
  size_t done = 0;
  const unsigned threads = llvm::hardware_concurrency(jobs).compute_thread_count();
  run_on_threads(std::min<size_t>(threads, codes.size()), worker_stack_bytes, [&] {
    for (size_t i = next++; i < codes.size(); i = next++) {
      if (const auto* kernel = std::get_if<Kernel>(&kernels_[i]))
        codes[i] = generate_code(*kernel, target_, symbol_of(i), CodeForm::object);
      const std::scoped_lock lock(reporting);
      if (progress) progress(++done, codes.size());
    }
  });
  return codes;
}

CodePool::Linked CodePool::link(unsigned jobs, const Progress& progress) const {
  const std::vector<Code> codes = generate(jobs, progress);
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
  Linked linked{std::move(image.bytes), {}};
  const auto call_bytes = static_cast<uint32_t>(target_.call_stack_bytes);
  for (size_t next = 0; const auto& kernel : kernels_) {
    if (const auto* prebuilt = std::get_if<Prebuilt>(&kernel)) {
      const auto start =
          static_cast<uint32_t>(round_up(std::ssize(linked.image), segment_alignment));
      linked.image.resize(start);
      linked.image.insert(linked.image.end(), prebuilt->image.bytes.begin(),
                          prebuilt->image.bytes.end());
      linked.functions.push_back(
          {start + prebuilt->image.offsets[0], prebuilt->stack_bytes + call_bytes});
    } else {
      linked.functions.push_back(
          {image.offsets[next], stack_bytes_of(objects[next]) + call_bytes +
                                    codes[linked.functions.size()].scalable_stack_bytes +
                                    (has_imports(objects[next]) ? routine_bytes : 0)});
      ++next;
    }
  }
  return linked;
}

std::string CodePool::list(uint32_t kernel, const std::string& title,
                           std::optional<CodeForm> form) const {
  const auto* generated = std::get_if<Kernel>(&kernels_[kernel]);
  if (generated == nullptr) return {};
  return fmt::format("{} {} for {}, first used by {}\n{}\n", form == CodeForm::llvm_ir ? ';' : '#',
                     symbol_of(kernel), target_.name, on_one_line(title),
                     form ? generate_code(*generated, target_, symbol_of(kernel), *form).bytes
                          : generated->text());
}

}  // namespace kpack
