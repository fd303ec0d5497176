sparkinfer_component(plan SOURCES buffers.cpp lower.cpp passes.cpp plan_builder.cpp)
