// The CPU's kernels, in C. The innermost loop runs over explicit lanes, each with its own partial result, so
// the compiler vectorises it without reordering a sum, and the order is the same for every vector width.
#include "codegen/cpu/parts.h"

// The files of kernels/, embedded by the build.
extern const char cpu_prelude_source[], cpu_attention_source[], cpu_attention_cached_source[],
    cpu_attention_grad_source[], cpu_scatter_add_source[], cpu_packed_source[];

enum {
    REDUCTION_LANES = 64, // as SC_LANES in the prelude
    MOST_LANES = 1024,    // as SC_MOST_LANES
    STRETCH = 16 * REDUCTION_LANES,
    SCATTER_STRIPE = 64, // as SC_STRIPE in scatter_add.c
};

// Prints the lines for each reduction of the pass, and counts them. $0 is its node, $1 its type, $2 its wide
// type, $3 its identity and $4 its name.
static int for_reductions(Printer *printer, int pass, const char *lines) {
    int count = 0;
    for (int i = 0; i < printer->kernel->nodes.count; i++) {
        const KernelNode *node = &printer->kernel->nodes.items[i];
        if (!reduces_in_pass(node, pass))
            continue;
        const char *words[] = {format_string(printer->context, "%d", i), element_type(node->dtype),
                               reduction_wide_type(node), node->type->identity[dtype_is_float(node->dtype)],
                               node->type->reduction};
        for (char *rest = substitute(printer->context, lines, words); rest;)
            printer_line(printer, "%s", strsep(&rest, "\n"));
        count++;
    }
    return count;
}

static void declare_totals(Printer *printer) {
    const char *extent = printer->kernel->across_rows ? "[SC_MOST_LANES]" : "";
    for (int i = 0; i < printer->kernel->nodes.count; i++)
        if (printer->kernel->nodes.items[i].kind == NODE_REDUCE)
            printer_line(printer, "%s total%d%s;", element_type(printer->kernel->nodes.items[i].dtype), i,
                         extent);
}

static int open_loops(Printer *printer, int first, int end) {
    for (int axis = first; axis < end; axis++)
        printer_line(printer, "for (i64 i%d = 0; i%d < %s; i%d++) {", axis, axis,
                     printer_size(printer, printer->kernel->domain.sizes[axis]), axis);
    return end - first;
}

static void print_lanes(Printer *printer, int pass, int axis) {
    // gcc moves a load into the branch that uses it, and cannot vectorise that if it is the same for all
    // lanes.
    if (printer->kernel->across_rows)
        printer_hoist_loads(printer, pass, axis);
    printer_line(printer, "SC_EACH_LANE(lanes) {");
    printer_line(printer, "const i64 i%d = start + lane;", axis);
    if (printer->kernel->across_rows)
        printer_nodes(printer, pass, false);
    printer_nodes(printer, pass, true);
    printer_effects(printer, pass, "[lane]");
    printer_close(printer, 1);
}

// A lane adds few enough floats to lose little. The stretches of a row are added as doubles.
static void print_stretches(Printer *printer, int pass, int axis) {
    Size extent = printer->kernel->domain.sizes[axis];
    const char *length = printer_size(printer, extent);
    printer_line(printer, "for (i64 stretch = 0; stretch < %s; stretch += %d) {", length, STRETCH);
    for_reductions(printer, pass, "$1 partial$0[SC_LANES];\nSC_EACH_LANE(SC_LANES) partial$0[lane] = $3;");
    printer_line(printer, "const i64 end = sc_least(stretch + %d, %s);", STRETCH, length);
    printer_line(printer, "for (i64 start = stretch; start < end; start += SC_LANES) {");
    // With a known count, the partial results stay in registers.
    bool is_whole = size_is_constant(extent) && size_value(extent) % REDUCTION_LANES == 0;
    printer_line(printer, "const i64 lanes = %s;", is_whole ? "SC_LANES" : "sc_least(SC_LANES, end - start)");
    print_lanes(printer, pass, axis);
    printer_close(printer, 1);
    for_reductions(printer, pass, "whole$0 = sc_fold_$4_$1(whole$0, partial$0);");
    printer_close(printer, 1);
}

// An item is a row, and the lanes lie along it.
static void print_along_rows(Printer *printer, const Kernel *kernel) {
    int last = kernel->domain.rank - 1;
    printer->items = shape_product(printer->table, &kernel->domain, 0, kernel->row_axes);
    printer_indices(printer, &kernel->domain, "item", 0, kernel->row_axes, NULL);
    declare_totals(printer);
    for (int i = 0; i < kernel->nodes.count; i++)
        if (node_takes_early(kernel, &kernel->nodes.items[i]))
            printer_hoist(printer, i);
    for (int pass = 0; pass < kernel->passes; pass++) {
        printer_line(printer, "{");
        printer_nodes(printer, pass, false);
        bool reduces = for_reductions(printer, pass, "$2 whole$0 = $3;") > 0;
        int loops = open_loops(printer, kernel->row_axes, last);
        if (reduces) {
            print_stretches(printer, pass, last);
        } else {
            printer_line(printer, "const i64 start = 0, lanes = %s;",
                         printer_size(printer, kernel->domain.sizes[last]));
            print_lanes(printer, pass, last);
        }
        printer_close(printer, loops);
        for_reductions(printer, pass, "total$0 = whole$0;");
        printer_close(printer, 1);
    }
    printer_nodes(printer, kernel->passes, false);
    printer_effects(printer, kernel->passes, "");
}

// An item is a bundle of neighbouring rows, a lane each. A thread takes narrow bundles several at a time,
// since memory is read faster in long runs.
static void print_across_rows(Printer *printer, const Kernel *kernel, int lanes) {
    int last = kernel->row_axes - 1;
    Size length = kernel->domain.sizes[last], bundles = size_ceiling(length, lanes);
    const char *divisor = printer_divisor(printer, bundles);
    const char *most =
        lanes == MOST_LANES ? "SC_MOST_LANES" : "sc_least(SC_MOST_LANES, (end_item - item) * SC_LANES)";
    printer->items = size_multiply(shape_product(printer->table, &kernel->domain, 0, last), bundles);
    printer->total_suffix = "[lane]";
    printer_indices(printer, &kernel->domain, format_string(printer->context, "item / %s", divisor), 0, last,
                    NULL);
    printer_line(printer, "const i64 start = item %% %s * %d, lanes = sc_least(%s, %s - start);", divisor,
                 lanes, most, printer_size(printer, length));
    if (lanes < MOST_LANES)
        printer_line(printer, "item += (lanes - 1) / SC_LANES;");
    declare_totals(printer);
    for (int pass = 0; pass < kernel->passes; pass++) {
        printer_line(printer, "{");
        for_reductions(printer, pass,
                       "$2 partial$0[SC_MOST_LANES];\nSC_EACH_LANE(lanes) partial$0[lane] = $3;");
        int loops = open_loops(printer, kernel->row_axes, kernel->domain.rank);
        print_lanes(printer, pass, last);
        printer_close(printer, loops);
        for_reductions(printer, pass, "SC_EACH_LANE(lanes) total$0[lane] = partial$0[lane];");
        printer_close(printer, 1);
    }
    print_lanes(printer, kernel->passes, last);
}

static void print_kernel(Printer *printer, const Kernel *kernel) {
    int lanes = !kernel->across_rows ? 1 : kernel->passes ? REDUCTION_LANES : MOST_LANES;
    printer->item_cost = size_scale(
        shape_product(printer->table, &kernel->domain, kernel->row_axes, kernel->domain.rank), lanes);
    printer_start_kernel(printer, kernel);
    printer->converts_by_calls = true;
    printer_line(printer, "for (i64 item = first_item; item < end_item; item++) {");
    if (kernel->across_rows)
        print_across_rows(printer, kernel, lanes);
    else
        print_along_rows(printer, kernel);
    printer_close(printer, 1);
}

static void emit_scatter_add(const OpCall *call) {
    Printer printer = emit_printer(call->emitter);
    printer_line(&printer, "sc_scatter_add(%s, first_item, end_item, %s);",
                 type_constant(call->operands[2].dtype),
                 printer_scatter_arguments(&printer, call->operands, SCATTER_STRIPE));
    emit_printed(call->emitter, &printer, call->kind);
}

static void emit_packed_rows(const OpCall *call) {
    View room = emit_room_in_f32(call->emitter, call->results[0]);
    Printer printer = emit_printer(call->emitter);
    printer_line(&printer, "sc_packed_rows(first_item, end_item, %d, %s);", call->op->attributes.packed.bits,
                 printer_packed_arguments(&printer, call->op, call->operands, room));
    emit_printed(call->emitter, &printer, call->kind);
    emit_from_f32(call->emitter, call->results[0], room);
}

static void emit_packed_matmul(const OpCall *call) {
    Emitter *emitter = call->emitter;
    const Size *weight = op_shape(call->op, PACKED_CODES)->sizes;
    Size zero = size_constant(emitter->sizes, 0), one = size_constant(emitter->sizes, 1);
    View x = call->operands[PACKED_OTHER];
    const int64_t run = call->op->attributes.packed.run;
    Size sizes[] = {one,       view_rows(&x), weight[0],
                    weight[1], weight[1],     weight[1],
                    zero,      zero,          [MATMUL_RUN] = size_constant(emitter->sizes, run)};
    View views[] = {x, call->operands[PACKED_CODES], call->results[0]};
    Step *step = emit_step(emitter, STEP_MATMUL, COUNT_OF(views), views, MATMUL_SIZES + (run > 0), sizes);
    step->matmul.transpose_b = true;
    step->matmul.packed_bits = call->op->attributes.packed.bits;
    for (int i = PACKED_SCALES; i < call->op->operands.count; i++)
        if (i != PACKED_OTHER)
            emit_address(emitter, &call->operands[i], false);
}

static const char *print_parameters(Text *text, const Printer *printer) {
    text_add(text, "(void *const *addresses, const i64 *sizes, i64 first_item, i64 end_item) {\n");
    for (int i = 0; i < printer->arguments.count; i++) {
        const KernelArgument *argument = &printer->arguments.items[i];
        text_printf(text, "    %s%s *restrict p%d = addresses[%d];\n", argument->written ? "" : "const ",
                    DTYPE_INFO[argument->view.dtype].kernel_type, i, i);
    }
    for (int i = 0; i < printer->sizes.count; i++)
        text_printf(text, "    const i64 n%d = sizes[%d];\n", i, i);
    return "void";
}

static const Implementation MATMUL[] = {{"library", .emit = emit_plain_matmul}, {0}};
static const Implementation SCATTER_ADD[] = {{"stripes", .emit = emit_scatter_add}, {0}};
static const Implementation PACKED_ROWS[] = {{"codes", .emit = emit_packed_rows}, {0}};
static const Implementation PACKED_MATMUL[] = {{"codes", .emit = emit_packed_matmul}, {0}};
static const Implementation FUSED_KERNEL[] = {{"one kernel", .emit = emit_one_kernel}, {0}};

const Backend CPU_BACKEND = {
    .implementations[HEAVY_MATMUL] = MATMUL,
    .implementations[HEAVY_ATTENTION] = CPU_ATTENTION,
    .implementations[HEAVY_CACHED_ATTENTION] = CPU_CACHED_ATTENTION,
    .implementations[HEAVY_ATTENTION_GRAD] = CPU_ATTENTION_GRAD,
    .implementations[HEAVY_SCATTER_ADD] = SCATTER_ADD,
    .implementations[HEAVY_PACKED_ROWS] = PACKED_ROWS,
    .implementations[HEAVY_PACKED_MATMUL] = PACKED_MATMUL,
    .implementations[HEAVY_FUSED_KERNEL] = FUSED_KERNEL,
    .print_kernel = print_kernel,
    .print_parameters = print_parameters,
    .prelude = cpu_prelude_source,
    .libraries[LIBRARY_ATTENTION] = cpu_attention_source,
    .libraries[LIBRARY_ATTENTION_CACHED] = cpu_attention_cached_source,
    .libraries[LIBRARY_ATTENTION_GRAD] = cpu_attention_grad_source,
    .libraries[LIBRARY_SCATTER_ADD] = cpu_scatter_add_source,
    .libraries[LIBRARY_PACKED] = cpu_packed_source,
    .libraries[LIBRARY_COLLECTIVES] = "",
};
