#pragma once

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

namespace kpack::cli {

// Each adds its subcommand, which throws an Error on bad input and a CLI::Error on bad usage.
void add_bench(CLI::App& program);
void add_compile(CLI::App& program);
void add_extract(CLI::App& program);
void add_inspect(CLI::App& program);
void add_keygen(CLI::App& program);
void add_link(CLI::App& program);
void add_ops(CLI::App& program);
void add_run(CLI::App& program);
void add_runtime(CLI::App& program);
void add_sign(CLI::App& program);
void add_targets(CLI::App& program);
void add_verify(CLI::App& program);

}  // namespace kpack::cli
