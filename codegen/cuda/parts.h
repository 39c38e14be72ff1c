// What the files of the CUDA backend give each other.
#pragma once

#include "codegen/lower.h"

// The kind of kernel that adds up partial sums.
#define TOTALS_KERNEL "totals"

extern const Implementation CUDA_MATMUL[], CUDA_ATTENTION[], CUDA_CACHED_ATTENTION[], CUDA_FUSED_KERNEL[];

static inline bool call_is_tuned(const OpCall *call, Tuning tuning) {
    return strategy_tunes(&call->emitter->executable->strategy, tuning);
}

enum {
    WARP = 32,
    ATTENTION_WARPS = 4, // as in attention_tiles.cu
    WIDEST_ACCESS_BYTES = 16,
    MOST_SHARES = 1024,     // of a kernel's rows, which is about as many blocks as a GPU runs at once
    BUSY_THREADS = 1 << 17, // about as many as a GPU runs at once
};

// layout.c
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

// lower_decoding.c: attention of one query for each sequence, over a cache.
void emit_split_decoding(const OpCall *call);
void emit_whole_decoding(const OpCall *call);

// print_kernel.c
void print_cuda_kernel(Printer *printer, const Kernel *kernel);

// merge_launches.c and print_merged.c, as in a Backend.
void merge_launches(Emitter *emitter, int first_step);
void print_merged_kernels(Emitter *emitter);

// Rounds the bias that a matmul's epilogue will read.
void read_epilogue_ahead(const OpCall *call);
