// A tied weight is split once, so the layers that share it must agree.
#include "passes/passes.h"

int style_weight_axis(const Layer *layer) {
    int output_axis = layer->kind == LAYER_EMBEDDING ? 1 : layer->output_axis;
    switch (layer->style.kind) {
    case STYLE_COLUMN:
        return output_axis;
    case STYLE_ROW:
    case STYLE_VOCAB:
        return 1 - output_axis;
    default:
        return NO_AXIS;
    }
}

StyleKind style_splitting(const Layer *layer, int weight_axis) {
    if (weight_axis == NO_AXIS)
        return STYLE_REPLICATE;
    if (layer->kind == LAYER_EMBEDDING)
        return weight_axis == 0 ? STYLE_VOCAB : STYLE_COLUMN;
    return weight_axis == layer->output_axis ? STYLE_COLUMN : STYLE_ROW;
}

static bool same_parts(const Sizes *a, const Sizes *b) {
    return a->count == b->count && memcmp(a->items, b->items, (size_t)a->count * sizeof(Size)) == 0;
}

static void require_agreement(Context *context, const Layer *first, const Layer *second) {
    const Sizes *a = &first->style.parts, *b = &second->style.parts;
    if (style_weight_axis(first) != style_weight_axis(second) || (a->count && b->count && !same_parts(a, b)))
        throw_at(
            context, second->style.site,
            "%s and %s share the weight %s, but their styles split it differently: %s here, and %s at %s",
            second->path, first->path, first->weight->name, style_name(second->style.kind),
            style_name(first->style.kind), site_text(context, first->style.site));
}

Graph *pass_inherit_styles(Graph *graph) {
    Map named_by_weight = {.context = graph->context};
    VEC_EACH (entry, &graph->model->layers) {
        Layer *layer = *entry;
        if (!layer->style.site)
            continue;
        void **named = map_slot(&named_by_weight, &layer->weight, sizeof layer->weight);
        if (*named)
            require_agreement(graph->context, *named, layer);
        if (!*named || layer->style.parts.count)
            *named = layer;
    }
    VEC_EACH (entry, &graph->model->layers) {
        const Layer *named = map_find(&named_by_weight, &(*entry)->weight, sizeof((*entry)->weight));
        if (named && style_weight_axis(named) != NO_AXIS) {
            (*entry)->style.parts = named->style.parts;
            (*entry)->style.kind = style_splitting(*entry, style_weight_axis(named));
        }
    }
    return graph;
}
