#include "ir/placement.h"

#include "support/text.h"

Size part_length(Part part) {
    return size_multiply(part.units, part.unit);
}

static bool part_is_even(Part part, int ranks) {
    return size_is_multiple(part.units, ranks);
}

static bool part_equal(Part a, Part b, int ranks) {
    return part_length(a) == part_length(b) && a.block == b.block &&
           (a.units == b.units || (part_is_even(a, ranks) && part_is_even(b, ranks)));
}

bool part_divide(Part *part, Size block, int ranks) {
    Size unit = size_divide_evenly(part->unit, block);
    if (unit) {
        part->unit = unit;
        return true;
    }
    Size blocks = size_divide_evenly(part_length(*part), block);
    if (!blocks || !part_equal(*part, (Part){blocks, .unit = block}, ranks))
        return false;
    *part = (Part){blocks, .unit = size_constant(block->table, 1)};
    return true;
}

Cut cut_single(Context *context, Size units, Size unit) {
    return (Cut){duplicate(context, &(Part){units, .unit = unit}, 1, sizeof(Part)), 1, 1};
}

Cut cut_by_elements(Size length) {
    return cut_single(length->table->context, length, size_constant(length->table, 1));
}

Cut cut_in_blocks(Size length, int ranks) {
    Cut cut = cut_by_elements(length);
    if (!part_is_even(cut.items[0], ranks))
        cut.items[0].block = size_ceiling(length, ranks);
    return cut;
}

// Whether every rank gets the same elements from both.
static bool cut_equal(const Cut *a, const Cut *b, int ranks) {
    if (a->count != b->count)
        return false;
    for (int i = 0; i < a->count; i++)
        if (!part_equal(a->items[i], b->items[i], ranks))
            return false;
    return true;
}

Size cut_length(const Cut *cut) {
    Size length = part_length(cut->items[0]);
    for (int i = 1; i < cut->count; i++)
        length = size_add(length, part_length(cut->items[i]));
    return length;
}

// How many of a part's units come before a rank's, and how many it holds. A micro-batch's are samples.
static void distribute(const Model *model, MeshAxis mesh_axis, Part part, Size *before, Size *held) {
    if (mesh_axis == MESH_MICRO) {
        *before = size_index(model->sizes, INDEX_FIRST_SAMPLE, "first_sample");
        *held = size_index(model->sizes, INDEX_SAMPLES, "samples");
        return;
    }
    Size index = size_index(model->sizes, mesh_axis, mesh_axis_name(mesh_axis));
    if (part.block) {
        *before = size_minimum(size_multiply(index, part.block), part.units);
        *held = size_minimum(part.block, size_subtract(part.units, *before));
        return;
    }
    *before = size_share_start(part.units, index, mesh_degree(model->mesh, mesh_axis));
    *held = size_share(part.units, index, mesh_degree(model->mesh, mesh_axis));
}

Piece *cut_pieces(const Model *model, MeshAxis mesh_axis, const Cut *cut) {
    Piece *pieces = NEW_ARRAY(model->context, Piece, cut->count);
    Size part_start = size_constant(model->sizes, 0), local_start = part_start;
    for (int i = 0; i < cut->count; i++) {
        Part part = cut->items[i];
        Size before = NULL, held = NULL;
        distribute(model, mesh_axis, part, &before, &held);
        pieces[i] = (Piece){
            .start = size_add(part_start, size_multiply(before, part.unit)),
            .local_start = local_start,
            .length = size_multiply(held, part.unit),
        };
        part_start = size_add(part_start, part_length(part));
        local_start = size_add(local_start, pieces[i].length);
    }
    return pieces;
}

Size cut_local_length(const Model *model, MeshAxis mesh_axis, const Cut *cut) {
    Size length = size_constant(model->sizes, 0);
    VEC_EACH (part, cut) {
        Size before = NULL, held = NULL;
        distribute(model, mesh_axis, *part, &before, &held);
        length = size_add(length, size_multiply(held, part->unit));
    }
    return length;
}

Placement placement_split(int axis, Cut cut) {
    return (Placement){PLACEMENT_SPLIT, axis, cut};
}

bool placement_is_partial(const Placement *placement) {
    return placement->kind == PLACEMENT_PARTIAL_SUM || placement->kind == PLACEMENT_PARTIAL_MAX;
}

unsigned placements_split_axes(const Placement *placements) {
    unsigned axes = 0;
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        axes |= (unsigned)(placements[axis].kind == PLACEMENT_SPLIT) << axis;
    return axes;
}

bool placement_equal(const Placement *a, const Placement *b, int ranks) {
    return a->kind == b->kind &&
           (a->kind != PLACEMENT_SPLIT || (a->axis == b->axis && cut_equal(&a->cut, &b->cut, ranks)));
}

Shape placement_local_shape(const Model *model, MeshAxis mesh_axis, const Placement *placement, Shape shape) {
    if (placement->kind != PLACEMENT_SPLIT)
        return shape;
    return shape_with(shape, placement->axis, cut_local_length(model, mesh_axis, &placement->cut));
}

Shape placements_shape_before(const Placement placements[PLACEMENT_AXES], MeshAxis first, Shape shape) {
    for (int axis = PLACEMENT_AXES - 1; axis >= (int)first; axis--)
        if (placements[axis].kind == PLACEMENT_SPLIT)
            shape.sizes[placements[axis].axis] = cut_length(&placements[axis].cut);
    return shape;
}

Shape placements_whole_shape(const Placement placements[PLACEMENT_AXES], Shape shape) {
    return placements_shape_before(placements, 0, shape);
}

const char *placement_text(Context *context, const Placement *placement) {
    static const char *const names[] = {"R", "S", "P(sum)", "P(max)", "F"};
    if (placement->kind != PLACEMENT_SPLIT)
        return names[placement->kind];
    Text text = {.context = context};
    text_printf(&text, "S(%d:", placement->axis);
    VEC_EACH (part, &placement->cut) {
        text_printf(&text, " %s", size_text(part->units));
        if (!size_is(part->unit, 1))
            text_printf(&text, "x%s", size_text(part->unit));
    }
    text_add(&text, ")");
    return text_string(&text);
}
