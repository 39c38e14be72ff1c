// Finds NVRTC, cuBLASLt and NCCL. What shardc calls in them is the same under CUDA 12 and 13, so it takes
// either, whichever headers it was built with.
#ifndef SHARDC_RUNTIME_COMPILE_CUDA_FILES_H
#define SHARDC_RUNTIME_COMPILE_CUDA_FILES_H

#include "support/library.h"

#define CUDA_DRIVER_FILE "libcuda.so.1"

enum { OLDEST_CUDA = 12, NEWEST_CUDA = 13 };

typedef enum { CUDA_NVRTC, CUDA_CUBLASLT, CUDA_NCCL } CudaLibrary;

// The major versions of CUDA that will do.
typedef struct {
    int oldest, newest;
    const char *reason; // why a later one will not, or NULL
} Majors;

#define ANY_MAJOR ((Majors){OLDEST_CUDA, NEWEST_CUDA, NULL})

// Those that the driver runs, or any if there is none. This does not start it.
Majors cuda_driver_majors(Context *context);
// Fills the table as library_load does, and gives the path of the file.
const char *cuda_library_load(Context *context, CudaLibrary library, Majors majors,
                              const LibrarySymbol *symbols, int symbol_count, void *table);

#endif
