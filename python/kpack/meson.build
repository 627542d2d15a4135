package = {'install': builds_wheel, 'install_dir': folders['bin']}

foreach name : [
  '__init__.py',
  '__main__.py',
  '_compiler.pyi',
  '_references.py',
  '_runtime.pyi',
  '_values.py',
  'comparison.py',
  'compiler.py',
  'errors.py',
  'py.typed',
  'session.py',
]
  import('fs').copyfile(name, kwargs: package)
endforeach
configure_file(
  input: '_version.py.in',
  output: '_version.py',
  configuration: {'VERSION': meson.project_version()},
  kwargs: package,
)

# The program and the module share this, so the package has one copy of LLVM.
compiler_library = shared_library(
  'kpack-compiler',
  library_sources,
  link_whole: commands,
  link_args: [library_args, builds_wheel ? '-Wl,--strip-all' : []],
  link_depends: library_exports,
  dependencies: commands_deps,
  kwargs: package,
)
compiler_user = package + {'link_with': compiler_library, 'install_rpath': '$ORIGIN'}
executable('kpack', main_source, include_directories: source_root, kwargs: compiler_user)

module = {
  'name_prefix': '',
  'name_suffix': module_suffix,
  'gnu_symbol_visibility': 'hidden',
  'link_args': ['-Wl,--exclude-libs,ALL', '-Wl,--gc-sections'],
}
shared_module(
  '_compiler',
  compiler_module_sources,
  dependencies: [binding_dep, dependency('threads')],
  kwargs: compiler_user + module,
)
shared_module(
  '_runtime',
  runtime_module_sources,
  dependencies: [binding_dep, runtime_cpp_dep],
  kwargs: package + module,
)
