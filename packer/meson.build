cpp = meson.get_compiler('cpp')

# Meson's own search knows only the versions of LLVM that are older than that Meson.
llvm_config = find_program('llvm-config-22', 'llvm-config-19', 'llvm-config', version: '>=19')
answers = {}
foreach question : ['bindir', 'libdir', 'cppflags', 'libs', 'system-libs']
  answers += {question: run_command(llvm_config, '--' + question, check: true).stdout().strip()}
endforeach
if builds_wheel
  # The linker takes only what is called; python/native keeps it from the unused back ends and from
  # Polly, which Debian packages apart. What remains needs no system library but zlib and zstd.
  libs = []
  foreach lib : run_command(llvm_config, '--link-static', '--libs', check: true).stdout().split()
    libs += lib.startswith('-lPolly') ? [] : lib
  endforeach
  answers += {'libs': ' '.join(libs), 'system-libs': ''}
endif
llvm = declare_dependency(
  compile_args: answers['cppflags'].split(),
  link_args: ['-L' + answers['libdir'], answers['libs'].split(), answers['system-libs'].split()],
  variables: {'bindir': answers['bindir']},
).as_system()
lld = []
foreach name : ['lldELF', 'lldCommon']
  lld += cpp.find_library(name, dirs: answers['libdir'])
endforeach

packer_deps = [schema_dep, lld, llvm, dependency('threads')]
foreach name : ['fmt', 'nlohmann_json', 'zlib', 'libzstd', 'libsodium']
  packer_deps += dependency(name)
endforeach
packer = static_library(
  'kpack-packer',
  'ascend/atc.cpp',
  'ascend/bishengir.cpp',
  'ascend/tbe_import.cpp',
  'ascend/tbe_metadata.cpp',
  'ascend/vendor_tool.cpp',
  'constant_pool.cpp',
  'depfile.cpp',
  'flat_image.cpp',
  'keys.cpp',
  'pack_linker.cpp',
  'pack_object.cpp',
  'pack_reader.cpp',
  'pack_writer.cpp',
  'prebuilt_kernel.cpp',
  'resizable_variants.cpp',
  'signing.cpp',
  'support/files.cpp',
  'support/json_reader.cpp',
  'support/threads.cpp',
  dependencies: packer_deps,
  override_options: ['unity=on', 'unity_size=10'],
)
packer_dep = declare_dependency(link_with: packer, dependencies: packer_deps)
