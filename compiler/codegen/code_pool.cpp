#include "compiler/codegen/code_pool.h"

#include <fmt/core.h>
#include <llvm/Support/ThreadPool.h>

#include <algorithm>

#include "compiler/codegen/cpu/backend.h"
#include "packer/pack_writer.h"

namespace kpack {
namespace {

std::string symbol_of(size_t kernel) { return fmt::format("kernel_{}", kernel); }

}  // namespace

uint32_t CodePool::add(Kernel kernel) {
  const auto [entry, is_new] = numbers_.try_emplace(kernel.text(), kernels_.size());
  if (is_new) kernels_.emplace_back(std::move(kernel));
  return entry->second;
}

uint32_t CodePool::add(const std::string& object, const std::string& symbol) {
  const auto [entry, is_new] = numbers_.try_emplace(object + symbol, kernels_.size());
  if (is_new)
    kernels_.emplace_back(Prebuilt{link_flat_image({object}, {symbol}, target_.architecture),
                                   stack_bytes_of(object)});
  return entry->second;
}

CodePool::Linked CodePool::link(unsigned jobs, const Progress& progress) const {
  llvm::DefaultThreadPool pool(llvm::hardware_concurrency(jobs));
  std::vector<std::shared_future<Code>> pending;
  std::vector<std::string> symbols;
  for (size_t i = 0; i < kernels_.size(); ++i) {
    const auto* kernel = std::get_if<Kernel>(&kernels_[i]);
    if (kernel == nullptr) continue;
    pending.push_back(pool.async([this, kernel, symbol = symbols.emplace_back(symbol_of(i))] {
      return generate_code(*kernel, target_, symbol, CodeForm::object);
    }));
  }
  std::vector<std::string> objects;
  for (const auto& object : pending) {
    objects.push_back(object.get().bytes);
    if (progress) progress(objects.size(), pending.size());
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
                                    pending[next].get().scalable_stack_bytes +
                                    (has_imports(objects[next]) ? routine_bytes : 0)});
      ++next;
    }
  }
  return linked;
}

std::string CodePool::list(uint32_t kernel, const std::string& title, Listing listing) const {
  const auto* generated = std::get_if<Kernel>(&kernels_[kernel]);
  if (generated == nullptr) return {};
  std::string heading =
      fmt::format("{} for {}, first used by {}", symbol_of(kernel), target_.name, title);
  std::ranges::replace_if(heading, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  if (listing == Listing::loops) return fmt::format("# {}\n{}\n", heading, generated->text());
  const bool is_ir = listing == Listing::llvm_ir;
  return fmt::format("{} {}\n{}\n", is_ir ? ';' : '#', heading,
                     generate_code(*generated, target_, symbol_of(kernel),
                                   is_ir ? CodeForm::llvm_ir : CodeForm::assembly)
                         .bytes);
}

}  // namespace kpack
