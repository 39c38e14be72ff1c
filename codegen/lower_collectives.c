#include "codegen/lower.h"

// One value of a collective that gathers or scatters it. Ranks exchange equal blocks, in which each piece has
// the room of the longest.
typedef struct {
    Emitter *emitter;
    const Placement *split;
    const Piece *pieces;
    int ranks;
    DType dtype;
    Shape own, block, whole;
} BlockLayout;

typedef enum { INTO_BLOCKS, OUT_OF_BLOCKS } Direction;

static Size longest_piece(Part part, int ranks) {
    return size_multiply(size_ceiling(part.units, ranks), part.unit);
}

static BlockLayout layout_of(Emitter *emitter, const Model *model, const Op *op, int index, DType dtype) {
    const Placement *split = &op->attributes.split[index];
    MeshAxis mesh_axis = op->attributes.mesh_axis;
    Shape whole = shape_with(*op_shape(op, index), split->axis, cut_length(&split->cut));
    Size length = size_constant(emitter->sizes, 0);
    VEC_EACH (part, &split->cut)
        length = size_add(length, longest_piece(*part, mesh_degree(model->mesh, mesh_axis)));
    return (BlockLayout){emitter,
                         split,
                         cut_pieces(model, mesh_axis, &split->cut),
                         mesh_degree(model->mesh, mesh_axis),
                         dtype,
                         placement_local_shape(model, mesh_axis, split, whole),
                         shape_with(whole, split->axis, length),
                         whole};
}

// Whether the blocks, one after another, start with the whole tensor.
static bool blocks_hold_whole(const BlockLayout *layout) {
    const Cut *cut = &layout->split->cut;
    return cut->count == 1 && (cut->items[0].block || shape_equal(&layout->own, &layout->block)) &&
           size_is(shape_product(layout->emitter->sizes, &layout->whole, 0, layout->split->axis), 1);
}

static View whole_in(const BlockLayout *layout, View blocks) {
    return view_dense(layout->emitter->sizes, blocks.buffer, blocks.dtype, layout->whole);
}

static View emit_blocks(const BlockLayout *layout) {
    Size ranks = size_constant(layout->emitter->sizes, layout->ranks);
    return emit_buffer(layout->emitter, layout->dtype, shape_inserting(layout->block, 0, ranks));
}

static void copy(const BlockLayout *layout, Direction direction, View in_block, View other) {
    emit_copy(layout->emitter, direction == INTO_BLOCKS ? in_block : other,
              direction == INTO_BLOCKS ? other : in_block);
}

static void copy_own(const BlockLayout *layout, Direction direction, View block, View own) {
    int axis = layout->split->axis;
    Size start = size_constant(layout->emitter->sizes, 0);
    for (int i = 0; i < layout->split->cut.count; i++) {
        Piece piece = layout->pieces[i];
        copy(layout, direction, view_narrow(block, axis, start, piece.length),
             view_narrow(own, axis, piece.local_start, piece.length));
        start = size_add(start, longest_piece(layout->split->cut.items[i], layout->ranks));
    }
}

static void copy_whole(const BlockLayout *layout, Direction direction, View blocks, View whole) {
    if (blocks_hold_whole(layout)) {
        copy(layout, direction, whole_in(layout, blocks), whole);
        return;
    }
    SizeTable *sizes = layout->emitter->sizes;
    int axis = layout->split->axis, ranks = layout->ranks;
    Size zero = size_constant(sizes, 0), block_elements = blocks.strides[0], in_block = zero, in_whole = zero;
    VEC_EACH (part, &layout->split->cut) {
        // The first ranks hold one unit more than the rest: two copies, however many ranks there are.
        Size fewer = size_quotient(part->units, ranks),
             longer_ranks = size_subtract(part->units, size_scale(fewer, ranks));
        Size counts[] = {longer_ranks, size_subtract(size_constant(sizes, ranks), longer_ranks)};
        Size shorter = size_multiply(fewer, part->unit), lengths[] = {size_add(shorter, part->unit), shorter};
        for (int i = 0; i < 2; i++) {
            View first = view_dense(sizes, blocks.buffer, blocks.dtype, layout->block);
            first.offset = size_multiply(i ? longer_ranks : zero, block_elements);
            first = view_narrow(first, axis, in_block, lengths[i]);
            copy(layout, direction, view_stretches(first, axis, counts[i], block_elements, lengths[i]),
                 view_stretches(view_narrow(whole, axis, in_whole, lengths[i]), axis, counts[i],
                                size_multiply(lengths[i], whole.strides[axis]), lengths[i]));
            in_whole = size_add(in_whole, size_multiply(counts[i], lengths[i]));
        }
        in_block = size_add(in_block, longest_piece(*part, ranks));
    }
}

static View block_to_gather(const BlockLayout *layout, View own) {
    if (shape_equal(&layout->own, &layout->block))
        return emit_dense(layout->emitter, own);
    View block = emit_buffer(layout->emitter, layout->dtype, layout->block);
    copy_own(layout, INTO_BLOCKS, block, own);
    return block;
}

// A short last piece would take along padding, which must not land on the neighbours of `wanted`.
static bool arrives_in_place(const BlockLayout *layout, const View *wanted) {
    return wanted->offset && view_is_dense(wanted) && blocks_hold_whole(layout) &&
           shape_equal(&layout->own, &layout->block);
}

static View gathered_whole(const BlockLayout *layout, View blocks, const View *wanted) {
    if (wanted->offset) {
        if (!arrives_in_place(layout, wanted))
            copy_whole(layout, OUT_OF_BLOCKS, blocks, *wanted);
        return *wanted;
    }
    bool is_narrow = layout->dtype != dtype_computed(layout->dtype);
    Size row = shape_last(&layout->whole);
    if (blocks_hold_whole(layout) && (!is_narrow || padded_length(row) == row))
        return whole_in(layout, blocks);
    View whole =
        (is_narrow ? emit_padded_buffer : emit_buffer)(layout->emitter, layout->dtype, layout->whole);
    copy_whole(layout, OUT_OF_BLOCKS, blocks, whole);
    return whole;
}

static View blocks_to_scatter(const BlockLayout *layout, View whole) {
    if (blocks_hold_whole(layout)) {
        SizeTable *sizes = layout->emitter->sizes;
        Size slack = size_subtract(size_scale(shape_elements(sizes, &layout->block), layout->ranks),
                                   shape_elements(sizes, &layout->whole));
        whole = emit_plain(layout->emitter, whole);
        if (size_is(slack, 0) || emit_slack(layout->emitter, &whole, slack))
            return whole;
    }
    View blocks = emit_blocks(layout);
    copy_whole(layout, INTO_BLOCKS, blocks, whole);
    return blocks;
}

static View scattered_piece(const BlockLayout *layout, View block) {
    if (layout->split->cut.count == 1 || shape_equal(&layout->own, &layout->block))
        return view_narrow(block, layout->split->axis, size_constant(layout->emitter->sizes, 0),
                           layout->own.sizes[layout->split->axis]);
    View own = emit_buffer(layout->emitter, layout->dtype, layout->own);
    copy_own(layout, OUT_OF_BLOCKS, block, own);
    return own;
}

// The collective whose row fits the op's placements. None goes from split to split, since a BlockLayout has
// one.
static StepKind kind_of(Context *context, const Op *op) {
    PlacementKind from = op->type->from, to = op->type->to;
    bool is_partial = to == PLACEMENT_PARTIAL_SUM || to == PLACEMENT_PARTIAL_MAX;
    for (StepKind kind = 0; kind < STEP_KINDS && from != to && !is_partial; kind++) {
        const StepInfo *info = &STEP_INFO[kind];
        if (info->class == STEP_CLASS_COLLECTIVE &&
            (info->reduce == REDUCE_SUM) == (from == PLACEMENT_PARTIAL_SUM) &&
            (info->reduce == REDUCE_MAX) == (from == PLACEMENT_PARTIAL_MAX) &&
            info->destination_per_rank == (from == PLACEMENT_SPLIT) &&
            info->source_per_rank == (to == PLACEMENT_SPLIT))
            return kind;
    }
    throw_error(context, "no kind of step does the work of %s", op->type->name);
}

// Reductions are in f32 or i64. Other collectives move each value as it is stored, and count in the narrowest
// of those types.
static DType counted_type(const Op *op, const View *operands, bool reduces) {
    DType dtype = dtype_computed(operands[0].dtype);
    for (int i = 0; !reduces && i < op->operands.count; i++)
        dtype = dtype_bytes(operands[i].dtype) < dtype_bytes(dtype) ? operands[i].dtype : dtype;
    return dtype;
}

void lower_collective(Emitter *emitter, const Model *model, const Op *op, const View *operands,
                      View *results) {
    Context *work = context_child(emitter->context);
    StepKind kind = kind_of(work, op);
    bool gathers = STEP_INFO[kind].destination_per_rank, scatters = STEP_INFO[kind].source_per_rank;
    bool reduces = STEP_INFO[kind].reduce != REDUCE_NONE;
    DType dtype = counted_type(op, operands, reduces);
    int count = op->operands.count;
    BlockLayout *layouts = NEW_ARRAY(work, BlockLayout, count);
    View(*pairs)[2] = allocate(work, (size_t)count, sizeof *pairs);
    Size *elements = NEW_ARRAY(work, Size, count);
    for (int i = 0; i < count; i++) {
        DType own = reduces ? dtype : operands[i].dtype;
        layouts[i] = gathers || scatters ? layout_of(emitter, model, op, i, own)
                                         : (BlockLayout){.dtype = own, .block = operands[i].shape};
        pairs[i][0] = gathers    ? block_to_gather(&layouts[i], operands[i])
                      : scatters ? blocks_to_scatter(&layouts[i], operands[i])
                                 : emit_plain(emitter, operands[i]);
        elements[i] = size_scale(shape_elements(emitter->sizes, &layouts[i].block),
                                 dtype_bytes(own) / dtype_bytes(dtype));
    }
    for (int i = 0; i < count; i++)
        pairs[i][1] = !gathers ? emit_buffer(emitter, layouts[i].dtype, layouts[i].block)
                      : arrives_in_place(&layouts[i], &results[i]) ? results[i]
                                                                   : emit_blocks(&layouts[i]);
    Step *step = emit_step(emitter, kind, 2 * count, (const View *)pairs, count, elements);
    step->dtype = step->result_dtype = dtype;
    step->collective.axis = op->attributes.mesh_axis;
    step->collective.origins =
        op->members ? op->members
                    : duplicate(emitter->context,
                                &(Origin){op->origin, op->phase, op->attributes.collective.equalizes}, 1,
                                sizeof(Origin));
    for (int i = 0; i < step->addresses.count; i++)
        step->addresses.items[i].written = i % 2;
    for (int i = 0; i < count; i++)
        results[i] = gathers    ? gathered_whole(&layouts[i], pairs[i][1], &results[i])
                     : scatters ? scattered_piece(&layouts[i], pairs[i][1])
                                : pairs[i][1];
    context_destroy(work);
}
