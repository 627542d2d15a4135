# pytest runs each of these cases, and the tests in Python: see test_units.py.
catch2 = dependency('catch2', required: false)
if catch2.found()
  executable(
    'unit_tests',
    execute_sources,
    'compiler/codegen/math_test.cpp',
    'compiler/codegen/routines_test.cpp',
    'compiler/driver/driver_test.cpp',
    'compiler/ir/columns_test.cpp',
    'compiler/ir/dim_test.cpp',
    'compiler/ir/graph_test.cpp',
    'compiler/passes/graph_test.cpp',
    'compiler/passes/plan_test.cpp',
    'compiler/passes/schedule_test.cpp',
    'conformance/random_graph_test.cpp',
    'conformance/random_model.cpp',
    'loaded_pack.cpp',
    'main.cpp',
    'runtime/api_test.cpp',
    'runtime/context_test.cpp',
    'runtime/index_test.cpp',
    'runtime/pack_test.cpp',
    'runtime/streams_test.cpp',
    dependencies: [compiler_dep, runtime_cpp_dep, catch2],
    override_options: ['optimization=0'],
  )
endif

foreach name, flags : {'acl_double': [], 'acl_double_old': ['-DACL_DOUBLE_OLD']}
  shared_module(name, 'runtime/ascend/acl_double.cpp', cpp_args: flags, dependencies: dependency('dl'))
endforeach

if cpp.has_link_argument('-fsanitize=thread')
  executable(
    'thread_stress',
    'runtime/thread_stress.cpp', core_sources, host_sources, cpp_sources,
    include_directories: [source_root, public_includes],
    cpp_args: '-fsanitize=thread',
    link_args: '-fsanitize=thread',
    dependencies: [dependency('threads'), dependency('dl')],
    override_options: ['optimization=0'],
  )
endif

if cpp.get_id() == 'clang' and cpp.has_link_argument('-fsanitize=address')
  subdir('fuzz')
endif
