// Needs a graph that is sharded by tensor parallelism. Styles and cuts are settled by then, so compression
// never changes them: scores and masks follow the weight, and its layers read what they make of it.
#include "passes/passes.h"

// A parameter whose users read something else.
typedef struct {
    const Layer *layer;
    Value *stored;
    Value *effective; // made at the first use, so that it need not wait in memory
    // Of a weight, for each technique: the scores or the mask, and then the mask in force.
    Value *tensors[TECHNIQUES], *masks[TECHNIQUES];
} Compressed;

typedef struct {
    Map parameters; // by declaration: Compressed
    Map layers;     // by path: those that quantise their input
    Map ranges;     // by path
    Map inputs;     // by value and bits: layers that quantise alike share the result
} Compressor;

static Compressed *find_compressed(const Compressor *compressor, const Declaration *declaration) {
    return map_find(&compressor->parameters, &declaration, sizeof declaration);
}

// `example` may be NULL, for one that is replicated.
static Value *add_parameter(Graph *graph, const Declaration *declaration, const Value *example) {
    Attributes attributes = {declaration, .stored.placements = example ? example->placement : NULL};
    return op_result(graph_add(graph, &op_parameter, 0, NULL, attributes));
}

// x times a replicated mask, whose axes are x's or have size 1.
static Value *masked(Graph *graph, Value *x, Value *mask) {
    const Placement *split = &x->placement[MESH_TP];
    if (split->kind == PLACEMENT_SPLIT && mask->shape.sizes[split->axis] == cut_length(&split->cut))
        mask = tp_collective(graph, &op_c_split, mask, split);
    else if (split->kind == PLACEMENT_SPLIT && mask->differentiable)
        mask = tp_collective(graph, &op_c_identity, mask, NULL);
    return placed_as(MULTIPLY(x, mask), x);
}

// The mask in force, or NULL if the technique does not prune the weight.
static Value *mask_of(Graph *graph, Compressed *weight, Technique technique) {
    Value *tensor = weight->tensors[technique];
    Attributes attributes = {.mask.pruner = &weight->layer->compression->pruners[technique]};
    if (tensor && !weight->masks[technique])
        weight->masks[technique] = placed_as(EMIT(graph, &op_mask, attributes, tensor), tensor);
    return weight->masks[technique];
}

// A mask with an entry for each equal stretch of one axis of the weight.
static Value *along_axis(Graph *graph, Value *mask, const Declaration *weight, int axis) {
    Size entries = shape_elements(graph->model->sizes, &mask->shape), one = graph_size(graph, 1);
    Size length = weight->shape.sizes[axis];
    if (entries != length)
        mask = build_broadcast(graph, reshaped(graph, mask, (Shape){2, {entries, one}}),
                               (Shape){2, {entries, size_divide(length, entries)}});
    return reshaped(graph, mask, shape_with(weight->shape, 1 - axis, one));
}

static Value *compressed_weight(Graph *graph, Compressed *weight) {
    const Layer *layer = weight->layer;
    Value *x = weight->stored;
    if (layer->compression->quantizer)
        x = placed_as(build_quantize(graph, x, layer->compression->quantizer), x);
    if (mask_of(graph, weight, TECHNIQUE_SPARSE))
        x = placed_as(MULTIPLY(x, weight->masks[TECHNIQUE_SPARSE]), x);
    if (mask_of(graph, weight, TECHNIQUE_ROWS))
        x = masked(graph, x,
                   along_axis(graph, weight->masks[TECHNIQUE_ROWS], layer->weight, layer->output_axis));
    if (mask_of(graph, weight, TECHNIQUE_HEADS))
        x = masked(graph, x,
                   along_axis(graph, weight->masks[TECHNIQUE_HEADS], layer->weight, 1 - layer->output_axis));
    return x;
}

static Value *unpacked(Graph *graph, Value *codes, const Declaration *weight) {
    const Packing *packing = weight->packing;
    const Placement *split = &codes->placement[MESH_TP];
    bool by_rows = packing->scales->shape.sizes[0] == weight->shape.sizes[0];
    const Value *example = by_rows && split->kind == PLACEMENT_SPLIT && split->axis == 0 ? codes : NULL;
    Value *scales = add_parameter(graph, packing->scales, example);
    Value *zeros = add_parameter(graph, packing->zeros, example);
    Attributes attributes = {.packed = {packing->bits, .by_rows = by_rows}};
    return placed_as(EMIT(graph, &op_unpack, attributes, codes, scales, zeros), codes);
}

static Value *effective_value(Graph *graph, const Compressor *compressor, Compressed *parameter) {
    const Layer *layer = parameter->layer;
    Compressed *weight = find_compressed(compressor, layer->weight);
    if (!parameter->effective && parameter == weight)
        parameter->effective = compressed_weight(graph, weight);
    else if (!parameter->effective)
        parameter->effective =
            masked(graph, parameter->stored,
                   reshaped(graph, mask_of(graph, weight, TECHNIQUE_ROWS), layer->bias->shape));
    return parameter->effective;
}

// What compression stores comes right after the weight, whether or not an output needs the layer.
static void add_companions(Graph *graph, Compressed *parameter, Value *stored) {
    const Layer *layer = parameter->layer;
    parameter->stored = stored;
    if (stored->producer->attributes.declaration != layer->weight)
        return;
    if (layer->weight->packing)
        parameter->effective = unpacked(graph, stored, layer->weight);
    for (Technique technique = TECHNIQUE_SPARSE; layer->compression && technique < TECHNIQUES; technique++) {
        const Declaration *tensor = layer->compression->pruners[technique].tensor;
        if (tensor)
            parameter->tensors[technique] =
                add_parameter(graph, tensor, technique == TECHNIQUE_SPARSE ? stored : NULL);
    }
}

// It acts before the input is fanned out or split, where it needs the least communication.
static Value *quantized_input(Graph *graph, Compressor *compressor, const Layer *layer, Value *x) {
    Value *range = map_get(&compressor->ranges, layer->path);
    intptr_t key[] = {x->id, layer->input_quantizer->phases.items[0].bits};
    Value *result = range ? NULL : map_find(&compressor->inputs, key, sizeof key);
    if (result)
        return result;
    const Op *conversion = x->producer;
    if (conversion->type->to == PLACEMENT_FANNED_OUT || conversion->type == &op_c_split) {
        Value *source = quantized_input(graph, compressor, layer, op_operand(conversion, 0));
        result = EMIT(graph, conversion->type, conversion->attributes, source);
    } else {
        Attributes attributes = {.quantize.quantizer = layer->input_quantizer};
        result = placed_as(
            op_result(graph_add(graph, &op_quantize, range ? 2 : 1, (Value *[]){x, range}, attributes)), x);
    }
    return *map_slot(&compressor->inputs, key, sizeof key) = result;
}

static Values rewrite(Graph *graph, const Op *op, Value **operands, void *state) {
    Compressor *compressor = state;
    // The static ranges come before all else.
    if (graph->ops.count == 0)
        VEC_EACH (layer, &graph->model->layers)
            if ((*layer)->input_range)
                map_put(&compressor->ranges, (*layer)->path,
                        add_parameter(graph, (*layer)->input_range, NULL));
    for (int i = 0; i < op->operands.count; i++) {
        Compressed *parameter = find_compressed(compressor, operands[i]->producer->attributes.declaration);
        operands[i] = parameter ? effective_value(graph, compressor, parameter) : operands[i];
    }
    const Layer *layer = op_has(op, OP_PRODUCT) ? map_get(&compressor->layers, op->layer) : NULL;
    if (layer)
        operands[0] = quantized_input(graph, compressor, layer, operands[0]);
    const Op *copy = graph_copy(graph, op, operands);
    Compressed *declared = find_compressed(compressor, op->attributes.declaration);
    if (declared)
        add_companions(graph, declared, op_result(copy));
    return copy->results;
}

static void expect(Compressor *compressor, const Layer *layer, const Declaration *parameter) {
    *map_slot(&compressor->parameters, &parameter, sizeof parameter) =
        duplicate(compressor->parameters.context, &(Compressed){.layer = layer}, 1, sizeof(Compressed));
}

Graph *pass_compress(Graph *graph) {
    Map empty = {.context = graph->context};
    Compressor compressor = {empty, empty, empty, empty};
    VEC_EACH (entry, &graph->model->layers) {
        Layer *layer = *entry;
        if (layer->compression || layer->weight->packing)
            expect(&compressor, layer, layer->weight);
        if (layer->compression && layer->compression->pruners[TECHNIQUE_ROWS].tensor && layer->bias)
            expect(&compressor, layer, layer->bias);
        if (layer->input_quantizer)
            map_put(&compressor.layers, layer->path, layer);
    }
    if (compressor.parameters.count == 0 && compressor.layers.count == 0)
        return graph;
    return pass_prune(rewrite_graph(graph, graph->level, rewrite, &compressor));
}
