# Fails if a kernel set's objects define a function outside its namespace, or run code at start-up.
# The linker could pick such a copy for callers on a CPU that lacks the instructions.
execute_process(COMMAND ${NM} --defined-only ${OBJECTS} OUTPUT_VARIABLE listing
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " ([TW] |t _GLOBAL__sub_I)[^\n]+" functions "${listing}")
if(NOT functions)
  message(FATAL_ERROR "no functions were found in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "^ [TW] (_Z+NK?10sparkinfer3cpu[0-9]${SET}|__clang_call_terminate)")
if(functions)
  message(FATAL_ERROR "compiled for ${SET} but outside its namespace: ${functions}")
endif()
