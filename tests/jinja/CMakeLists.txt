sparkinfer_test(jinja SOURCES bounds_test.cpp LINK sparkinfer_chat)
