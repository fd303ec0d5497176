# The passes need nothing of models, and the conformance suite runs them too.
sparkinfer_component(passes SOURCES passes.cpp patterns.cpp LINK sparkinfer_base)
sparkinfer_component(plan
  SOURCES lower.cpp lower_drafter.cpp lower_feed_forward.cpp lower_mixer.cpp plan_builder.cpp
  LINK sparkinfer_passes)
