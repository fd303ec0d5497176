# A project of its own, built against the installed package: see docs/installing.md.
cmake_minimum_required(VERSION 3.22)
project(sparkinfer_desktop LANGUAGES CXX)

find_package(sparkinfer 0.1 REQUIRED)
find_package(Qt6 REQUIRED COMPONENTS Widgets)

add_library(desktop_window STATIC assistant.cpp chat_window.cpp transcript.cpp)
target_compile_features(desktop_window PUBLIC cxx_std_20)
target_include_directories(desktop_window PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(desktop_window PUBLIC sparkinfer::sparkinfer Qt6::Widgets)
set_target_properties(desktop_window PROPERTIES AUTOMOC ON)

add_executable(sparkinfer-desktop main.cpp)
target_link_libraries(sparkinfer-desktop PRIVATE desktop_window)
