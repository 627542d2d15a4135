// Times one tiny op through a kpack handle and through Run in ONNX Runtime's C API, in turns.
//
//   launch_cost ADD.kpack ADD.onnx
//
// Both add two float32 vectors of 4 into a buffer that exists. It prints the two median times in
// nanoseconds, and the heap allocations of all kpack's launches.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "kpack/single_op.hpp"

static thread_local size_t allocations = 0;

extern "C" void* __libc_malloc(size_t);
extern "C" void* __libc_memalign(size_t, size_t);
extern "C" void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
extern "C" void* aligned_alloc(size_t alignment, size_t bytes) {
  return ++allocations, __libc_memalign(alignment, bytes);
}

template <typename Action>
static double nanoseconds(const Action& action) {
  constexpr int count = 2000;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < count; ++i) action();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
             .count() /
         count;
}

int main(int argc, char** argv) {
  using namespace kpack::runtime;
  if (argc != 3) return 2;
  float x[] = {1, 2, 3, 4};
  float ours[4] = {};
  float theirs[4] = {};

  const TensorDesc vector = {KPACK_FLOAT32, {4}};
  Stream stream(host_device(), Stream::Mode::immediate);
  const OpHandle handle({Pack(argv[1])}, {"Add", {vector, vector}, {vector}}, stream.device());
  const Buffer buffers[] = {{x, sizeof x}, {x, sizeof x}, {ours, sizeof ours}};
  const auto launch = [&] { handle.launch({buffers, 2}, {buffers + 2, 1}, stream); };

  const Ort::Env environment;
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  Ort::Session session(environment, argv[2], options);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const Ort::Value input = Ort::Value::CreateTensor(memory, x, 4, vector.shape.data(), 1);
  const Ort::Value output = Ort::Value::CreateTensor(memory, theirs, 4, vector.shape.data(), 1);
  const char* names[] = {"a", "b", "y"};
  const OrtValue* inputs[] = {input, input};
  OrtValue* outputs[] = {output};
  const auto run = [&] {
    Ort::ThrowOnError(Ort::GetApi().Run(session, nullptr, names, inputs, 2, names + 2, 1, outputs));
  };

  launch();
  run();
  if (!std::ranges::equal(ours, theirs)) return 1;
  double times[2][51];
  size_t allocated = 0;
  for (int round = 0; round < 51; ++round) {
    const size_t before = allocations;
    times[0][round] = nanoseconds(launch);
    allocated += allocations - before;
    times[1][round] = nanoseconds(run);
  }
  for (auto& samples : times) std::ranges::sort(samples);
  std::printf("%f %f %zu\n", times[0][25], times[1][25], allocated);
}
