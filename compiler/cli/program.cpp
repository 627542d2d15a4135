#include "compiler/cli/program.h"

#include <csignal>
#include <cstdio>
#include <cstring>

#include "compiler/cli/commands.h"
#include "packer/support/error.h"
#include "packer/support/threads.h"

namespace kpack::cli {
namespace {

enum ExitCode : uint8_t { success, bad_input, bad_usage };

/// Commands run on a thread of their own, so that kernels have stack whatever the shell's limit is.
constexpr size_t stack_bytes = 64 << 20;

/// It cannot throw, even if the message cannot be written.
ExitCode complain(const char* first, const char* second = "", const char* third = "") {
  std::fprintf(stderr, "kpack: %s%s%s\n", first, second, third);
  return bad_input;
}

/// What is printed waits in a buffer, so a full disk or a closed pipe may show only here.
ExitCode finish_printing() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return success;
  return complain("cannot write to the standard output: ", std::strerror(errno));
}

ExitCode run(int argc, char** argv) {
  CLI::App program("Compiles op definitions ahead of time into kernel packs, and runs them.",
                   "kpack");
  program.set_version_flag("--version", "kpack " KPACK_VERSION);
  program.require_subcommand(1);
  for (const auto add : {add_compile, add_run, add_bench, add_inspect, add_link, add_keygen,
                         add_sign, add_verify, add_extract, add_runtime, add_targets, add_ops})
    add(program);
  try {
    program.parse(argc, argv);
    return finish_printing();
  } catch (const CLI::Error& error) {
    return program.exit(error) == 0 ? finish_printing() : bad_usage;
  } catch (const Error& error) {
    return complain(error.what());
  } catch (const std::bad_alloc&) {
    return complain("out of memory");
  } catch (const std::system_error& error) {
    return std::ferror(stdout) != 0 ? finish_printing() : complain(error.what());
  } catch (const std::exception& error) {
    return complain("internal error: ", error.what(), "\n  please report it, with the input");
  }
}

}  // namespace

int run_program(int argc, char** argv) {
  // A closed pipe or a file size limit is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  ExitCode code = bad_input;
  try {
    run_on_threads(1, stack_bytes, [&] { code = run(argc, argv); });
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return code;
}

}  // namespace kpack::cli
