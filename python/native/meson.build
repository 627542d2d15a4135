# What the package's binaries are made of. ../kpack/meson.build links them.

python_folders = {}
foreach package, call : {'nanobind': 'include_dir', 'numpy': 'get_include'}
  script = f'import @package@; print(@package@.@call@())'
  python_folders += {package: run_command(python, '-c', script, check: true).stdout().strip()}
endforeach
binding_args = [
  '-isystem' + python_folders['nanobind'],
  '-isystem' + python_folders['numpy'],
  '-DNB_DOMAIN=kpack',
]
# An extension module takes the interpreter's symbols from the process that loads it.
python_headers = python.dependency().partial_dependency(compile_args: true, includes: true).as_system()

if builds_wheel
  # One wheel serves every Python from 3.10. Its modules keep to that version's stable ABI, and the
  # part of nanobind that cannot comes from the package nanobind-backend.
  binding_args += [
    '-DPy_LIMITED_API=0x030A0000',
    '-DNB_BACKEND_MODULE=nanobind_backend',
    '-DNB_BACKEND_PYPI=nanobind-backend',
  ]
  binding_library = []
  module_suffix = 'abi3.so'
else
  binding_library = static_library(
    'nanobind',
    'nanobind.cpp',
    cpp_args: [
      binding_args,
      '-isystem' + python_folders['nanobind'] / '../src',
      '-isystem' + python_folders['nanobind'] / '../ext/robin_map/include',
      '-fno-strict-aliasing',
    ],
    dependencies: python_headers,
    gnu_symbol_visibility: 'hidden',
  )
  module_suffix = python.get_variable('EXT_SUFFIX').substring(1)
endif
binding_dep = declare_dependency(
  compile_args: binding_args,
  include_directories: source_root,
  link_with: binding_library,
  dependencies: python_headers,
)

runtime_module_sources = files('arrays.cpp', 'engine.cpp', 'runtime_module.cpp')
compiler_module_sources = files('compiler_module.cpp')

library_exports = meson.current_source_dir() / 'exports.map'
library_args = ['-Wl,--version-script=' + library_exports, '-Wl,--gc-sections']
library_sources = files('unused_llvm.cpp')
if builds_wheel
  library_args += '-Wl,--defsym=_Z18getPollyPluginInfov=kpack_no_plugin'
  foreach back_end : run_command(llvm_config, '--targets-built', check: true).stdout().split()
    if back_end not in ['AArch64', 'ARM', 'RISCV', 'X86']
      foreach part : ['TargetInfo', 'Target', 'TargetMC', 'AsmPrinter', 'AsmParser']
        library_args += f'-Wl,--defsym=LLVMInitialize@back_end@@part@=kpack_register_nothing'
      endforeach
    endif
  endforeach
endif
