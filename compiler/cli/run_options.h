#pragma once

#include "compiler/cli/commands.h"
#include "compiler/cli/execute/runner.h"

namespace kpack::cli {

inline void add_key_option(CLI::App& command, std::optional<std::string>& key) {
  // Bound directly, an empty value, as from an unset variable, would mean that no key was given.
  command
      .add_option_function<std::string>(
          "--key", [&key](const std::string& path) { key = path; },
          "Refuse the pack unless this public key signed it")
      ->type_name("PUBLIC");
}

inline void add_run_options(CLI::App& command, RunOptions& options) {
  command.add_option("pack", options.pack, "The pack")->required();
  add_key_option(command, options.key);
  command.add_option("--entry", options.entry, "The entry, if there are several");
  command
      .add_option(
          "--input", options.inputs,
          "A .npy or .pb file, in the entry's order if unnamed; or a .npz file of named arrays")
      ->type_name("[NAME=]FILE");
  command
      .add_option(
          "--state", options.state,
          "Start from the state in this file, if it exists; run also leaves the new one there")
      ->type_name("FILE");
  command.add_option("--threads", options.threads, "Threads that share each kernel")
      ->check(CLI::Range(1, 1024));
  command.add_option("--seed", options.seed, "The seed of random ops; 0 by default");
  command
      .add_option("--max-memory", options.max_memory,
                  "The most memory that values may call for; 4 GiB by default")
      ->type_name("BYTES")
      ->check(CLI::NonNegativeNumber);
  command.add_flag("--emulate", options.emulates, "Run an Arm or RISC-V variant under QEMU");
  command
      .add_option("--device", options.device,
                  "Where to run; the CPU if the entry has a variant for it")
      ->type_name("cpu|ascend[:N]")
      ->check([](const std::string& name) {
        const bool is_numbered = name.starts_with("ascend:") && name.size() > 7 &&
                                 name.size() < 12 &&
                                 name.find_first_not_of("0123456789", 7) == std::string::npos;
        return name == "cpu" || name == "ascend" || is_numbered
                   ? ""
                   : "expected cpu, ascend or ascend:N";
      });
}

}  // namespace kpack::cli
