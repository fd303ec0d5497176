sparkinfer_test(jinja SOURCES bounds_test.cpp prompt_test.cpp LINK sparkinfer_chat)
