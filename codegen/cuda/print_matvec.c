// A matrix-vector kernel: the first loads of its weights, the wait for earlier kernels, the prologue, which
// every block runs for itself, and then for each pair of columns the product and the epilogue.
#include "codegen/cuda/fast_paths.h"
#include "codegen/cuda/layout.h"
#include "codegen/cuda/matvec.h"

#include <limits.h>
#include <sys/param.h>

enum {
    LOAD_BITS = WIDEST_ACCESS_BYTES * CHAR_BIT,
    WORD_BITS = 32,
    MOST_DEPTH = 8, // with two rows, a lane then has 16 loads on their way
    THREADS = 512,
    SMALL_THREADS = 128, // for weights of fewer than SMALL_BYTES
    SMALL_BYTES = 128 << 10,
    LEAST_BLOCK_BYTES = 8 << 10,  // of weights, for which another block is worth its prologue
    STAGE_BYTES = 64 << 10,       // more would take from L1 what loads on their way need
    USUAL_STAGE_BYTES = 47 << 10, // that every GPU has
};

// As in matvec.cu.
typedef struct {
    int bits;       // of a weight
    int unit;       // the bits of a load
    int depth;      // the slots of a chunk
    int64_t stride; // between staged vectors: the longest, in whole chunks
    int staged;     // how many of them there is room for
} Chunking;

static Size row_length(const ProductForm *product) {
    return product->left.shape.sizes[1];
}

// The most bits that keep the loads along its rows aligned.
static int aligned_bits(const Printer *printer, const View *view, int bits) {
    int count = (printer_widens(printer) ? LOAD_BITS : WORD_BITS) / bits;
    while (count > 1 && !(view_is_aligned(view, 1, count) && size_is_multiple(view->shape.sizes[1], count)))
        count /= 2;
    return count * bits;
}

static int weight_bits(const ProductForm *product) {
    return product->bits ? product->bits : dtype_bytes(product->matrix.dtype) * CHAR_BIT;
}

static int64_t in_slot(int bits) {
    return (int64_t)WARP * LOAD_BITS / bits;
}

static int even_depth(int64_t slots, int most) {
    return (int)howmany(slots, howmany(slots, most));
}

// Narrow loads and unstaged vectors take registers of their own, so their chunks are shorter. The stride
// follows from the left operand alone, which all products of a kernel share.
static Chunking choose_chunking(const ProductForm *product, int unit, bool stages) {
    int bits = weight_bits(product);
    int64_t slots = howmany(MAX((int64_t)size_estimate(row_length(product), NULL), 1), in_slot(bits));
    int depth = even_depth(slots, MOST_DEPTH);
    int64_t stride = roundup(slots, depth) * in_slot(bits);
    int most = unit < WORD_BITS ? 1 + (unit >= WORD_BITS / 2) : stages ? MOST_DEPTH : MOST_DEPTH / 2;
    while (depth > most || (stages && stride / in_slot(bits) % depth))
        depth--;
    return (Chunking){bits, unit, depth, stride,
                      (int)MIN(STAGE_BYTES / (stride * dtype_bytes(product->left.dtype)), MOST_VECTORS)};
}

Size fits_on_stage(const ProductForm *product) {
    Chunking chunking = choose_chunking(product, LOAD_BITS, true);
    return chunking.staged ? size_multiply(size_at_most(product->left.shape.sizes[0], chunking.staged),
                                           size_at_most(row_length(product), chunking.stride))
                           : NULL;
}

bool always_fits_on_stage(const ProductForm *product) {
    return choose_chunking(product, LOAD_BITS, true).staged == MOST_VECTORS;
}

// The matrices' rows, by the columns of the product.
static void print_rows(Printer *printer, const Matvec *matvec) {
    Size first = size_constant(printer->table, 0);
    printer_line(printer, "const auto rows = [&](int column) {");
    VEC_EACH (product, &matvec->products) {
        View matrix = (*product)->matrix, reached = matrix;
        if ((*product)->bits)
            reached = view_dense(printer->table, matrix.buffer, matrix.dtype,
                                 (Shape){1,
                                         {size_ceiling(shape_elements(printer->table, &matrix.shape),
                                                       PACKED_WORD_BITS / (*product)->bits)}});
        Size end = size_add(first, matrix.shape.sizes[0]);
        if (end != matvec->epilogue.columns)
            printer_line(printer, "if (column < (int)%s)", printer_size(printer, end));
        const char *start = printer_size(printer, first), *stride = printer_size(printer, matrix.strides[0]);
        printer_line(printer, "%sreturn Matvec::row_at(%s, (column - (int)%s) * (i64)%s);",
                     end != matvec->epilogue.columns ? "    " : "", printer_argument(printer, reached, false),
                     start, stride);
        first = end;
    }
    printer->depth--;
    printer_line(printer, "};");
}

// The prologue, or else a copy, with a last store that is for shared memory.
static Kernel staging_kernel(Printer *printer, const Matvec *matvec, int64_t stride) {
    Context *context = printer->context;
    View left = matvec->products.items[0]->left;
    Kernel kernel = {.domain = left.shape};
    int result = 0;
    if (matvec->prologue) {
        kernel = kernel_copy(context, matvec->prologue);
        kernel.stores.count = 0;
        VEC_EACH (store, &matvec->prologue->stores) {
            View *view = &kernel.accesses.items[store->access];
            result = view->buffer == left.buffer ? store->node : result;
            if (matvec_stores(matvec, view->buffer))
                VEC_PUSH(context, &kernel.stores, *store);
            else
                *view = view_dense(printer->table, NO_BUFFER, view->dtype, view->shape);
        }
    } else {
        VEC_PUSH(context, &kernel.accesses, left);
        VEC_PUSH(context, &kernel.nodes, (KernelNode){NODE_LOAD, DTYPE_F32, .access = 0});
    }
    int last = kernel.domain.rank - 1;
    View stage = view_dense(printer->table, NO_BUFFER, left.dtype,
                            shape_with(kernel.domain, last, size_constant(printer->table, stride)));
    stage.shape = kernel.domain;
    VEC_PUSH(context, &kernel.stores, (Store){.access = kernel.accesses.count, .node = result});
    VEC_PUSH(context, &kernel.accesses, stage);
    kernel_schedule(printer->table, &kernel, 1U << last);
    return kernel;
}

// Of the kernel's vectors of weights, such as a bias, which would otherwise come from memory after the wait.
static void print_prefetches(Printer *printer, const Emitter *emitter, const Kernel *kernel) {
    Size zero = size_constant(printer->table, 0);
    int last = kernel->domain.rank - 1;
    VEC_EACH (node, &kernel->nodes) {
        const View *view = node->kind == NODE_LOAD ? &kernel->accesses.items[node->access] : NULL;
        if (!view || view->buffer == NO_BUFFER || last < 0 || !size_is(view->strides[last], 1) ||
            emitter->executable->buffers.items[view->buffer].arena != ARENA_PARAMETERS)
            continue;
        const char *length = printer_size(printer, kernel->domain.sizes[last]);
        // Predictions count its bytes where it is read.
        printer_line(printer, "sc_prefetch(%s, (int)%s);",
                     printer_argument(printer, view_narrow(*view, last, zero, zero), false), length);
    }
}

// Every block stages the vectors, and the one with the fewest pairs stores what else the prologue makes.
static void print_staging(Printer *printer, Kernel kernel) {
    Detour *detours = NEW_ARRAY(printer->context, Detour, kernel.accesses.count);
    VEC_EACH (store, &kernel.stores)
        detours[store->access].condition = "blockIdx.x == gridDim.x - 1";
    detours[kernel.accesses.count - 1] =
        (Detour){"x[(unsigned)($0)]", .put_pack = "x.store((unsigned)($0), $1)"};
    print_rows_in_turn(printer, &kernel, detours);
    printer_line(printer, "__syncthreads();");
}

static void print_start(Printer *printer, const Emitter *emitter, const Matvec *matvec, Chunking chunking,
                        bool stages) {
    View left = matvec->products.items[0]->left;
    if (stages && matvec->prologue)
        print_prefetches(printer, emitter, matvec->prologue);
    VEC_EACH (stage, &matvec->epilogue.stages)
        print_prefetches(printer, emitter, stage->kernel);
    printer_line(printer, "product.start(rows);");
    if (stages) {
        printer->entry.shared_bytes = (int)(chunking.staged * chunking.stride * dtype_bytes(left.dtype));
        printer_line(printer, "DYNAMIC_SHARED_ARRAY(uint4, stage);");
        printer_line(printer, "const ScStaged<Form, %d, %d> x = {stage};", (int)chunking.stride,
                     chunking.staged);
        printer_line(printer, "x.clear_ends(product.vectors, product.length);");
    } else {
        const char *stride = printer_size(printer, left.strides[0]);
        printer_line(printer, "const ScUnstaged<Form, %d> x = {%s, %s, product.vectors, product.length};",
                     aligned_bits(printer, &left, dtype_bytes(left.dtype) * CHAR_BIT),
                     printer_argument(printer, left, false), stride);
    }
    printer_line(printer, "sc_wait_for_earlier();");
    if (stages)
        print_staging(printer, staging_kernel(printer, matvec, chunking.stride));
}

static void print_pairs(Printer *printer, const Matvec *matvec) {
    const Epilogue *epilogue = &matvec->epilogue;
    if (matvec->products.items[0]->bits)
        printer_line(printer, "const float held%d = product.sum_of_vector(x);", HELD_ROW_SUMS);
    printer_line(printer, "#pragma unroll 1");
    printer_line(printer, "while (product.pair < product.pairs) {");
    printer_line(printer, "[[maybe_unused]] const int pair = product.pair;");
    printer_line(printer, "ScPlace at = product.place(pair);");
    StagePrinter *stages = print_epilogue_start(printer, epilogue);
    printer_line(printer, "const float held%d = product.next(rows, x);", HELD_SUMS);
    printer_line(printer, "at = product.place(pair);");
    print_epilogue_stages(printer, epilogue, stages);
    for (int i = FIRST_HELD_BUFFER; i < epilogue->held.count; i++)
        if (matvec_stores(matvec, epilogue->held.items[i].view.buffer))
            print_held_store(printer, &epilogue->held.items[i], i);
    printer_close(printer, 1);
}

// There is a block even without columns, for what the prologue stores.
static void choose_grid(Printer *printer, const Matvec *matvec, int bits) {
    const ProductForm *product = matvec->products.items[0];
    Size pairs = epilogue_pairs(&matvec->epilogue), one = size_constant(printer->table, 1);
    int64_t pair_bytes = MAX((int64_t)size_estimate(row_length(product), NULL) * bits * 2 / CHAR_BIT, 1);
    int64_t share = howmany(LEAST_BLOCK_BYTES, pair_bytes);
    printer->entry.block_threads =
        size_estimate(pairs, NULL) * (double)pair_bytes < SMALL_BYTES ? SMALL_THREADS : THREADS;
    printer->entry.operations = 1;
    printer->least_blocks = 1;
    printer->items =
        size_multiply(size_add(size_quotient(pairs, share), one), size_minimum(matvec->epilogue.rows, one));
    printer->item_cost = size_scale(row_length(product), 2 * share);
    printer->entry.is_one_wave = true;
    printer->entry.weight_bits = bits;
}

void emit_matvec(Emitter *emitter, const Matvec *matvec, bool stages) {
    const ProductForm *first = matvec->products.items[0];
    const Epilogue *epilogue = &matvec->epilogue;
    Printer printer = emit_waiting_printer(emitter, WAITS_ITSELF);
    int unit = LOAD_BITS;
    VEC_EACH (product, &matvec->products)
        unit = MIN(unit, aligned_bits(&printer, &(*product)->matrix, weight_bits(first)));
    Chunking chunking = choose_chunking(first, unit, stages);
    printer.uses[LIBRARY_PACKED] = printer.uses[LIBRARY_MATVEC] = true;
    choose_grid(&printer, matvec, chunking.bits);
    printer_line(&printer, "typedef ScForm<%s, %d> Form;", DTYPE_INFO[first->left.dtype].kernel_type,
                 chunking.bits);
    printer_line(&printer, "typedef ScMatvec<Form, %d, %d, %d> Matvec;", unit, chunking.depth,
                 printer.entry.block_threads);
    Size sizes[] = {epilogue->rows, row_length(first), epilogue->columns, epilogue->gap,
                    epilogue_pairs(epilogue)};
    Text list = {.context = printer.context};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        text_printf(&list, "%s(int)%s", i ? ", " : "", printer_size(&printer, sizes[i]));
    printer_line(&printer, "Matvec product = {%s};", text_string(&list));
    print_rows(&printer, matvec);
    print_start(&printer, emitter, matvec, chunking, stages);
    print_pairs(&printer, matvec);
    record_matvec_path(emitter, first->bits, stages,
                       !stages || printer.entry.shared_bytes > USUAL_STAGE_BYTES);
    printer.kernel = NULL; // it shares no launch, as one generated kernel could
    emit_printed(emitter, &printer, "matvec");
}
