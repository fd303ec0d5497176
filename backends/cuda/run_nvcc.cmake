# Runs the command after "--". ptxas only remarks that it has serialised warpgroup products (C7510,
# C7512), which can halve a kernel's speed. With STRICT, as in CI, that fails the build.
set(command "")
math(EXPR last "${CMAKE_ARGC} - 1")
foreach(i RANGE ${last})
  if(started)
    list(APPEND command "${CMAKE_ARGV${i}}")
  elseif("${CMAKE_ARGV${i}}" STREQUAL "--")
    set(started TRUE)
  endif()
endforeach()

execute_process(COMMAND ${command} OUTPUT_VARIABLE output ERROR_VARIABLE errors
                ECHO_OUTPUT_VARIABLE ECHO_ERROR_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
if(STRICT AND "${output}${errors}" MATCHES "C751[02]|instructions are serialized")
  message(FATAL_ERROR "ptxas serialised the warpgroup products of a kernel")
endif()
