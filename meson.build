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

builds_wheel = get_option('wheel')
builds_package = builds_wheel or get_option('python') != ''
if builds_package
  python = import('python').find_installation(get_option('python'), pure: false)
endif

# Where things are installed. A wheel keeps them all inside the Python package.
if builds_wheel
  root = python.get_install_dir() / 'kpack'
  folders = {'bin': root, 'include': root / 'include', 'lib': root / 'lib', 'data': root / 'share'}
else
  folders = {}
  foreach kind : ['bin', 'include', 'lib', 'data']
    folders += {kind: get_option(kind + 'dir')}
  endforeach
endif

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
    main_source,
    link_with: commands,
    dependencies: commands_deps,
    build_by_default: not builds_wheel,
    install: standalone and not builds_wheel,
  )
  meson.override_find_program('kpack', kpack)
  if builds_package
    subdir('python')
  endif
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
  install_data('schema/kpack/abi.h', install_dir: folders['include'] / 'kpack', install_tag: 'devel')
  install_subdir('runtime/include/kpack', install_dir: folders['include'])
  install_data('schema/pack.fbs', 'schema/README.md', install_dir: folders['data'] / 'kpack/schema')
  subdir('packer/cmake')
endif
if standalone and not builds_wheel
  pkgconfig = import('pkgconfig')
  pkgconfig.generate(
    name: 'kpack',
    description: 'Runs kernel packs: the C API',
    libraries: ['-L${libdir}', '-lkpack'],
    libraries_private: hosted and not is_windows ? '-pthread' : [],
  )
  if hosted and ships_cpp
    pkgconfig.generate(
      name: 'kpack-cpp',
      description: 'Runs kernel packs: the C++20 API',
      libraries: ['-L${libdir}', '-lkpack-cpp'],
      requires: 'kpack',
      libraries_private: is_windows ? [] : '-ldl',
    )
  endif
endif
if standalone and builds_compiler and get_option('tests')
  add_languages('c', native: false)
  subdir('samples')
  subdir('tests')
endif
