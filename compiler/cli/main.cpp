#include <fmt/core.h>
#include <llvm/Support/thread.h>

#include <csignal>

#include "compiler/cli/commands.h"
#include "packer/support/error.h"

namespace {

enum ExitCode : uint8_t { success, bad_input, bad_usage };

/// Walks of the IR recurse as deep as the graph is. Untouched stack costs nothing.
constexpr unsigned stack_bytes = 512U << 20;

ExitCode run(int argc, char** argv) {
  using namespace kpack::cli;
  CLI::App program("Compiles op definitions ahead of time into kernel packs, and runs them.",
                   "kpack");
  program.set_version_flag("--version", "kpack " KPACK_VERSION);
  program.require_subcommand(1);
  for (const auto add : {add_compile, add_run, add_bench, add_inspect, add_link, add_keygen,
                         add_sign, add_verify, add_extract, add_targets, add_ops})
    add(program);
  try {
    program.parse(argc, argv);
    return success;
  } catch (const CLI::Error& error) {
    return program.exit(error) == 0 ? success : bad_usage;
  } catch (const kpack::Error& error) {
    fmt::print(stderr, "kpack: {}\n", error.what());
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "kpack: out of memory\n");
  } catch (const std::system_error& error) {
    fmt::print(stderr, "kpack: {}\n", error.what());
  } catch (const std::exception& error) {
    fmt::print(stderr, "kpack: internal error: {}\n  please report it, with the input\n",
               error.what());
  }
  return bad_input;
}

}  // namespace

int main(int argc, char** argv) {
  // A closed pipe or a file size limit is then an error like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  ExitCode code = bad_input;
  llvm::thread(std::optional(stack_bytes), [&] { code = run(argc, argv); }).join();
  return code;
}
