add_library(shardc_comm STATIC signal.c team.c)
target_link_libraries(shardc_comm PUBLIC shardc_support Threads::Threads)
