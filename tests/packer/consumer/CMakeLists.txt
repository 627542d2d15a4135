cmake_minimum_required(VERSION 3.20)
project(consumer C CXX)

find_package(kpack 0.1 REQUIRED)
kpack_add_pack(classify INPUTS classify.json TARGETS ${TARGET} OBJECT)
add_executable(app classify.c)
target_link_libraries(app PRIVATE classify kpack::kpack)

kpack_add_pack(layers INPUTS layers.json layers.kop TARGETS ${TARGET} OPTIONS --streams 2
               OBJECT PREFIX layers SECTION .packs)
add_executable(list layers.cpp)
target_link_libraries(list PRIVATE layers kpack::cpp)

add_executable(app_shared classify.c)
target_link_libraries(app_shared PRIVATE classify kpack::kpack_shared)
add_executable(list_shared layers.cpp)
target_link_libraries(list_shared PRIVATE layers kpack::cpp_shared)
