core_sources = files(
  'core/context.cpp',
  'core/error.cpp',
  'core/execute.cpp',
  'core/flatbuffer.cpp',
  'core/index.cpp',
  'core/pack.cpp',
  'core/shapes.cpp',
  'core/tasks.cpp',
)
host_sources = files('host/cpu.cpp', 'host/module.cpp', 'host/pool.cpp')

runtime = static_library(
  'kpack',
  core_sources, host_sources,
  include_directories: [source_root, public_includes],
  # With neither, nothing here refers to the C++ library, and a C program can link it.
  cpp_args: ['-fno-exceptions', '-fno-rtti'],
  dependencies: dependency('threads'),
)
runtime_dep = declare_dependency(
  link_with: runtime,
  include_directories: public_includes,
  dependencies: dependency('threads'),
)
