#pragma once

#include "compiler/cli/commands.h"

namespace kpack::cli {

/// What `run` and `bench` both take.
struct RunOptions {
  std::string pack;
  std::string entry;
  std::vector<std::string> inputs;
  unsigned threads = 1;

  void add_to(CLI::App& command) {
    command.add_option("pack", pack, "The pack")->required();
    command.add_option("--entry", entry, "The entry, if there are several");
    command.add_option("--input", inputs, "A .npy or .pb file; in the entry's order if unnamed")
        ->type_name("[NAME=]FILE");
    command.add_option("--threads", threads, "Threads that share each kernel")
        ->check(CLI::Range(1, 1024));
  }
};

}  // namespace kpack::cli
