if(SHARDC_WITH_CUDA)
  add_library(shardc_cuda STATIC attention.c attention_groups.c attention_plan.c cudnn_library.c
    collectives.c communicator.c device.c draw.c gpus.c kernel.c leader.c libraries.c
    loading.c matmul.c memory.c milestones.c process.c profile.c rank.c rank_order.c replay.c transit.c trials.c turns.c)
  target_link_libraries(shardc_cuda PRIVATE shardc_cuda_headers)
  embed_text(shardc_cuda converter_source ../io/float_bits.h convert.cu)
else()
  add_library(shardc_cuda STATIC absent.c)
endif()
target_sources(shardc_cuda PRIVATE draw_name.c)
embed_text(shardc_cuda draw_source ../../codegen/cuda/kernels/prelude.cu ../philox.h ../io/float_bits.h
  ../generate/draw.h draw_lanes.cu ../generate/draw_phases.h draw_entries.cu)
target_link_libraries(shardc_cuda PUBLIC shardc_comm shardc_compile shardc_program PRIVATE PkgConfig::XXHASH)
