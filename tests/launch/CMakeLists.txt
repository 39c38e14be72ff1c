check_test(launch_launcher SOURCES launcher_test.c LIBRARIES shardc_comm)

find_program(MPIRUN mpirun)
if(NOT OPEN_MPI_FOUND OR NOT MPIRUN)
  return()
endif()
foreach(topic results faults start cache)
  device_test(launch_${topic} ${topic}_test.c)
  add_dependencies(test_launch_${topic} shardc)
endforeach()
add_dependencies(test_launch_results onednn_stand_in)
target_compile_definitions(test_launch_results PRIVATE STAND_IN_FOLDER="$<TARGET_FILE_DIR:onednn_stand_in>")

# mpirun_test(NAME PROCESSES command...)
function(mpirun_test name processes)
  add_test(NAME ${name} COMMAND ${MPIRUN} --allow-run-as-root --oversubscribe --bind-to none --stdin none
    --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo -n ${processes} ${ARGN})
  # Two of mpirun race for a folder that they share.
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "TMPDIR=${CMAKE_CURRENT_BINARY_DIR}/${name};XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache")
endfunction()

add_executable(mpi_host mpi_host.c)
target_include_directories(mpi_host SYSTEM PRIVATE ${OPEN_MPI_INCLUDE_DIRS})
target_link_libraries(mpi_host PRIVATE shardc_runtime ${OPEN_MPI_LINK_LIBRARIES})
foreach(mode shardc-starts program-starts job-fails)
  mpirun_test(launch_mpi_${mode} 2 $<TARGET_FILE:mpi_host> ${mode})
endforeach()
mpirun_test(launch_mpi_collectives 6 $<TARGET_FILE:mpi_host> collectives)

add_executable(embedded_rank embedded.c)
target_link_libraries(embedded_rank PRIVATE shardc::shardc m)
mpirun_test(launch_embedded 2 $<TARGET_FILE:embedded_rank>)
set_property(TEST launch_embedded APPEND PROPERTY ENVIRONMENT ASAN_OPTIONS=detect_leaks=0) # Open MPI leaks
