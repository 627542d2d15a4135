compiler_sources = []
foreach folder : ['cli', 'driver', 'lower', 'ops', 'frontend', 'passes', 'codegen', 'targets', 'ir']
  subdir(folder)
endforeach
subdir('cross')

onnx = declare_dependency(
  compile_args: ['-DONNX_ML=1', '-DONNX_NAMESPACE=onnx'],
  dependencies: [cpp.find_library('onnx_proto'), dependency('protobuf')],
)
compiler_deps = [packer_dep, onnx]
pch_args = cpp.get_supported_arguments('-fpch-instantiate-templates')
compiler = static_library(
  'kpack-compiler',
  compiler_sources, embedded_source,
  cpp_args: pch_args,
  cpp_pch: 'pch/libraries.h',
  dependencies: compiler_deps,
)
compiler_dep = declare_dependency(link_with: compiler, dependencies: compiler_deps)

# All of the program but `main`, which the Python package has too.
commands_deps = [compiler_dep, runtime_cpp_dep, dependency('CLI11')]
commands = static_library(
  'kpack-commands',
  command_sources,
  cpp_args: ['-DKPACK_VERSION="@0@"'.format(meson.project_version()), pch_args],
  cpp_pch: 'pch/program.h',
  dependencies: commands_deps,
)
