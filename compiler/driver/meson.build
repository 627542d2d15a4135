compiler_sources += files(
  'driver.cpp',
  'find_targets.cpp',
  'write_pack.cpp',
)
