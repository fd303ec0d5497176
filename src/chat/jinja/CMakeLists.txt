sparkinfer_component(jinja
  SOURCES access.cpp container_methods.cpp context.cpp display.cpp evaluator.cpp
          expression_parser.cpp formatting.cpp globals.cpp json_input.cpp lexer.cpp loop.cpp
          operators.cpp parser.cpp predicates.cpp scalar_filters.cpp sequence_filters.cpp
          string_methods.cpp strings.cpp template.cpp text.cpp value.cpp
  LINK sparkinfer_text)
# A template runs once a turn, so size matters more here than speed.
target_compile_options(sparkinfer_jinja PRIVATE $<$<CONFIG:Release>:-Os>)
