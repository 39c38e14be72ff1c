// How a block's threads divide a generated kernel.
#pragma once

#include "codegen/cuda/parts.h"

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
    // Otherwise a thread of an elementwise kernel may take a pack from each half of this axis; or NO_AXIS.
    int halved_axis;
    AccessForm *forms; // by access
    Shape packs;       // the domain, counted in packs, bundles or pairs of packs
    int rows, sharers; // a block takes `rows` rows of that at a time, with `sharers` threads on each
    int resident; // if not 0, a thread has at most so many packs of a row, and loads them once for all passes
    int guest_slots; // in a part of another kernel, how many packs of a longer row it loads at once; else 0
} Layout;

Layout choose_layout(const Printer *printer, const Kernel *kernel);
// For a part of another kernel, whose block takes a row at a time, and has few registers to spare.
Layout layout_for_block(const Printer *printer, const Kernel *kernel, int threads);
// Whether the access moves in packs, each of which the kernel needs for only one place of its domain.
bool is_streamed(const Kernel *kernel, const Layout *layout, int access);
// Whether later passes load the packs of a row again, from the cache, and no other block does.
bool rereads_rows(const Kernel *kernel, const Layout *layout);
// How many packs of a row that is not resident a thread loads at once. The printer has started the kernel.
int slots_in_pass(Printer *printer, const Layout *layout, int pass);
// A kernel that sums columns has one wave of blocks: so many on each multiprocessor, with so many shares of
// the rows in all.
int busy_blocks(const Layout *layout);
int busy_shares(const Layout *layout);

// print_kernel.c: a scheduled kernel with passes, as a part of another, each of whose blocks takes all rows.
void print_rows_in_turn(Printer *printer, const Kernel *kernel, Detour *detours);
