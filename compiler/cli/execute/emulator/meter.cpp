// A plugin that QEMU loads. It counts what each kernel executes and reads, and prices that by the
// model of a core and its flash that docs/firmware.md states. It uses no C++ library.
#include "compiler/cli/execute/emulator/meter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The part of QEMU's interface that this needs. Debian does not ship its header.
extern "C" {
struct qemu_plugin_tb;
struct qemu_plugin_insn;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, qemu_plugin_tb*));
void qemu_plugin_register_vcpu_tb_exec_cb(qemu_plugin_tb*, void (*)(unsigned, void*), int flags,
                                          void* data);
void qemu_plugin_register_vcpu_mem_cb(qemu_plugin_insn*,
                                      void (*)(unsigned, uint32_t, uint64_t, void*), int flags,
                                      int kinds, void* data);
void qemu_plugin_register_atexit_cb(uint64_t id, void (*)(uint64_t, void*), void* data);
size_t qemu_plugin_tb_n_insns(const qemu_plugin_tb*);
qemu_plugin_insn* qemu_plugin_tb_get_insn(const qemu_plugin_tb*, size_t index);
uint64_t qemu_plugin_insn_vaddr(const qemu_plugin_insn*);
void* qemu_plugin_insn_haddr(const qemu_plugin_insn*);
size_t qemu_plugin_insn_size(const qemu_plugin_insn*);
unsigned qemu_plugin_mem_size_shift(uint32_t access);
bool qemu_plugin_mem_is_store(uint32_t access);
[[gnu::weak]] void* qemu_plugin_scoreboard_new(size_t);

/// A QEMU with scoreboards refuses the first version, though nothing above has changed.
int qemu_plugin_version = qemu_plugin_scoreboard_new != nullptr ? 2 : 1;
int qemu_plugin_install(uint64_t id, const void* info, int argc, char** argv);
}

namespace {

using kpack::emulator::Counts;
using kpack::emulator::MeterSettings;

constexpr int branch_cycles = 2;  ///< To fill the pipeline again.
constexpr int division_cycles = 7;
constexpr int float_division_cycles = 14;

enum class Kind : uint8_t {
  plain,
  division,
  float_division,
  loop_end,  ///< It branches for free.
  vector_memory,
  vector_arithmetic,
};

Kind thumb_kind(uint16_t first, uint16_t second) {
  if ((first & 0xffd0) == 0xfb90) return Kind::division;
  if ((first & 0xffcf) == 0xf00f && (second & 0xf001) == 0xc001) return Kind::loop_end;
  if ((first & 0xec00) != 0xec00) return Kind::plain;
  const bool is_scalar = (first & 0x0300) != 0x0300 && (second & 0x0e00) != 0x0e00;
  if (!is_scalar) return (first & 0x0200) == 0 ? Kind::vector_memory : Kind::vector_arithmetic;
  const bool divides = (first & 0xffb0) == 0xee80 && (second & 0x50) == 0;
  const bool takes_root = (first & 0xffbf) == 0xeeb1 && (second & 0xd0) == 0xc0;
  return divides || takes_root ? Kind::float_division : Kind::plain;
}

bool is_vector(Kind kind) { return kind >= Kind::vector_memory; }

/// A vector instruction takes two cycles, but overlaps with one of the other kind.
int cycles_of(Kind kind, Kind before) {
  if (is_vector(kind)) return is_vector(before) && before != kind ? 1 : 2;
  if (kind == Kind::division) return division_cycles;
  return kind == Kind::float_division ? float_division_cycles : 1;
}

/// It drops the line that was used longest ago.
class Cache {
 public:
  void start(uint32_t lines) {
    lines_ = static_cast<uint64_t*>(calloc(lines, sizeof *lines_));
    count_ = lines;
  }

  bool misses(uint64_t line) {
    if (lines_[0] == line) return false;
    uint32_t place = 1;
    while (place < count_ && lines_[place] != line) ++place;
    const bool is_new = place == count_;
    memmove(lines_ + 1, lines_, (is_new ? place - 1 : place) * sizeof *lines_);
    lines_[0] = line;
    return is_new;
  }

 private:
  uint64_t* lines_ = nullptr;
  uint32_t count_ = 0;
};

struct Instruction {
  bool is_vector;
  bool is_in_pack;
};

/// Instructions that QEMU runs as one.
struct Block {
  uint64_t start;
  uint64_t end;
  int64_t instructions;
  int64_t cycles;
  bool ends_loop;
};

struct Meter {
  bool is_in_pack(uint64_t address) const { return address - settings.pack < settings.pack_size; }
  /// Null outside the run.
  Counts* counts_for(bool is_kernel) const {
    if (mark > settings.kernel_count) return nullptr;
    return &counts[is_kernel ? mark : settings.kernel_count];
  }

  MeterSettings settings;
  Counts* counts;
  Cache code;
  Cache data;
  uint64_t mark = UINT64_MAX;
  const Block* block;              ///< The one that is running.
  const Instruction* last_access;  ///< In that block.
  bool has_loaded;                 ///< `last_access` was a load.
};

// QEMU gives its callbacks no other way to share anything.
Meter meter;

/// The flash reads one line ahead, while the core works through the line before.
int64_t code_wait_cycles(const Block& block) {
  const MeterSettings& flash = meter.settings;
  const uint64_t first = block.start / flash.line_bytes;
  const uint64_t last = (block.end - 1) / flash.line_bytes;
  const auto busy =
      static_cast<int64_t>(block.cycles * flash.line_bytes / (block.end - block.start));
  const int64_t uncovered = busy > flash.wait_cycles ? 0 : flash.wait_cycles + 1 - busy;
  int64_t cycles = 0;
  for (uint64_t line = first; line <= last; ++line) {
    if (meter.code.misses(line)) cycles += line == first ? flash.wait_cycles : uncovered;
  }
  return cycles;
}

void on_block(unsigned, void* data) {
  const Block& block = *static_cast<const Block*>(data);
  const bool jumped = meter.block && meter.block->end != block.start && !meter.block->ends_loop;
  meter.block = &block;
  meter.last_access = nullptr;
  Counts* counts = meter.counts_for(meter.is_in_pack(block.start));
  if (counts == nullptr) return;
  counts->instructions += block.instructions;
  counts->cycles += block.cycles + (jumped ? branch_cycles : 0);
  if (meter.settings.line_bytes > 0) counts->code_wait_cycles += code_wait_cycles(block);
}

void on_access(unsigned, uint32_t access, uint64_t address, void* data) {
  const MeterSettings& settings = meter.settings;
  if (address - settings.marks < settings.kernel_count + 2) {
    meter.mark = address - settings.marks;
    if (Counts* counts = meter.counts_for(true)) ++counts->tasks;
    return;
  }
  const auto* instruction = static_cast<const Instruction*>(data);
  Counts* counts = meter.counts_for(instruction->is_in_pack);
  if (counts == nullptr) return;
  const bool loads = !qemu_plugin_mem_is_store(access);
  // A load takes a cycle more unless it follows another, and so does each word after the first.
  const bool follows_load = meter.has_loaded && meter.last_access == instruction - 1;
  if (!instruction->is_vector && (meter.last_access == instruction || (loads && !follows_load)))
    ++counts->cycles;
  meter.last_access = instruction;
  meter.has_loaded = loads;
  if (!loads || !meter.is_in_pack(address)) return;
  counts->flash_bytes += int64_t{1} << qemu_plugin_mem_size_shift(access);
  if (settings.line_bytes > 0 && meter.data.misses(address / settings.line_bytes))
    counts->data_wait_cycles += settings.wait_cycles;
}

Kind kind_of(const qemu_plugin_insn* instruction) {
  const void* bytes = qemu_plugin_insn_haddr(instruction);
  if (!meter.settings.is_thumb || qemu_plugin_insn_size(instruction) < 4 || bytes == nullptr)
    return Kind::plain;
  uint16_t halves[2];
  memcpy(halves, bytes, sizeof halves);
  return thumb_kind(halves[0], halves[1]);
}

void on_translation(uint64_t, qemu_plugin_tb* translated) {
  constexpr int loads_and_stores = 3;
  const size_t count = qemu_plugin_tb_n_insns(translated);
  // These last as long as QEMU does. The spare instruction stands before the first.
  auto* block = static_cast<Block*>(calloc(1, sizeof(Block)));
  auto* spare = static_cast<Instruction*>(calloc(count + 1, sizeof(Instruction)));
  Instruction* instructions = spare + 1;
  qemu_plugin_register_vcpu_tb_exec_cb(translated, on_block, 0, block);
  Kind before = Kind::plain;
  for (size_t i = 0; i < count; ++i) {
    qemu_plugin_insn* instruction = qemu_plugin_tb_get_insn(translated, i);
    const uint64_t address = qemu_plugin_insn_vaddr(instruction);
    const Kind kind = kind_of(instruction);
    *block = {i == 0 ? address : block->start, address + qemu_plugin_insn_size(instruction),
              block->instructions + 1, block->cycles + cycles_of(kind, before),
              kind == Kind::loop_end};
    instructions[i] = {is_vector(kind), meter.is_in_pack(address)};
    qemu_plugin_register_vcpu_mem_cb(instruction, on_access, 0, loads_and_stores, &instructions[i]);
    before = kind;
  }
}

void write_counts(uint64_t, void*) {
  FILE* file = fopen("meter_counts", "wb");
  if (file == nullptr) return;
  fwrite(meter.counts, sizeof(Counts), meter.settings.kernel_count + 1, file);
  fclose(file);
}

}  // namespace

int qemu_plugin_install(uint64_t id, const void*, int, char**) {
  MeterSettings& settings = meter.settings;
  FILE* file = fopen("meter_settings", "rb");
  if (file == nullptr) return 1;
  const size_t read = fread(&settings, sizeof settings, 1, file);
  fclose(file);
  if (read != 1) return 1;
  meter.counts = static_cast<Counts*>(calloc(settings.kernel_count + 1, sizeof(Counts)));
  if (settings.line_bytes > 0) {
    meter.code.start(settings.code_cache_bytes / settings.line_bytes);
    meter.data.start(settings.data_cache_bytes / settings.line_bytes);
  }
  qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
  qemu_plugin_register_atexit_cb(id, write_counts, nullptr);
  return 0;
}
