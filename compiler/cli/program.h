#pragma once

namespace kpack::cli {

/// The whole `kpack` command. Gives its exit code.
int run_program(int argc, char** argv);

}  // namespace kpack::cli
