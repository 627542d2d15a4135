// One libFuzzer program for all targets: fuzz --target=NAME [libFuzzer's arguments]
#include <cstdlib>
#include <map>
#include <new>
#include <span>

#include "packer/support/error.h"
#include "tests/fuzz/targets.h"

namespace {

using Target = void (*)(const std::string&);

const std::map<std::string, Target> targets = {
    {"json", kpack::fuzz::read_json},    {"kop", kpack::fuzz::read_kop},
    {"npy", kpack::fuzz::read_npy},      {"onnx", kpack::fuzz::read_onnx},
    {"pack", kpack::fuzz::load_pack},    {"tbe", kpack::fuzz::read_tbe},
    {"tflite", kpack::fuzz::read_tflite}};

Target chosen = nullptr;

}  // namespace

// A few bytes may rightly describe an array of gigabytes. Here, memory runs out instead.
void* operator new[](size_t size) {
  constexpr size_t largest = size_t{1} << 20;
  if (size > largest) throw std::bad_alloc();
  return std::malloc(size);
}
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const char* argument : std::span(*arguments, static_cast<size_t>(*count))) {
    for (const auto& [name, target] : targets) {
      if (argument == "--target=" + name) chosen = target;
    }
  }
  if (chosen != nullptr) return 0;
  for (const auto& [name, target] : targets) fmt::print(stderr, "usage: fuzz --target={}\n", name);
  std::exit(2);
}

/// What ran out of memory is kept out of the corpus.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    chosen({data, size});
  } catch (const kpack::Error&) {
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
  return 0;
}
