cpp = meson.get_compiler('cpp')
llvm = dependency('llvm', version: '>=22', method: 'config-tool', include_type: 'system')
lld = []
foreach name : ['lldELF', 'lldCommon']
  lld += cpp.find_library(name, dirs: llvm.get_variable(configtool: 'libdir'))
endforeach

packer_deps = [schema_dep, lld, llvm]
foreach name : ['fmt', 'nlohmann_json', 'zlib', 'libzstd']
  packer_deps += dependency(name)
endforeach
packer = static_library(
  'kpack-packer',
  'atc.cpp',
  'constant_pool.cpp',
  'depfile.cpp',
  'files.cpp',
  'flat_image.cpp',
  'json_reader.cpp',
  'pack_object.cpp',
  'pack_reader.cpp',
  'pack_writer.cpp',
  'prebuilt_kernel.cpp',
  'tbe_import.cpp',
  'tbe_metadata.cpp',
  dependencies: packer_deps,
)
packer_dep = declare_dependency(link_with: packer, dependencies: packer_deps)
