sparkinfer_component(plan SOURCES buffers.cpp lower.cpp lower_drafter.cpp passes.cpp plan_builder.cpp)
