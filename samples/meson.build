# Linked as C, to show that the C API needs no C++ library.
foreach name : ['generate', 'growing_output', 'run_pack']
  executable(name, name + '.c', dependencies: runtime_dep, link_language: 'c')
endforeach

foreach name : ['ascend_launch', 'external_kernel', 'kernel_mod', 'shape_inference', 'single_op']
  executable(name, name + '.cpp', dependencies: runtime_cpp_dep)
endforeach
executable('pack_kernel', 'pack_kernel.cpp', dependencies: packer_dep)
static_library('reverse_rows', 'reverse_rows.c', include_directories: public_includes)
