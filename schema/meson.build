pack_generated = custom_target(
  input: 'pack.fbs',
  output: 'pack_generated.h',
  command: [
    find_program('flatc', native: true),
    '--cpp', '--gen-object-api', '--gen-mutable', '--scoped-enums', '-o', '@OUTDIR@', '@INPUT@',
  ],
)
schema_dep = declare_dependency(
  sources: pack_generated,
  include_directories: [source_root, public_includes],
  dependencies: dependency('flatbuffers'),
)
