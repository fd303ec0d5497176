sparkinfer_test(text SOURCES tokenizer_test.cpp utf8_test.cpp LINK sparkinfer_text)
