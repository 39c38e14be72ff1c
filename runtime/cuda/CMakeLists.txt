if(SHARDC_WITH_CUDA)
  add_library(shardc_cuda STATIC attention.c attention_groups.c attention_plan.c cudnn_library.c
    collectives.c communicator.c device.c gpus.c kernel.c leader.c libraries.c
    loading.c matmul.c memory.c milestones.c process.c profile.c rank.c rank_order.c replay.c transit.c trials.c turns.c)
  target_link_libraries(shardc_cuda PRIVATE shardc_cuda_headers PkgConfig::XXHASH)
  embed_text(shardc_cuda converter_source ../io/float_bits.h convert.cu)
else()
  add_library(shardc_cuda STATIC absent.c)
endif()
target_link_libraries(shardc_cuda PUBLIC shardc_comm shardc_compile shardc_program)
