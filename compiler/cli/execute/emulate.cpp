#include "compiler/cli/execute/emulate.h"

#include <llvm/Support/Program.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "compiler/cli/execute/emulator/job.h"
#include "compiler/cli/execute/state.h"
#include "compiler/codegen/embedded.h"
#include "compiler/ir/dim.h"
#include "compiler/targets/target.h"
#include "packer/elf.h"
#include "packer/flat_image.h"
#include "packer/pack_reader.h"
#include "packer/resizable_variants.h"

namespace kpack::cli {
namespace {

struct Board {
  std::vector<std::string_view> cores;  ///< The targets that it runs, less their suffixes.
  std::string_view harness;
  std::string qemu;
  std::vector<std::string> machine;
  uint32_t start;
  uint32_t job;  ///< In flash, where the board has that.
  uint32_t job_room;
  uint32_t ram;
  uint32_t ram_size;
  double instructions_per_tick;
};

const std::vector<Board>& boards() {
  constexpr uint32_t mib = 1 << 20;
  constexpr uint32_t after_code = 0x8040;  // Aligned no more than a pack needs.
  static const std::vector<Board> all = {
      // The larger boards would hide a fault on an unaligned access.
      {{"cortex-m0plus"},
       "thumbv6m",
       "arm",
       {"microbit", "-global", "nrf51-soc.flash-size=1048576", "-global",
        "nrf51-soc.sram-size=262144"},
       0,
       after_code,
       mib - after_code,
       0x2000'0000,
       mib / 4,
       62.5},
      {{"cortex-m3"},
       "thumbv7m",
       "arm",
       {"mps2-an385"},
       0,
       after_code,
       4 * mib - after_code,
       0x2000'0000,
       4 * mib,
       40},
      {{"cortex-m4"},
       "thumbv7m",
       "arm",
       {"mps2-an386"},
       0,
       after_code,
       4 * mib - after_code,
       0x2000'0000,
       4 * mib,
       40},
      {{"cortex-m7"},
       "thumbv7m",
       "arm",
       {"mps2-an500"},
       0,
       after_code,
       4 * mib - after_code,
       0x2000'0000,
       4 * mib,
       40},
      // QEMU has no Cortex-M23, M52 or M85. The nearest core with all their instructions stands in.
      {{"cortex-m23", "cortex-m33"},
       "thumbv7m",
       "arm",
       {"mps2-an505"},
       0x1000'0000,
       0x1000'0000 + after_code,
       4 * mib - after_code,
       0x3800'0000,
       4 * mib,
       50},
      {{"cortex-m52", "cortex-m55", "cortex-m85"},
       "thumbv7m",
       "arm",
       {"mps3-an547"},
       0,
       0x6000'0040,
       128 * mib,
       0x6900'0000,
       64 * mib,
       31.25},
      {{"rv32imc"},
       "riscv32",
       "riscv32",
       {"virt", "-m", "512M", "-bios", "none", "-cpu", "rv32,a=false,f=false,d=false"},
       0x8000'0000,
       0x8010'0040,
       192 * mib,
       0x9000'0000,
       128 * mib,
       1},
      {{"rv32imac", "rv32imafc"},
       "riscv32",
       "riscv32",
       {"virt", "-m", "512M", "-bios", "none"},
       0x8000'0000,
       0x8010'0040,
       192 * mib,
       0x9000'0000,
       128 * mib,
       1},
      {{"rv64gcv"},
       "riscv64",
       "riscv64",
       {"virt", "-m", "512M", "-bios", "none", "-cpu", "rv64,v=true,vlen=256,vext_spec=v1.0"},
       0x8000'0000,
       0x8010'0040,
       192 * mib,
       0x9000'0000,
       128 * mib,
       1},
      {{"armv7-a"},
       "thumbv7a",
       "arm",
       {"virt", "-m", "512M", "-cpu", "cortex-a7", "-nic", "none"},
       0x4020'0000,
       0x4030'0040,
       192 * mib,
       0x5000'0000,
       128 * mib,
       16},
      {{"aarch64"},
       "aarch64",
       "aarch64",
       {"virt", "-m", "512M", "-cpu", "max", "-nic", "none"},
       0x4020'0000,
       0x4030'0040,
       192 * mib,
       0x5000'0000,
       128 * mib,
       16},
  };
  return all;
}

std::pair<const schema::VariantT&, const Board&> choose_board(const schema::EntryT& entry) {
  for (const auto& variant : entry.variants) {
    const std::string core = variant->target.substr(0, variant->target.find('+'));
    for (const Board& board : boards()) {
      if (std::ranges::count(board.cores, core) > 0) return {*variant, board};
    }
  }
  throw Error("--emulate needs a variant for an Arm or RISC-V target");
}

std::string make_job(const Board& board, const schema::VariantT& variant, const std::string& entry,
                     Bytes pack, const std::vector<Array>& inputs, const runtime::Buffer& state,
                     uint32_t seed) {
  std::string bytes = std::string(sizeof(emulator::Job), 0) + entry + '\0';
  const auto append = [&](const void* data, size_t size, int64_t alignment) {
    bytes.resize(static_cast<size_t>(round_up(std::ssize(bytes), alignment)));
    bytes.append(static_cast<const char*>(data), size);
    return static_cast<uint32_t>(bytes.size() - size);
  };
  emulator::Job job = {variant.features,
                       variant.architecture,
                       append(pack.data(), pack.size(), 64),
                       static_cast<uint32_t>(pack.size()),
                       append("", 0, 8),
                       0,
                       board.ram,
                       board.ram_size,
                       seed,
                       !variant.shared_tensors.empty()};
  for (const Array& input : inputs) {
    kpack_shape shape = {static_cast<uint32_t>(input.shape().size()), {}};
    std::copy_n(input.shape().begin(), std::min<size_t>(shape.rank, KPACK_MAX_RANK), shape.dims);
    append(&shape, sizeof shape, 8);
  }
  job.data_offset = append("", 0, 8);
  for (const Array& input : inputs) append(input.bytes().data(), input.bytes().size(), 8);
  if (state.size > 0) append(state.data, state.size, 8);
  if (bytes.size() > board.job_room)
    throw Error("the pack and its inputs take {} bytes, but the emulated board has room for {}",
                bytes.size(), board.job_room);
  std::memcpy(bytes.data(), &job, sizeof job);
  return bytes;
}

std::string link_firmware(const Board& board) {
  const std::string script = fmt::format(
      "stack_top = {}; job = {}; start = {};\n"
      "SECTIONS {{ .image {} : {{ KEEP(*(.start)) *(.text* .rodata* .srodata*) }} /DISCARD/ : {{ "
      "*(.ARM.exidx* .eh_frame) }} }}\n",
      board.ram + board.ram_size, board.job, board.start, board.start);
  return link_objects({std::string(embedded_file(board.harness))}, script, {"start"});
}

uint64_t flash_bytes_of(const std::string& firmware) {
  uint64_t bytes = 0;
  const auto elf = open_elf(firmware);
  for (const llvm::object::SectionRef& section : elf->sections())
    bytes += section.isText() || section.isData() ? section.getSize() : 0;
  return bytes;
}

/// Gives the contents of the file that the firmware writes, or with `meter` the one that that does.
std::string run_qemu(const Board& board, const std::string& firmware, const std::string& job,
                     const emulator::MeterSettings* meter = nullptr) {
  const llvm::ErrorOr<std::string> qemu = llvm::sys::findProgramByName("qemu-system-" + board.qemu);
  if (!qemu)
    throw Error(
        "--emulate needs qemu-system-{}; Debian has it in qemu-system-arm or qemu-system-misc",
        board.qemu);
  const ScratchFolder folder;
  folder.write("job", job);
  folder.write("result", "");
  const std::string log = folder.write("log", "");
  folder.write("firmware", firmware);

  // Semihosting writes to the working folder.
  const std::string env = "/usr/bin/env";
  std::vector<std::string> words = {env,
                                    "-C",
                                    folder.path(""),
                                    *qemu,
                                    "-nographic",
                                    "-semihosting",
                                    "-kernel",
                                    "firmware",
                                    "-device",
                                    fmt::format("loader,file=job,addr={},force-raw=on", board.job),
                                    "-M"};
  words.insert(words.end(), board.machine.begin(), board.machine.end());
  if (meter != nullptr) {
    folder.write("meter.so", embedded_file("meter"));
    folder.write("meter_settings", {reinterpret_cast<const char*>(meter), sizeof *meter});
    words.insert(words.end(), {"-plugin", "./meter.so"});
  } else {
    words.insert(words.end(), {"-icount", "shift=0"});
  }
  const std::optional<llvm::StringRef> redirects[] = {"", log, log};
  constexpr unsigned seconds = 600;
  if (const int status =
          llvm::sys::ExecuteAndWait(env, std::vector<llvm::StringRef>(words.begin(), words.end()),
                                    std::nullopt, redirects, seconds);
      status != 0) {
    const std::string said = read_file(log);
    if (said.find("decode_save_opc") != std::string::npos) {
      throw Error(
          "this QEMU aborts on RISC-V's vector conversion from float to integer\n  use a newer "
          "QEMU to emulate this pack");
    }
    if (meter != nullptr && said.find("plugin") != std::string::npos) {
      throw Error(
          "this QEMU cannot load the plugin that --profile needs\n{}  use one that was built with "
          "plugins, and a TMPDIR from which programs may run",
          said);
    }
    throw Error("the emulated board stopped with status {}\n{}", status, said);
  }
  return read_file(folder.path(meter != nullptr ? "meter_counts" : "result"));
}

/// Runs the job again, under the meter.
std::vector<std::pair<std::string, emulator::Counts>> profile(const Board& board,
                                                              const schema::VariantT& variant,
                                                              const std::string& firmware,
                                                              std::string job) {
  emulator::Job header = {};
  std::memcpy(&header, job.data(), sizeof header);
  header.marks_offset = static_cast<uint32_t>(job.size());
  std::memcpy(job.data(), &header, sizeof header);
  job.append(variant.kernels.size() + 2, 0);
  const Flash flash = find_target(variant.target).value_or(Target()).flash;
  const emulator::MeterSettings settings = {board.job + header.pack_offset,
                                            header.pack_size,
                                            board.job + header.marks_offset,
                                            static_cast<uint32_t>(variant.kernels.size()),
                                            static_cast<uint32_t>(flash.line_bytes),
                                            static_cast<uint32_t>(flash.wait_cycles),
                                            static_cast<uint32_t>(flash.code_cache_bytes),
                                            static_cast<uint32_t>(flash.data_cache_bytes),
                                            variant.architecture == KPACK_ARM_M};
  const std::string counts = run_qemu(board, firmware, job, &settings);
  std::vector<std::pair<std::string, emulator::Counts>> rows(variant.kernels.size() + 1);
  if (counts.size() != rows.size() * sizeof(emulator::Counts))
    throw Error("the emulated board's profile is cut short");
  for (size_t i = 0; auto& [name, row] : rows) {
    name = i < variant.kernels.size() ? variant.kernels[i]->name : "runtime";
    std::memcpy(&row, counts.data() + i++ * sizeof row, sizeof row);
  }
  return rows;
}

/// The board has only the core, which selects the variant for the stored shapes if there is one.
bool needs_resizable(const std::string& entry, const kpack_variant& selected,
                     const kpack_context* context, const std::vector<Array>& inputs) {
  kpack_variant resizable;
  if (kpack_select_resizable(entry.c_str(), &selected, &resizable, nullptr) != KPACK_OK)
    return false;
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    kpack_tensor_info info = {};
    kpack_tensor(context, KPACK_INPUT, i, KPACK_ACTUAL, &info, nullptr);
    if (!std::ranges::equal(inputs[i].shape(), std::span(info.shape.dims, info.shape.rank)))
      return true;
  }
  return false;
}

std::string joined(const std::vector<Bytes>& pieces) {
  std::string whole;
  for (const Bytes piece : pieces)
    whole.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  return whole;
}

}  // namespace

Emulation emulate(const RunOptions& options, bool invents_inputs, bool profiles) {
  const runtime::Pack pack = open_verified(options);
  const kpack_pack* opened = kpack_module_pack(pack.module());
  const Bytes bytes = contents_of(pack);
  const schema::IndexT index = read_index(bytes);
  const schema::EntryT& entry = **std::ranges::find_if(index.entries, [&](const auto& e) {
    return options.entry.empty() || e->name == options.entry;
  });
  const auto [variant, board] = choose_board(entry);

  // The host's core reads the signature; none of the variant's code runs here.
  kpack_variant selected;
  kpack_error error;
  if (kpack_select(opened, entry.name.c_str(), {variant.architecture, variant.features}, &selected,
                   &error) != KPACK_OK)
    throw runtime::Error(error);
  std::vector<uint64_t> memory(selected.context_size / sizeof(uint64_t) + 1);
  kpack_context* context = nullptr;
  if (kpack_context_init(&selected, memory.data(), selected.context_size, &context, &error) !=
      KPACK_OK)
    throw runtime::Error(error);

  const std::vector<Array> inputs =
      read_inputs(context, options.inputs, invents_inputs, options.dims);
  const runtime::Buffer state = start_state(context, selected, options);
  const std::string resized = needs_resizable(entry.name, selected, context, inputs)
                                  ? joined(without_stored_variants(bytes).finish())
                                  : std::string();
  const std::string firmware = link_firmware(board);
  const Bytes loaded = resized.empty() ? bytes : bytes_of(resized);
  const std::string job = make_job(board, variant, entry.name, loaded, inputs, state, options.seed);
  const std::string result = run_qemu(board, firmware, job);
  Bytes rest = bytes_of(result);
  const auto take = [&](size_t size) {
    if (size > rest.size()) throw Error("the emulated board's report is cut short");
    return std::exchange(rest, rest.subspan(size)).first(size);
  };
  emulator::Outcome outcome = {};
  std::memcpy(&outcome, take(sizeof outcome).data(), sizeof outcome);
  if (outcome.status != KPACK_OK) throw Error("{}", result.c_str() + sizeof outcome);

  Emulation emulation{variant.target,
                      {},
                      std::llround(outcome.ticks * board.instructions_per_tick),
                      outcome.stack_bytes,
                      outcome.context_bytes,
                      flash_bytes_of(firmware)};
  for (uint32_t i = 0; i < selected.output_count; ++i) {
    kpack_tensor_info info = {};
    kpack_tensor(context, KPACK_OUTPUT, i, KPACK_BOUND, &info, nullptr);
    kpack_shape shape = {};
    std::memcpy(&shape, take(sizeof shape).data(), sizeof shape);
    const std::vector<int64_t> dims(shape.dims, shape.dims + info.shape.rank);
    const auto dtype = static_cast<DType>(info.dtype);
    emulation.outputs.emplace_back(
        info.name, Array(dtype, dims, take(static_cast<size_t>(Array::bytes_for(dtype, dims)))));
  }
  if (state.size > 0) std::memcpy(state.data, take(state.size).data(), state.size);
  emulation.state = state;
  if (profiles) {
    const auto& variants = entry.variants;
    const size_t first =
        std::ranges::find(variants, &variant, [](auto& v) { return v.get(); }) - variants.begin();
    const bool runs_next = resized.empty() && is_resizable_variant(entry, first);
    emulation.profile = profile(board, *variants[first + (runs_next ? 1 : 0)], firmware, job);
  }
  return emulation;
}

}  // namespace kpack::cli
