sparkinfer_component(constraint
  SOURCES alternatives.cpp call_rules.cpp constraint.cpp container_shapes.cpp decimal.cpp
          grammar.cpp json_rules.cpp keywords.cpp machine.cpp number_rule.cpp number_shapes.cpp
          overlaps.cpp regex.cpp regex_syntax.cpp schema_document.cpp schema_texts.cpp set_rule.cpp
          shape_checks.cpp shapes.cpp string_formats.cpp terms.cpp text_rules.cpp text_set.cpp
          token_tables.cpp unique_arrays.cpp web_tokens.cpp written_items.cpp literal_rules.cpp
  LINK sparkinfer_jinja sparkinfer_text)
