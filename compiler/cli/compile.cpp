#include <unistd.h>

#include <charconv>

#include "compiler/cli/commands.h"
#include "compiler/cli/outputs.h"
#include "compiler/frontend/tensor_file.h"
#include "compiler/frontend/tflite_state.h"
#include "compiler/lower/lower_model.h"
#include "compiler/ops/kop/ops.h"
#include "compiler/passes/pipeline.h"
#include "packer/support/error.h"

namespace kpack::cli {
namespace {

struct Arguments {
  std::vector<std::string> inputs;
  std::vector<std::string> targets = {"native"};
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::vector<std::string> constants;
  std::vector<std::string> dtypes;
  std::vector<std::string> attributes;
  std::vector<std::string> externals;
  bool allows_fallback = false;
  bool carries_state = false;
  Outputs outputs;
  CompileOptions options;
};

/// Splits NAME=VALUE. Names may hold '=', but of the values only a path may.
std::pair<std::string, std::string> split_setting(const std::string& flag, const std::string& text,
                                                  bool value_is_path) {
  const size_t at = value_is_path ? text.find('=') : text.rfind('=');
  if (at == std::string::npos)
    throw CLI::ValidationError(flag, fmt::format("expected NAME=VALUE, but found \"{}\"", text));
  return {text.substr(0, at), text.substr(at + 1)};
}

DimSpec parse_dim(const std::string& flag, const std::string& text) {
  const auto number = [&](std::string_view digits) {
    int64_t value = -1;
    return std::from_chars(digits.begin(), digits.end(), value).ptr == digits.end() ? value : -1;
  };
  const size_t dots = text.find("..");
  DimSpec dim = DimSpec::fixed(number(std::string_view(text).substr(0, dots)));
  if (dots != std::string::npos)
    dim.high = dots + 2 < text.size() ? std::optional(number(text.substr(dots + 2))) : std::nullopt;
  if (dim.low < 0 || dim.high.value_or(dim.low) < dim.low) {
    throw CLI::ValidationError(flag,
                               fmt::format("expected N, LO..HI or LO.., but found \"{}\"", text));
  }
  return dim;
}

InputOverrides read_overrides(const Arguments& arguments, FileLog& files) {
  InputOverrides overrides;
  for (const std::string& setting : arguments.dims) {
    const auto [name, value] = split_setting("--dim", setting, false);
    overrides.dims[name] = parse_dim("--dim", value);
  }
  for (const std::string& setting : arguments.shapes) {
    const auto [name, value] = split_setting("--shape", setting, false);
    ShapeSpec& shape = overrides.shapes[name] = {};
    std::istringstream dims(lower_case(value));
    for (std::string dim; std::getline(dims, dim, 'x');) shape.push_back(parse_dim("--shape", dim));
  }
  for (const std::string& setting : arguments.constants) {
    const auto [name, path] = split_setting("--const", setting, true);
    overrides.constants[name] = read_tensor_file(path, files);
  }
  return overrides;
}

constexpr std::string_view ascend_prefix = "ascend:";

std::optional<Target> find_ascend_target(const std::string& name, const std::string& host) {
  const std::string soc = name.substr(ascend_prefix.size());
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  };
  std::optional<Target> target = find_target(host);
  if (!target || soc.empty() || !std::ranges::all_of(soc, is_allowed)) return std::nullopt;
  target->name = name;
  target->soc = soc;
  return target;
}

/// An Ascend target's host is the first CPU target, or else this machine.
std::vector<Target> find_targets(const std::vector<std::string>& names) {
  const auto is_cpu = [](const std::string& name) { return !name.starts_with(ascend_prefix); };
  const auto first_cpu = std::ranges::find_if(names, is_cpu);
  const std::string host = first_cpu != names.end() ? *first_cpu : "native";
  std::vector<Target> targets;
  for (const std::string& name : names) {
    const std::optional<Target> target =
        is_cpu(name) ? find_target(name) : find_ascend_target(name, host);
    if (!target) {
      throw CLI::ValidationError(
          "--target", fmt::format("there is no target \"{}\"; `kpack targets` lists them",
                                  find_target(host) ? name : host));
    }
    if (std::ranges::count(targets, target->name, &Target::name) == 0) targets.push_back(*target);
  }
  return targets;
}

std::vector<Model> models_of(const kop::Library& library, const Arguments& arguments) {
  std::map<std::string, DType> types;
  for (const std::string& setting : arguments.dtypes) {
    const auto [name, value] = split_setting("--dtype", setting, false);
    if (!dtype_named(value))
      throw CLI::ValidationError("--dtype", fmt::format("\"{}\" is not a dtype", value));
    types[name] = dtype_named(value).value();
  }
  std::map<std::string, std::string> attributes;
  for (const std::string& setting : arguments.attributes)
    attributes.insert(split_setting("--attr", setting, false));
  return kop::standalone_models(library, types, attributes);
}

void settle_state(Model& model, bool is_carried) {
  if (is_carried) return carry_state(model.graph);
  if (!has_state(model.graph)) return;
  fmt::print(stderr,
             "kpack: note: {} has state, which each run starts afresh\n  --carry-state makes it "
             "inputs and outputs\n",
             model.source);
}

void show_progress(size_t done, size_t total) {
  fmt::print(stderr, "\r\033[K");
  if (done < total) fmt::print(stderr, "compiling kernels: {}/{}", done, total);
}

void run(Arguments arguments) {
  arguments.outputs.check_usage();
  CompileOptions& options = arguments.options;
  options.targets = find_targets(arguments.targets);
  if (isatty(STDERR_FILENO) != 0) options.progress = show_progress;

  FileLog files;
  const InputOverrides overrides = read_overrides(arguments, files);
  std::vector<Model> models;
  std::vector<std::string> definitions;
  for (const std::string& input : arguments.inputs) {
    if (lower_case(input).ends_with(".kop")) {
      definitions.push_back(input);
    } else {
      std::ranges::move(read_models(input, files), std::back_inserter(models));
    }
  }
  for (Model& model : models) settle_state(model, arguments.carries_state);
  const kop::Library library = kop::read_library(definitions, files);
  if (models.empty()) {
    models = models_of(library, arguments);
  } else if (!arguments.dtypes.empty() || !arguments.attributes.empty()) {
    throw CLI::ValidationError("--dtype and --attr are for .kop files that are compiled alone");
  }
  const EntrySource entries = [&](const Target& target) {
    return lower_models(models, overrides,
                        {{arguments.externals.begin(), arguments.externals.end()},
                         target.soc,
                         arguments.allows_fallback,
                         &library},
                        &files);
  };
  const std::map<std::string, Listing> listings = {
      {"ir", Listing::loops}, {"llvm", Listing::llvm_ir}, {"asm", Listing::assembly}};
  const Outputs& outputs = arguments.outputs;
  if (outputs.has_pack()) {
    outputs.write_pack(compile(entries, options).finish(), options.targets.front(), files);
  } else {
    outputs.write_listing(list_kernels(entries, options, listings.at(outputs.form())), files);
  }
}

}  // namespace

void add_compile(CLI::App& program) {
  const auto arguments = std::make_shared<Arguments>();
  CLI::App& command = *program.add_subcommand("compile", "Compile op definitions into a pack");
  const auto repeatable = [&](const std::string& name, std::vector<std::string>& values,
                              const std::string& form, const std::string& help) {
    command.add_option(name, values, help)->type_name(form)->allow_extra_args(false);
  };
  command.add_option("inputs", arguments->inputs, "The .json, .onnx, .tflite and .kop files")
      ->required();
  arguments->outputs.add_options(command);
  repeatable("--target", arguments->targets, "TARGET",
             "A target to compile for; native by default");
  repeatable("--dim", arguments->dims, "NAME=N|LO..HI", "Fix or bound a symbolic dim");
  repeatable("--shape", arguments->shapes, "INPUT=1x3x32..640",
             "Fix or bound the dims of an input");
  repeatable("--const", arguments->constants, "INPUT=FILE",
             "Make an input a constant, from a .npy or .pb file");
  repeatable("--dtype", arguments->dtypes, "T=DTYPE", "Bind a type parameter of a .kop op");
  repeatable("--attr", arguments->attributes, "NAME=VALUE", "Set an attribute of a .kop op");
  repeatable("--external", arguments->externals, "OP", "Leave an op to the application");
  command.add_flag("--allow-fallback", arguments->allows_fallback,
                   "For an Ascend target, run ops with no TBE kernel on the CPU");
  command.add_flag("--carry-state", arguments->carries_state,
                   "Make a TFLite model's variables inputs and outputs");
  command.add_flag("--no-winograd", arguments->options.avoids_winograd,
                   "Compute every convolution directly");
  command
      .add_option("--streams", arguments->options.streams,
                  "Streams to spread independent branches over")
      ->check(CLI::Range(int64_t{1}, max_streams));
  command
      .add_option("--max-arena", arguments->options.max_arena, "Fail if the arena needs more bytes")
      ->check(CLI::NonNegativeNumber);
  command
      .add_option("-j,--jobs", arguments->options.jobs,
                  "Threads to compile on; one per core by default")
      ->check(CLI::Range(1, 1024));
  command.callback([arguments] { run(*arguments); });
}

}  // namespace kpack::cli
