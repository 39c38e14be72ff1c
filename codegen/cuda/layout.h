// How a block's threads divide a generated kernel, so that the lanes of a warp read neighbours in memory. If
// those are along a row, neighbouring threads share a row. Otherwise they take neighbouring rows, and where
// rows are few and long, the block's warps share them.
#ifndef SHARDC_CODEGEN_CUDA_LAYOUT_H
#define SHARDC_CODEGEN_CUDA_LAYOUT_H

#include "codegen/printer.h"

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
    // If set, this access's runs along the axis are not aligned. Packs then lie where its memory is, so the
    // first may be short too.
    const View *skewed;
    // If an access is transposed, a thread takes `width` packs that are neighbours along `cross_axis`, and
    // `bundle` neighbouring threads continue along that. Otherwise these are NO_AXIS and 1.
    int cross_axis, bundle;
    AccessForm *forms; // by access
    Shape packs;       // the domain, counted in packs or in bundles
    int rows, sharers; // a block takes `rows` rows of that at a time, with `sharers` threads on each
    bool resident;     // a thread has one pack of a row at most, and loads it once for all passes
} Layout;

// Whether a thread may move several elements at once.
static inline bool printer_widens(const Printer *printer) {
    return strategy_tunes(printer->strategy, TUNING_WIDE_ACCESS);
}

Layout choose_layout(const Printer *printer, const Kernel *kernel);

#endif
