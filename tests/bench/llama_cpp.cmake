# Included in llama.cpp's build. Its option parser and its downloader are half of the compile time,
# and do nothing while llama-bench measures.
function(skip_optimising_the_tools)
  foreach(target llama-common cpp-httplib llama-bench-impl llama-quantize-impl)
    target_compile_options(${target} PRIVATE -O0)
  endforeach()
endfunction()
cmake_language(DEFER CALL skip_optimising_the_tools)
