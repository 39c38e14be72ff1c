// Writes a diagram in Graphviz's language. Each box is a table, with its placements in a second column.
#include "report/pictures/diagram.h"

#include <inttypes.h>

enum { REASON_COLUMNS = 62, SHORT_TITLE = 18, MOST_RESULT_ROWS = 4 };

#define FONT "Helvetica,Arial,sans-Serif"
#define QUIET "#57606a"
#define TRAFFIC "#b3261e"
#define GAP "&#160;&#160;"
#define GIVES "&#8594;"

const PlacementLook PLACEMENT_LEGEND[PLACEMENT_LOOKS] = {
    {"replicated", "every rank holds the same value", "#f0f2f4", "#8c959f"},
    {"split", "each rank holds a piece, along the axis with that number", "#d9ebff", "#1f63b0"},
    {"partial", "each rank holds a term of a sum, or a maximum, that is still to be taken", "#ffe7c2",
     "#a85d00"},
    {"fanned out", "the same on every rank, but its gradient is partial", "#dcf3e0", "#27773b"},
};

typedef struct {
    Text text;
    const Diagram *diagram;
    const Flow *flow;
    MeshAxis main_axis; // whose placement colours whole boxes and arrows
} DotWriter;

#define PRINT(...) text_printf(&writer->text, __VA_ARGS__)
#define FORMAT(...) format_string(writer->text.context, __VA_ARGS__)
#define ESCAPED(string) markup_escaped(writer->text.context, string)

static const PlacementLook *look_of(const Placement *placement) {
    switch (placement->kind) {
    case PLACEMENT_REPLICATED:
        break;
    case PLACEMENT_SPLIT:
        return &PLACEMENT_LEGEND[1];
    case PLACEMENT_PARTIAL_SUM:
    case PLACEMENT_PARTIAL_MAX:
        return &PLACEMENT_LEGEND[2];
    case PLACEMENT_FANNED_OUT:
        return &PLACEMENT_LEGEND[3];
    }
    return &PLACEMENT_LEGEND[0];
}

static const char *styled(DotWriter *writer, const char *colour, int size, const char *markup) {
    return FORMAT("<font color=\"%s\" point-size=\"%d\">%s</font>", colour, size, markup);
}

// `tags` may be "".
static void print_row(DotWriter *writer, const char *markup, const char *tags) {
    PRINT("    <tr><td align=\"left\" balign=\"left\" colspan=\"%d\">%s</td>", tags[0] ? 1 : 2, markup);
    PRINT(tags[0] ? "<td align=\"right\">%s</td></tr>\n" : "%s</tr>\n", tags);
}

static const char *piece_text(DotWriter *writer, const Value *value) {
    Text text = {.context = writer->text.context};
    for (int axis = 0; axis < value->shape.rank; axis++)
        text_printf(&text, "%s%.0f", axis ? ", " : "",
                    size_estimate(value->shape.sizes[axis], writer->flow->report->workload.dims));
    return value->shape.rank ? FORMAT("[%s]", text_string(&text)) : "scalar";
}

static const char *tags_of(DotWriter *writer, const Value *value) {
    Text tags = {.context = writer->text.context};
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++) {
        const Placement *placement = &value->placement[axis];
        const char *number = placement->kind == PLACEMENT_SPLIT ? FORMAT(" %d", placement->axis) : "";
        if (placement->kind != PLACEMENT_REPLICATED)
            text_add(&tags, styled(writer, look_of(placement)->line, 10,
                                   FORMAT("<b>" GAP "%s %s%s</b>", mesh_axis_name(axis),
                                          look_of(placement)->name, number)));
    }
    return text_string(&tags);
}

// `title` may be "".
static void print_value(DotWriter *writer, const char *title, const char *prefix, const Value *value) {
    const char *shape = FORMAT("%s%s %s", title[0] ? GAP : "", prefix, piece_text(writer, value));
    print_row(writer, FORMAT("%s%s", title, styled(writer, QUIET, 10, shape)), tags_of(writer, value));
}

static const char *wrapped(DotWriter *writer, const char *sentences) {
    Text text = {.context = writer->text.context};
    char *rest = FORMAT("%s", sentences);
    size_t column = 0;
    for (const char *word; (word = strsep(&rest, " ")); column += strlen(word) + 1) {
        bool breaks = column && column + strlen(word) > REASON_COLUMNS;
        text_printf(&text, "%s%s", breaks ? "<br/>" : column ? " " : "", ESCAPED(word));
        column = breaks ? 0 : column;
    }
    return text_string(&text);
}

static const char *transfer_text(DotWriter *writer, const TensorTransfer *transfer) {
    return FORMAT("%s: %s on %s, %s%s", step_part_name(transfer->part), STEP_INFO[transfer->kind].label,
                  mesh_axis_name(transfer->mesh_axis),
                  transfer->times > 1 ? FORMAT("%" PRId64 " &#215; ", transfer->times) : "",
                  short_bytes(writer->text.context, transfer->bytes));
}

// Transfers that differ only in size share their reason, and one that is recomputed has had it.
static void print_transfers(DotWriter *writer, const Box *box) {
    const TensorTransfers *transfers = &writer->flow->caused[box->op->origin];
    for (StepPart part = 0; part < STEP_PARTS; part++) {
        const char *told = "";
        VEC_EACH (transfer, transfers) {
            if (transfer->part != part)
                continue;
            const char *reason = transfer_reason(writer->flow, transfer, box->block);
            PRINT("    <tr><td height=\"3\"></td></tr>\n");
            print_row(writer,
                      styled(writer, TRAFFIC, 11, FORMAT("<b>%s</b>", transfer_text(writer, transfer))), "");
            if (part != PART_RECOMPUTED && strcmp(reason, told) != 0)
                print_row(writer, styled(writer, "black", 10, wrapped(writer, reason)), "");
            told = reason;
        }
    }
}

// Their reasons would crowd the picture, and go into the box's tooltip.
static void print_weight(DotWriter *writer, const Box *box, const WeightRow *weight, Text *tooltip) {
    const char *path = weight->parameter->attributes.declaration->name;
    const char *name = path_within(path, box->op ? box->op->layer : "");
    print_value(writer, "", ESCAPED(name == path ? path_within(path, box->block) : name), weight->stored);
    for (StepPart part = 0; part < STEP_PARTS; part++) {
        VEC_EACH (transfer, &weight->transfers) {
            if (transfer->part != part)
                continue;
            print_row(writer, styled(writer, TRAFFIC, 10, FORMAT(GAP "%s", transfer_text(writer, transfer))),
                      "");
            text_printf(tooltip, "&#10;%s", ESCAPED(transfer_reason(writer->flow, transfer, "")));
        }
    }
}

static const char *op_details(DotWriter *writer, const Op *op) {
    Text text = {.context = writer->text.context};
    if (op->type->describe)
        op->type->describe(&text, op);
    return text_string(&text);
}

static const char *title_of(DotWriter *writer, const Box *box) {
    const Op *op = box->op;
    if (!op)
        return FORMAT("output %s", box->output);
    if (op->type->class == CLASS_STORED)
        return FORMAT("%s %s", op->type->name, op_details(writer, op));
    if (op->type->class == CLASS_COLLECTIVE)
        return writer->flow->caused[op->origin].count
                   ? op->type->name
                   : FORMAT("%s on %s, no traffic", op->type->name, mesh_axis_name(op->attributes.mesh_axis));
    if (!op->layer[0] || (strcmp(op->layer, box->block) == 0 && !map_get(&writer->flow->layers, op->layer)))
        return op->type->name;
    return FORMAT("%s: %s", path_within(op->layer, box->block), op->type->name);
}

// A short title shares its row with the first result.
static void print_heading(DotWriter *writer, const Box *box) {
    const char *plain = title_of(writer, box), *title = FORMAT("<b>%s</b>", ESCAPED(plain));
    if (strlen(plain) > SHORT_TITLE) {
        print_row(writer, title, "");
        title = "";
    }
    const Values *results = &box->results;
    bool are_alike = true;
    VEC_EACH (result, results)
        are_alike &= shape_equal(&(*result)->shape, &results->items[0]->shape);
    if (results->count > 1 && are_alike) {
        print_value(writer, title, FORMAT(GIVES " %d &#215;", results->count), results->items[0]);
        return;
    }
    for (int i = 0; i < results->count && i < MOST_RESULT_ROWS; i++)
        print_value(writer, i ? "" : title, GIVES, results->items[i]);
    if (results->count > MOST_RESULT_ROWS)
        print_row(writer, styled(writer, QUIET, 10, FORMAT("and %d more", results->count - MOST_RESULT_ROWS)),
                  "");
}

static void print_box(DotWriter *writer, const Box *box) {
    const PlacementLook *look = look_of(&box->results.items[0]->placement[writer->main_axis]);
    bool communicates = box->op && writer->flow->caused[box->op->origin].count;
    Text tooltip = {.context = writer->text.context};
    if (box->op)
        text_printf(&tooltip, "%s%s%s(%s)", ESCAPED(box->op->layer), box->op->layer[0] ? ": " : "",
                    box->op->type->name, ESCAPED(op_details(writer, box->op)));
    PRINT("  n%d [fillcolor=\"%s\" color=\"%s\"%s label=<<table border=\"0\" cellspacing=\"1\" "
          "cellpadding=\"0\">\n",
          box->drawn_as, look->fill, communicates ? TRAFFIC : look->line, communicates ? " penwidth=2" : "");
    print_heading(writer, box);
    if (box->op)
        print_transfers(writer, box);
    VEC_EACH (weight, &box->weights)
        print_weight(writer, box, weight, &tooltip);
    VEC_EACH (arrow, &box->arrows)
        if (arrow->is_far)
            print_value(
                writer, "",
                FORMAT("from %s", ESCAPED(title_of(writer, &writer->diagram->boxes.items[arrow->source]))),
                arrow->value);
    VEC_EACH (constant, &box->constants)
        print_row(writer,
                  styled(writer, QUIET, 10,
                         FORMAT("%s %s", (*constant)->type->name, ESCAPED(op_details(writer, *constant)))),
                  "");
    PRINT("  </table>> tooltip=\"%s\"]\n", tooltip.length ? text_string(&tooltip) : "output");
}

// Gives the next fold that does not lie in these boxes.
static int print_boxes(DotWriter *writer, int first, int end, int next_fold) {
    const Diagram *diagram = writer->diagram;
    while (first < end) {
        if (next_fold == diagram->folds.count || diagram->folds.items[next_fold].first != first) {
            print_box(writer, &diagram->boxes.items[first++]);
            continue;
        }
        const Fold *fold = &diagram->folds.items[next_fold];
        const char *title = fold->first_block
                                ? FORMAT("%s to %s: %d equal blocks, drawn once", ESCAPED(fold->first_block),
                                         ESCAPED(fold->last_block), fold->copies)
                                : FORMAT("%d equal repeats, drawn once", fold->copies);
        PRINT(
            "  subgraph cluster_%d {\n  label=<<b>%s</b>> tooltip=\"%s\" labelloc=t labeljust=l fontsize=12\n"
            "  style=\"rounded,dashed\" color=\"" QUIET "\" bgcolor=\"#fbfbfd\" margin=12\n",
            next_fold, title, title);
        next_fold = print_boxes(writer, first, first + fold->length, next_fold + 1);
        PRINT("  }\n");
        first += fold->copies * fold->length;
    }
    return next_fold;
}

// An arrow that passes several boxes, as a residual does, is light, so that the others line the boxes up.
static void print_arrows(DotWriter *writer) {
    const Box *boxes = writer->diagram->boxes.items;
    for (int i = 0; i < writer->diagram->boxes.count; i++) {
        VEC_EACH (arrow, &boxes[i].arrows) {
            const PlacementLook *look = look_of(&arrow->value->placement[writer->main_axis]);
            if (boxes[i].drawn_as == i && !arrow->is_far)
                PRINT("  n%d -> n%d [color=\"%s\" weight=%d tooltip=\"%s %s\"]\n",
                      boxes[arrow->source].drawn_as, i, look->line, arrow->span > 2 ? 1 : 8,
                      piece_text(writer, arrow->value), look->name);
        }
    }
}

static void print_legend(DotWriter *writer, const char *caption) {
    PRINT("  labelloc=b fontsize=10 label=<<table border=\"0\" cellspacing=\"4\" cellpadding=\"2\"><tr>\n");
    for (const PlacementLook *look = PLACEMENT_LEGEND; look < PLACEMENT_LEGEND + PLACEMENT_LOOKS; look++)
        PRINT("    <td border=\"1\" bgcolor=\"%s\" color=\"%s\">%s</td>\n", look->fill, look->line,
              look->name);
    PRINT("    <td border=\"2\" color=\"" TRAFFIC "\">communicates</td></tr>\n"
          "    <tr><td colspan=\"%d\">%s</td></tr></table>>\n",
          PLACEMENT_LOOKS + 1, wrapped(writer, caption));
}

// The first axis with several ranks, or else the last.
static MeshAxis main_axis(Mesh mesh) {
    MeshAxis axis = 0;
    while (axis < MESH_AXES - 1 && mesh_degree(mesh, axis) == 1)
        axis++;
    return axis;
}

const char *diagram_dot(const Diagram *diagram, const char *caption) {
    const Flow *flow = diagram->flow;
    DotWriter *writer =
        &(DotWriter){{.context = flow->context}, diagram, flow, main_axis(flow->graph->model->mesh)};
    PRINT("strict digraph shardc {\n"
          "  graph [fontname=\"" FONT "\" ranksep=0.2 nodesep=0.25 pad=0.1 tooltip=\" \"]\n"
          "  node [fontname=\"" FONT
          "\" fontsize=11 shape=box style=\"rounded,filled\" margin=\"0.1,0.05\" height=0]\n"
          "  edge [arrowsize=0.6 penwidth=1.4]\n");
    print_boxes(writer, 0, diagram->boxes.count, 0);
    print_arrows(writer);
    if (caption)
        print_legend(writer, caption);
    PRINT("}\n");
    return text_string(&writer->text);
}

const char *picture_dot(Context *context, const PlanReport *report, const Graph *forward) {
    Flow flow = flow_create(context, report, forward);
    Diagram diagram = diagram_create(&flow);
    const char *dims = plan_dims_text(context, report);
    return diagram_dot(&diagram, format_string(context, "Shapes and bytes on rank 0, with %s%s%s",
                                               report->flags, dims[0] ? " and " : "", dims));
}
