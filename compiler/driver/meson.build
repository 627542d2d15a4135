compiler_sources += files(
  'driver.cpp',
  'find_targets.cpp',
  'keep_tensors.cpp',
  'write_pack.cpp',
)
