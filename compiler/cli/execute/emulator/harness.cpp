// Bare-metal firmware that runs one job with the real runtime core, and reports by semihosting.
#include "compiler/cli/execute/emulator/job.h"
#include "kpack/tasks.h"

using kpack::emulator::Job;
using kpack::emulator::Outcome;

extern "C" {
extern const Job job;  // These two are placed by the linker, for each board.
extern char stack_top[];
[[noreturn]] void run_job();
}

namespace {

enum Request : uint8_t { open_file = 1, close_file = 2, write_file = 5, exit_with_status = 0x20 };

#if defined(__ARM_ARCH_7A__) || UINTPTR_MAX > UINT32_MAX
constexpr bool is_microcontroller = false;
#else
constexpr bool is_microcontroller = true;
#endif

#if defined(__ARM_ARCH_7A__)

// The processor starts in Arm state. This opens coprocessors 10 and 11, and turns NEON on.
__asm__(
    ".section .start, \"ax\"\n .arm\n .fpu neon\n ldr sp, =stack_top\n mov r0, 0xf00000\n"
    "mcr p15, 0, r0, c1, c0, 2\n isb\n mov r0, 0x40000000\n vmsr fpexc, r0\n"
    "ldr r0, =run_job\n bx r0\n .ltorg\n .thumb\n");

uint32_t ticks_since(uint32_t start) {
  uint64_t now = 0;
  __asm__ volatile("mrrc p15, 1, %Q0, %R0, c14" : "=r"(now));  // CNTVCT
  return static_cast<uint32_t>(now) - start;
}

uintptr_t ask_host(Request request, const uintptr_t* arguments) {
  register uintptr_t result __asm__("r0") = request;
  register const uintptr_t* block __asm__("r1") = arguments;
  __asm__ volatile("svc 0xab" : "+r"(result) : "r"(block) : "memory");
  return result;
}

#elif defined(__thumb__)

[[noreturn]] void reset() {
  constexpr uintptr_t coprocessor_access = 0xe000ed88;
  *reinterpret_cast<volatile uint32_t*>(coprocessor_access) = 0xf << 20;
  __asm__ volatile("dsb; isb");
  auto* systick = reinterpret_cast<volatile uint32_t*>(0xe000e010);
  systick[1] = 0xffffff;
  systick[0] = 5;  // On, at the processor's clock.
  run_job();
}

void fault();
[[gnu::used, gnu::section(".start")]] const void* const vectors[] = {
    stack_top, reinterpret_cast<void*>(reset), nullptr, reinterpret_cast<void*>(fault)};

/// SysTick counts down, in 24 bits.
uint32_t ticks_since(uint32_t start) {
  return (0 - *reinterpret_cast<volatile uint32_t*>(0xe000e018) - start) & 0xffffff;
}

uintptr_t ask_host(Request request, const uintptr_t* arguments) {
  register uintptr_t result __asm__("r0") = request;
  register const uintptr_t* block __asm__("r1") = arguments;
  __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
  return result;
}

void fault() {
  const uintptr_t arguments[] = {0x20026, 3};
  ask_host(exit_with_status, arguments);
}

#elif defined(__riscv)

// Turns the FPU and the vector unit on, where there are any.
__asm__(
    ".section .start, \"ax\"\n la sp, stack_top\n li t0, 0x2200\n csrs mstatus, t0\n j run_job\n");

uint32_t ticks_since(uint32_t start) {
  uint32_t now = 0;
  __asm__ volatile("csrr %0, minstret" : "=r"(now));
  return now - start;
}

uintptr_t ask_host(Request request, const uintptr_t* arguments) {
  register uintptr_t result __asm__("a0") = request;
  register const uintptr_t* block __asm__("a1") = arguments;
  __asm__ volatile(
      ".balign 16\n .option push\n .option norvc\n slli x0, x0, 31\n ebreak\n srai x0, x0, 7\n "
      ".option pop"
      : "+r"(result)
      : "r"(block)
      : "memory");
  return result;
}

#else

// Turns NEON on.
__asm__(
    ".section .start, \"ax\"\n ldr x0, =stack_top\n mov sp, x0\n mov x0, 0x300000\n msr cpacr_el1, "
    "x0\n isb\n b run_job\n");

uint32_t ticks_since(uint32_t start) {
  uint64_t now = 0;
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(now));
  return static_cast<uint32_t>(now) - start;
}

uintptr_t ask_host(Request request, const uintptr_t* arguments) {
  register uintptr_t result __asm__("x0") = request;
  register const uintptr_t* block __asm__("x1") = arguments;
  __asm__ volatile("hlt 0xf000" : "+r"(result) : "r"(block) : "memory");
  return result;
}

#endif

void mark(uint32_t number) {
  static_cast<void>(reinterpret_cast<const volatile char*>(&job)[job.marks_offset + number]);
}

void mark_launch(void*, const kpack_task* task) {
  if (task->kind == KPACK_TASK_LAUNCH)
    mark(reinterpret_cast<const kpack_launch_task*>(task)->kernel);
}

class Run {
 public:
  Run() {
    constexpr uintptr_t write_binary = 5;
    const uintptr_t arguments[] = {reinterpret_cast<uintptr_t>("result"), write_binary, 6};
    file_ = ask_host(open_file, arguments);
  }

  [[noreturn]] void run() {
    const auto* base = reinterpret_cast<const char*>(&job);
    const char* entry = base + sizeof job;
    kpack_pack pack;
    kpack_variant variant;
    check(kpack_open(&pack, base + job.pack_offset, job.pack_size, &error_));
    check(kpack_select(&pack, entry, {job.architecture, job.features}, &variant, &error_));
    check(kpack_context_init(&variant, take(variant.context_size), variant.context_size, &context_,
                             &error_));
    check(kpack_resize(context_, reinterpret_cast<const kpack_shape*>(base + job.shapes_offset),
                       variant.input_count, &error_));
    if (job.seed != 0) kpack_set_seed(context_, job.seed);

    output_count_ = variant.output_count;
    outputs_ = static_cast<Block*>(take(uint64_t{output_count_} * sizeof(Block)));
    for (uint32_t i = 0; i < output_count_; ++i) outputs_[i] = {};
    provide_regions(variant);
    provide_memory();
    const char* rest = provide_inputs(base + job.data_offset, variant.input_count);
    const Block state = provide_state(rest, kpack_state_size(&variant));

    Outcome outcome = job.marks_offset != 0 ? profile(variant.kernel_count) : measure();
    check_guards();
    outcome.context_bytes = static_cast<uint32_t>(variant.context_size);
    write(&outcome, sizeof outcome);
    for (uint32_t i = 0; i < variant.output_count; ++i) {
      const size_t bytes = size_of(KPACK_OUTPUT, i, KPACK_ACTUAL);
      write(&info_.shape, sizeof info_.shape);
      write(outputs_[i].data, bytes);
    }
    write(state.data, state.size);
    finish();
  }

 private:
  struct Block {
    void* data;
    size_t size;
  };

  static constexpr size_t stack_bytes = (is_microcontroller ? 16 : 96) << 10;
  static constexpr size_t guard_bytes = 64;
  static constexpr char paint = 0x5a;

  /// Each has guards of its own.
  void provide_regions(const kpack_variant& variant) {
    const uint32_t count = kpack_region_count(&variant);
    if (count == 0) return;
    regions_ = static_cast<kpack_region*>(take(uint64_t{count} * sizeof(kpack_region)));
    for (uint32_t i = 0; i < count; ++i) {
      const size_t bytes = kpack_region_size(&variant, i);
      regions_[i] = {take(bytes), bytes, 0};
    }
    check(kpack_bind_regions(context_, regions_, count, &error_));
  }

  void provide_arena() {
    int64_t arena_bytes = 0;
    check(kpack_arena_size(context_, KPACK_BOUND, &arena_bytes, &error_));
    enlarge(arena_, arena_bytes);
    check(kpack_bind_arena(context_, arena_.data, arena_.size, &error_));
  }

  /// Binds outputs and an arena of just the sizes that are needed so far.
  void provide_memory() {
    if (regions_ == nullptr) provide_arena();
    for (uint32_t i = 0; i < output_count_; ++i) {
      if (job.shares_io) {
        check(kpack_bind_shared(context_, KPACK_OUTPUT, i, &outputs_[i].data, &error_));
        continue;
      }
      kpack_tensor(context_, KPACK_OUTPUT, i, KPACK_BOUND, &info_, nullptr);
      if (info_.bytes < 0 || !enlarge(outputs_[i], info_.bytes)) continue;
      check(kpack_bind_output(context_, i, outputs_[i].data, outputs_[i].size, &error_));
    }
  }

  /// Gives the end of their data.
  const char* provide_inputs(const char* data, uint32_t count) {
    for (uint32_t i = 0; i < count; ++i) {
      const size_t bytes = size_of(KPACK_INPUT, i, KPACK_ACTUAL);
      if (job.shares_io) {
        void* place = nullptr;
        check(kpack_bind_shared(context_, KPACK_INPUT, i, &place, &error_));
        __builtin_memcpy(place, data, bytes);
      } else {
        check(kpack_bind_input(context_, i, data, bytes, &error_));
      }
      data += (bytes + 7) / 8 * 8;
    }
    return data;
  }

  Block provide_state(const char* data, size_t bytes) {
    if (bytes == 0) return {};
    const Block state = {take(bytes), bytes};
    __builtin_memcpy(state.data, data, bytes);
    check(kpack_bind_state(context_, state.data, bytes, &error_));
    return state;
  }

  bool enlarge(Block& block, int64_t bytes) {
    if (block.data != nullptr && static_cast<uint64_t>(bytes) <= block.size) return false;
    const Block larger = {take(static_cast<uint64_t>(bytes)), static_cast<size_t>(bytes)};
    if (block.size > 0) __builtin_memcpy(larger.data, block.data, block.size);
    block = larger;
    return true;
  }

  [[gnu::noinline]] Outcome measure() {
    volatile char* floor = stack_top - stack_bytes;
    const auto* frame = static_cast<const char*>(__builtin_frame_address(0));
    for (volatile char* next = floor; next < frame - 128; ++next) *next = paint;
    const uint32_t start = ticks_since(0);
    kpack_status status = kpack_run(context_, nullptr, &error_);
    if constexpr (!is_microcontroller) {  // A microcontroller's run never pauses.
      for (; status == KPACK_NEEDS_MEMORY; status = kpack_resume(context_, nullptr, &error_))
        provide_memory();
    }
    const uint32_t ticks = ticks_since(start);
    while (*floor == paint) ++floor;
    check(status);
    return {KPACK_OK, ticks, static_cast<uint32_t>(frame - floor), 0};
  }

  [[gnu::noinline]] Outcome profile(uint32_t kernel_count) {
    const kpack_observer observer = {mark_launch, nullptr, nullptr};
    // A run with all the memory that it will need does not pause, and so is observed to its end.
    if (!is_microcontroller && !job.shares_io) measure();
    mark(kernel_count);
    check(kpack_run_observed(context_, nullptr, &observer, &error_));
    mark(kernel_count + 1);
    return {};
  }

  size_t size_of(kpack_role role, uint32_t i, kpack_sizing sizing) {
    check(kpack_tensor(context_, role, i, sizing, &info_, &error_));
    return static_cast<size_t>(info_.bytes);
  }

  /// RAM is a chain of blocks: a size, a guard, the bytes, and a guard that ends the block.
  static uint64_t block_size(uint64_t bytes) {
    return guard_bytes + (bytes + 63) / 64 * 64 + guard_bytes;
  }

  void* take(uint64_t bytes) {
    auto* block = reinterpret_cast<char*>(job.ram_start + static_cast<uintptr_t>(used_));
    used_ += block_size(bytes);
    if (used_ + stack_bytes > job.ram_size)
      stop(KPACK_BUFFER_TOO_SMALL, "the emulated board has only %0 bytes of RAM", job.ram_size);
    __builtin_memset(block, paint, static_cast<size_t>(block_size(bytes)));
    *reinterpret_cast<uint32_t*>(block) = static_cast<uint32_t>(bytes);
    return block + guard_bytes;
  }

  void check_guards() {
    for (uintptr_t at = 0; at < used_;) {
      const auto* block = reinterpret_cast<const char*>(job.ram_start + at);
      const uint32_t bytes = *reinterpret_cast<const uint32_t*>(block);
      const auto size = static_cast<size_t>(block_size(bytes));
      if (!is_painted(block + sizeof bytes, block + guard_bytes) ||
          !is_painted(block + guard_bytes + bytes, block + size))
        stop(KPACK_KERNEL_FAILED, "a kernel wrote outside a buffer of %0 bytes", bytes);
      at += size;
    }
  }

  static bool is_painted(const char* next, const char* end) {
    while (next < end && *next == paint) ++next;
    return next == end;
  }

  void stop(kpack_status status, const char* pattern, uint32_t value) {
    error_ = {status, pattern, "", {value, 0, 0}};
    check(status);
  }

  void write(const void* data, size_t bytes) const {
    const uintptr_t arguments[] = {file_, reinterpret_cast<uintptr_t>(data), bytes};
    ask_host(write_file, arguments);
  }

  void check(kpack_status status) const {
    if (status == KPACK_OK) return;
    const Outcome outcome = {status, 0, 0, 0};
    char text[256];
    write(&outcome, sizeof outcome);
    write(kpack_error_text(&error_, text, sizeof text), sizeof text);
    finish();
  }

  [[noreturn]] void finish() const {
    const uintptr_t arguments[] = {0x20026, 0};  // The application has ended.
    ask_host(close_file, &file_);
    for (;;) ask_host(exit_with_status, arguments);
  }

  uintptr_t file_ = 0;
  uint64_t used_ = 0;
  kpack_context* context_ = nullptr;
  uint32_t output_count_ = 0;
  Block* outputs_ = nullptr;
  Block arena_ = {};
  kpack_region* regions_ = nullptr;
  kpack_error error_;
  kpack_tensor_info info_;
};

}  // namespace

void run_job() { Run().run(); }
