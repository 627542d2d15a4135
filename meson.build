project(
  'kpack',
  'c', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'c_std=c11', 'warning_level=2', 'optimization=2', 'debug=false'],
)

# Sources include each other from the root; users see only kpack/.
source_root = include_directories('.')
public_includes = include_directories('schema', 'runtime/include')

subdir('runtime')
if get_option('compiler')
  subdir('schema')
  subdir('packer')
  subdir('compiler')
  kpack = executable(
    'kpack',
    program_sources,
    cpp_args: '-DKPACK_VERSION="@0@"'.format(meson.project_version()),
    dependencies: [compiler_dep, runtime_cpp_dep, dependency('CLI11')],
  )
endif
if not meson.is_subproject() and get_option('compiler')
  subdir('samples')
  subdir('tests')
endif
