// The loops and reductions of a generated kernel.
#include "codegen/cuda/layout.h"

enum { LONGEST_FLOAT_SUM = 128, EVERY_PASS = -1 };

// Whether the lanes of a pack are in different rows, so that each has its own partial results.
static bool packs_rows(const Printer *printer, const Layout *layout) {
    return layout->width > 1 && printer->kernel->across_rows;
}

static Size row_length(Printer *printer, const Layout *layout) {
    return shape_product(printer->table, &layout->packs, printer->kernel->row_axes, layout->packs.rank);
}

// Declares the packs of a form that a pass loads, or those that it stores; or moves them.
static void print_packs(Printer *printer, const Layout *layout, AccessForm form, int pass, bool stored,
                        bool moves) {
    for (int i = 0; i < printer->kernel->accesses.count; i++) {
        if (layout->forms[i] != form ||
            !(stored ? printer_stores(printer, pass, i) : printer_loads(printer, pass, i)))
            continue;
        if (!moves)
            printer_line(printer, "float pack%d[%d];", i, layout->width);
        else if (stored)
            printer_line(printer, "sc_store_pack(&%s, pack%d);", printer_element(printer, i), i);
        else
            printer_line(printer, "sc_load_pack(pack%d, &%s);", i, printer_element(printer, i));
    }
}

static void fold_online_sums(Printer *printer, int pass) {
    for (int i = 0; i < printer->kernel->nodes.count; i++) {
        const KernelNode *node = &printer->kernel->nodes.items[i];
        if (node->type == &ONLINE_SUM && reduces_in_pass(node, pass))
            printer_line(printer, "partial%d.fold();", i);
    }
}

static void print_element(Printer *printer, const Layout *layout, int pass) {
    bool by_lane = packs_rows(printer, layout);
    if (by_lane)
        printer_nodes(printer, pass, false);
    printer_nodes(printer, pass, true);
    printer_effects(printer, pass, by_lane ? "[lane]" : "");
}

static void print_lanes(Printer *printer, const Layout *layout, int pass, const char *first,
                        const char *end) {
    printer_line(printer, "for (int lane = %s; lane < %s; lane++) {", first, end);
    printer->lane_axis = layout->axis;
    print_element(printer, layout, pass);
    printer->lane_axis = NO_AXIS;
    printer_close(printer, 1);
    fold_online_sums(printer, pass);
}

// Only some lanes of a pack at either end of a run exist. They move one by one.
static void print_short_pack(Printer *printer, const Layout *layout, int pass) {
    int axis = layout->axis;
    printer_line(printer, "const i64 left = %s - i%d;",
                 printer_size(printer, printer->kernel->domain.sizes[axis]), axis);
    const char *first = "0", *end = "left";
    if (layout->skewed) {
        printer_line(printer, "if (i%d < 0 || left < %d) {", axis, layout->width);
        first = format_string(printer->context, "i%d < 0 ? (int)-i%d : 0", axis, axis);
        end = format_string(printer->context, "left && lane < %d", layout->width);
    } else {
        printer_line(printer, "if (left < %d) {", layout->width);
    }
    printer_line(printer, "#pragma unroll 1");
    printer->forms = NULL;
    print_lanes(printer, layout, pass, first, end);
    printer->forms = layout->forms;
    printer_line(printer, "continue;");
    printer_close(printer, 1);
}

// A thread's work on the pack at its indices.
static void print_pack(Printer *printer, const Layout *layout, int pass) {
    if (layout->width == 1) {
        print_element(printer, layout, pass);
        fold_online_sums(printer, pass);
        return;
    }
    if (layout->ragged)
        print_short_pack(printer, layout, pass);
    if (!layout->resident) {
        print_packs(printer, layout, ACCESS_PACK, pass, false, false);
        print_packs(printer, layout, ACCESS_PACK, pass, false, true);
    }
    print_packs(printer, layout, ACCESS_INDEXED, pass, false, false);
    print_packs(printer, layout, ACCESS_INDEXED, pass, true, false);
    print_packs(printer, layout, ACCESS_PACK, pass, true, false);
    printer_line(printer, "SC_UNROLLED");
    print_lanes(printer, layout, pass, "0", format_string(printer->context, "%d", layout->width));
    print_packs(printer, layout, ACCESS_PACK, pass, true, true);
}

// Loads the transposed access, and then takes a pack at each turn.
static void print_tile(Printer *printer, const Layout *layout) {
    int access = 0, width = layout->width;
    while (layout->forms[access] != ACCESS_TILE)
        access++;
    printer_line(printer, "float tile[%d][%d];", width, width);
    printer->lane_axis = layout->axis;
    printer_line(printer, "SC_EACH(lane, %d) sc_load_pack(tile[lane], &%s);", width,
                 printer_element(printer, access));
    printer->lane_axis = NO_AXIS;
    printer_line(printer, "const i64 corner = i%d;", layout->cross_axis);
    printer_line(printer, "SC_EACH(turn, %d) {", width);
    printer_line(printer, "const i64 i%d = corner + turn;", layout->cross_axis);
    print_pack(printer, layout, 0);
    printer_close(printer, 1);
}

// How far past an aligned element the run starts.
static const char *skew_text(Printer *printer, const Layout *layout) {
    Text start = {.context = printer->context};
    for (int axis = 0; axis < layout->axis; axis++)
        text_printf(&start, "%si%d * %s", axis ? " + " : "", axis,
                    printer_size(printer, layout->skewed->strides[axis]));
    return format_string(printer->context, "((%s) & %d)", text_string(&start), layout->width - 1);
}

static void print_indices(Printer *printer, const Layout *layout, const char *flat, int first, int end) {
    Context *context = printer->context;
    const char *endings[MAX_AXES] = {0};
    int width = layout->width, bundle = layout->bundle;
    if (layout->skewed)
        endings[layout->axis] = format_string(context, " * %d - %s", width, skew_text(printer, layout));
    else if (width > 1)
        endings[layout->axis] = format_string(context, " * %d", width);
    if (layout->cross_axis != NO_AXIS) {
        endings[layout->cross_axis] =
            format_string(context, " * %d + %s %% %d * %d", bundle * width, flat, bundle, width);
        flat = format_string(context, "%s / %d", flat, bundle);
    }
    printer_indices(printer, &layout->packs, flat, first, end, endings);
}

// A float stops growing once it is 2^24 times its terms, so a thread that may add many keeps a double.
static const char *partial_type(Printer *printer, const Layout *layout, const KernelNode *node) {
    Size length = row_length(printer, layout);
    int terms_per_pack = printer->kernel->across_rows ? 1 : layout->width;
    bool is_short = size_is_constant(length) &&
                    size_value(length) * terms_per_pack / layout->sharers <= LONGEST_FLOAT_SUM;
    return is_short                    ? element_type(node->dtype)
           : node->type == &ONLINE_SUM ? "double"
                                       : reduction_wide_type(node);
}

static void start_partial(Printer *printer, const Layout *layout, int index) {
    const KernelNode *node = &printer->kernel->nodes.items[index];
    const char *type = partial_type(printer, layout, node),
               *identity = node->type->identity[dtype_is_float(node->dtype)];
    if (node->type == &ONLINE_SUM) {
        printer_line(printer, "ScExpSum<%d, %s> partial%d;", layout->width, type, index);
        return;
    }
    if (!packs_rows(printer, layout)) {
        printer_line(printer, "%s partial%d = %s;", type, index, identity);
        return;
    }
    printer_line(printer, "%s partial%d[%d];", type, index, layout->width);
    printer_line(printer, "SC_EACH(lane, %d) partial%d[lane] = %s;", layout->width, index, identity);
}

static void print_total(Printer *printer, const Layout *layout, int index) {
    const KernelNode *node = &printer->kernel->nodes.items[index];
    const char *type = element_type(node->dtype);
    const char *total = format_string(printer->context, "partial%d%s", index, printer->total_suffix);
    if (node->type == &ONLINE_SUM)
        total =
            format_string(printer->context, "sc_block_online_sum<%d, %s>(%s)", layout->sharers, type, total);
    else if (layout->sharers > 1 && !printer->kernel->across_rows)
        total = format_string(printer->context, "sc_block_%s<%d, %s>(%s)", node->type->reduction,
                              layout->sharers, type, total);
    else if (layout->sharers > 1)
        total = format_string(printer->context, "sc_lane_%s<%d, %s>(%s%s)", node->type->reduction,
                              printer->entry.block_threads, type, total,
                              node->pass == printer->kernel->passes ? ", sharer == 0" : "");
    if (!packs_rows(printer, layout)) {
        printer_line(printer, "const %s total%d = %s;", type, index, total);
        return;
    }
    printer_line(printer, "%s total%d[%d];", type, index, layout->width);
    printer_line(printer, "SC_EACH(lane, %d) total%d[lane] = %s;", layout->width, index, total);
}

static void open_row_loop(Printer *printer, const Layout *layout) {
    const Kernel *kernel = printer->kernel;
    const char *length = printer_size(printer, row_length(printer, layout));
    if (kernel->whole_length) {
        printer_line(printer, "const i64 rest = %s - i0 * %s;", printer_size(printer, kernel->whole_length),
                     length);
        length = format_string(printer->context, "(rest < %s ? rest : %s)", length, length);
    }
    // Left alone, the compiler loads so many packs ahead that few blocks fit on a multiprocessor.
    if (layout->width > 1)
        printer_line(printer, "#pragma unroll 2");
    printer_line(printer, "for (i64 element = sharer; element < %s; element += %d) {", length,
                 layout->sharers);
    print_indices(printer, layout, "element", kernel->row_axes, kernel->domain.rank);
}

static void print_pass(Printer *printer, const Layout *layout, int pass) {
    const Kernel *kernel = printer->kernel;
    for (int i = 0; i < kernel->nodes.count; i++)
        if (reduces_in_pass(&kernel->nodes.items[i], pass))
            start_partial(printer, layout, i);
    printer_line(printer, "if (%s) {", layout->resident ? "has_pack" : "has_row");
    if (!packs_rows(printer, layout))
        printer_nodes(printer, pass, false);
    if (!layout->resident)
        open_row_loop(printer, layout);
    print_pack(printer, layout, pass);
    printer_close(printer, layout->resident ? 1 : 2);
    for (int i = 0; i < kernel->nodes.count; i++)
        if (reduces_in_pass(&kernel->nodes.items[i], pass))
            print_total(printer, layout, i);
}

static void load_resident_packs(Printer *printer, const Layout *layout) {
    print_indices(printer, layout, "sharer", printer->kernel->row_axes, layout->packs.rank);
    printer_line(printer, "const bool has_pack = has_row && sharer < %s;",
                 printer_size(printer, row_length(printer, layout)));
    print_packs(printer, layout, ACCESS_PACK, EVERY_PASS, false, false);
    printer_line(printer, "if (has_pack) {");
    print_packs(printer, layout, ACCESS_PACK, EVERY_PASS, false, true);
    printer_close(printer, 1);
}

static void start_kernel(Printer *printer, const Kernel *kernel, const Layout *layout) {
    printer->entry.block_threads = layout->rows * layout->sharers;
    printer_start_kernel(printer, kernel);
    printer->item_cost =
        size_scale(row_length(printer, layout), (int64_t)layout->rows * layout->width *
                                                    (layout->cross_axis == NO_AXIS ? 1 : layout->width));
    printer->forms = layout->forms;
    printer->total_suffix = packs_rows(printer, layout) ? "[lane]" : "";
}

// Has `row` run through those of the thread's share, with sums for its pack of columns.
static void open_shares(Printer *printer, const Layout *layout, const char *count) {
    const char *shares = printer_size(printer, printer->kernel->shares);
    printer->items = size_ceiling(printer->kernel->shares, layout->rows);
    printer->item_cost =
        size_multiply(printer->item_cost, size_ceiling(printer->kernel->domain.sizes[0], MOST_SHARES));
    printer_line(printer, "for (i64 start = blockIdx.x * %dLL; start < %s; start += gridDim.x * %dLL) {",
                 layout->rows, shares, layout->rows);
    printer_line(printer, "const bool has_share = start + own_row < %s;", shares);
    VEC_EACH (store, &printer->kernel->stores)
        if (store->sums_rows)
            printer_line(printer, "float columns%d[%d] = {};", store->access, layout->width);
    printer_line(printer, "for (i64 first = start; first < %s; first += %s) {", count, shares);
}

static void close_shares(Printer *printer, const Layout *layout) {
    printer_line(printer, "if (has_share && sharer < %s) {",
                 printer_size(printer, row_length(printer, layout)));
    printer_line(printer, "const i64 i0 = start + own_row, i1 = sharer * %d;", layout->width);
    VEC_EACH (store, &printer->kernel->stores)
        if (store->sums_rows)
            printer_line(printer, "sc_store_pack(&%s, columns%d);", printer_element(printer, store->access),
                         store->access);
    printer_close(printer, 2);
}

// A thread past the last row stays in the loop, since the others may wait for it.
void print_cuda_kernel(Printer *printer, const Kernel *kernel) {
    kernel = with_cheaper_arithmetic(printer, kernel);
    const Layout layout = choose_layout(printer, kernel);
    start_kernel(printer, kernel, &layout);
    Size rows = size_scale(shape_product(printer->table, &layout.packs, 0, kernel->row_axes), layout.bundle);
    printer->items = size_ceiling(rows, layout.rows);
    const char *count = printer_size(printer, rows);
    if (layout.sharers == 1)
        printer_line(printer, "const int own_row = threadIdx.x, sharer = 0;");
    else if (kernel->across_rows || layout.rows == 1)
        printer_line(printer, "const int own_row = threadIdx.x %% %d, sharer = threadIdx.x / %d;",
                     layout.rows, layout.rows);
    else
        printer_line(printer, "const int own_row = threadIdx.x / %d, sharer = threadIdx.x %% %d;",
                     layout.sharers, layout.sharers);
    if (kernel->shares)
        open_shares(printer, &layout, count);
    else
        printer_line(printer, "for (i64 first = blockIdx.x * %dLL; first < %s; first += gridDim.x * %dLL) {",
                     layout.rows, count, layout.rows);
    printer_line(printer, "const i64 row = first + own_row;");
    printer_line(printer, "const bool has_row = %srow < %s;", kernel->shares ? "has_share && " : "", count);
    print_indices(printer, &layout, "row", 0, kernel->row_axes);
    if (layout.resident)
        load_resident_packs(printer, &layout);
    for (int pass = 0; pass < kernel->passes; pass++)
        print_pass(printer, &layout, pass);
    printer_line(printer, "if (has_row && sharer == 0) {");
    if (layout.cross_axis != NO_AXIS) {
        print_tile(printer, &layout);
    } else if (packs_rows(printer, &layout)) {
        print_pack(printer, &layout, kernel->passes);
    } else {
        printer_nodes(printer, kernel->passes, false);
        printer_effects(printer, kernel->passes, "");
    }
    printer_close(printer, 2);
    if (kernel->shares)
        close_shares(printer, &layout);
}
