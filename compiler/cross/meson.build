# What kpack carries for other processors, so that using it needs no cross toolchain.
# The Clang of the LLVM that is linked writes IR which that LLVM can read.
clang = find_program(llvm.get_variable('bindir') / 'clang')
freestanding = [
  '-std=c++20', '-ffreestanding', '-nostdlibinc', '-fno-exceptions', '-fno-rtti', '-fno-unwind-tables',
  '-Wall', '-Wextra', '-Werror',
]
includes = []
foreach folder : ['.', 'schema', 'runtime/include']
  includes += '-I' + meson.project_source_root() / folder
endforeach
routines = files('../codegen/cpu/routines/routines.cpp')
soft_float = files('../codegen/cpu/routines/soft_float.h')

# RV32 passes every scalar as it is, so its IR suits all targets. Above -O1, LLVM would recognise
# some routines, and turn them into calls to themselves.
embedded = [
  custom_target(
    input: routines,
    output: 'routines.bc',
    depend_files: soft_float,
    command: [clang, freestanding, '--target=riscv32', '-O1', '-emit-llvm', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  ),
]

harness = files('../cli/execute/emulator/harness.cpp', '../../runtime/cross/libc.cpp')
# The driver links only "eabi", but code for "elf" calls the routines by their usual names.
arm = ['-mfloat-abi=soft', '-Xclang', '-triple', '-Xclang']
foreach name, flags : {
  'thumbv6m': ['--target=thumbv6m-none-eabi', arm, 'thumbv6m-none-elf'],
  'thumbv7m': ['--target=thumbv7m-none-eabi', arm, 'thumbv7m-none-elf'],
  'thumbv7a': ['--target=thumbv7a-none-eabi', arm, 'thumbv7a-none-elf'],
  'riscv32': ['--target=riscv32-none-elf', '-march=rv32imc_zicsr', '-mno-relax', '-mcmodel=medany'],
  'riscv64': ['--target=riscv64-none-elf', '-march=rv64imac_zicsr', '-mno-relax', '-mcmodel=medany'],
  'aarch64': ['--target=aarch64-none-elf', '-mgeneral-regs-only', '-mstrict-align'],
}
  embedded += custom_target(
    input: [harness, core_sources, name.endswith('64') ? [] : routines],
    output: name + '.o',
    depend_files: [soft_float, core_headers, files('../cli/execute/emulator/job.h')],
    command: [
      clang, freestanding, flags, '-Os', '-ffunction-sections', '-fuse-ld=lld', '-nostdlib', '-r',
      includes, '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
endforeach

# A plugin for the QEMU on this machine.
embedded += custom_target(
  input: files('../cli/execute/emulator/meter.cpp'),
  output: 'meter.so',
  depend_files: files('../cli/execute/emulator/meter.h'),
  command: [
    clang, '-std=c++20', '-fno-exceptions', '-Wall', '-Wextra', '-Werror', '-O2', '-shared', '-fPIC', '-s',
    '-fuse-ld=lld', includes, '@INPUT@', '-o', '@OUTPUT@',
  ],
)

embedded_source = custom_target(
  input: embedded,
  output: 'embedded.cpp',
  command: [find_program('python3'), files('../../tools/embed.py'), '@OUTPUT@', '@INPUT@'],
)
