# Linked as C, to show that the C API needs no C++ library.
executable('run_pack', 'run_pack.c', dependencies: runtime_dep, link_language: 'c')
