#include "codegen/interface.h"

static PortSplit describe_split(Emitter *emitter, const Model *model, MeshAxis mesh_axis,
                                const Placement *placement) {
    if (placement->kind != PLACEMENT_SPLIT)
        return (PortSplit){.axis = NO_AXIS};
    PortSplit split = {.axis = placement->axis};
    const Piece *pieces = cut_pieces(model, mesh_axis, &placement->cut);
    for (int i = 0; i < placement->cut.count; i++) {
        FormulaId start = emit_formula(emitter, pieces[i].start);
        VEC_PUSH(emitter->context, &split.ranges,
                 (PortRange){start, emit_formula(emitter, pieces[i].length)});
    }
    return split;
}

Port describe_port(Emitter *emitter, const Model *model, const char *name, DType declared, Shape shape,
                   const Placement placements[PLACEMENT_AXES]) {
    Port port = {.name = name, .declared = declared, .buffer = NO_BUFFER, .rank = shape.rank};
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++)
        port.splits[axis] = describe_split(emitter, model, axis, &placements[axis]);
    shape = placements_whole_shape(placements, shape);
    for (int axis = 0; axis < shape.rank; axis++)
        port.sizes[axis] = emit_formula(emitter, shape.sizes[axis]);
    port.shape = shape_text(emitter->context, &shape);
    return port;
}

static const char *stated_style(Context *context, const Layer *layer) {
    const Style *style = &layer->style;
    if (style->kind == STYLE_COLUMN && layer->kind != LAYER_LINEAR)
        return "";
    if (style->kind != STYLE_COLUMN || style->parts.count == 0)
        return style_name(style->kind);
    Text list = {.context = context};
    bool equal = true;
    VEC_EACH (part, &style->parts) {
        equal &= *part == style->parts.items[0];
        text_printf(&list, "%s%s", list.length ? ", " : "", size_text(*part));
    }
    return equal ? format_string(context, "column(parts = %d)", style->parts.count)
                 : format_string(context, "column(parts = [%s])", text_string(&list));
}

void describe_model(Emitter *emitter, const Model *model) {
    Context *context = emitter->context;
    Executable *executable = emitter->executable;
    executable->mesh = model->mesh;
    executable->strategy = model->strategy;
    executable->compression = model->compression;
    executable->input_rules = model->input_rules;
    VEC_EACH (dim, &model->dims)
        VEC_PUSH(context, &executable->dims, *dim);
    VEC_EACH (constant, &model->constants)
        VEC_PUSH(context, &executable->constants, *constant);
    VEC_EACH (layer, &model->layers)
        VEC_PUSH(context, &executable->layers,
                 (ListedLayer){(*layer)->path, style_name((*layer)->style.kind),
                               stated_style(context, *layer), layer_techniques(*layer)});
    Map seen = {.context = context};
    VEC_EACH (requirement, &model->requirements) {
        Size size = requirement->size;
        void **first =
            map_slot(&seen, (intptr_t[]){(intptr_t)size, requirement->positive}, 2 * sizeof(intptr_t));
        if (*first)
            continue;
        *first = requirement;
        VEC_PUSH(context, &executable->conditions,
                 (Condition){emit_numerator(emitter, size), size->denominator, requirement->positive,
                             requirement->limit ? requirement->limit : size_text(size),
                             requirement->site ? site_text(context, requirement->site) : "",
                             requirement->most});
    }
}
