sparkinfer_component(constraint
  SOURCES call_rules.cpp constraint.cpp decimal.cpp grammar.cpp json_rules.cpp machine.cpp
          number_rule.cpp schema_document.cpp shape_checks.cpp shapes.cpp text_rules.cpp
          token_tables.cpp
  LINK sparkinfer_jinja sparkinfer_text)
