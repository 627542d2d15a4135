// Runs a pack through the C++ API on Windows, and prints its first output as int32s. Its input is
// 0, 1, 2...
//
// Wine commits a whole stack at once, which would hide a missing probe. So each thread that is
// about to run a kernel first gets its stack as Windows keeps one: committed only as far as it is
// in use, with one guard page below.
#include <windows.h>

#include <cstdio>
#include <numeric>

#include "kpack/session.hpp"

namespace {

using namespace kpack::runtime;

void shrink_stack() {
  constexpr size_t page = 4096;
  ULONG_PTR bottom = 0;
  ULONG_PTR top = 0;
  GetCurrentThreadStackLimits(&bottom, &top);
  auto* lowest = reinterpret_cast<char*>(bottom) + 4 * page;
  auto* limit = reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(&top) / page * page) - 4 * page;
  if (VirtualFree(lowest, limit - lowest, MEM_DECOMMIT) == 0 ||
      VirtualAlloc(limit - page, page, MEM_COMMIT, PAGE_READWRITE | PAGE_GUARD) == nullptr)
    std::exit(2);
  reinterpret_cast<NT_TIB*>(NtCurrentTeb())->StackLimit = limit;
}

/// An application's own executor, which knows nothing of how kernels are called.
int32_t run_blocks(void*, kpack_kernel_fn kernel, const kpack_kernel_args* given) {
  shrink_stack();
  kpack_kernel_args args = *given;
  int32_t result = 0;
  for (; args.block_index < args.block_dim && result == 0; ++args.block_index)
    result = kernel(&args);
  return result;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) return 2;
  const kpack_executor executor = {run_blocks, nullptr};
  Session session(Pack(argv[1]), "", host_device(&executor));
  std::vector<int32_t> values(session.input(0).bytes / sizeof(int32_t));
  std::iota(values.begin(), values.end(), 0);
  const std::vector<Buffer> outputs = session.allocate_outputs();
  session.bind(std::vector{Buffer::of(values)}, outputs);
  session.run();
  for (size_t i = 0; i < outputs[0].size / sizeof(int32_t); ++i)
    std::printf("%d ", static_cast<const int32_t*>(outputs[0].data)[i]);
} catch (const Error& error) {
  std::printf("caught: %s", error.what());
}
