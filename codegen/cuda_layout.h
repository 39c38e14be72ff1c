// How a block's threads divide a generated kernel, so that the lanes of a warp read neighbours in memory. If
// those are along a row, neighbouring threads share a row. Otherwise they take neighbouring rows, and where
// rows are few and long, the block's warps share them.
#ifndef SHARDC_CODEGEN_CUDA_LAYOUT_H
#define SHARDC_CODEGEN_CUDA_LAYOUT_H

#include "codegen/kernel.h"

enum {
    WARP = 32,
    ATTENTION_WARPS = 4, // as in attention_tiles.cu
    WIDEST_ACCESS_BYTES = 16,
    MOST_SHARES = 1024,     // of a kernel's rows, which is about as many blocks as a GPU runs at once
    BUSY_THREADS = 1 << 17, // about as many as a GPU runs at once
};

typedef struct {
    // A thread takes a pack of `width` neighbours along `axis` at a time. If `ragged`, the last may be short.
    int axis, width;
    bool ragged;
    Shape packs;       // the domain, counted in packs
    int rows, sharers; // a block takes `rows` rows of that at a time, with `sharers` threads on each
    bool resident;     // a thread has one pack of a row at most, and loads it once for all passes
} Layout;

Layout choose_layout(SizeTable *sizes, const Kernel *kernel);
// Whether a pack of this access is one load or store, where the layout has packs.
bool access_is_packable(const Kernel *kernel, int access, int axis);

#endif
