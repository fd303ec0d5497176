# Fails unless LIBRARY exports exactly the symbols in the file EXPECTED.
execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY}
  OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" lines "${table}")
list(FILTER lines EXCLUDE REGEX " A SPARKINFER_")  # the version nodes
list(TRANSFORM lines REPLACE "^.* ([^ @]+)(@.*)?$" "\\1" OUTPUT_VARIABLE exported)
list(SORT exported)
file(STRINGS ${EXPECTED} expected)
list(SORT expected)
if(NOT exported STREQUAL expected)
  message(FATAL_ERROR "expected: ${expected}\nexported: ${exported}")
endif()
