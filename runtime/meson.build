core_sources = files(
  'core/consistent.cpp',
  'core/context.cpp',
  'core/execute.cpp',
  'core/external.cpp',
  'core/failure.cpp',
  'core/pack.cpp',
  'core/regions.cpp',
  'core/shapes.cpp',
  'core/state.cpp',
  'core/tasks.cpp',
  'core/well_formed.cpp',
)
core_headers = files(
  '../schema/file_header.h',
  '../schema/kpack/abi.h',
  'core/build_options.h',
  'core/context.h',
  'core/divide.h',
  'core/failure.h',
  'core/flatbuffer.h',
  'core/index.h',
  'include/kpack/external.h',
  'include/kpack/kpack.h',
  'include/kpack/tasks.h',
)
# With neither, nothing in the C API refers to the C++ library, and a C program can link it.
core_args = ['-fno-exceptions', '-fno-rtti']

# With no operating system, the runtime is the core alone.
hosted = host_machine.system() != 'none'
if hosted and get_option('static_shapes')
  error('static_shapes is for firmware: use it with a cross file whose system is none')
endif
if not hosted
  shape_args = get_option('static_shapes') ? ['-DKPACK_STATIC_SHAPES=1'] : []
  runtime = static_library(
    'kpack',
    core_sources,
    include_directories: [source_root, public_includes],
    # A section for each function lets the firmware's linker drop those that it never calls.
    cpp_args: [core_args, '-ffreestanding', '-ffunction-sections', '-fdata-sections', shape_args],
    pic: false,
    install: standalone,
  )
  runtime_dep = declare_dependency(link_with: runtime, include_directories: public_includes)
  subdir_done()
endif

is_windows = host_machine.system() == 'windows'
host_sources = files(
  'host/cpu.cpp',
  'host/devices.cpp',
  'host/metadata.cpp',
  'host/module.cpp',
  'host/pool.cpp',
  'host/resizable.cpp',
  'host/stacks.cpp',
  is_windows ? 'host/windows.cpp' : 'host/linux.cpp',
)
threads_dep = is_windows ? [] : dependency('threads')
dl_dep = is_windows ? [] : dependency('dl')

# A program has control-flow protection only if every object in it has.
runtime_compiler = meson.get_compiler('cpp')
protection_args = is_windows ? [] : runtime_compiler.first_supported_argument(
  '-fcf-protection=full',
  '-mbranch-protection=standard',
)

runtime = static_library(
  'kpack',
  core_sources, host_sources,
  include_directories: [source_root, public_includes],
  cpp_args: [core_args, protection_args],
  dependencies: threads_dep,
  install: standalone,
  install_dir: folders['lib'],
)
runtime_dep = declare_dependency(
  link_with: runtime,
  include_directories: public_includes,
  dependencies: threads_dep,
)

cpp_sources = files(
  'cpp/external_kernels.cpp',
  'cpp/find_op.cpp',
  'cpp/from_core.cpp',
  'cpp/host_device.cpp',
  'cpp/kernel_mod.cpp',
  'cpp/pack.cpp',
  'cpp/session.cpp',
  'cpp/shapes.cpp',
  'cpp/single_op.cpp',
  'cpp/stream.cpp',
)
if is_windows
  cpp_sources += files('ascend/unavailable.cpp')
else
  cpp_sources += files('ascend/acl.cpp', 'ascend/device.cpp', 'ascend/queue.cpp')
endif

# A toolchain may have only a C library, as Debian's for musl does.
ships_cpp = standalone and runtime_compiler.has_header('string')
runtime_cpp_deps = [runtime_dep, dl_dep]
runtime_cpp = static_library(
  'kpack-cpp',
  cpp_sources,
  include_directories: source_root,
  cpp_args: protection_args,
  dependencies: runtime_cpp_deps,
  build_by_default: ships_cpp,
  install: ships_cpp,
  install_dir: folders['lib'],
)
runtime_cpp_dep = declare_dependency(link_with: runtime_cpp, dependencies: runtime_cpp_deps)

exports = meson.current_source_dir() / 'exports.map'
shared = {
  'link_args': '-Wl,--version-script=' + exports,
  'link_depends': exports,
  'dependencies': [threads_dep, dl_dep],
  'install': true,
}
# A wheel cannot hold the symbolic links that a version needs.
shared += builds_wheel ? {'install_dir': folders['lib']} : {'version': meson.project_version()}
if standalone
  shared_library('kpack', link_whole: runtime, kwargs: shared)
endif
if ships_cpp
  # It calls the core's internals, which the library above hides, so it has a core of its own.
  shared_library('kpack-cpp', link_whole: [runtime, runtime_cpp], kwargs: shared)
endif
