sparkinfer_test(chat SOURCES event_queue_test.cpp reply_text_test.cpp LINK sparkinfer_chat)
