file(GLOB sources CONFIGURE_DEPENDS *.cpp)
sparkinfer_component(platform SOURCES ${sources} LINK Threads::Threads ${CMAKE_DL_LIBS})
