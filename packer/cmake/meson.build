# The CMake package. It finds the other installed files relative to itself, so the tree may move.
folder = folders['lib'] / 'cmake/kpack'
package = configuration_data({
  'VERSION': meson.project_version(),
  'MAJOR': meson.project_version().split('.')[0],
  'FOLDER': get_option('prefix') / folder,
  'BINDIR': get_option('prefix') / folders['bin'],
  'INCLUDEDIR': get_option('prefix') / folders['include'],
  'HOSTED': hosted ? 'TRUE' : 'FALSE',
})
foreach name : ['kpack-config.cmake', 'kpack-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: package, install_dir: folder)
endforeach
install_data('kpack-add-pack.cmake', install_dir: folder)
