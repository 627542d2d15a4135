#include <algorithm>
#include <cstring>
#include <fstream>
#include <thread>

#include "kpack/ed25519.h"
#include "kpack/tasks.h"
#include "packer/signing.h"
#include "schema/file_header.h"
#include "tests/catch.h"
#include "tests/compiler/random_model.h"

namespace kpack::test {
namespace {

/// y = softmax(x @ w), with x of [rows, 3].
Model classifier(const DimSpec& rows) {
  Model model{"classify", "", {}};
  model.graph.inputs = {spec_of("x", DType::float32, {1, 3})};
  model.graph.inputs[0].shape.value()[0] = rows;
  model.graph.constants["w"] =
      Array::of<double>(DType::float32, {1, 0, 0, 1, 1, 1}).reshaped({3, 2});
  model.graph.nodes = {onnx_node("MatMul", {"x", "w"}, "t"), onnx_node("Softmax", {"t"}, "y")};
  model.graph.outputs = {"y"};
  return model;
}

Array rows_of(int64_t count, double first) {
  const Array x(DType::float32, {count, 3});
  for (int64_t i = 0; i < x.size(); ++i) x.set(i, {.real = first + static_cast<double>(i * i % 5)});
  return x;
}

std::string text_of(const kpack_error& error) {
  char text[256];
  return kpack_error_text(&error, text, sizeof text);
}

struct Context {
  explicit Context(const kpack_variant& variant) : memory(variant.context_size) {
    REQUIRE(kpack_context_init(&variant, memory.data(), memory.size(), &self, nullptr) == KPACK_OK);
  }
  Fenced memory;
  kpack_context* self = nullptr;
};

/// The first key pair of RFC 8032's test vectors.
constexpr PrivateKey private_key = {{0x9d, 0x61, 0xb1, 0x9d, 0xef, 0xfd, 0x5a, 0x60,
                                     0xba, 0x84, 0x4a, 0xf4, 0x92, 0xec, 0x2c, 0xc4,
                                     0x44, 0x49, 0xc5, 0x69, 0x7b, 0x32, 0x69, 0x19,
                                     0x70, 0x3b, 0xac, 0x03, 0x1c, 0xae, 0x7f, 0x60}};
constexpr PublicKey public_key = {0xd7, 0x5a, 0x98, 0x01, 0x82, 0xb1, 0x0a, 0xb7, 0xd5, 0x4b, 0xfe,
                                  0xd3, 0xc9, 0x64, 0x07, 0x3a, 0x0e, 0xe1, 0x72, 0xf3, 0xda, 0xa6,
                                  0x23, 0x25, 0xaf, 0x02, 0x1a, 0x68, 0xf7, 0x07, 0x51, 0x1a};

std::vector<std::byte> signed_copy(const LoadedPack& loaded) {
  return sign_pack({loaded.bytes().data(), loaded.size()}, private_key);
}

Fenced aligned_copy(Bytes pack) {
  Fenced copy(static_cast<size_t>(round_up(std::ssize(pack), segment_alignment)));
  std::ranges::copy(pack, copy.data());
  return copy;
}

void check_that_any_change_is_found(Bytes original,
                                    const std::function<bool(const std::byte*, size_t)>& is_sound) {
  const Fenced copy = aligned_copy(original);
  std::byte* bytes = copy.data();
  REQUIRE(is_sound(bytes, original.size()));
  for (size_t i = 0; i < original.size(); ++i) {
    const auto bit = static_cast<std::byte>(1 << i % 8);
    bytes[i] ^= bit;
    if (is_sound(bytes, original.size())) FAIL("a change to byte " << i << " passed");
    bytes[i] ^= bit;
    if (is_sound(bytes, i)) FAIL("the first " << i << " bytes passed");
  }
}

}  // namespace

TEST_CASE("any changed or missing byte of a pack is found") {
  const LoadedPack loaded(classifier(DimSpec::fixed(2)));
  const auto is_sound = [](const std::byte* bytes, size_t size) {
    kpack_pack pack;
    return kpack_open(&pack, bytes, size, nullptr) == KPACK_OK &&
           kpack_verify(&pack, nullptr) == KPACK_OK;
  };
  check_that_any_change_is_found({loaded.bytes().data(), loaded.size()}, is_sound);
  check_that_any_change_is_found(signed_copy(loaded), is_sound);
}

TEST_CASE("with a key, no altered pack even opens") {
  const LoadedPack loaded(classifier(DimSpec::fixed(2)));
  const kpack_hooks hooks = kpack_trust_key(public_key.data());
  kpack_pack pack;
  check_that_any_change_is_found(signed_copy(loaded), [&](const std::byte* bytes, size_t size) {
    return kpack_open_with_hooks(&pack, bytes, size, &hooks, nullptr) == KPACK_OK;
  });
  CHECK(kpack_open_with_hooks(&pack, loaded.bytes().data(), loaded.size(), &hooks, nullptr) ==
        KPACK_UNTRUSTED);
}

TEST_CASE("writing to a file does not change the pack whose signature was checked") {
  const std::vector<std::byte> bytes = signed_copy(LoadedPack(classifier(DimSpec::fixed(2))));
  const ScratchFolder folder;
  const std::string path = folder.path("signed.kpack");
  write_file(path, {bytes});
  const runtime::Pack pack(path, kpack_trust_key(public_key.data()));
  std::fstream(path, std::ios::in | std::ios::out) << std::string(bytes.size(), 'x');
  CHECK(std::memcmp(kpack_module_pack(pack.module())->bytes, bytes.data(), bytes.size()) == 0);
}

TEST_CASE("the cache hook gets the code of a pack that has passed its checks, and of no other") {
  const LoadedPack loaded(classifier(DimSpec::fixed(2)));
  using Images = std::vector<std::pair<const void*, size_t>>;
  Images images;
  kpack_hooks hooks = {};
  hooks.self = &images;
  hooks.synchronize_code = [](void* self, const void* code, size_t size) {
    static_cast<Images*>(self)->emplace_back(code, size);
  };
  kpack_pack pack;
  kpack_variant variant;
  std::byte* bytes = loaded.bytes().data();
  REQUIRE(kpack_open_with_hooks(&pack, bytes, loaded.size(), &hooks, nullptr) == KPACK_OK);
  REQUIRE(kpack_select(&pack, nullptr, kpack_host_cpu(), &variant, nullptr) == KPACK_OK);
  bytes[static_cast<const std::byte*>(variant.code) - bytes] ^= std::byte{1};
  CHECK(kpack_open_with_hooks(&pack, bytes, loaded.size(), &hooks, nullptr) == KPACK_DAMAGED);
  CHECK((images == Images{{variant.code, variant.code_size}}));
}

TEST_CASE("a malformed index with good checksums is refused or harmless") {
  const LoadedPack loaded(classifier({1, 8, "rows"}));
  std::byte* bytes = loaded.bytes().data();
  auto& header = *reinterpret_cast<schema::FileHeader*>(bytes);
  int refused = 0;
  for (size_t i = sizeof header; i < sizeof header + header.index_size; ++i) {
    for (const std::byte change : {std::byte{0x01}, std::byte{0x80}, std::byte{0xff}}) {
      bytes[i] ^= change;
      header.index_checksum = schema::checksum(&header + 1, header.index_size);
      header.header_checksum =
          schema::checksum(&header, offsetof(schema::FileHeader, header_checksum));
      kpack_pack pack;
      kpack_variant variant;
      if (kpack_open(&pack, bytes, loaded.size(), nullptr) == KPACK_OK &&
          kpack_select(&pack, nullptr, kpack_host_cpu(), &variant, nullptr) == KPACK_OK) {
        const Fenced memory(variant.context_size);
        kpack_context* context = nullptr;
        const kpack_shape shape = {2, {4, 3}};
        if (kpack_context_init(&variant, memory.data(), memory.size(), &context, nullptr) ==
            KPACK_OK)
          kpack_resize(context, &shape, 1, nullptr);
      } else {
        ++refused;
      }
      bytes[i] ^= change;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("a pack for another CPU, version or address is refused by name") {
  CompileOptions options;
  options.targets = {find_target("x86-64-v4").value(), find_target("x86-64-v2").value()};
  const LoadedPack loaded(classifier(DimSpec::fixed(2)), options);
  const kpack_pack* pack = kpack_module_pack(loaded.module());
  kpack_variant variant;
  kpack_error error;
  const auto chosen = [&](uint64_t features) {
    return kpack_select(pack, "classify", {KPACK_X86_64, features}, &variant, &error) == KPACK_OK
               ? variant.target
               : text_of(error);
  };
  CHECK(chosen(KPACK_FEATURE_X86_V2 | KPACK_FEATURE_X86_V3 | KPACK_FEATURE_X86_V4) == "x86-64-v4");
  CHECK(chosen(3) == "x86-64-v2");
  CHECK(chosen(0) == "the pack is built for x86-64-v4, which this CPU cannot run");

  const Fenced odd(loaded.bytes().size() + 1);
  std::memcpy(odd.data(), loaded.bytes().data(), loaded.size());
  kpack_pack other;
  CHECK(kpack_open(&other, odd.data(), loaded.size(), &error) == KPACK_MISALIGNED);
  odd.data()[offsetof(schema::FileHeader, format)] = std::byte{9};
  CHECK(kpack_open(&other, odd.data(), loaded.size(), &error) == KPACK_UNSUPPORTED_VERSION);
  CHECK_THAT(text_of(error), mentions("format version 9"));
}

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
        constexpr size_t depth = 1 << 15;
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
    BoundRun(pack.variant(), random.inputs).run(&executor);
    CHECK(deepest <= pack.variant().stack_bytes);
    CHECK((deepest > 0 || pack.variant().kernel_count == 0));
  }
}

}  // namespace kpack::test
