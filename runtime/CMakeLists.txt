add_subdirectory(comm)
add_subdirectory(io)
add_subdirectory(cuda)
