#include "compiler/codegen/code_pool.h"

#include <fmt/core.h>
#include <llvm/Support/ThreadPool.h>

#include <algorithm>

#include "compiler/codegen/backend.h"
#include "packer/flat_image.h"

namespace kpack {
namespace {

std::string symbol_of(size_t kernel) { return fmt::format("kernel_{}", kernel); }

}  // namespace

uint32_t CodePool::add(Kernel kernel) {
  const auto [entry, is_new] = numbers_.try_emplace(kernel.text(), kernels_.size());
  if (is_new) kernels_.push_back(std::move(kernel));
  return entry->second;
}

CodePool::Linked CodePool::link(unsigned jobs, const Progress& progress) const {
  std::vector<std::string> objects(kernels_.size());
  std::vector<std::exception_ptr> failures(kernels_.size());
  llvm::DefaultThreadPool pool(llvm::hardware_concurrency(jobs));
  std::vector<std::shared_future<void>> done;
  std::vector<std::string> symbols;
  for (size_t i = 0; i < kernels_.size(); ++i) {
    symbols.push_back(symbol_of(i));
    done.push_back(pool.async([&, i] {
      try {
        objects[i] = generate_code(kernels_[i], target_, symbol_of(i), CodeForm::object);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    }));
  }
  for (size_t i = 0; i < done.size(); ++i) {
    done[i].wait();
    if (failures[i]) std::rethrow_exception(failures[i]);
    if (progress) progress(i + 1, done.size());
  }

  FlatImage image = link_flat_image(objects, symbols);
  Linked linked{std::move(image.bytes), {}};
  for (size_t i = 0; i < objects.size(); ++i) {
    linked.functions.push_back(
        {image.offsets[i],
         stack_bytes_of(objects[i]) + static_cast<uint32_t>(target_.call_stack_bytes)});
  }
  return linked;
}

std::string CodePool::list(uint32_t kernel, const std::string& title, Listing listing) const {
  std::string heading =
      fmt::format("{} for {}, first used by {}", symbol_of(kernel), target_.name, title);
  std::ranges::replace_if(heading, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  if (listing == Listing::loops) return fmt::format("# {}\n{}\n", heading, kernels_[kernel].text());
  const bool is_ir = listing == Listing::llvm_ir;
  return fmt::format("{} {}\n{}\n", is_ir ? ';' : '#', heading,
                     generate_code(kernels_[kernel], target_, symbol_of(kernel),
                                   is_ir ? CodeForm::llvm_ir : CodeForm::assembly));
}

}  // namespace kpack
