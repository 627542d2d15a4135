// Running a pack through the C API: sizes, bindings, tasks, threads and the stack.
#include <algorithm>
#include <thread>

#include "kpack/tasks.h"
#include "tests/catch.h"
#include "tests/conformance/random_model.h"

namespace kpack::test {
namespace {

Array rows_of(int64_t count, double first) {
  const Array x(DType::float32, {count, 3});
  for (int64_t i = 0; i < x.size(); ++i) x.set(i, {.real = first + static_cast<double>(i * i % 5)});
  return x;
}

struct Context {
  explicit Context(const kpack_variant& variant) : memory(variant.context_size) {
    REQUIRE(kpack_context_init(&variant, memory.data(), memory.size(), &self, nullptr) == KPACK_OK);
  }
  Fenced memory;
  kpack_context* self = nullptr;
};

}  // namespace

TEST_CASE("buffers one byte short, or not bound, are refused") {
  const LoadedPack pack(classifier(DimSpec::fixed(2)));
  kpack_error error;
  CHECK(kpack_run(Context(pack.variant()).self, nullptr, &error) == KPACK_BUFFER_TOO_SMALL);
  const BoundRun run(pack.variant(), {rows_of(2, 0)});
  int64_t bytes = 0;
  REQUIRE(kpack_arena_size(run.context(), KPACK_ACTUAL, &bytes, nullptr) == KPACK_OK);
  const Fenced memory(static_cast<size_t>(bytes));
  CHECK(kpack_bind_arena(run.context(), memory.data(), memory.size() - 1, &error) ==
        KPACK_BUFFER_TOO_SMALL);
  CHECK(kpack_bind_input(run.context(), 0, memory.data(), 23, &error) == KPACK_BUFFER_TOO_SMALL);
  CHECK(text_of(error) == "the buffer for \"x\" has 23 bytes, but needs 24");
  CHECK(kpack_bind_output(run.context(), 0, memory.data() + 1, 16, &error) == KPACK_MISALIGNED);
}

TEST_CASE("sizes are the upper ends of the ranges until a resize makes them actual") {
  const LoadedPack pack(classifier({1, 8, "rows"}));
  const Context context(pack.variant());
  kpack_tensor_info info;
  kpack_error error;
  CHECK(kpack_tensor(context.self, KPACK_OUTPUT, 0, KPACK_ACTUAL, &info, &error) ==
        KPACK_SIZE_UNKNOWN);
  REQUIRE(kpack_tensor(context.self, KPACK_OUTPUT, 0, KPACK_BOUND, &info, &error) == KPACK_OK);
  CHECK(info.bytes == 64);

  kpack_shape shape = {2, {3, 3}};
  REQUIRE(kpack_resize(context.self, &shape, 1, &error) == KPACK_OK);
  REQUIRE(kpack_kernel_tensor(context.self, pack.variant().kernel_count - 1, KPACK_OUTPUT, 0,
                              KPACK_ACTUAL, &info, &error) == KPACK_OK);
  CHECK(info.bytes == 24);
  shape.dims[0] = 9;
  CHECK(kpack_resize(context.self, &shape, 1, &error) == KPACK_BAD_SHAPE);
  CHECK(text_of(error) == "dim \"rows\" is 9, outside its range 1..8");
  CHECK(kpack_run(context.self, nullptr, &error) == KPACK_SIZE_UNKNOWN);
}

TEST_CASE("an unbounded dim has no bound, and its sizes are checked for overflow") {
  const LoadedPack pack(classifier({1, std::nullopt, "rows"}));
  const Context context(pack.variant());
  int64_t bytes = 0;
  kpack_error error;
  CHECK(kpack_arena_size(context.self, KPACK_BOUND, &bytes, &error) == KPACK_SIZE_UNKNOWN);
  const kpack_shape shape = {2, {INT64_MAX / 4, 3}};
  CHECK(kpack_resize(context.self, &shape, 1, &error) == KPACK_BAD_SHAPE);
  CHECK_THAT(text_of(error), mentions("overflows"));
}

TEST_CASE("tasks generated a few at a time give what a run gives") {
  const LoadedPack pack(classifier(DimSpec::fixed(5)));
  const BoundRun run(pack.variant(), {rows_of(5, 0)});
  const Fenced list(96);
  REQUIRE(kpack_begin(run.context(), nullptr) == KPACK_OK);
  uint32_t launches = 0;
  kpack_status status = KPACK_MORE;
  for (uint32_t cursor = 0; status == KPACK_MORE; ++launches) {
    size_t used = 0;
    status = kpack_generate(run.context(), 0, &cursor, list.data(), list.size(), &used, nullptr);
    const auto* task = reinterpret_cast<const kpack_task*>(list.data());
    REQUIRE(used == task->size);
    REQUIRE(kpack_execute(task, nullptr, nullptr) == KPACK_OK);
  }
  CHECK(kpack_advance(run.context(), nullptr) == KPACK_OK);
  CHECK(launches == pack.variant().kernel_count);
  CHECK(values_of(run.outputs()[0]) ==
        values_of(BoundRun(pack.variant(), {rows_of(5, 0)}).run()[0]));

  const kpack_task unknown = {99, 0, sizeof(kpack_task)};
  CHECK(kpack_execute(&unknown, nullptr, nullptr) == KPACK_UNSUPPORTED_TASK);
}

TEST_CASE("eight threads share one pack and one pool, with a context each") {
  const LoadedPack pack(classifier({1, std::nullopt, "rows"}));
  kpack_pool* pool = nullptr;
  REQUIRE(kpack_pool_create(3, &pool, nullptr) == KPACK_OK);
  std::vector<std::vector<double>> results(8);
  const auto input = [](size_t i) {
    return rows_of(static_cast<int64_t>(20'000 + i), static_cast<double>(i));
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      threads.emplace_back([&, i] {
        results[i] =
            values_of(BoundRun(pack.variant(), {input(i)}).run(kpack_pool_executor(pool))[0]);
      });
    }
  }
  kpack_pool_destroy(pool);
  for (size_t i = 0; i < results.size(); ++i)
    CHECK((results[i] == values_of(BoundRun(pack.variant(), {input(i)}).run()[0])));
}

TEST_CASE("no kernel uses more stack than its variant states") {
  for (uint32_t seed = 0; seed < 12; ++seed) {
    const RandomModel random(seed);
    const LoadedPack pack(random.with_symbolic_dims());
    // Paints the stack below this frame, runs one kernel's blocks, and looks for the lowest mark.
    struct Gauge {
      [[gnu::noinline]] static int32_t run(void* self, kpack_kernel_fn kernel,
                                           const kpack_kernel_args* args) {
        constexpr size_t depth = 1 << 19;
        volatile char* top = nullptr;
        __asm__ volatile("mov %%rsp, %0" : "=r"(top));
        for (size_t i = 1; i <= depth; ++i) *(top - i) = 0x5a;
        const int32_t result = kernel(args);
        size_t used = depth;
        while (used > 0 && *(top - used) == 0x5a) --used;
        *static_cast<size_t*>(self) = std::max(*static_cast<size_t*>(self), used);
        return result;
      }
    };
    size_t deepest = 0;
    const kpack_executor executor = {Gauge::run, &deepest};
    // What a frame loses to alignment depends on where in a line the caller's stack ends.
    for (int shift = 0; shift < 4; ++shift) {
      *static_cast<volatile char*>(__builtin_alloca(16)) = 0;
      BoundRun(pack.variant(), random.inputs).run(&executor);
    }
    CHECK(deepest <= pack.variant().stack_bytes);
    CHECK((deepest > 0 || pack.variant().kernel_count == 0));
  }
}

}  // namespace kpack::test
