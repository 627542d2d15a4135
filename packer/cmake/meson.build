# The CMake package. It finds the other installed files relative to itself, so the tree may move.
folder = get_option('prefix') / get_option('libdir') / 'cmake/kpack'
package = configuration_data({
  'VERSION': meson.project_version(),
  'FOLDER': folder,
  'BINDIR': get_option('prefix') / get_option('bindir'),
  'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
  'HOSTED': hosted ? 'TRUE' : 'FALSE',
})
foreach name : ['kpack-config.cmake', 'kpack-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: package, install_dir: folder)
endforeach
install_data('kpack-add-pack.cmake', install_dir: folder)
