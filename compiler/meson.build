subdir('cli')
subdir('cross')

# Most of a file's build goes into the headers and templates that it shares with its neighbours. So
# the files of a folder are compiled in batches, and their private names must differ.
batch_size = 12
batches = {}
counts = {}
foreach layer : ['driver', 'lower', 'ops', 'frontend', 'passes', 'codegen', 'targets', 'ir']
  subdir(layer)
  foreach source : sources
    folder = import('fs').parent(layer / source).underscorify()
    count = counts.get(folder, 0)
    counts += {folder: count + 1}
    name = '@0@-unity@1@.cpp'.format(folder, count / batch_size)
    batches += {name: batches.get(name, []) + f'#include "compiler/@layer@/@source@"'}
  endforeach
endforeach
compiler_sources = []
foreach name, lines : batches
  compiler_sources += configure_file(
    input: 'batch.cpp.in',
    output: name,
    configuration: {'INCLUDES': '\n'.join(lines)},
  )
endforeach

onnx = declare_dependency(
  compile_args: ['-DONNX_ML=1', '-DONNX_NAMESPACE=onnx'],
  dependencies: [cpp.find_library('onnx_proto'), dependency('protobuf')],
)
compiler_deps = [packer_dep, onnx]
compiler = static_library(
  'kpack-compiler',
  compiler_sources, embedded_source,
  dependencies: compiler_deps,
)
compiler_dep = declare_dependency(link_with: compiler, dependencies: compiler_deps)

# All of the program but `main`, which the Python package has too.
commands_deps = [compiler_dep, runtime_cpp_dep, dependency('CLI11')]
commands = static_library(
  'kpack-commands',
  command_sources,
  cpp_args: '-DKPACK_VERSION="@0@"'.format(meson.project_version()),
  dependencies: commands_deps,
  override_options: ['unity=on', 'unity_size=14'],
)
