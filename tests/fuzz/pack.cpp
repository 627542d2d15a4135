// Uses a pack as an application would, up to the point of running its code.
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "kpack/external.h"
#include "kpack/host.h"
#include "schema/file_header.h"
#include "schema/pack_generated.h"
#include "tests/fuzz/targets.h"

namespace kpack::fuzz {
namespace {

using schema::FileHeader;

constexpr int64_t largest_buffer = 1 << 16;
constexpr int most_phases = 12;

/// Aligned for any use, and of just this size, so that the sanitizer sees a byte too many.
class Block {
 public:
  explicit Block(size_t size) : data_(static_cast<uint8_t*>(operator new(size, alignment)), size) {
    std::ranges::fill(data_, 0);
  }
  ~Block() { operator delete(data_.data(), alignment); }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  uint8_t* data() const { return data_.data(); }
  size_t size() const { return data_.size(); }

 private:
  static constexpr std::align_val_t alignment{64};
  std::span<uint8_t> data_;
};

void repair_segments(const Block& file, uint8_t* index, size_t size) {
  flatbuffers::Verifier verifier(index, size);
  if (!schema::VerifyIndexBuffer(verifier)) return;
  auto* segments = schema::GetMutableIndex(index)->mutable_segments();
  for (uint32_t i = 0; segments != nullptr && i < segments->size(); ++i) {
    uint8_t* bytes = segments->Data() + i * sizeof(schema::Segment);
    schema::Segment segment;
    std::memcpy(&segment, bytes, sizeof segment);
    if (segment.offset() > file.size() || segment.size() > file.size() - segment.offset()) continue;
    segment.mutate_checksum(schema::checksum(file.data() + segment.offset(), segment.size()));
    std::memcpy(bytes, &segment, sizeof segment);
  }
}

void repair_checksums(const Block& file) {
  if (file.size() < sizeof(FileHeader)) return;
  auto& header = *reinterpret_cast<FileHeader*>(file.data());
  const size_t room = file.size() - sizeof header;
  if (header.signature_size >= sizeof(uint32_t) && header.signature_size <= room) {
    uint8_t* signature = file.data() + file.size() - header.signature_size;
    const uint32_t sum =
        schema::checksum(signature + sizeof sum, header.signature_size - sizeof sum);
    std::memcpy(signature, &sum, sizeof sum);
  }
  if (header.index_size <= room) {
    repair_segments(file, file.data() + sizeof header, header.index_size);
    header.index_checksum = schema::checksum(&header + 1, header.index_size);
  }
  header.header_checksum = schema::checksum(&header, offsetof(FileHeader, header_checksum));
}

/// Reads a string to its end.
void touch(const char* text) { [[maybe_unused]] const volatile size_t length = std::strlen(text); }

class Application {
 public:
  /// `numbers` are the dims that the pack leaves open, and what its kernels report.
  explicit Application(const std::array<int64_t, 3>& numbers) : numbers_(numbers) {}

  void use(const Block& file) {
    kpack_pack pack;
    if (!ok(kpack_open(&pack, file.data(), file.size(), &error_))) return;
    ok(kpack_verify(&pack, &error_));
    for (uint32_t entry = 0; entry < std::min(kpack_entry_count(&pack), 4U); ++entry) {
      const kpack_cpu cpu = {KPACK_X86_64, UINT64_MAX};
      if (ok(kpack_select(&pack, kpack_entry_name(&pack, entry), cpu, &variant_, &error_)))
        use_variant();
    }
  }

 private:
  bool ok(kpack_status status) const {
    if (status == KPACK_OK || status == KPACK_MORE) return true;
    char text[200];
    kpack_error_text(&error_, text, sizeof text);
    return false;
  }

  int64_t next_number() { return numbers_.at(used_++ % numbers_.size()); }

  void use_variant() {
    const Block memory(variant_.context_size);
    if (!ok(kpack_context_init(&variant_, memory.data(), memory.size(), &context_, &error_)))
      return;
    describe_kernels(KPACK_BOUND);
    if (!resize()) return;
    describe_kernels(KPACK_ACTUAL);
    const kpack_external external = {"Own", nullptr, 0, nullptr, nullptr, nullptr, nullptr};
    ok(kpack_bind_externals(context_, &external, 1, &error_));
    if (!bind_buffers() || !ok(kpack_begin(context_, &error_))) return;
    for (int phase = 0; phase < most_phases && walk_phase(); ++phase) {
      if (kpack_advance(context_, &error_) != KPACK_MORE) break;
    }
  }

  void describe_kernels(kpack_sizing sizing) {
    for (uint32_t kernel = 0; kernel < variant_.kernel_count; ++kernel) {
      kpack_kernel_info info;
      ok(kpack_kernel(context_, kernel, sizing, &info, &error_));
      touch(info.name);
      touch(info.op);
      kpack_attribute attribute;
      for (uint32_t i = 0; kpack_kernel_attribute(context_, kernel, i, &attribute) == KPACK_OK;
           ++i) {
        const std::vector integers(attribute.integers,
                                   attribute.integers + attribute.integer_count);
        const std::vector reals(attribute.reals, attribute.reals + attribute.real_count);
        touch(kpack_kernel_attribute_string(context_, kernel, i, 0));
      }
    }
  }

  bool resize() {
    std::vector<kpack_shape> shapes;
    for (uint32_t i = 0; i < variant_.input_count; ++i) {
      kpack_tensor_info info;
      ok(kpack_tensor(context_, KPACK_INPUT, i, KPACK_ACTUAL, &info, &error_));
      for (int64_t& dim : std::span(info.shape.dims, info.shape.rank))
        dim = dim < 0 ? next_number() : dim;
      shapes.push_back(info.shape);
    }
    return ok(kpack_resize(context_, shapes.data(), variant_.input_count, &error_));
  }

  const Block& allocate(int64_t size) {
    return *buffers_.emplace_back(
        std::make_unique<Block>(std::clamp<int64_t>(size, 0, largest_buffer)));
  }

  const Block& allocate(kpack_role role, uint32_t index) {
    kpack_tensor_info info;
    ok(kpack_tensor(context_, role, index, KPACK_BOUND, &info, &error_));
    return allocate(info.bytes);
  }

  bool bind_buffers() {
    for (uint32_t i = 0; i < variant_.input_count; ++i) {
      const Block& input = allocate(KPACK_INPUT, i);
      if (!ok(kpack_bind_input(context_, i, input.data(), input.size(), &error_))) return false;
    }
    for (uint32_t i = 0; i < variant_.output_count; ++i) {
      const Block& output = allocate(KPACK_OUTPUT, i);
      if (!ok(kpack_bind_output(context_, i, output.data(), output.size(), &error_))) return false;
    }
    const Block& state = allocate(static_cast<int64_t>(kpack_state_size(&variant_)));
    ok(kpack_bind_state(context_, state.data(), state.size(), &error_));
    if (ok(kpack_reset_state(context_, &error_))) ok(kpack_cut_state(context_, 0, &error_));
    int64_t size = 0;
    ok(kpack_arena_size(context_, KPACK_BOUND, &size, &error_));
    const Block& arena = allocate(size);
    return ok(kpack_bind_arena(context_, arena.data(), arena.size(), &error_));
  }

  bool walk_phase() {
    const Block tasks(512);
    kpack_status status = KPACK_MORE;
    for (uint32_t cursor = 0; status == KPACK_MORE;) {
      size_t used = 0;
      status = kpack_generate(context_, KPACK_ALL_STREAMS, &cursor, tasks.data(), tasks.size(),
                              &used, &error_);
      for (size_t at = 0; at < used;) {
        const auto& task = *reinterpret_cast<const kpack_task*>(tasks.data() + at);
        imitate(task);
        at += task.size;
      }
    }
    for (void* report : reports_) {
      const int64_t number = next_number();
      std::memcpy(report, &number, sizeof number);
    }
    reports_.clear();
    return ok(status);
  }

  /// Touches all the memory that a task would. Nothing here calls the pack's code.
  void imitate(const kpack_task& task) {
    if (task.kind == KPACK_TASK_MEMSET) {
      const auto& fill = reinterpret_cast<const kpack_memset_task&>(task);
      touch_bytes(fill.destination, fill.bytes);
    } else if (task.kind == KPACK_TASK_MEMCPY) {
      const auto& copy = reinterpret_cast<const kpack_memcpy_task&>(task);
      touch_bytes(copy.source, copy.bytes);
      touch_bytes(copy.destination, copy.bytes);
    } else if (task.kind == KPACK_TASK_LAUNCH) {
      imitate_launch(reinterpret_cast<const kpack_launch_task&>(task));
    }
  }

  void imitate_launch(const kpack_launch_task& launch) {
    kpack_kernel_info kernel;
    ok(kpack_kernel(context_, launch.kernel, KPACK_ACTUAL, &kernel, &error_));
    void* const* address = kpack_launch_addresses(&launch);
    for (const kpack_role role : {KPACK_INPUT, KPACK_OUTPUT, KPACK_WORKSPACE}) {
      for (uint32_t i = 0; i < kernel.counts[role]; ++i, ++address) {
        kpack_tensor_info info;
        ok(kpack_kernel_tensor(context_, launch.kernel, role, i, KPACK_ACTUAL, &info, &error_));
        touch_bytes(*address, static_cast<size_t>(info.bytes));
        if (role == KPACK_OUTPUT && info.bytes == sizeof(int64_t)) reports_.push_back(*address);
      }
    }
  }

  static void touch_bytes(const void* data, size_t size) {
    if (size == 0) return;
    [[maybe_unused]] const std::string copy(static_cast<const char*>(data), size);
  }

  std::array<int64_t, 3> numbers_;
  size_t used_ = 0;
  kpack_error error_ = {};
  kpack_variant variant_ = {};
  kpack_context* context_ = nullptr;
  std::vector<std::unique_ptr<Block>> buffers_;
  std::vector<void*> reports_;  ///< Outputs that may be dims.
};

}  // namespace

void load_pack(const std::string& bytes) {
  std::array<int64_t, 3> numbers;
  if (bytes.size() < sizeof numbers) return;
  std::memcpy(numbers.data(), bytes.data(), sizeof numbers);
  const Block file(bytes.size() - sizeof numbers);
  std::ranges::copy(bytes.substr(sizeof numbers), file.data());
  repair_checksums(file);
  Application(numbers).use(file);
}

}  // namespace kpack::fuzz
