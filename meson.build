project(
  'kpack',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['cpp_std=c++20', 'c_std=c11', 'warning_level=2', 'optimization=2', 'debug=false'],
)

# Sources include each other from the root; users see only kpack/.
source_root = include_directories('.')
public_includes = include_directories('schema', 'runtime/include')
# A subproject is linked statically, and adds nothing to its parent's installation.
standalone = not meson.is_subproject()

subdir('runtime')
meson.override_dependency('kpack', runtime_dep)
if hosted
  meson.override_dependency('kpack-cpp', runtime_cpp_dep)
endif

subdir('packer/meson')

if builds_compiler
  subdir('schema')
  subdir('packer')
  subdir('compiler')
  kpack = executable(
    'kpack',
    program_sources,
    cpp_args: ['-DKPACK_VERSION="@0@"'.format(meson.project_version()), pch_args],
    cpp_pch: 'compiler/pch/program.h',
    dependencies: [compiler_dep, runtime_cpp_dep, dependency('CLI11')],
    install: standalone,
  )
  meson.override_find_program('kpack', kpack)
endif

# For a parent project: see docs/build-systems.md.
if kpack.found()
  embed = generator(
    kpack,
    output: ['@BASENAME@.kpack', '@BASENAME@_pack.h', '@BASENAME@_pack.o'],
    depfile: '@BASENAME@.kpack.d',
    arguments: [
      'compile', '@INPUT@', '@EXTRA_ARGS@',
      '-o', '@OUTPUT0@', '--header', '@OUTPUT1@', '--object', '@OUTPUT2@', '--depfile', '@DEPFILE@',
    ],
  )
endif

if standalone
  install_headers('schema/kpack/abi.h', subdir: 'kpack')
  install_subdir('runtime/include/kpack', install_dir: get_option('includedir'))
  install_data('schema/pack.fbs', 'schema/README.md', install_dir: get_option('datadir') / 'kpack/schema')
  subdir('packer/cmake')
  pkgconfig = import('pkgconfig')
  pkgconfig.generate(
    name: 'kpack',
    description: 'Runs kernel packs: the C API',
    libraries: ['-L${libdir}', '-lkpack'],
    libraries_private: hosted ? '-pthread' : [],
  )
  if hosted
    pkgconfig.generate(
      name: 'kpack-cpp',
      description: 'Runs kernel packs: the C++20 API',
      libraries: ['-L${libdir}', '-lkpack-cpp'],
      requires: 'kpack',
      libraries_private: '-ldl',
    )
  endif
endif
if standalone and builds_compiler and get_option('tests')
  add_languages('c', native: false)
  subdir('samples')
  subdir('tests')
endif
