# Only what reads bytes is instrumented. The rest comes from the ordinary libraries.
sanitizers = ['-fsanitize=fuzzer,address,undefined,float-cast-overflow', '-fno-sanitize-recover=all']
fuzz_args = sanitizers + ['-gline-tables-only', '-D_GLIBCXX_ASSERTIONS']

readers = static_library(
  'fuzzed-readers',
  '../../compiler/frontend/ascend_names.cpp',
  '../../compiler/frontend/binding.cpp',
  '../../compiler/frontend/singleop.cpp',
  '../../packer/support/json_reader.cpp',
  '../../packer/ascend/tbe_import.cpp',
  '../../packer/ascend/tbe_metadata.cpp',
  '../../compiler/frontend/kop_parser.cpp',
  '../../compiler/frontend/kop_tokens.cpp',
  '../../compiler/frontend/onnx.cpp',
  '../../compiler/frontend/onnx_tensor.cpp',
  '../../compiler/frontend/tensor_file.cpp',
  '../../compiler/frontend/tflite.cpp',
  '../../compiler/frontend/tflite_state.cpp',
  '../../compiler/ir/array.cpp',
  '../../compiler/ops/kop/library.cpp',
  cpp_args: fuzz_args,
  dependencies: compiler_deps,
  override_options: ['optimization=0', 'unity=on', 'unity_size=8'],
)

loader = static_library(
  'fuzzed-loader',
  core_sources, host_sources,
  include_directories: [source_root, public_includes],
  cpp_args: fuzz_args,
  override_options: ['optimization=0', 'unity=on', 'unity_size=32'],
)

executable(
  'fuzz',
  'main.cpp', 'pack.cpp', 'readers.cpp',
  cpp_args: fuzz_args,
  # The libraries' batches define the instrumented functions again, and the first definition wins.
  link_args: [sanitizers, '-Wl,--allow-multiple-definition'],
  link_whole: [readers, loader],
  dependencies: compiler_dep,
  override_options: ['optimization=0'],
)
