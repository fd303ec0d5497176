sparkinfer_component(chat
  SOURCES argument_types.cpp call_parser.cpp chat.cpp control_marks.cpp event_queue.cpp
          fitted_prompt.cpp messages.cpp prompt.cpp reply.cpp reply_format.cpp reply_guide.cpp
          reply_parser.cpp reply_text.cpp transcript.cpp
  LINK sparkinfer_runtime sparkinfer_constraint sparkinfer_jinja sparkinfer_text)
