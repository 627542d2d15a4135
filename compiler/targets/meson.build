compiler_sources += files(
  'arm.cpp',
  'riscv.cpp',
  'target.cpp',
  'x86.cpp',
)
