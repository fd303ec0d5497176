sparkinfer_component(chat
  SOURCES answer_rules.cpp argument_types.cpp call_heads.cpp call_history.cpp
          call_literals.cpp call_parser.cpp capabilities.cpp chat.cpp control_marks.cpp
          event_queue.cpp fitted_prompt.cpp message_header.cpp message_markers.cpp messages.cpp
          open_message.cpp prompt.cpp reply.cpp reply_format.cpp reply_guide.cpp
          reply_parser.cpp reply_text.cpp transcript.cpp
  LINK sparkinfer_runtime sparkinfer_constraint sparkinfer_jinja sparkinfer_text)

sparkinfer_component(chat_file SOURCES chat_file.cpp old_state.cpp section_file.cpp LINK sparkinfer_runtime)
sparkinfer_embed_library(sparkinfer_chat_file xxhash xxhash.h)
sparkinfer_embed_zstd(sparkinfer_chat_file)
