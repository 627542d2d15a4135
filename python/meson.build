# The package lies in the build tree as it does in a wheel, so build/python can be imported.
subdir('native')
subdir('kpack')

if builds_wheel
  # Unlike the files that Meson would write, these work from wherever pip puts them, and let a
  # program find the shared libraries there.
  foreach name, fields : {
    'kpack': {'API': 'C', 'REQUIRES': '', 'PRIVATE': '-pthread'},
    'kpack-cpp': {'API': 'C++20', 'REQUIRES': 'kpack', 'PRIVATE': '-ldl'},
  }
    configure_file(
      input: 'kpack.pc.in',
      output: name + '.pc',
      configuration: fields + {'NAME': name, 'VERSION': meson.project_version()},
      install_dir: folders['lib'] / 'pkgconfig',
    )
  endforeach
endif
