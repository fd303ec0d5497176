file(GLOB sources CONFIGURE_DEPENDS platform/*.cpp)
sparkinfer_component(platform SOURCES ${sources} LINK Threads::Threads ${CMAKE_DL_LIBS})
sparkinfer_component(base
  SOURCES blocks/dequantise.cpp blocks/quantise.cpp blocks/weight_range.cpp common/state_spec.cpp
          common/value_places.cpp
  LINK sparkinfer_platform)
