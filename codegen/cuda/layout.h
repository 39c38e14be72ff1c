// How a block's threads divide a generated kernel.
#pragma once

#include "codegen/cuda/parts.h"

enum { MOST_SHARES = 1024 };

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

Layout choose_layout(const Printer *printer, const Kernel *kernel);
