# The library abele_test_support: the harness for IR programs, and an instruction set "wide", which
# runs the tiles and tails of AVX-512 on generic vectors.
abele_add_isa(wide plain -DAB_LANES=16 -DAB_TILE_VECTORS=4 -Wno-psabi -O1)
add_library(abele_test_support STATIC
  ${CMAKE_CURRENT_LIST_DIR}/program.c ${CMAKE_CURRENT_LIST_DIR}/random_graph.c
  $<TARGET_OBJECTS:abele_isa_wide>)
target_include_directories(abele_test_support PUBLIC
  ${CMAKE_CURRENT_LIST_DIR}/.. ${ABELE_ROOT}/src ${ABELE_ROOT}/include)
target_link_libraries(abele_test_support PUBLIC abele_static Threads::Threads m)
