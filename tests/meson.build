# pytest runs each of these cases, and the tests in Python: see test_units.py.
catch2 = dependency('catch2', required: false)
if catch2.found()
  executable(
    'unit_tests',
    'compiler/dim_test.cpp',
    'compiler/math_test.cpp',
    'compiler/random_graph_test.cpp',
    'compiler/random_model.cpp',
    'loaded_pack.cpp',
    'main.cpp',
    'runtime/core_test.cpp',
    'runtime/index_test.cpp',
    '../compiler/cli/session.cpp',
    dependencies: [compiler_dep, runtime_dep, catch2],
    override_options: ['optimization=0'],
  )
endif
