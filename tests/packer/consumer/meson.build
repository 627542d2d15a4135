project('consumer', 'c', 'cpp', default_options: ['cpp_std=c++20', 'werror=true'])
target = meson.is_cross_build() ? host_machine.cpu_family() : 'native'

embed = subproject('kpack').get_variable('embed')
executable(
  'classify',
  'classify.c',
  embed.process('classify.json', extra_args: ['--target', target]),
  dependencies: dependency('kpack'),
)

layers = custom_target(
  input: ['layers.json', 'layers.kop'],
  output: ['layers.kpack', 'layers_pack.h', 'layers_pack.o'],
  depfile: 'layers.d',
  command: [
    find_program('kpack', native: true), 'compile', '@INPUT@', '--target', target,
    '-o', '@OUTPUT0@', '--header', '@OUTPUT1@', '--object', '@OUTPUT2@', '--depfile', '@DEPFILE@',
  ],
  install: true,
  install_dir: [get_option('datadir'), false, false],
)
executable('layers', 'layers.cpp', layers, dependencies: dependency('kpack-cpp'))
