add_library(shardc_comm STATIC
  job.c job_failures.c job_meetings.c job_messages.c job_threads.c
  launcher.c link.c mpi_link.c rendezvous.c signal.c tcp_link.c team.c)
target_link_libraries(shardc_comm PUBLIC shardc_support Threads::Threads PkgConfig::XXHASH m)
if(OPEN_MPI_FOUND)
  target_sources(shardc_comm PRIVATE mpi.c)
  target_include_directories(shardc_comm SYSTEM PRIVATE ${OPEN_MPI_INCLUDE_DIRS})
else()
  target_sources(shardc_comm PRIVATE mpi_absent.c)
endif()
