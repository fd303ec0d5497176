sparkinfer_component(plan SOURCES buffers.cpp lower.cpp lower_drafter.cpp lower_feed_forward.cpp
  lower_mixer.cpp passes.cpp plan_builder.cpp)
