sources = [
  'arm.cpp',
  'ascend.cpp',
  'riscv.cpp',
  'target.cpp',
  'x86.cpp',
]
