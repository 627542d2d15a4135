# kpack_add_pack(<name> INPUTS <file>... [TARGETS <target>...] [OPTIONS <flag>...]
#                [OBJECT] [PREFIX <prefix>] [SECTION <section>])
#
# Compiles <name>.kpack and <name>_pack.h into the current binary folder, and defines the library
# <name>. Linking that gives the header and, with OBJECT, the pack itself.
function(kpack_add_pack name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OBJECT" "PREFIX;SECTION" "INPUTS;TARGETS;OPTIONS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kpack_add_pack: unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  elseif(NOT DEFINED arg_INPUTS)
    message(FATAL_ERROR "kpack_add_pack: ${name} has no INPUTS")
  elseif(NOT KPACK_EXECUTABLE)
    message(FATAL_ERROR "kpack_add_pack: put the kpack program on the PATH, or set KPACK_EXECUTABLE")
  elseif(CMAKE_CROSSCOMPILING AND NOT DEFINED arg_TARGETS)
    message(FATAL_ERROR "kpack_add_pack: a cross build must name TARGETS; `kpack targets` lists them")
  endif()

  set(base "${CMAKE_CURRENT_BINARY_DIR}/${name}")
  set(outputs "${base}.kpack" "${base}_pack.h")
  set(flags -o "${base}.kpack" --header "${base}_pack.h" --depfile "${base}.kpack.d"
            --depfile-format ninja)
  set(inputs "")
  foreach(input IN LISTS arg_INPUTS)
    cmake_path(ABSOLUTE_PATH input)
    list(APPEND inputs "${input}")
  endforeach()
  foreach(target IN LISTS arg_TARGETS)
    list(APPEND flags --target "${target}")
  endforeach()
  if(DEFINED arg_PREFIX)
    list(APPEND flags --prefix "${arg_PREFIX}")
  endif()
  if(DEFINED arg_SECTION)
    list(APPEND flags --section "${arg_SECTION}")
  endif()

  add_library(${name} INTERFACE)
  target_include_directories(${name} INTERFACE "${CMAKE_CURRENT_BINARY_DIR}")
  if(arg_OBJECT)
    list(APPEND outputs "${base}_pack.o")
    list(APPEND flags --object "${base}_pack.o")
    target_link_libraries(${name} INTERFACE "${base}_pack.o")
  endif()
  add_custom_command(
    OUTPUT ${outputs}
    COMMAND "${KPACK_EXECUTABLE}" compile ${inputs} ${flags} ${arg_OPTIONS}
    DEPENDS ${inputs} "${KPACK_EXECUTABLE}"
    DEPFILE "${base}.kpack.d"
    COMMENT "Compiling ${name}.kpack"
    VERBATIM)
  add_custom_target(${name}_pack ALL DEPENDS ${outputs})
  add_dependencies(${name} ${name}_pack)
endfunction()
