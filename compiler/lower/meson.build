compiler_sources += files(
  'branch_inputs.cpp',
  'cases.cpp',
  'dim_ranges.cpp',
  'edge_quantization.cpp',
  'entry_inputs.cpp',
  'entry_overrides.cpp',
  'foreign.cpp',
  'lower_model.cpp',
  'op_record.cpp',
  'support.cpp',
)
