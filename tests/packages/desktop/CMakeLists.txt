cmake_minimum_required(VERSION 3.22)
project(desktop_test LANGUAGES CXX)

set(SAMPLE ${PROJECT_SOURCE_DIR}/../../../samples/desktop CACHE PATH "The sample's source")
set(CMAKE_CXX_STANDARD 20)
add_compile_options(-Wall -Wextra -Wshadow -Werror)
add_subdirectory(${SAMPLE} sample)

find_package(doctest REQUIRED)
find_package(Qt6 REQUIRED COMPONENTS Test Widgets)
add_executable(window_test window_test.cpp)
target_link_libraries(window_test PRIVATE desktop_window doctest::doctest Qt6::Test)
