compiler_sources += files(
  'code_pool.cpp',
  'cpu/arithmetic.cpp',
  'cpu/arm_instructions.cpp',
  'cpu/backend.cpp',
  'cpu/emit_kernel.cpp',
  'cpu/expand_math.cpp',
  'cpu/expr_emitter.cpp',
  'cpu/expr_emitter_dims.cpp',
  'cpu/hide_invariants.cpp',
  'cpu/interleave.cpp',
  'cpu/memory.cpp',
  'cpu/x86_instructions.cpp',
)
