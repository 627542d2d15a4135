sources = [
  'driver.cpp',
  'find_state.cpp',
  'find_targets.cpp',
  'keep_tensors.cpp',
  'stored_shapes.cpp',
  'write_pack.cpp',
]
