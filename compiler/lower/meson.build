compiler_sources += files(
  'entry_inputs.cpp',
  'foreign.cpp',
  'lower_model.cpp',
  'op_record.cpp',
  'support.cpp',
)
