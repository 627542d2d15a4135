#include <fmt/format.h>

#include "compiler/cli/execute/emulate.h"
#include "compiler/cli/run_options.h"

#include "compiler/frontend/onnx_tensor.h"
#include "compiler/frontend/tensor_file.h"
#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack::cli {
namespace {

struct RunFlags : RunOptions {
  std::string folder;
  std::string format = "npy";
};

void print(const std::string& name, const Array& array) {
  constexpr int64_t shown = 16;
  fmt::print("{}: {} [{}] =", name, name_of(array.dtype()), fmt::join(array.shape(), ", "));
  for (int64_t i = 0; i < std::min(array.size(), shown); ++i) {
    if (is_float(array.dtype())) {
      fmt::print(" {:.6g}", array.real(i));
    } else {
      fmt::print(" {}", is_signed(array.dtype())
                            ? std::to_string(array.at(i).integer)
                            : std::to_string(static_cast<uint64_t>(array.at(i).integer)));
    }
  }
  fmt::print("{}\n", array.size() > shown ? " ..." : "");
}

void run(const RunFlags& arguments) {
  runtime::Buffer state;
  const auto outputs = about(arguments.pack, [&] {
    if (arguments.emulates) {
      Emulation emulation = emulate(arguments, false);
      state = emulation.state;
      return std::move(emulation.outputs);
    }
    Runner runner(arguments);
    runner.bind(read_inputs(runner.session().context(), arguments.inputs, false, {}));
    runner.run();
    state = runner.session().state();
    return runner.outputs();
  });
  if (!arguments.folder.empty()) std::filesystem::create_directories(arguments.folder);
  for (size_t i = 0; const auto& [name, array] : outputs) {
    if (arguments.folder.empty()) {
      print(name, array);
    } else {
      write_file(std::filesystem::path(arguments.folder) /
                     fmt::format("output_{}.{}", i++, arguments.format),
                 {bytes_of(arguments.format == "npy" ? encode_npy(array)
                                                     : encode_tensor_proto(array, name))});
    }
  }
  if (!arguments.state.empty())
    write_file(arguments.state, {{static_cast<const std::byte*>(state.data), state.size}});
}

}  // namespace

void add_run(CLI::App& program) {
  const auto arguments = std::make_shared<RunFlags>();
  CLI::App& command = *program.add_subcommand("run", "Verify a pack, and run one entry");
  add_run_options(command, *arguments);
  command.add_option("--output-dir", arguments->folder,
                     "Where to write output_0.npy and so on; without it, outputs are printed");
  command.add_option("--output-format", arguments->format, "NumPy files or ONNX tensors")
      ->check(CLI::IsMember({"npy", "pb"}));
  command.callback([arguments] { run(*arguments); });
}

}  // namespace kpack::cli
