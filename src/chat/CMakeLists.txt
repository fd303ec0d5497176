sparkinfer_component(chat
  SOURCES chat.cpp event_queue.cpp messages.cpp prompt.cpp reply_text.cpp transcript.cpp
  LINK sparkinfer_runtime sparkinfer_jinja sparkinfer_text)
